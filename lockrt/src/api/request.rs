use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use smallvec::SmallVec;

use super::ambient;
use super::limits::{self, MAX_KEYS, MAX_LEASE, MAX_PERMITS, MIN_TTL};
use super::run::enter;
use crate::machine::{Ask, Store, Terms};
use crate::op::Kind;
use crate::time::{NEVER, nanos};
use crate::{Error, Guard, Lease, Locker};

pub(super) type KeyList = SmallVec<[Arc<str>; 1]>;

/// Whether holders of a key exclude each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Excludes everyone else.
    #[default]
    Write,
    /// Shares the key with other readers, and excludes writers.
    Read,
}

/// What becomes of a running body when its lock is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnLost {
    /// It is dropped at its next `await`, and the call returns [`Error::Lost`].
    #[default]
    Cancel,
    /// It runs on without the lock, and its value is returned.
    Finish,
}

/// A lock and the terms on which to take it, from [`Locker::lock`] or [`Locker::lock_all`].
///
/// It has a method for each option of [`distributed_lock`](crate::distributed_lock).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lockrt::Error> {
/// use std::time::Duration;
///
/// # let locker = lockrt::Locker::in_memory();
/// let sold = locker
///     .lock("stock:7")
///     .ttl(Duration::from_secs(30))
///     .wait(Duration::from_secs(5))
///     .run(async { true })
///     .await?;
/// assert!(sold);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until `acquire` or `run` is awaited"]
pub struct LockRequest {
    /// `None` if an attribute found no locker.
    pub(super) locker: Option<Locker>,
    pub(super) keys: KeyList,
    ttl: Duration,
    wait: Duration,
    retries: u32,
    retry_delay: Duration,
    max_hold: Duration,
    min_hold: Duration,
    mode: Mode,
    permits: u32,
    pub(super) on_lost: OnLost,
    label: &'static str,
}

/// A request that is within every limit.
pub(super) struct Checked {
    pub(super) locker: Locker,
    pub(super) keys: KeyList,
    pub(super) ask: Ask,
    pub(super) label: &'static str,
}

impl LockRequest {
    pub(super) fn new(locker: Option<Locker>, keys: KeyList) -> Self {
        Self {
            locker,
            keys,
            ttl: Duration::from_secs(10),
            wait: Duration::ZERO,
            retries: 0,
            retry_delay: Duration::from_millis(100),
            max_hold: Duration::MAX,
            min_hold: Duration::ZERO,
            mode: Mode::Write,
            permits: 1,
            on_lost: OnLost::Cancel,
            label: "unlabelled",
        }
    }

    /// Sets the lease: how long a crashed holder blocks others. A live one renews it. The default
    /// is 10 seconds, and the limits are 50 ms and 30 days.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }

    /// Queues for the lock for this long, first come first served, and rides out an outage within
    /// that time. Zero, the default, makes one attempt.
    pub fn wait(mut self, limit: Duration) -> Self {
        self.wait = limit;
        self
    }

    /// Queues for the lock without a limit.
    pub fn wait_forever(self) -> Self {
        self.wait(Duration::MAX)
    }

    /// Tries this many more times if the lock is busy or Redis is unavailable, holding no place in
    /// the queue. It cannot be combined with [`wait`](Self::wait).
    pub fn retries(mut self, retries: u32) -> Self {
        self.retries = retries;
        self
    }

    /// Sets the delay before the first retry, 100 ms by default. It doubles with each further one
    /// up to 5 seconds, and jitter adds up to as much again.
    pub fn retry_delay(mut self, delay: Duration) -> Self {
        self.retry_delay = delay;
        self
    }

    /// Ends the hold, as a loss, this long after the grant. If it is no longer than the `ttl`, the
    /// lease is fixed: it is never renewed, and ends at nine tenths of the `ttl` at the latest.
    pub fn max_hold(mut self, limit: Duration) -> Self {
        self.max_hold = limit;
        self
    }

    /// Keeps the key taken for this long after the grant, even if the holder finishes, fails or
    /// crashes sooner. The call itself returns at once.
    pub fn min_hold(mut self, span: Duration) -> Self {
        self.min_hold = span;
        self
    }

    /// Shares the key with other readers, or not.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Admits this many holders at once, up to 1,000. Every caller of a key must give the same
    /// number. A quorum refuses more than one.
    pub fn permits(mut self, permits: u32) -> Self {
        self.permits = permits;
        self
    }

    /// Sets what [`run`](Self::run) does with its body when the lock is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.on_lost = on_lost;
        self
    }

    /// Names this lock in metrics, as the key template does for an attribute.
    pub fn label(mut self, label: &'static str) -> Self {
        self.label = label;
        self
    }

    /// Takes the lock and returns a guard for it.
    ///
    /// Prefer [`run`](Self::run): a guard cannot stop your code when the lock is lost, and takes no
    /// part in re-entry.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] if the lock is taken, [`Error::Unavailable`] if Redis is, and
    /// [`Error::InvalidRequest`] past a limit.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place in the queue, and any grant that was on its way.
    pub async fn acquire(self) -> Result<Guard, Error> {
        Guard::acquire(self.check()?, &[]).await
    }

    /// Runs `body` while holding the lock, as the attribute does, and releases it afterwards.
    /// Calls inside `body` can re-enter the lock.
    ///
    /// # Errors
    ///
    /// As for [`acquire`](Self::acquire), and [`Error::Lost`] if the body was stopped. A body that
    /// finishes always has its value returned.
    pub fn run<F: Future>(self, body: F) -> impl Future<Output = Result<F::Output, Error>> {
        self.run_with(|_| body)
    }

    /// Like [`run`](Self::run), for a body that needs its [`Lease`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), lockrt::Error> {
    /// # let locker = lockrt::Locker::in_memory();
    /// let token = locker.lock("ledger").run_with(|lease| async move { lease.fence().await }).await??;
    /// assert!(token > 0);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub fn run_with<F: Future>(
        self,
        body: impl FnOnce(Lease) -> F,
    ) -> impl Future<Output = Result<F::Output, Error>> {
        // Combinators keep the body in one place at a time, where an `async fn` would store it twice.
        enter(self).and_then(|entered| {
            let body = body(entered.lease());
            entered.run(body)
        })
    }

    pub(super) fn check(mut self) -> Result<Checked, Error> {
        let locker = self.locker.take().ok_or_else(ambient::missing)?;
        let engine = locker.engine();
        if self.keys.len() > 1 {
            self.keys.sort_unstable();
            self.keys.dedup();
        }
        self.keys
            .iter()
            .try_for_each(|key| limits::check_key(engine.shown(key)))?;
        if let Some(cause) = self.broken_limit(engine.store) {
            return Err(Error::invalid(
                self.keys.first().map_or("", |key| engine.shown(key)),
                cause,
            ));
        }
        let kind = match (self.mode, self.permits) {
            (Mode::Read, _) => Kind::Read,
            (Mode::Write, 1) => Kind::Write,
            (Mode::Write, permits) => Kind::Permit(permits as u16),
        };
        // The wait for a later key would use up a fixed lease on an earlier one.
        let fixed = self.max_hold <= self.ttl && self.keys.len() == 1;
        let ask = Ask {
            terms: Terms {
                kind,
                ttl: nanos(self.ttl),
                min_hold: nanos(self.min_hold),
                fixed,
            },
            wait: nanos(self.wait),
            retries: self.retries,
            retry_delay: nanos(self.retry_delay).min(NEVER / 4),
            max_hold: nanos(self.max_hold),
        };
        Ok(Checked {
            locker,
            keys: self.keys,
            ask,
            label: self.label,
        })
    }

    fn broken_limit(&self, store: Store) -> Option<&'static str> {
        let limits = [
            (self.keys.is_empty(), "there are no keys to lock"),
            (
                self.keys.len() > MAX_KEYS,
                "one call can lock at most 1,000 keys",
            ),
            (
                !(MIN_TTL..=MAX_LEASE).contains(&self.ttl),
                "ttl must be between 50 ms and 30 days",
            ),
            (
                self.min_hold > MAX_LEASE,
                "min_hold must be at most 30 days",
            ),
            (self.max_hold.is_zero(), "max_hold must be more than zero"),
            (
                self.retries > 0 && !self.wait.is_zero(),
                "wait and retries exclude each other; choose one",
            ),
            (
                !(1..=MAX_PERMITS).contains(&self.permits),
                "permits must be between 1 and 1,000",
            ),
            (
                self.permits > 1 && self.mode == Mode::Read,
                "a read lock has no permits; choose one",
            ),
            (
                self.permits > 1 && store == Store::Voting,
                "a quorum cannot count permits safely, because different majorities could each admit the full number",
            ),
        ];
        limits
            .into_iter()
            .find_map(|(broken, cause)| broken.then_some(cause))
    }
}
