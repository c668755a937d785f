//! One primary, at an address that is fixed or that an authority gives.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};

use super::authority::Authority;
use super::dial::{Account, Address, Peer};
use super::info::Info;
use super::node::Node;
use super::replicas::Shortfall;
use super::{Context, Job, Topology};
use crate::op::{Failure, FailureKind};
use crate::time::Nanos;

/// A replica that cannot be reached may be dead, or promoted beyond a partition. After this long
/// it is taken for dead, or losing a machine would stop locking for good.
const SILENT_REPLICA: Duration = Duration::from_secs(30);

pub(super) fn start(context: Arc<Context>, address: Address) -> Arc<Single> {
    Single::start(context, Arc::new(Unmanaged(address)))
}

pub(super) struct Single {
    context: Arc<Context>,
    node: Node,
}

impl Single {
    pub(super) fn start(context: Arc<Context>, authority: Arc<dyn Authority>) -> Arc<Self> {
        Arc::new(Self {
            node: Node::start(context.clone(), authority),
            context,
        })
    }
}

impl Topology for Single {
    fn submit(&self, jobs: Vec<Job>) {
        self.node.submit(jobs);
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(self.node.ready())
    }

    fn primaries(&self) -> Vec<Address> {
        self.node.address().into_iter().collect()
    }

    fn trusts_handoff(&self, _: &str, written: Nanos) -> bool {
        self.node.trusts_handoff(written)
    }

    fn context(&self) -> &Arc<Context> {
        &self.context
    }
}

/// A server that nobody vouches for. Its lost replicas are asked directly.
pub(super) struct Unmanaged(pub(super) Address);

impl Authority for Unmanaged {
    fn locate<'a>(&'a self, _: &'a Context) -> BoxFuture<'a, Result<Address, Failure>> {
        Box::pin(async { Ok(self.0.clone()) })
    }

    fn confirm<'a>(
        &'a self,
        context: &'a Context,
        _: &'a Address,
        shortfall: &'a Shortfall,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        let given_up = shortfall.lasted >= SILENT_REPLICA;
        let not_promoted = move |replica: &'a Address| async move {
            let peer = Peer::new(replica.clone(), Account::Data);
            match peer
                .ask(context, redis::cmd("INFO").arg("replication"))
                .await
                .map(Info)
            {
                Ok(info) if info.is_replica() => Ok(()),
                Ok(_) => Err(FailureKind::Down.because(format!("{replica} has been promoted"))),
                Err(error) if error.refused || given_up => Ok(()),
                Err(error) => Err(error.failure),
            }
        };
        Box::pin(async move {
            if shortfall.missing.is_empty() && !shortfall.lasted.is_zero() && !given_up {
                return Err(
                    FailureKind::Down.because("without INFO, the lost replica cannot be asked")
                );
            }
            try_join_all(shortfall.missing.iter().map(not_promoted))
                .await
                .map(drop)
        })
    }
}
