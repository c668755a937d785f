//! Opens connections. They never reconnect or resend by themselves.

use std::fmt;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, select_ok};
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, ErrorKind, RedisConnectionInfo, RedisError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::Context;
use super::address::Address;

use crate::op::{Failure, FailureKind};
use crate::{Credentials, Error};

pub(crate) type CredentialSource =
    Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync>;

pub(crate) enum Login {
    Fixed(Option<Credentials>),
    Rotating(CredentialSource),
}

/// PEM texts.
#[derive(Default)]
pub(crate) struct TlsFiles {
    pub(crate) ca: Option<Vec<u8>>,
    pub(crate) cert: Option<Vec<u8>>,
    pub(crate) key: Option<Vec<u8>>,
}

pub(crate) struct Dialer {
    login: Login,
    database: i64,
    pub(crate) connect_timeout: Duration,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Tls>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Dialer {
    pub(crate) fn new(
        login: Login,
        database: i64,
        connect_timeout: Duration,
        tls: Option<&TlsFiles>,
    ) -> Result<Self, Error> {
        if tls.is_some() && cfg!(not(feature = "tls")) {
            return Err(Error::config(
                "a rediss:// URL needs lockrt's `tls` feature",
            ));
        }
        Ok(Self {
            login,
            database,
            connect_timeout,
            #[cfg(feature = "tls")]
            tls: tls
                .map(super::tls::Tls::new)
                .transpose()
                .map_err(Error::config)?,
        })
    }

    fn is_encrypted(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    /// As [`failure_of`], for the first command on a connection.
    pub(super) fn first_failure(&self, address: &Address, error: &RedisError) -> Failure {
        if error.is_connection_dropped() && !self.is_encrypted() {
            return FailureKind::Down.because(format!(
                "{address} hung up without an answer; if it wants TLS, start the URL with rediss://"
            ));
        }
        failure_of(address, error)
    }

    async fn stream(&self, address: &Address) -> io::Result<Box<dyn Stream>> {
        match address {
            Address::Tcp(host, port) => {
                // All at once, or a silent address would use up the time of those after it.
                let found = tokio::net::lookup_host((&**host, *port)).await?;
                let attempts: Vec<_> = found.map(|at| Box::pin(TcpStream::connect(at))).collect();
                if attempts.is_empty() {
                    return Err(io::ErrorKind::AddrNotAvailable.into());
                }
                let (stream, _) = select_ok(attempts).await?;
                stream.set_nodelay(true)?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    return Ok(Box::new(tls.connect(host, stream).await?));
                }
                Ok(Box::new(stream))
            }
            #[cfg(unix)]
            Address::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    async fn credentials(&self) -> Result<Option<Credentials>, String> {
        let source = match &self.login {
            Login::Fixed(credentials) => return Ok(credentials.clone()),
            Login::Rotating(source) => source.clone(),
        };
        // The user's code gets a thread of its own, where it cannot block renewals.
        let (_wanted, given_up) = oneshot::channel::<()>();
        let fetch = move || {
            tokio::runtime::Handle::current().block_on(async {
                tokio::select! {
                    fetched = source() => fetched,
                    _ = given_up => Err(String::new()),
                }
            })
        };
        let fetched = tokio::task::spawn_blocking(fetch)
            .await
            .map_err(|error| error.to_string());
        fetched.and_then(|credentials| credentials).map(Some)
    }
}

/// Who to log in as.
#[derive(Clone)]
pub(crate) enum Account {
    Data,
    #[cfg(feature = "sentinel")]
    Sentinel(Option<Credentials>),
}

pub(crate) struct Connection {
    pub(crate) commands: MultiplexedConnection,
    /// Resolves when the server hangs up. Dropping it hangs up on the server.
    pub(super) closed: oneshot::Receiver<()>,
}

/// Why a server could not be talked to.
pub(crate) struct DialError {
    pub(crate) failure: Failure,
    /// Nothing listens at the address.
    pub(super) refused: bool,
}

impl From<Failure> for DialError {
    fn from(failure: Failure) -> Self {
        let refused = false;
        Self { failure, refused }
    }
}

impl From<DialError> for Failure {
    fn from(error: DialError) -> Self {
        error.failure
    }
}

impl Context {
    pub(crate) async fn connect(
        &self,
        address: &Address,
        account: &Account,
    ) -> Result<Connection, DialError> {
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(self.settings.timeout));
        let handshake = |login: RedisConnectionInfo, stream| async move {
            let (commands, io) =
                MultiplexedConnection::new_with_config(&login, stream, config).await?;
            Ok((commands, Box::pin(io) as BoxFuture<'static, ()>))
        };
        let (commands, io) = self.dial(address, account, handshake).await?;
        let (mut closing, closed) = oneshot::channel();
        self.spawn(async move {
            tokio::select! {
                biased;
                () = io => {}
                () = closing.closed() => {}
            }
        });
        Ok(Connection { commands, closed })
    }

    pub(super) async fn connect_subscriber(&self, address: &Address) -> Result<PubSub, DialError> {
        let handshake =
            |login: RedisConnectionInfo, stream| async move { PubSub::new(&login, stream).await };
        self.dial(address, &Account::Data, handshake).await
    }

    async fn dial<T, F: Future<Output = Result<T, RedisError>>>(
        &self,
        address: &Address,
        account: &Account,
        handshake: impl FnOnce(RedisConnectionInfo, Box<dyn Stream>) -> F,
    ) -> Result<T, DialError> {
        let dialer = &self.settings.dialer;
        let failed = |kind: FailureKind, cause: &dyn fmt::Display| {
            DialError::from(kind.because(format!("cannot connect to {address}: {cause}")))
        };
        let mut awaited = if dialer.is_encrypted() {
            "no TLS handshake"
        } else {
            "no answer"
        };
        let attempt = async {
            let stream = dialer.stream(address).await.map_err(|error| {
                // rustls reports a certificate that it does not accept as invalid data.
                let rejected = error.kind() == io::ErrorKind::InvalidData;
                let kind = if rejected {
                    FailureKind::Config
                } else {
                    FailureKind::Down
                };
                DialError {
                    refused: error.kind() == io::ErrorKind::ConnectionRefused,
                    ..failed(kind, &error)
                }
            })?;
            // Only now, so that an outage does not flood the source of the credentials.
            awaited = "got no credentials";
            let (credentials, database) = match account {
                Account::Data => (dialer.credentials().await, dialer.database),
                #[cfg(feature = "sentinel")]
                Account::Sentinel(credentials) => (Ok(credentials.clone()), 0),
            };
            let credentials = credentials.map_err(|cause| {
                failed(
                    FailureKind::Down,
                    &format_args!("got no credentials: {cause}"),
                )
            })?;
            let mut login = RedisConnectionInfo::default()
                .set_db(database)
                .set_skip_set_lib_name();
            if let Some(Credentials { username, password }) = &credentials {
                login = login.set_password(password);
                if !username.is_empty() {
                    login = login.set_username(username);
                }
            }
            awaited = "no answer";
            handshake(login, stream)
                .await
                .map_err(|error| match error.kind() {
                    // redis-rs takes every error in answer to `AUTH` for a failed login.
                    _ if error.to_string().contains("max number of clients") => {
                        failed(FailureKind::Down, &"the server has reached maxclients")
                    }
                    // The server's own words may repeat the password.
                    ErrorKind::AuthenticationFailed => failed(
                        FailureKind::Config,
                        &"authentication failed; check the user name and password",
                    ),
                    _ if error.is_io_error() => dialer.first_failure(address, &error).into(),
                    _ => failed(FailureKind::Config, &error),
                })
        };
        let limit = dialer.connect_timeout;
        let outcome = tokio::time::timeout(limit, attempt).await;
        outcome.map_err(|_| {
            failed(
                FailureKind::Down,
                &format_args!("{awaited} within {limit:?}"),
            )
        })?
    }
}

/// For commands that change nothing.
pub(crate) fn failure_of(address: &Address, error: &RedisError) -> Failure {
    let kind = if is_denial(error) {
        FailureKind::Config
    } else {
        FailureKind::Down
    };
    kind.because(format!("{address}: {error}"))
}

/// Whether the server will not run the command, now or later.
pub(crate) fn is_denial(error: &RedisError) -> bool {
    error
        .code()
        .is_some_and(|code| super::wire::is_denial(code, error.detail().unwrap_or("")))
}
