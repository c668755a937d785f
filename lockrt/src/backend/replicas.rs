//! How many replicas must have a write before it counts.
//!
//! The number rises as soon as a replica comes online. It falls only on an [`Authority`]'s word,
//! because a primary that has lost a replica may have lost it to a promotion.
//!
//! [`Authority`]: super::authority::Authority

use std::time::Duration;

use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use tokio::time::Instant;

use super::address::Address;
use super::dial::{failure_of, is_denial};
use super::info::Info;
use super::link::Link;
use super::shortfall::Shortfall;
use crate::op::{Failure, FailureKind};
use crate::telemetry::log;

/// A replica that has been silent for this many seconds counts as dead.
const MAX_LAG: u64 = 2;
/// News of a promotion gets this long to spread before an authority is asked.
const SETTLING: Duration = Duration::from_secs(1);
/// Where `INFO` is denied, replicas are counted by how many acknowledge within this time.
const ROLL_CALL_MS: u64 = 50;
const MORE_THAN_ANY: usize = 1000;

#[derive(Clone, Default)]
pub(super) struct Replicas {
    /// `None` until the server has been confirmed as the primary.
    required: Option<usize>,
    known: Vec<Address>,
    short_since: Option<Instant>,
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
        let online = replicas_within(u64::MAX, info);
        let count = match &online {
            Some(online) => online.len(),
            // Asking for more than there are makes the server ask every one of them.
            None => acknowledged(MORE_THAN_ANY, primary, commands)
                .await?
                .unwrap_or(0),
        };
        // The replicas are counted first, so a promotion that took one away is already known.
        if self.required.is_none() {
            link.authority
                .confirm(
                    &link.context,
                    primary,
                    &Shortfall {
                        remaining: count,
                        ..Shortfall::default()
                    },
                )
                .await?;
        }
        if self.required.is_none_or(|required| count > required) {
            self.adopt(link, count, online.unwrap_or_default(), info);
        }
        if self.required() > 0 && acknowledged(0, primary, commands).await?.is_none() {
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
        connections: &mut [MultiplexedConnection],
    ) -> Result<(), Failure> {
        let live = replicas_within(MAX_LAG, info);
        let count = match &live {
            Some(live) => live.len(),
            // `WAIT` vouches only for the writes of its own connection.
            None => {
                let required = self.required();
                let ask = |commands| acknowledged(required, primary, commands);
                let counts = try_join_all(connections.iter_mut().map(ask)).await?;
                counts.into_iter().flatten().min().unwrap_or(0)
            }
        };
        let live = live.unwrap_or_default();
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
            let shortfall = Shortfall {
                remaining: count,
                missing,
                lasted,
                lineage: info.lineage().map(str::to_owned),
            };
            if let Err(doubt) = link
                .authority
                .confirm(&link.context, primary, &shortfall)
                .await
            {
                log!(debug, server = %primary, cause = %doubt.cause, "still waiting for a lost replica");
                return Ok(());
            }
            log!(warn, server = %primary, replicas = count, "going on with fewer replicas");
        }
        self.adopt(link, count, live, info);
        Ok(())
    }

    fn adopt(&mut self, link: &Link, count: usize, known: Vec<Address>, info: &Info) {
        if known != self.known {
            link.authority
                .meet_replicas(&link.context, &known, info.lineage());
        }
        *self = Self {
            required: Some(count),
            known,
            short_since: None,
        };
    }
}

/// The loaded replicas that lag less than `max_lag` seconds. `None` where `INFO` is denied.
fn replicas_within(max_lag: u64, info: &Info) -> Option<Vec<Address>> {
    let online = info.online_replicas()?.into_iter();
    let live = online.filter(|replica| replica.lag < max_lag && !replica.is_new);
    Some(live.map(|replica| replica.address).collect())
}

/// How many replicas have this connection's writes, once `wanted` do or the time is up.
/// `None` if `WAIT` is denied.
async fn acknowledged(
    wanted: usize,
    primary: &Address,
    commands: &mut MultiplexedConnection,
) -> Result<Option<usize>, Failure> {
    match redis::cmd("WAIT")
        .arg(wanted)
        .arg(ROLL_CALL_MS)
        .query_async(commands)
        .await
    {
        Ok(count) => Ok(Some(count)),
        Err(error) if is_denial(&error) => Ok(None),
        Err(error) => Err(failure_of(primary, &error)),
    }
}
