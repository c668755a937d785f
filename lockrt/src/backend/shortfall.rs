//! The replicas that a primary has lost, and what has become of them.

use std::time::Duration;

use super::Context;
use super::address::Address;
use super::dial::Account;
use super::info::Info;
use super::peer::Peer;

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
    pub(super) lineage: Option<String>,
}

pub(super) enum Fate {
    /// Stopped, or no longer a copy that could be promoted.
    Gone,
    /// Alive and still a copy. If the primary has lost it, that is how a failover begins.
    Copy,
    Promoted,
    /// Dead, or beyond a partition.
    Silent,
}

impl Shortfall {
    pub(super) fn is_stale(&self) -> bool {
        self.lasted >= PATIENCE
    }
}

/// Asks a replica of the primary with this `lineage` itself.
pub(super) async fn fate_of(context: &Context, replica: &Address, lineage: Option<&str>) -> Fate {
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
    } else if !reloading && info.lineage() == lineage {
        Fate::Copy
    } else {
        Fate::Gone
    }
}
