//! One primary, at an address that is fixed or that an authority gives.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use futures_util::future::{BoxFuture, try_join_all};

use super::address::Address;
use super::authority::Authority;
use super::node::Node;
use super::shortfall::{Fate, Shortfall, fate_of};
use super::{Context, Job, Topology};
use crate::engine::locked;
use crate::op::{Failure, FailureKind};
use crate::time::Nanos;

pub(super) fn start(context: Arc<Context>, address: Address) -> Arc<Single> {
    Single::start(context, Arc::new(Unmanaged::new(address)))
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

    fn trusts_handoffs_from(&self, announcer: &Address, _: &str) -> Option<Nanos> {
        self.node.trusts_handoffs_from(announcer)
    }

    fn context(&self) -> &Arc<Context> {
        &self.context
    }
}

/// A server that nobody vouches for. Its lost replicas are asked directly.
pub(super) struct Unmanaged {
    address: Address,
    /// The replicas that have answered at the address by which the primary knows them. From here,
    /// any other address may lead elsewhere, and a refusal there shows nothing.
    reached: Arc<Mutex<HashSet<Address>>>,
}

impl Unmanaged {
    pub(super) fn new(address: Address) -> Self {
        let reached = Arc::default();
        Self { address, reached }
    }
}

impl Authority for Unmanaged {
    fn locate<'a>(&'a self, _: &'a Context) -> BoxFuture<'a, Result<Address, Failure>> {
        Box::pin(async { Ok(self.address.clone()) })
    }

    fn meet_replicas(&self, context: &Arc<Context>, replicas: &[Address], lineage: Option<&str>) {
        let mut reached = locked(&self.reached);
        reached.retain(|replica| replicas.contains(replica));
        for replica in replicas.iter().filter(|replica| !reached.contains(replica)) {
            let (reached, replica) = (self.reached.clone(), replica.clone());
            let (asker, lineage) = (context.clone(), lineage.map(str::to_owned));
            context.spawn(async move {
                if let Fate::Copy = fate_of(&asker, &replica, lineage.as_deref()).await {
                    locked(&reached).insert(replica);
                }
            });
        }
    }

    fn confirm<'a>(
        &'a self,
        context: &'a Context,
        _: &'a Address,
        shortfall: &'a Shortfall,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        let out_of_the_way = move |replica: &'a Address| async move {
            let fate = match fate_of(context, replica, shortfall.lineage.as_deref()).await {
                Fate::Gone if locked(&self.reached).contains(replica) => return Ok(()),
                Fate::Promoted => "has been promoted",
                _ if shortfall.is_stale() => return Ok(()),
                Fate::Gone | Fate::Copy | Fate::Silent => "could be promoted",
            };
            Err(FailureKind::Down.because(format!("{replica} {fate}")))
        };
        Box::pin(async move {
            if shortfall.missing.is_empty() && !shortfall.lasted.is_zero() && !shortfall.is_stale()
            {
                return Err(
                    FailureKind::Down.because("without INFO, the lost replica cannot be asked")
                );
            }
            try_join_all(shortfall.missing.iter().map(out_of_the_way))
                .await
                .map(drop)
        })
    }
}
