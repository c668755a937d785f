use std::fmt;
use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::engine::Engine;
use crate::machine::Ticket;
use crate::op::{Action, Reply};
use crate::{Error, Locker};

/// A view of one hold of a lock. It neither keeps the lock nor releases it.
///
/// A [`Guard`](crate::Guard) derefs to one, and `lease = name` binds one in a locked function.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lockrt::Error> {
/// let guard = lockrt::Locker::in_memory().lock("ledger").acquire().await?;
/// let lease = guard.clone();
/// assert!(lease.is_held());
/// guard.release().await?;
/// lease.lost().await;
/// assert!(!lease.is_held());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Lease {
    pub(super) locker: Locker,
    pub(super) ticket: Arc<Ticket>,
}

impl Lease {
    /// The lock's name, without the locker's prefix. Of several, it is the first in order.
    #[must_use]
    pub fn key(&self) -> &str {
        self.engine().shown(&self.ticket.keys[0])
    }

    /// The names of all the locks in this hold, in order.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.ticket.keys.iter().map(|key| self.engine().shown(key))
    }

    /// Whether the lock can still be relied on. It reads the clock and does not ask Redis.
    #[must_use]
    pub fn is_held(&self) -> bool {
        self.engine().now() < self.ticket.deadline()
    }

    /// Resolves when the hold ends, whether it is lost or released.
    pub async fn lost(&self) {
        let ended = self.ticket.ended.notified();
        if self.is_held() {
            self.engine().watch(ended).await;
        }
    }

    /// Gives this hold's fencing token: a number above that of every earlier exclusive holder of
    /// its keys, which fits an `i64`.
    ///
    /// Send it with each write, and have the store refuse a token below the largest it has seen.
    /// That stops even a holder that was frozen past its lease. The first call of a hold takes two
    /// round trips; later ones, and those of re-entering calls, give the same token.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the hold has ended, and [`Error::Unavailable`] if Redis does not answer.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), lockrt::Error> {
    /// # let locker = lockrt::Locker::in_memory();
    /// let first = locker.lock("ledger").acquire().await?.fence().await?;
    /// let second = locker.lock("ledger").acquire().await?.fence().await?;
    /// assert!(second > first);
    /// # Ok(()) }
    /// ```
    pub async fn fence(&self) -> Result<u64, Error> {
        self.ensure_held()?;
        let owner = self.ticket.within.as_ref().unwrap_or(&self.ticket);
        owner
            .fence()
            .get_or_try_init(|| Box::pin(self.draw_fence(owner)))
            .await
            .copied()
    }

    /// The hold is confirmed after the draw, so nobody else can have held the lock during it.
    async fn draw_fence(&self, owner: &Arc<Ticket>) -> Result<u64, Error> {
        let topology = self.engine().driver().and_then(|driver| driver.topology());
        let counter_for = |key: &Arc<str>| {
            topology
                .as_ref()
                .map(|topology| topology.fence_counter(key))
                .unwrap_or_default()
        };
        let mut counters: Vec<Arc<str>> = owner
            .keys
            .iter()
            .map(|key| counter_for(key).into())
            .collect();
        drop(topology);
        counters.sort_unstable();
        counters.dedup();
        let token = self.draw_from(&counters, 0).await?;
        if counters.len() > 1 {
            // The next holder of any one of the keys must draw above the token.
            self.draw_from(&counters, token).await?;
        }
        self.confirm(owner).await?;
        Ok(token)
    }

    async fn draw_from(&self, counters: &[Arc<str>], floor: u64) -> Result<u64, Error> {
        let draw = |counter: &Arc<str>| {
            self.engine()
                .request(counter.clone(), Action::Draw { floor }, self.key())
        };
        let numbers = try_join_all(counters.iter().map(draw).collect::<Vec<_>>())
            .await?
            .into_iter()
            .map(|reply| match reply {
                Reply::Number(number) => Some(number),
                _ => None,
            });
        numbers.max().flatten().ok_or_else(|| self.loss())
    }

    /// Asks Redis whether the hold of `ticket` still stands, and ends it if not.
    pub(super) async fn confirm(&self, ticket: &Arc<Ticket>) -> Result<(), Error> {
        let engine = self.engine();
        let tokens = engine
            .step(|machine| machine.tokens(ticket))
            .ok_or_else(|| self.loss())?;
        let checks: Vec<_> = tokens
            .iter()
            .map(|(key, token)| {
                engine.request(key.clone(), Action::Check { token: *token }, self.key())
            })
            .collect();
        for ((key, token), reply) in tokens.iter().zip(try_join_all(checks).await?) {
            if !matches!(reply, Reply::Held { .. }) {
                engine.step(|machine| machine.handle_gone(key.clone(), token.serial));
                return Err(self.loss());
            }
        }
        self.ensure_held()
    }

    pub(super) fn ensure_held(&self) -> Result<(), Error> {
        if self.is_held() {
            Ok(())
        } else {
            Err(self.loss())
        }
    }

    /// Why a hold that has ended did so.
    pub(super) fn loss(&self) -> Error {
        // The machine may not have seen the deadline pass yet.
        self.engine().step(|_| ());
        let lost = self
            .ticket
            .trouble()
            .filter(|error| matches!(error, Error::Lost { .. }));
        lost.cloned()
            .unwrap_or_else(|| Error::lost(self.key(), "the hold has ended"))
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        self.locker.engine()
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("key", &self.key())
            .field("held", &self.is_held())
            .finish()
    }
}
