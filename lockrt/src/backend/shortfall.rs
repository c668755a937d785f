//! The replicas that a primary has lost, and what has become of them.

use std::time::Duration;

use super::Context;
use super::dial::{Account, Address, Peer};
use super::info::Info;

/// After this long, a failover that has not shown itself is not waited for any more. Otherwise
/// losing a machine or a link would stop locking for good.
const PATIENCE: Duration = Duration::from_secs(30);

/// On a first connection nothing is known to be missing, and `lasted` is zero.
#[derive(Default)]
pub(super) struct Shortfall {
    #[cfg_attr(not(feature = "sentinel"), expect(dead_code))]
    pub(super) remaining: usize,
    /// Empty where `INFO` is denied.
    pub(super) missing: Vec<Address>,
    pub(super) lasted: Duration,
    /// The primary's replication id, which its copies share.
    pub(super) lineage: Option<String>,
}

pub(super) enum Fate {
    /// Stopped, or no longer a copy that could be promoted.
    Gone,
    /// Alive and cut off from the primary, which is how a failover begins.
    Stranded,
    Promoted,
    /// Dead, or beyond a partition.
    Silent,
}

impl Shortfall {
    pub(super) fn is_stale(&self) -> bool {
        self.lasted >= PATIENCE
    }

    /// Asks the replica itself.
    pub(super) async fn fate_of(&self, context: &Context, replica: &Address) -> Fate {
        let peer = Peer::new(replica.clone(), Account::Data);
        let info = match peer.ask(context, &redis::cmd("INFO")).await {
            Ok(text) => Info(text),
            Err(error) if error.refused => return Fate::Gone,
            Err(_) => return Fate::Silent,
        };
        let reloading = ["loading", "master_sync_in_progress"]
            .iter()
            .any(|field| info.get(field) == Some("1"));
        if !info.is_replica() {
            Fate::Promoted
        } else if !reloading && info.get("master_replid") == self.lineage.as_deref() {
            Fate::Stranded
        } else {
            Fate::Gone
        }
    }
}
