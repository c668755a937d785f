//! How many replicas must have a write before it counts.
//!
//! The number rises as soon as a replica comes online. It falls only on an [`Authority`]'s word,
//! because a primary that has lost a replica may have lost it to a promotion.
//!
//! [`Authority`]: super::node::Authority

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use tokio::time::Instant;

use super::dial::{Address, failure_of, is_denial};
use super::info::Info;
use super::node::Link;
use crate::op::{Failure, FailureKind};

/// A replica that has been silent for this many seconds counts as dead.
const MAX_LAG: u64 = 2;
/// News of a promotion gets this long to spread before an authority is asked.
const SETTLING: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct Replicas {
    /// `None` until the server has been confirmed as the primary.
    required: Option<usize>,
    known: Vec<Address>,
    short_since: Option<Instant>,
}

/// The replicas that a primary has lost.
#[derive(Default)]
pub(super) struct Shortfall {
    pub(super) missing: Vec<Address>,
    pub(super) lasted: Duration,
}

impl Replicas {
    pub(super) fn required(&self) -> usize {
        self.required.unwrap_or(0)
    }

    pub(super) async fn on_connect(
        &mut self,
        link: &Link,
        primary: &Address,
        info: &Info,
        commands: &mut MultiplexedConnection,
    ) -> Result<(), Failure> {
        let (count, online) = census(primary, info, u64::MAX, commands).await?;
        // The replicas are counted first, so a promotion that took one away is already known.
        if self.required.is_none() {
            link.authority
                .confirm(&link.context, primary, &Shortfall::default())
                .await?;
        }
        if self.required.is_none_or(|required| count > required) {
            *self = Self {
                required: Some(count),
                known: online,
                short_since: None,
            };
        }
        if self.required() > 0 && wait_for_none(primary, commands).await?.is_none() {
            return Err(FailureKind::Config.because(format!(
                "{primary} has replicas but denies WAIT, so a failover could admit a second holder; \
                 allow +wait, or accept that with replica_ack(false)"
            )));
        }
        Ok(())
    }

    pub(super) async fn on_heartbeat(
        &mut self,
        link: &Link,
        primary: &Address,
        info: &Info,
        commands: &mut MultiplexedConnection,
    ) -> Result<(), Failure> {
        let (count, live) = census(primary, info, MAX_LAG, commands).await?;
        if count < self.required() {
            let lasted = self.short_since.get_or_insert_with(Instant::now).elapsed();
            let missing = self
                .known
                .iter()
                .filter(|known| !live.contains(known))
                .cloned()
                .collect();
            if lasted < SETTLING {
                return Ok(());
            }
            let shortfall = Shortfall { missing, lasted };
            if let Err(doubt) = link
                .authority
                .confirm(&link.context, primary, &shortfall)
                .await
            {
                tracing::debug!(server = %primary, cause = %doubt.cause, "still waiting for a lost replica");
                return Ok(());
            }
            tracing::warn!(server = %primary, replicas = count, "going on with fewer replicas");
        }
        *self = Self {
            required: Some(count),
            known: live,
            short_since: None,
        };
        Ok(())
    }
}

/// Counts the online replicas that lag less than `max_lag`, and lists them where `INFO` allows.
async fn census(
    primary: &Address,
    info: &Info,
    max_lag: u64,
    commands: &mut MultiplexedConnection,
) -> Result<(usize, Vec<Address>), Failure> {
    let Some(online) = info.online_replicas() else {
        return Ok((
            wait_for_none(primary, commands).await?.unwrap_or(0),
            Vec::new(),
        ));
    };
    let live: Vec<Address> = online
        .into_iter()
        .filter(|replica| replica.lag < max_lag)
        .map(|replica| replica.address)
        .collect();
    Ok((live.len(), live))
}

/// `WAIT 0` answers at once with the number of replicas that have this connection's writes.
/// `None` if it is denied.
async fn wait_for_none(
    primary: &Address,
    commands: &mut MultiplexedConnection,
) -> Result<Option<usize>, Failure> {
    match redis::cmd("WAIT").arg(0).arg(1).query_async(commands).await {
        Ok(count) => Ok(Some(count)),
        Err(error) if is_denial(&error) => Ok(None),
        Err(error) => Err(failure_of(primary, &error)),
    }
}
