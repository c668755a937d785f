//! Single flight: an ordinary lock, and a result that each holder looks for before it does the work.
//!
//! A caller notes which result is stored when it arrives. Any other that it finds after its wait
//! was made in the meantime, and is as good as its own.

mod lobby;
mod record;

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::lobby::Flights;
use self::lobby::Visit;
use self::record::Record;
use super::limits::MAX_LEASE;
use super::run::enter;
use crate::engine::Engine;
use crate::op::{Action, Reply};
use crate::time::{millis, nanos};
use crate::{Error, Lease, LockRequest, Locker};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
/// How long a result stays for the callers that are already waiting, however short its `keep`.
const MIN_LIFE_MS: u64 = 3000;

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
        let delete = self
            .engine()
            .request(result_key(self.engine(), &name), Action::Delete, &name);
        self.lock(&name)
            .wait(DEFAULT_WAIT)
            .label("invalidate")
            .run(delete)
            .await?
            .map(drop)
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
            let shelf = Shelf {
                engine: locker.engine(),
                name,
                key: result_key(locker.engine(), name),
                keep: self.keep,
                bounds: &self.bounds,
            };
            let visit = locker.0.flights.visit(key.clone());
            let before = match shelf.fetch().await {
                Ok(Some((record, kept))) => {
                    match kept.then(|| record.decode(shelf.bounds)).flatten() {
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

/// What was stored when a caller arrived.
enum Before {
    Nothing,
    Record(Vec<u8>),
    Unknown,
}

impl Before {
    fn is_older_than(&self, record: &Record) -> bool {
        match self {
            Self::Nothing => true,
            Self::Record(identity) => identity != record.identity(),
            Self::Unknown => false,
        }
    }
}

/// The place in Redis for one key's result.
struct Shelf<'a> {
    engine: &'a Engine,
    name: &'a str,
    key: Arc<str>,
    keep: Duration,
    bounds: &'a str,
}

impl Shelf<'_> {
    /// The stored record, and whether it may be served to a caller that did not wait for it.
    async fn fetch(&self) -> Result<Option<(Record, bool)>, Error> {
        let Reply::Value { bytes, life_ms } = self
            .engine
            .request(self.key.clone(), Action::Fetch, self.name)
            .await?
        else {
            return Ok(None);
        };
        let record = Record(bytes.into());
        let kept = !self.keep.is_zero() && record.is_kept(life_ms);
        Ok(Some((record, kept)))
    }

    async fn take_turn<T: Serialize + DeserializeOwned, E>(
        &self,
        entered: super::run::Entered,
        lease: &Lease,
        visit: &Visit<'_>,
        before: &Before,
        body: impl Future<Output = Result<T, E>>,
    ) -> Result<Result<T, E>, Error> {
        // Kept outside the locked part, so that a loss while it is being stored cannot drop it.
        let mut outcome = None;
        let turn = async {
            let left = visit.latest().filter(|record| before.is_older_than(record));
            if let Some(value) = left.and_then(|record| record.decode(self.bounds)) {
                outcome = Some(Ok(value));
                return Ok(());
            }
            let arrivals = visit.arrivals();
            let stored = self.fetch().await?;
            if let Some((record, kept)) = &stored
                && (*kept || before.is_older_than(record))
                && let Some(value) = record.decode(self.bounds)
            {
                visit.leave_behind(record.clone(), arrivals);
                outcome = Some(Ok(value));
                return Ok(());
            }
            let replaces = stored
                .map(|(record, _)| record.identity().into())
                .unwrap_or_default();
            let keep_ms = millis(nanos(self.keep));
            let keep_ms = keep_ms - fastrand::u64(..=keep_ms / 10);
            let life_ms = keep_ms.max(MIN_LIFE_MS);
            let record = {
                let result = body.await;
                let encode = |value| Record::encode(value, life_ms - keep_ms, self.bounds);
                let record = result.as_ref().ok().map(encode).transpose();
                let record = record.map_err(|cause| Error::invalid(self.name, cause))?;
                outcome = Some(result);
                record
            };
            if let Some(record) = record
                && let Err(error) = self.share(lease, visit, record, replaces, life_ms).await
            {
                tracing::warn!(target: "lockrt", %error, "a result could not be shared with other processes");
            }
            Ok(())
        };
        let ended = entered.run(turn).await.and_then(|ended| ended);
        outcome.ok_or_else(|| ended.err().unwrap_or_else(|| lease.loss()))
    }

    /// Only a confirmed holder writes, and only over a result that it has seen, so a runner that
    /// stalls and loses its lock cannot replace a newer one.
    async fn share(
        &self,
        lease: &Lease,
        visit: &Visit<'_>,
        record: Record,
        mut replaces: Arc<[u8]>,
        life_ms: u64,
    ) -> Result<(), Error> {
        lease.ensure_held()?;
        let mut shared = Ok(());
        let mut arrivals = 0;
        for _ in 0..2 {
            arrivals = visit.arrivals();
            let put = Action::Put {
                replaces: replaces.clone(),
                value: record.0.clone(),
                life_ms,
            };
            let stored = async {
                lease.confirm(&lease.ticket).await?;
                self.engine.request(self.key.clone(), put, self.name).await
            };
            match stored.await {
                // Such a stalled runner got in first.
                Ok(Reply::Gone) => {
                    replaces = self
                        .fetch()
                        .await?
                        .map(|(record, _)| record.identity().into())
                        .unwrap_or_default()
                }
                Err(lost @ Error::Lost { .. }) => return Err(lost),
                stored => {
                    shared = stored.map(drop);
                    break;
                }
            }
        }
        visit.leave_behind(record, arrivals);
        shared
    }
}

fn result_key(engine: &Engine, name: &str) -> Arc<str> {
    [&engine.prefix, "lockrt:result:", name].concat().into()
}
