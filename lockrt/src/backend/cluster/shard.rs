//! What the cluster tells the connections to one of its primaries.

use std::sync::{Arc, Weak};

use futures_util::future::{BoxFuture, join, join_all};
use tokio::time::{Instant, timeout};

use super::slots::{self, Range, slot_of};
use super::{Cluster, View};
use crate::backend::address::Address;
use crate::backend::authority::Authority;
use crate::backend::health::HEARTBEAT;
use crate::backend::info::Info;
use crate::backend::majority::majority_of;
use crate::backend::shortfall::{Fate, Shortfall, fate_of};
use crate::backend::{Context, Job, Topology};
use crate::op::{Failure, FailureKind};

const MAX_REDIRECTS: u8 = 5;

pub(super) struct Shard {
    pub(super) cluster: Weak<Cluster>,
    pub(super) address: Address,
}

impl Authority for Shard {
    fn locate<'a>(&'a self, _: &'a Context) -> BoxFuture<'a, Result<Address, Failure>> {
        Box::pin(async { Ok(self.address.clone()) })
    }

    fn confirm<'a>(
        &'a self,
        context: &'a Context,
        primary: &'a Address,
        shortfall: &'a Shortfall,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move {
            let cluster = self
                .cluster
                .upgrade()
                .ok_or_else(|| FailureKind::Down.because("shutting down"))?;
            // The other nodes go on naming a primary that they have lost, until their time-out.
            let stranded = |replica| async move {
                let fate = timeout(
                    HEARTBEAT,
                    fate_of(context, replica, shortfall.lineage.as_deref()),
                )
                .await;
                matches!(fate, Ok(Fate::Copy))
            };
            let asking = join_all(shortfall.missing.iter().map(stranded));
            let (stranded, confirmed) = join(asking, cluster.confirm(primary)).await;
            if stranded.contains(&true) && !shortfall.is_stale() {
                return Err(
                    FailureKind::Down.because("a replica is cut off, and could be promoted")
                );
            }
            confirmed
        })
    }

    fn vet(&self, _: &Address, _: &Info) -> Result<(), Failure> {
        Ok(())
    }

    fn can_group(&self, first: &str, next: &str) -> bool {
        slot_of(first) == slot_of(next)
    }

    fn redirect(&self, context: &Context, mut job: Job, detail: &str, for_good: bool) {
        let target = slots::parse_redirect(detail, &self.address)
            .filter(|_| job.step.redirects < MAX_REDIRECTS);
        let (Some(cluster), Some((slot, address))) = (self.cluster.upgrade(), target) else {
            return context.fail(
                [job],
                &FailureKind::Down.because("the cluster's nodes disagree on where the key lives"),
            );
        };
        let mut map = cluster.map();
        let node = cluster.node(&mut map, &address);
        if for_good {
            (map.owners[slot], map.stale) = (Some(node.clone()), true);
        }
        drop(map);
        job.step.asking = !for_good;
        job.step.redirects += 1;
        node.submit(vec![job]);
    }
}

impl Cluster {
    /// Asks every node. Shards that wait together share the answers, or a large cluster would be
    /// asked once for each of them.
    async fn survey(&self) -> Arc<[View]> {
        let wanted = Instant::now();
        let mut latest = self.survey.lock().await;
        if let Some((_, views)) = latest.as_ref().filter(|(asked, _)| *asked >= wanted) {
            return views.clone();
        }
        let asked = Instant::now();
        let peers: Vec<_> = self.map().peers.values().cloned().collect();
        let (views, _) = self.views(&peers, majority_of(peers.len())).await;
        latest.insert((asked, views.into())).1.clone()
    }

    /// Most primaries must answer, and no node may give `primary`'s slots to another. Its own
    /// replicas are asked too, because they are the first to know of a manual failover.
    async fn confirm(&self, primary: &Address) -> Result<(), Failure> {
        let views = self.survey().await;
        let primaries = self.primaries();
        let answered = views
            .iter()
            .filter(|(asked, _)| primaries.contains(asked))
            .count();
        let all_ranges = || views.iter().flat_map(|(_, ranges)| ranges);
        let leads = |ranges: &[Range]| ranges.iter().any(|range| range.primary == *primary);
        // A node that is receiving its first slot leads in nobody's view.
        let agreed = views.iter().all(|(_, ranges)| leads(ranges))
            || !all_ranges().any(|range| range.primary == *primary);
        if answered >= majority_of(primaries.len())
            && agreed
            && !all_ranges().any(|range| range.replicas.contains(primary))
        {
            return Ok(());
        }
        Err(FailureKind::Down.because(format!(
            "the cluster does not confirm that {primary} is a primary"
        )))
    }
}
