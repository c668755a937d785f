use anyhow::{Context, Result};
use redis::Value;

use super::{Links, Node, hosts};
use crate::{wait_for, wait_until};

const SLOTS: usize = 16_384;
const ARGS: [&str; 10] = [
    "--cluster-enabled",
    "yes",
    "--cluster-announce-ip",
    "127.0.0.1",
    "--cluster-node-timeout",
    "2000",
    "--cluster-require-full-coverage",
    "no",
    "--cluster-replica-validity-factor",
    "0",
];

/// A Redis Cluster that gives a node up after two silent seconds. Shards outlive each other.
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<Node>,
}

impl Cluster {
    /// Starts `shards` primaries with equal shares of the slots, and `replicas` replicas of each.
    pub fn start(shards: usize, replicas: usize, links: Links) -> Result<Self> {
        Self::start_with(shards, replicas, links, &[])
    }

    /// As [`Cluster::start`], with further arguments for every server.
    pub fn start_with(shards: usize, replicas: usize, links: Links, args: &[&str]) -> Result<Self> {
        let nodes = Node::start_many(shards * (1 + replicas), links, &[&ARGS, args].concat())?;
        let (primaries, followers) = nodes.split_at(shards);
        for (index, node) in nodes.iter().enumerate() {
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()])?;
        }
        for (shard, primary) in primaries.iter().enumerate() {
            let slots: Vec<_> = (shard * SLOTS / shards..(shard + 1) * SLOTS / shards).collect();
            redis::cmd("CLUSTER")
                .arg("ADDSLOTS")
                .arg(slots)
                .exec(&mut primary.connect()?)?;
        }
        for (index, node) in nodes.iter().enumerate() {
            for other in &nodes[..index] {
                let (port, bus) = (
                    other.public_port().to_string(),
                    other.bus_port().to_string(),
                );
                node.run(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus])?;
            }
        }
        for (follower, primary) in followers.iter().zip(primaries.iter().cycle()) {
            let id = id_of(primary)?;
            wait_until("the replica knows its primary", || {
                follower.run(&["CLUSTER", "REPLICATE", &id]).is_ok()
            })?;
        }
        followers.iter().try_for_each(Node::await_sync)?;
        primaries
            .iter()
            .try_for_each(|primary| primary.await_replicas(replicas))?;
        let cluster = Self { nodes };
        cluster.await_settled()?;
        Ok(cluster)
    }

    /// The `redis+cluster://` URL.
    pub fn url(&self) -> String {
        format!("redis+cluster://{}", hosts(&self.nodes))
    }

    /// The servers: first those that started as primaries, then their replicas in the same order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The slot of the Redis key `key`.
    pub fn slot_of(&self, key: &str) -> Result<u16> {
        self.spokesman()?.command(&["CLUSTER", "KEYSLOT", key])
    }

    /// The primary of the Redis key `key`, according to the first node that runs.
    pub fn primary_of(&self, key: &str) -> Result<&Node> {
        let slot = self.slot_of(key)?;
        for range in self
            .spokesman()?
            .command::<Vec<Vec<Value>>>(&["CLUSTER", "SLOTS"])?
        {
            if let [
                Value::Int(first),
                Value::Int(last),
                Value::Array(primary),
                ..,
            ] = &range[..]
                && (*first..=*last).contains(&slot.into())
            {
                let is_named =
                    |node: &&Node| primary.get(1) == Some(&Value::Int(node.public_port().into()));
                return self
                    .nodes
                    .iter()
                    .find(is_named)
                    .context("the slot has an unknown owner");
            }
        }
        anyhow::bail!("nobody serves slot {slot}")
    }

    /// The running replicas of `primary`.
    pub fn replicas_of(&self, primary: &Node) -> Vec<&Node> {
        let port = primary.public_port().to_string();
        self.nodes
            .iter()
            .filter(|node| node.reports("master_port", &port))
            .collect()
    }

    /// Runs `CLUSTER FAILOVER` on a replica of `primary`, and gives it once it has taken over.
    pub fn failover(&self, primary: &Node) -> Result<&Node> {
        let replica = wait_for("the primary has a replica", || {
            self.replicas_of(primary).pop()
        })?;
        replica.await_sync()?;
        replica.run(&["CLUSTER", "FAILOVER"])?;
        wait_until("the replica has taken over", || replica.is_primary())?;
        Ok(replica)
    }

    /// Marks the slot of the Redis key `key` as moving to another primary. No key moves yet.
    pub fn begin_migration(&self, key: &str) -> Result<Migration<'_>> {
        let source = self.primary_of(key)?;
        let target = self
            .primaries()
            .find(|node| node.port() != source.port())
            .context("no other primary runs")?;
        let slot = self.slot_of(key)?.to_string();
        target.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id_of(source)?])?;
        source.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id_of(target)?])?;
        Ok(Migration {
            cluster: self,
            slot,
            source,
            target,
        })
    }

    /// Waits until every running node serves requests and all agree on who has which role.
    pub fn await_settled(&self) -> Result<()> {
        wait_until("the cluster has settled", || {
            let running = self.nodes.iter().filter(|node| node.is_running());
            let views: Option<Vec<_>> = running.map(view_of).collect();
            views.is_some_and(|views| {
                views
                    .iter()
                    .all(|view| view.len() == self.nodes.len() && *view == views[0])
            })
        })
    }

    fn primaries(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_primary())
    }

    fn spokesman(&self) -> Result<&Node> {
        self.nodes
            .iter()
            .find(|node| node.is_running())
            .context("no node runs")
    }
}

/// A slot on its way from one primary to another.
#[derive(Debug)]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    /// The primary that the slot leaves.
    pub source: &'a Node,
    /// The primary that it goes to.
    pub target: &'a Node,
}

impl Migration<'_> {
    /// Moves one Redis key, if the source still has it.
    pub fn move_key(&self, key: &str) -> Result<()> {
        self.source.run(&[
            "MIGRATE",
            "127.0.0.1",
            &self.target.port().to_string(),
            key,
            "0",
            "5000",
        ])
    }

    /// Moves all of the slot's keys. The source still owns the slot, and answers `ASK`.
    pub fn move_keys(&self) -> Result<()> {
        // A migrating slot takes no new keys, so one listing is complete.
        let keys: Vec<String> =
            self.source
                .command(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "1000000"])?;
        keys.iter().try_for_each(|key| self.move_key(key))
    }

    /// Moves the remaining keys and gives the slot to the target.
    pub fn finish(self) -> Result<()> {
        self.move_keys()?;
        let owner = id_of(self.target)?;
        // The target goes first, or it and the source would redirect to each other.
        let mut nodes = [self.target, self.source]
            .into_iter()
            .chain(self.cluster.primaries());
        nodes.try_for_each(|node| node.run(&["CLUSTER", "SETSLOT", &self.slot, "NODE", &owner]))
    }
}

fn id_of(node: &Node) -> Result<String> {
    node.command(&["CLUSTER", "MYID"])
}

/// Every node's id, primary and slots as `node` sees them, once it serves requests.
fn view_of(node: &Node) -> Option<Vec<String>> {
    let info: String = node.command(&["CLUSTER", "INFO"]).ok()?;
    let table: String = node.command(&["CLUSTER", "NODES"]).ok()?;
    let role = |line: &str| {
        let columns = line
            .split(' ')
            .enumerate()
            .filter(|(column, _)| matches!(column, 0 | 3 | 8..));
        columns.map(|(_, text)| text).collect::<Vec<_>>().join(" ")
    };
    let mut view: Vec<_> = table.lines().map(role).collect();
    view.sort();
    info.contains("cluster_state:ok").then_some(view)
}
