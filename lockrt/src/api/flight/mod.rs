//! Single flight: an ordinary lock, and a result that each holder looks for before it does the work.
//!
//! A caller notes which result is stored when it arrives. Any other that it finds after its wait
//! was made in the meantime, and is as good as its own.

mod lobby;
mod record;
mod shelf;

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::lobby::Flights;
use self::shelf::{Before, Shelf};
use super::limits::MAX_LEASE;
use super::run::enter;
use crate::{Error, LockRequest, Locker};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);

impl Locker {
    /// Starts a request for a result that equal concurrent calls share, across all processes.
    pub fn single_flight(&self, key: impl Into<String>) -> Flight {
        Flight::new(self.lock(key), &[])
    }

    /// Forgets the result that is kept for `key`. If a call is making one, this waits up to
    /// 30 seconds for it, so that nothing computed before the invalidation is served after it.
    ///
    /// # Errors
    ///
    /// As for [`LockRequest::run`].
    pub async fn invalidate(&self, key: impl Into<String>) -> Result<(), Error> {
        let name = key.into();
        let shelf = Shelf::new(self.engine(), &name, Duration::ZERO, "");
        self.lock(&name)
            .wait(DEFAULT_WAIT)
            .label("invalidate")
            .run(shelf.clear())
            .await?
    }
}

/// A request for a shared result, from [`Locker::single_flight`].
///
/// It has a method for each option of [`single_flight`](macro@crate::single_flight).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lockrt::Error> {
/// use std::time::Duration;
///
/// let locker = lockrt::Locker::in_memory();
/// let rate = |value: f64| {
///     let flight = locker.single_flight("rate:EUR").keep(Duration::from_secs(30));
///     flight.run(async move { Ok::<_, lockrt::Error>(value) })
/// };
/// assert_eq!(rate(1.1).await??, 1.1);
/// assert_eq!(rate(2.2).await??, 1.1);
/// locker.invalidate("rate:EUR").await?;
/// assert_eq!(rate(3.3).await??, 3.3);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until `run` is awaited"]
pub struct Flight {
    request: LockRequest,
    keep: Duration,
    /// Where the placeholders' values lie in the key, which tells `("a:b", "c")` from `("a", "b:c")`.
    bounds: String,
}

impl Flight {
    pub(super) fn new(request: LockRequest, bounds: &[usize]) -> Self {
        let mut text = String::new();
        for &bound in bounds {
            text.extend([itoa::Buffer::new().format(bound), ","]);
        }
        Self {
            request: request.wait(DEFAULT_WAIT),
            keep: Duration::ZERO,
            bounds: text,
        }
    }

    /// Also serves the result to later callers for this long, less up to a tenth at random so that
    /// results do not all expire together. The default is not at all, and the limit 30 days.
    pub fn keep(mut self, keep: Duration) -> Self {
        self.keep = keep;
        self
    }

    /// Sets the runner's lease, as [`LockRequest::ttl`] does.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.request = self.request.ttl(ttl);
        self
    }

    /// Sets how long to wait for another caller's run: 30 seconds by default.
    pub fn wait(mut self, limit: Duration) -> Self {
        self.request = self.request.wait(limit);
        self
    }

    /// Waits for another caller's run without a limit.
    pub fn wait_forever(self) -> Self {
        self.wait(Duration::MAX)
    }

    /// Names this flight in metrics, as [`LockRequest::label`] does.
    pub fn label(mut self, label: &'static str) -> Self {
        self.request = self.request.label(label);
        self
    }

    /// Gives another caller's `Ok` value if there is one, and otherwise runs `body` and shares its
    /// `Ok` value. An `Err` is never shared: the next waiter runs its own body.
    ///
    /// # Errors
    ///
    /// As for [`LockRequest::run`], and [`Error::InvalidRequest`] if the value cannot be serialized
    /// or takes more than 16 MiB.
    pub fn run<T, E>(
        self,
        body: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<Result<T, E>, Error>>
    where
        T: Serialize + DeserializeOwned,
    {
        // Boxed, or each layer below would store the body once more.
        let body = Box::pin(body);
        async move {
            let checked = self.request.clone().check()?;
            let (locker, key) = (checked.locker, &checked.keys[0]);
            let name = locker.engine().shown(key);
            if self.keep > MAX_LEASE {
                return Err(Error::invalid(name, "keep must be at most 30 days"));
            }
            locker.engine().ensure_open(name)?;
            let shelf = Shelf::new(locker.engine(), name, self.keep, &self.bounds);
            let visit = locker.0.flights.visit(key.clone());
            let before = match Box::pin(shelf.look(&visit)).await {
                Ok(Some((record, kept))) => {
                    match kept.then(|| record.decode(&self.bounds)).flatten() {
                        Some(value) => return Ok(Ok(value)),
                        None => Before::Record(record.identity().into()),
                    }
                }
                Ok(None) => Before::Nothing,
                // The wait for the lock rides out the outage.
                Err(Error::Unavailable { .. }) => Before::Unknown,
                Err(error) => return Err(error),
            };
            Box::pin(async {
                let entered = enter(self.request).await?;
                let lease = entered.lease();
                shelf
                    .take_turn(entered, &lease, &visit, &before, body)
                    .await
            })
            .await
        }
    }
}
