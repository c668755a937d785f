//! The servers of one topology, and the links to them.

use anyhow::Result;
use fastrand::Rng;
use testbed::{Cluster, Links, Node, Quorum, Relay, Sentinel, wait_until};

use crate::crew::WORKERS;
use crate::worker::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Topology {
    Single,
    Sentinel,
    Cluster,
    Quorum,
}

impl Topology {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Single => "single",
            Self::Sentinel => "sentinel",
            Self::Cluster => "cluster",
            Self::Quorum => "quorum",
        }
    }

    pub(crate) fn keys(self) -> impl Iterator<Item = &'static str> {
        Kind::on(self).flat_map(|kind| kind.keys).copied()
    }
}

pub(crate) struct Deployment {
    pub(crate) topology: Topology,
    pub(crate) servers: Servers,
}

pub(crate) enum Servers {
    /// Each worker has its own relay to each server, so one worker can be cut off.
    Independent(Quorum, Vec<Vec<Relay>>),
    /// These two tell clients where to connect, so all workers share each server's relay.
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Deployment {
    pub(crate) fn start(topology: Topology) -> Result<Self> {
        let independent = |count| {
            let group = Quorum::start(count, Links::Direct)?;
            let relays = |_| {
                group
                    .nodes()
                    .iter()
                    .map(|node| Relay::start(node.port()))
                    .collect()
            };
            let relays = (0..WORKERS).map(relays).collect::<Result<_>>()?;
            anyhow::Ok(Servers::Independent(group, relays))
        };
        let servers = match topology {
            Topology::Single => independent(1)?,
            Topology::Quorum => independent(3)?,
            Topology::Sentinel => Servers::Sentinel(Sentinel::start(3, 2, Links::Relayed)?),
            Topology::Cluster => Servers::Cluster(Cluster::start(3, 1, Links::Relayed)?),
        };
        Ok(Self { topology, servers })
    }

    pub(crate) fn url(&self, worker: usize) -> String {
        match &self.servers {
            Servers::Independent(_, relays) => match &relays[worker][..] {
                [only] => only.url(),
                all => {
                    let hosts: Vec<_> = all.iter().map(Relay::address).collect();
                    format!("redis+quorum://{}", hosts.join(","))
                }
            },
            Servers::Sentinel(sentinel) => sentinel.url(),
            Servers::Cluster(cluster) => cluster.url(),
        }
    }

    pub(crate) fn nodes(&self) -> &[Node] {
        match &self.servers {
            Servers::Independent(group, _) => group.nodes(),
            Servers::Sentinel(sentinel) => sentinel.nodes(),
            Servers::Cluster(cluster) => cluster.nodes(),
        }
    }

    /// One of the keys that workers use.
    pub(crate) fn some_key(&self, rng: &mut Rng) -> &'static str {
        let keys: Vec<_> = self.topology.keys().collect();
        keys[rng.usize(..keys.len())]
    }

    /// A server that grants locks.
    pub(crate) fn some_primary(&self, rng: &mut Rng) -> Result<&Node> {
        match &self.servers {
            Servers::Independent(group, _) => Ok(&group.nodes()[rng.usize(..group.nodes().len())]),
            Servers::Sentinel(sentinel) => sentinel.primary(),
            Servers::Cluster(cluster) => cluster.primary_of(self.some_key(rng)),
        }
    }

    /// Some or all of one worker's links where it has its own, or else the link to a primary.
    pub(crate) fn some_links(&self, rng: &mut Rng) -> Result<Vec<&Relay>> {
        let Servers::Independent(_, relays) = &self.servers else {
            return Ok(vec![self.some_primary(rng)?.relay()]);
        };
        let own = &relays[rng.usize(..WORKERS)];
        let count = rng.usize(1..=own.len());
        Ok(rng.choose_multiple(own, count))
    }

    /// Waits until every replica is back, so that the next fault finds the deployment whole.
    pub(crate) fn await_whole(&self) -> Result<()> {
        let replicas = match &self.servers {
            Servers::Independent(..) => return Ok(()),
            Servers::Sentinel(_) => "2",
            Servers::Cluster(cluster) => cluster.await_settled().map(|()| "1")?,
        };
        let is_whole = |node: &Node| {
            if node.info("role").ok()? == "master" {
                Some(node.info("connected_slaves").ok()? == replicas)
            } else {
                Some(node.info("master_link_status").ok()? == "up")
            }
        };
        wait_until("every primary has its replicas", || {
            self.nodes().iter().all(|node| is_whole(node) == Some(true))
        })
    }
}
