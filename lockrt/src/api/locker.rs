use std::fmt::{self, Display, Write};
use std::sync::Arc;

use super::ambient;
use crate::engine::Engine;
use crate::op::Action;
use crate::{Builder, Error, LockRequest};

/// A connection to the place where locks are kept. Make one and clone it.
///
/// A locker on Redis has a thread of its own, which reconnects, renews and releases whatever
/// becomes of the callers' runtimes. It ends when the last clone and the last guard are dropped.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lockrt::Error> {
/// let locker = lockrt::Locker::in_memory();
/// let total = locker.lock("stock:7").run(async { 40 + 2 }).await?;
/// assert_eq!(total, 42);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Locker(pub(super) Arc<Shared>);

/// Aligned so that reading it does not contend with the counting of clones.
#[repr(align(128))]
pub(super) struct Shared {
    engine: Arc<Engine>,
    hash_secret: Option<Vec<u8>>,
    #[cfg(feature = "single-flight")]
    pub(super) flights: super::flight::Flights,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.engine.step(|machine| machine.close());
    }
}

impl Locker {
    /// Connects with the default settings of [`Builder`].
    ///
    /// | URL | feature |
    /// | --- | --- |
    /// | `redis://user:password@host:6379/0`, `valkey://…` | |
    /// | `redis+unix:///path?db=0&user=name&pass=password` | |
    /// | `redis+quorum://a:6379,b:6379,c:6379` | |
    /// | `redis+sentinel://host:26379,host2:26379/name` | `sentinel` |
    /// | `redis+cluster://host:7000,host2:7000` | `cluster` |
    /// | `rediss://…`, `rediss+quorum://…` and so on | `tls` |
    ///
    /// # Errors
    ///
    /// As for [`Builder::connect`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() {
    /// let error = lockrt::Locker::connect("http://127.0.0.1").await.unwrap_err();
    /// assert!(error.to_string().contains("must start with redis://"));
    /// # }
    /// ```
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder(url).connect().await
    }

    /// Starts on a locker with settings of your own. `url` is as for [`connect`](Self::connect).
    pub fn builder(url: impl AsRef<str>) -> Builder {
        Builder::new(url.as_ref().to_owned())
    }

    /// Makes a locker for tests. It has the same rules, but excludes only its own clones, and
    /// keeps the caller's time, so it obeys `tokio::time::pause`.
    #[must_use]
    pub fn in_memory() -> Self {
        Self::new(Engine::in_memory(), None)
    }

    pub(super) fn new(engine: Arc<Engine>, hash_secret: Option<Vec<u8>>) -> Self {
        Self(Arc::new(Shared {
            engine,
            hash_secret,
            #[cfg(feature = "single-flight")]
            flights: super::flight::Flights::default(),
        }))
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    /// Starts a request for the lock named `key`.
    pub fn lock(&self, key: impl Into<String>) -> LockRequest {
        let key = self.engine().full_key(&key.into());
        LockRequest::new(Some(self.clone()), [key].into())
    }

    /// Starts a request for all of `keys` or none. Their order and any repeats make no difference,
    /// so two such requests cannot deadlock.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), lockrt::Error> {
    /// # let locker = lockrt::Locker::in_memory();
    /// let guard = locker.lock_all(["account:9", "account:1"]).acquire().await?;
    /// assert!(guard.keys().eq(["account:1", "account:9"]));
    /// # Ok(()) }
    /// ```
    pub fn lock_all(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> LockRequest {
        let keys = keys
            .into_iter()
            .map(|key| self.engine().full_key(key.as_ref()));
        LockRequest::new(Some(self.clone()), keys.collect())
    }

    /// Gives the text that `<value:hash>` puts in a key: the first 16 bytes, in hex, of the SHA-256
    /// of the value's `Display` text, or of its HMAC if there is a [`Builder::hash_secret`].
    ///
    /// ```
    /// let locker = lockrt::Locker::in_memory();
    /// assert_eq!(locker.hash(&"abc"), "ba7816bf8f01cfea414140de5dae2223");
    /// ```
    pub fn hash(&self, value: &(impl Display + ?Sized)) -> String {
        let mut text = String::new();
        let _ = write!(text, "{value}");
        let digest = match &self.0.hash_secret {
            Some(secret) => hmac_sha256::HMAC::mac(text, secret),
            None => hmac_sha256::Hash::hash(text.as_bytes()),
        };
        format!(
            "{:032x}",
            u128::from_be_bytes(std::array::from_fn(|index| digest[index]))
        )
    }

    /// Runs `future` with this locker in place of the one given to [`init`](crate::init). A task
    /// that it spawns needs a scope of its own.
    ///
    /// ```
    /// #[lockrt::distributed_lock(key = "report")]
    /// async fn report() -> Result<u32, lockrt::Error> {
    ///     Ok(7)
    /// }
    ///
    /// # #[tokio::main] async fn main() {
    /// assert_eq!(lockrt::Locker::in_memory().scope(report()).await, Ok(7));
    /// # }
    /// ```
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        ambient::SCOPED.scope(self.clone(), future)
    }

    /// Checks that Redis answers: a majority of a quorum, or any shard of a cluster.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] if it does not, and [`Error::Closed`] after a shutdown.
    pub async fn ping(&self) -> Result<(), Error> {
        self.engine().ensure_open("")?;
        self.engine()
            .request("".into(), Action::Ping, "")
            .await
            .map(drop)
    }

    /// Refuses new calls, ends waits, lets holders finish, sends their releases and disconnects.
    ///
    /// Call it before the process exits, or a release that was left to the background may never be
    /// sent. It waits for every holder, so do not await it while you hold a lock yourself.
    ///
    /// ```
    /// # #[tokio::main] async fn main() {
    /// let locker = lockrt::Locker::in_memory();
    /// locker.shutdown().await;
    /// let late = locker.lock("job").acquire().await;
    /// assert!(matches!(late, Err(lockrt::Error::Closed { .. })));
    /// # }
    /// ```
    pub async fn shutdown(&self) {
        self.engine().step(|machine| machine.close());
        self.engine().finished().await;
    }
}

impl fmt::Debug for Locker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locker")
            .field("prefix", &self.engine().prefix)
            .finish_non_exhaustive()
    }
}
