//! Redis Cluster: one node for each primary, so that a dead shard holds up no other.
//!
//! Every operation names a single key, which is why all of them work while a slot is migrating.

mod shard;
mod slots;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, select_ok};
use redis::Value;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use self::shard::Shard;
use self::slots::{Range, SLOTS, slot_of};
use super::address::Address;
use super::dial::Account;
use super::health::HEARTBEAT;
use super::majority::{collect_good, majority_of};
use super::node::Node;
use super::peer::Peer;
use super::{Context, Job, Recipient, Topology, reconnect_pause};
use crate::engine::locked;
use crate::op::{Action, Failure, FailureKind, Reply};
use crate::time::Nanos;

/// How many nodes are asked for the slot map at a time.
const MAP_SOURCES: usize = 3;
/// How often the map is read while every shard is up.
const MAP_REFRESH: Duration = Duration::from_secs(5);

pub(super) fn start(context: Arc<Context>, seeds: Vec<Address>) -> Arc<Cluster> {
    let map = Map {
        owners: vec![None; SLOTS],
        nodes: HashMap::new(),
        peers: HashMap::new(),
        stale: false,
    };
    let (map, mapped) = (Mutex::new(map), watch::Sender::new(None));
    let cluster = Arc::new_cyclic(|this| Cluster {
        this: this.clone(),
        context,
        seeds,
        map,
        mapped,
        survey: tokio::sync::Mutex::default(),
    });
    cluster.context.spawn(cluster.clone().follow());
    cluster
}

pub(super) struct Cluster {
    this: Weak<Self>,
    context: Arc<Context>,
    seeds: Vec<Address>,
    map: Mutex<Map>,
    /// The outcome of the attempts to read a first map.
    mapped: watch::Sender<Option<Result<(), Failure>>>,
    /// The latest views of all nodes, and when they were asked for.
    survey: tokio::sync::Mutex<Option<(Instant, Arc<[View]>)>>,
}

/// A node, and the slot map as it sees it.
type View = (Address, Vec<Range>);

struct Map {
    owners: Vec<Option<Arc<Node>>>,
    nodes: HashMap<Address, Arc<Node>>,
    /// Primaries and replicas.
    peers: HashMap<Address, Arc<Peer>>,
    stale: bool,
}

impl Cluster {
    fn map(&self) -> MutexGuard<'_, Map> {
        locked(&self.map)
    }

    fn node(&self, map: &mut Map, address: &Address) -> Arc<Node> {
        let start = || {
            let shard = Shard {
                cluster: self.this.clone(),
                address: address.clone(),
            };
            Arc::new(Node::start(self.context.clone(), Arc::new(shard)))
        };
        map.nodes
            .entry(address.clone())
            .or_insert_with(start)
            .clone()
    }

    async fn follow(self: Arc<Self>) {
        self.learn(&[]);
        let mut failures = 0;
        while let Err(failure) = self.refresh().await {
            self.mapped.send_replace(Some(Err(failure)));
            tokio::time::sleep(reconnect_pause(failures)).await;
            failures = failures.saturating_add(1);
        }
        self.mapped.send_replace(Some(Ok(())));
        let mut refreshed = Instant::now();
        loop {
            tokio::time::sleep(HEARTBEAT / 2).await;
            let troubled = {
                let mut map = self.map();
                std::mem::take(&mut map.stale)
                    || map.nodes.values().any(|node| node.address().is_none())
            };
            if (troubled || refreshed.elapsed() > MAP_REFRESH) && self.refresh().await.is_ok() {
                refreshed = Instant::now();
            }
        }
    }

    async fn refresh(&self) -> Result<(), Failure> {
        let peers = self.map().peers.values().cloned().collect::<Vec<_>>();
        let count = if self.map().nodes.is_empty() {
            peers.len()
        } else {
            MAP_SOURCES
        };
        let sources = fastrand::choose_multiple(peers, count);
        let (views, failures) = self.views(&sources, 1).await;
        match (views.first(), Failure::worst(failures)) {
            (Some((_, ranges)), _) => self.learn(ranges),
            (None, Some(failure)) => return Err(failure),
            (None, None) => {}
        }
        Ok(())
    }

    async fn views(&self, peers: &[Arc<Peer>], needed: usize) -> (Vec<View>, Vec<Failure>) {
        let questions: Vec<_> = peers.iter().map(|peer| self.view(peer)).collect();
        collect_good(questions, needed).await
    }

    async fn view(&self, peer: &Peer) -> Result<View, Failure> {
        let address = peer.address.clone();
        let answer: Vec<Value> = peer
            .ask(&self.context, redis::cmd("CLUSTER").arg("SLOTS"))
            .await
            .map_err(|error| {
                if error.failure.cause.contains("cluster support disabled") {
                    return FailureKind::Config.because(format!(
                        "{address} is not a cluster node; start the URL with redis://"
                    ));
                }
                error.failure
            })?;
        let ranges = slots::parse_ranges(&answer, &address);
        if ranges.is_empty() {
            return Err(FailureKind::Down.because(format!("{address} knows of no slots")));
        }
        Ok((address, ranges))
    }

    fn learn(&self, ranges: &[Range]) {
        let mut map = self.map();
        map.owners.fill(None);
        for range in ranges {
            let node = self.node(&mut map, &range.primary);
            map.owners
                .iter_mut()
                .take(range.slots.end() + 1)
                .skip(*range.slots.start())
                .for_each(|owner| *owner = Some(node.clone()));
        }
        map.nodes
            .retain(|address, _| ranges.iter().any(|range| range.primary == *address));
        let members = ranges
            .iter()
            .flat_map(|range| range.replicas.iter().chain([&range.primary]));
        let peer = |address: &Address| {
            let known = map.peers.get(address).cloned();
            (
                address.clone(),
                known.unwrap_or_else(|| Arc::new(Peer::new(address.clone(), Account::Data))),
            )
        };
        map.peers = members.chain(&self.seeds).map(peer).collect();
    }

    /// The cluster is alive as long as any shard is.
    fn ping(&self, map: &Map, job: Job) {
        let ask = |node: &Arc<Node>| {
            let (sender, reply) = oneshot::channel();
            node.submit(vec![Job::new(job.op.clone(), Recipient::Request(sender))]);
            reply.map(|reply| match reply {
                Ok(Reply::Failed(failure)) => Err(failure),
                Ok(reply) => Ok(reply),
                Err(_) => Err(FailureKind::Down.because("shutting down")),
            })
        };
        let (first, context) = (select_ok(map.nodes.values().map(ask)), self.context.clone());
        self.context.spawn(async move {
            let reply = first.await.map_or_else(Reply::Failed, |(reply, _)| reply);
            context.answer([(job.recipient, reply)]);
        });
    }

    fn route(&self, jobs: Vec<Job>) {
        let mut shares: Vec<(Arc<Node>, Vec<Job>)> = Vec::new();
        let mut homeless = Vec::new();
        let mut map = self.map();
        for job in jobs {
            if matches!(job.op.action, Action::Ping) && !map.nodes.is_empty() {
                self.ping(&map, job);
                continue;
            }
            let owner = map.owners[slot_of(&job.op.key)].as_ref();
            match owner.map(|node| {
                (
                    node,
                    shares
                        .iter()
                        .position(|(other, _)| Arc::ptr_eq(other, node)),
                )
            }) {
                Some((_, Some(share))) => shares[share].1.push(job),
                Some((node, None)) => shares.push((node.clone(), vec![job])),
                None => homeless.push(job),
            }
        }
        map.stale |= !homeless.is_empty();
        drop(map);
        for (node, jobs) in shares {
            node.submit(jobs);
        }
        if !homeless.is_empty() {
            let failure = self.mapped.borrow().clone().and_then(Result::err);
            self.context.fail(
                homeless,
                &failure.unwrap_or_else(|| {
                    FailureKind::Down.because("no cluster node is known to serve the key's slot")
                }),
            );
        }
    }

    async fn first_map(&self) -> Result<(), Failure> {
        let mut mapped = self.mapped.subscribe();
        mapped
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|outcome| outcome.clone())
            .unwrap_or(Ok(()))
    }
}

impl Topology for Cluster {
    fn submit(&self, jobs: Vec<Job>) {
        let starting = self.mapped.borrow().is_none();
        match self.this.upgrade().filter(|_| starting) {
            Some(this) => self.context.spawn(async move {
                let _ = tokio::time::timeout(this.context.settings.timeout, this.first_map()).await;
                this.route(jobs);
            }),
            None => self.route(jobs),
        }
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            self.first_map().await?;
            let nodes: Vec<Arc<Node>> = self.map().nodes.values().cloned().collect();
            let attempts: Vec<_> = nodes.iter().map(|node| node.ready()).collect();
            let (up, failures) = collect_good(attempts, majority_of(nodes.len())).await;
            let fatal = |failure: &Failure| up.is_empty() || !failure.kind.is_passing();
            failures.into_iter().find(fatal).map_or(Ok(()), Err)
        })
    }

    fn primaries(&self) -> Vec<Address> {
        self.map().nodes.keys().cloned().collect()
    }

    fn trusts_handoffs_from(&self, announcer: &Address, key: &str) -> Option<Nanos> {
        self.map().owners[slot_of(key)]
            .as_ref()?
            .trusts_handoffs_from(announcer)
    }

    /// The counter shares the lock's slot, and so its fate.
    fn fence_counter(&self, key: &str) -> String {
        format!(
            "{}lockrt:fence:{{{}}}",
            self.context.settings.prefix,
            slots::tag_for(slot_of(key))
        )
    }

    fn context(&self) -> &Arc<Context> {
        &self.context
    }
}
