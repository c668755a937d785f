//! What a topology knows about a primary that the primary cannot know itself.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::address::Address;
use super::info::Info;
use super::shortfall::Shortfall;
use super::{Context, Job};
use crate::op::{Failure, FailureKind};

pub(super) trait Authority: Send + Sync {
    /// Where the primary is.
    fn locate<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<Address, Failure>>;

    /// Confirms that `primary` has not been replaced, and is not about to be.
    fn confirm<'a>(
        &'a self,
        context: &'a Context,
        primary: &'a Address,
        shortfall: &'a Shortfall,
    ) -> BoxFuture<'a, Result<(), Failure>>;

    /// Tells of the primary's present replicas, whenever they change.
    fn meet_replicas(&self, _: &Arc<Context>, _: &[Address], _lineage: Option<&str>) {}

    /// Refuses a server that does not belong in this topology.
    fn vet(&self, address: &Address, info: &Info) -> Result<(), Failure> {
        vet_standalone(address, info)
    }

    /// Whether two keys may be given to one script.
    fn can_group(&self, _: &str, _: &str) -> bool {
        true
    }

    /// Takes a job whose key lives on another cluster node.
    fn redirect(&self, context: &Context, job: Job, _detail: &str, _for_good: bool) {
        context.fail([job], &FailureKind::Config.because(IS_CLUSTER));
    }
}

const IS_CLUSTER: &str = "the server is part of a cluster; start the URL with redis+cluster:// \
                          and turn on lockrt's `cluster` feature";

pub(super) fn vet_standalone(address: &Address, info: &Info) -> Result<(), Failure> {
    match info.mode() {
        Some("cluster") => Err(FailureKind::Config.because(IS_CLUSTER)),
        Some("sentinel") => Err(FailureKind::Config.because(format!(
            "{address} is a sentinel; write redis+sentinel://{address}/NAME and turn on lockrt's `sentinel` feature"
        ))),
        _ => Ok(()),
    }
}
