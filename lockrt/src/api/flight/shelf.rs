//! The place in Redis for one key's result, and a holder's turn at it.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lobby::Visit;
use super::record::{IDENTITY_BYTES, Record};
use crate::api::run::Entered;
use crate::engine::Engine;
use crate::op::{Action, Reply};
use crate::time::{millis, nanos};
use crate::{Error, Lease};

/// How long a result stays for the callers that are already waiting, however short its `keep`.
const MIN_LIFE_MS: u64 = 3000;
/// How long an invalidation keeps out a result that was sent before it.
const BLANK_LIFE_MS: u64 = 60_000;

/// What was stored when a caller arrived.
pub(super) enum Before {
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

/// A record, and whether it may be served to a caller that did not wait for it.
pub(super) type Found = Option<(Record, bool)>;

pub(super) struct Shelf<'a> {
    engine: &'a Engine,
    name: &'a str,
    key: Arc<str>,
    keep: Duration,
    bounds: &'a str,
}

impl<'a> Shelf<'a> {
    pub(super) fn new(engine: &'a Engine, name: &'a str, keep: Duration, bounds: &'a str) -> Self {
        let key = [&engine.prefix, "lockrt:result:", name].concat().into();
        Self {
            engine,
            name,
            key,
            keep,
            bounds,
        }
    }

    /// An empty key would take a stalled runner's late write, so it gets a record without a value.
    pub(super) async fn clear(&self) -> Result<(), Error> {
        let put = Action::Put {
            replaces: None,
            value: Record::blank().map_err(Error::config)?.0,
            life_ms: BLANK_LIFE_MS,
        };
        self.engine
            .request(self.key.clone(), put, self.name)
            .await
            .map(drop)
    }

    /// What a caller finds on arrival. Without `keep` it needs only the identity, but at once: a later
    /// look could take the very result that it should receive for an old one.
    pub(super) async fn look(&self, visit: &Visit<'_>) -> Result<Found, Error> {
        if self.keep.is_zero() {
            self.peek().await
        } else {
            visit.look(self.fetch()).await
        }
    }

    /// Reads no more than the identity.
    async fn peek(&self) -> Result<Found, Error> {
        self.read(Some(IDENTITY_BYTES)).await
    }

    async fn fetch(&self) -> Result<Found, Error> {
        self.read(None).await
    }

    async fn read(&self, limit: Option<usize>) -> Result<Found, Error> {
        let Reply::Value { bytes, life_ms } = self
            .engine
            .request(self.key.clone(), Action::Fetch { limit }, self.name)
            .await?
        else {
            return Ok(None);
        };
        let record = Record(bytes.into());
        let kept = !self.keep.is_zero() && record.is_kept(life_ms);
        Ok(Some((record, kept)))
    }

    pub(super) async fn take_turn<T: Serialize + DeserializeOwned, E>(
        &self,
        entered: Entered,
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
            let replaces = identity_of(stored);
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
                replaces: Some(replaces.clone()),
                value: record.0.clone(),
                life_ms,
            };
            let stored = async {
                lease.confirm(&lease.ticket).await?;
                self.engine.request(self.key.clone(), put, self.name).await
            };
            match stored.await {
                // Such a stalled runner got in first.
                Ok(Reply::Gone) => replaces = identity_of(self.peek().await?),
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

/// Empty if nothing is stored.
fn identity_of(found: Found) -> Arc<[u8]> {
    found
        .map(|(record, _)| record.identity().into())
        .unwrap_or_default()
}
