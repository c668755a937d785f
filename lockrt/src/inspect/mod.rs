//! What `lockctl` shows and does, for your own admin pages and health checks.
//!
//! The look-ups are [`Locker::inspect`], [`Locker::list`], [`Locker::revoke`] and
//! [`Locker::diagnose`]. They need a locker on Redis, and give [`Error::Config`] for one in memory.
//!
//! ```
//! use lockrt::inspect::KeyState;
//!
//! async fn who_has(locker: &lockrt::Locker, key: &str) -> Result<Vec<String>, lockrt::Error> {
//!     let KeyState::Locked(lock) = locker.inspect(key).await? else {
//!         return Ok(Vec::new());
//!     };
//!     let processes = lock.holders.into_iter().filter_map(|holder| holder.process);
//!     Ok(processes.map(|process| format!("{} on {}", process.service, process.host)).collect())
//! }
//! # #[tokio::main] async fn main() {
//! # let refused = who_has(&lockrt::Locker::in_memory(), "order:42").await;
//! # assert!(matches!(refused, Err(lockrt::Error::Config { .. })));
//! # }
//! ```

mod doctor;
mod rights;
mod server;
mod state;
mod survey;
mod value;

use std::time::Duration;

pub use self::doctor::{Finding, Severity};
pub use self::state::{Holder, HolderState, KeyState, Lock, LockKind, Process};
use crate::api::limits::check_key;
use crate::machine::Store;
use crate::op::{Action, Reply};
use crate::{Error, Locker};

impl Locker {
    /// Tells who holds the lock named `key` and who waits for it, or what else is at that key.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] if Redis is, and [`Error::InvalidRequest`] for a name that no lock
    /// can have.
    pub async fn inspect(&self, key: &str) -> Result<KeyState, Error> {
        let (engine, full_key) = (self.engine(), self.key_on_redis(key).await?);
        if engine.store == Store::Voting {
            // The servers keep different clocks in one lock's value, so it cannot be voted on whole.
            let name = key.to_owned();
            return engine
                .on_driver(|topology| survey::one_key(topology, name))
                .await;
        }
        match engine
            .request(full_key, Action::Fetch { limit: None }, key)
            .await
        {
            Ok(Reply::Value { bytes, life_ms }) => Ok(value::read(key, &bytes, life_ms)),
            Ok(_) => Ok(KeyState::Free),
            Err(Error::InvalidRequest { .. }) => Ok(KeyState::Data),
            Err(error) => Err(error),
        }
    }

    /// Lists the locks whose names match a Redis glob such as `order:*`, in order of name.
    ///
    /// It walks the keys under the locker's prefix with `SCAN`, on connections of its own, and reads
    /// nine bytes of each string that matches. A lock that comes or goes meanwhile may be missed.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] if the list would be incomplete: a shard, or the majority of a
    /// quorum, does not answer. [`Error::Config`] if `SCAN` or `GETRANGE` is denied.
    pub async fn list(&self, pattern: &str) -> Result<Vec<Lock>, Error> {
        let pattern = pattern.to_owned();
        self.engine()
            .on_driver(|topology| survey::matching(topology, pattern))
            .await
    }

    /// Breaks the lock named `key`: every hold ends as [`Error::Lost`], and a `min_hold` is lifted.
    ///
    /// Nobody else enters until the holders have let go or their leases have run out. Returns how
    /// long that can take, or `None` if the key was free.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidRequest`] if the key is not a lockrt lock; it is left alone. After
    /// [`Error::Unavailable`] the lock may or may not be broken.
    pub async fn revoke(&self, key: &str) -> Result<Option<Duration>, Error> {
        let full_key = self.key_on_redis(key).await?;
        match self.engine().request(full_key, Action::Revoke, key).await? {
            Reply::Number(left_ms) => Ok(Some(Duration::from_millis(left_ms))),
            _ => Ok(None),
        }
    }

    /// Checks each primary for what locks depend on: round trip, version, eviction policy,
    /// persistence, replicas and ACL rights. It writes nothing.
    ///
    /// # Errors
    ///
    /// As for [`Builder::connect`](crate::Builder::connect), if no primary is known. One that is
    /// known and does not answer is a [`Finding`].
    pub async fn diagnose(&self) -> Result<Vec<Finding>, Error> {
        self.engine().on_driver(doctor::examine).await
    }

    /// Also refuses a locker in memory, whose locks are stored nowhere.
    async fn key_on_redis(&self, key: &str) -> Result<std::sync::Arc<str>, Error> {
        check_key(key)?;
        self.engine().on_driver(|_| async { Ok(()) }).await?;
        Ok(self.engine().full_key(key))
    }
}
