use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::limits::MAX_KEY_BYTES;
use crate::backend::dial::{CredentialSource, Dialer, Login, TlsFiles};
use crate::backend::wire::Wire;
use crate::backend::{Settings, url};
use crate::engine::Engine;
use crate::{Error, Locker};

/// Settings for a [`Locker`], from [`Locker::builder`].
///
/// ```
/// # fn main() -> Result<(), lockrt::Error> {
/// use std::time::Duration;
///
/// let locker = lockrt::Locker::builder("redis+unix:///run/shop/redis.sock")
///     .prefix("shop:")
///     .timeout(Duration::from_millis(500))
///     .connect_lazy()?;
/// # Ok(()) }
/// ```
#[must_use = "a builder does nothing until it connects"]
pub struct Builder {
    url: String,
    prefix: String,
    service: Option<String>,
    timeout: Duration,
    connect_timeout: Duration,
    replica_ack: bool,
    hash_secret: Option<Vec<u8>>,
    credentials: Option<CredentialSource>,
    #[cfg(feature = "sentinel")]
    sentinel_credentials: Option<Credentials>,
    tls: TlsFiles,
}

impl Builder {
    pub(super) fn new(url: String) -> Self {
        Self {
            url,
            prefix: String::new(),
            service: None,
            timeout: Duration::from_secs(1),
            connect_timeout: Duration::from_secs(2),
            replica_ack: true,
            hash_secret: None,
            credentials: None,
            #[cfg(feature = "sentinel")]
            sentinel_credentials: None,
            tls: TlsFiles::default(),
        }
    }

    /// Puts `prefix` before every key and channel in Redis. There is none by default.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// Names this service to operators who look at its locks. The default is the program's name.
    pub fn service(mut self, name: impl Into<String>) -> Self {
        self.service = Some(name.into());
        self
    }

    /// Sets how long Redis gets to answer: one second by default, and one hour at most.
    ///
    /// With Redis down or silent, a fail-fast call returns [`Error::Unavailable`] within this time.
    /// A finished call waits no longer than this for its release.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sets how long one attempt to connect and log in may take: two seconds by default, and one
    /// hour at most.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// Sets whether a grant waits until the primary's replicas have it, as it does by default.
    ///
    /// Without that a lock is faster, and a failover can admit a second holder.
    pub fn replica_ack(mut self, wait: bool) -> Self {
        self.replica_ack = wait;
        self
    }

    /// Keys the digest behind `<value:hash>`, so that short values cannot be guessed from it.
    ///
    /// Every replica must have the same secret, or they will not agree on keys.
    pub fn hash_secret(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.hash_secret = Some(secret.as_ref().to_vec());
        self
    }

    /// Asks `source` for credentials whenever a connection is opened, in place of the URL's.
    ///
    /// ```
    /// use lockrt::{Credentials, Locker};
    ///
    /// let builder = Locker::builder("redis://127.0.0.1").credentials(|| async {
    ///     let password = std::fs::read_to_string("/run/secrets/redis")?;
    ///     Ok::<_, std::io::Error>(Credentials::new("shop", password.trim()))
    /// });
    /// ```
    pub fn credentials<F, E>(mut self, source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.credentials = Some(Arc::new(move || {
            let credentials = source();
            Box::pin(async { credentials.await.map_err(|error| error.to_string()) })
        }));
        self
    }

    /// Logs in to the sentinels with these. The URL's user and password are for the data nodes.
    #[cfg(feature = "sentinel")]
    pub fn sentinel_credentials(mut self, credentials: Credentials) -> Self {
        self.sentinel_credentials = Some(credentials);
        self
    }

    /// Trusts the certificates in `pem` instead of the system's.
    #[cfg(feature = "tls")]
    pub fn tls_ca(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.tls.ca = Some(pem.as_ref().to_vec());
        self
    }

    /// Presents a client certificate. Both arguments are PEM.
    #[cfg(feature = "tls")]
    pub fn tls_identity(mut self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.tls.cert = Some(certificate.as_ref().to_vec());
        self.tls.key = Some(key.as_ref().to_vec());
        self
    }

    /// Connects, and checks that the server can be used for locks.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] for a bad URL, password or certificate, or missing rights;
    /// [`Error::Unavailable`] if Redis cannot be reached.
    pub async fn connect(self) -> Result<Locker, Error> {
        let locker = self.connect_lazy()?;
        locker
            .engine()
            .on_driver(|topology| async move { topology.ready().await })
            .await?;
        Ok(locker)
    }

    /// Returns at once and connects in the background, so that a service can start before Redis.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] for a bad URL or setting.
    pub fn connect_lazy(mut self) -> Result<Locker, Error> {
        self.check()?;
        let location = url::parse(&self.url)?;
        let files = [
            ("tls_ca", &mut self.tls.ca),
            ("tls_cert", &mut self.tls.cert),
            ("tls_key", &mut self.tls.key),
        ];
        for (name, pem) in files {
            if let (None, Some(path)) = (&pem, location.parameters.get(name)) {
                let unreadable =
                    |error| Error::config(format!("cannot read {name} from {path:?}: {error}"));
                *pem = Some(std::fs::read(path).map_err(unreadable)?);
            }
            if pem.is_some() && !location.tls {
                return Err(Error::config(format!(
                    "{name} is set, so the URL must start with rediss"
                )));
            }
        }
        let login = self
            .credentials
            .map_or(Login::Fixed(location.credentials), Login::Rotating);
        let tls = location.tls.then_some(&self.tls);
        let settings = Settings {
            #[cfg(feature = "sentinel")]
            target: location
                .target
                .with_sentinel_credentials(self.sentinel_credentials),
            #[cfg(not(feature = "sentinel"))]
            target: location.target,
            dialer: Dialer::new(login, location.database, self.connect_timeout, tls)?,
            wire: Wire::for_this_process(&self.prefix, self.service)?,
            prefix: self.prefix,
            timeout: self.timeout,
            replica_ack: self.replica_ack,
        };
        Ok(Locker::new(Engine::on_redis(settings)?, self.hash_secret))
    }

    fn check(&self) -> Result<(), Error> {
        let sensible = Duration::from_millis(1)..=Duration::from_secs(60 * 60);
        let cause =
            if !sensible.contains(&self.timeout) || !sensible.contains(&self.connect_timeout) {
                "timeout and connect_timeout must be between 1 ms and an hour"
            } else if self.prefix.len() > MAX_KEY_BYTES {
                "the prefix is longer than 4 KiB"
            } else if self.hash_secret.as_ref().is_some_and(Vec::is_empty) {
                "hash_secret is empty"
            } else {
                return Ok(());
            };
        Err(Error::config(cause))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("Builder");
        builder
            .field("prefix", &self.prefix)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

/// A user name and a password. `Debug` does not show the password.
///
/// ```
/// let credentials = lockrt::Credentials::new("shop", "s3cret");
/// assert!(!format!("{credentials:?}").contains("s3cret"));
/// ```
#[derive(Clone)]
pub struct Credentials {
    pub(crate) username: String,
    pub(crate) password: String,
}

impl Credentials {
    /// An empty `username` stands for Redis's default user.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self {
            username: username.into(),
            password: password.into(),
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("username", &self.username)
            .finish_non_exhaustive()
    }
}
