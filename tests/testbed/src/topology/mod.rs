//! Deployments of several servers. Each `start` returns once the deployment has settled.

mod cluster;
mod quorum;
mod replicated;
mod sentinel;

use std::ops::Deref;

use anyhow::Result;

pub use self::cluster::{Cluster, Migration};
pub use self::quorum::Quorum;
pub use self::replicated::Replicated;
pub use self::sentinel::Sentinel;
use crate::{Relay, Server, port, wait_until};

/// How clients, replicas and sentinels reach a deployment's servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Links {
    /// On the servers' own ports.
    Direct,
    /// Through one relay per server, whose port the server announces as its own. The cluster bus
    /// and the [`Server`]'s own methods stay direct.
    Relayed,
}

/// A server of a deployment. It dereferences to the [`Server`].
#[derive(Debug)]
pub struct Node {
    relay: Option<Relay>,
    server: Server,
}

impl Node {
    fn new(server: Server, links: Links) -> Result<Self> {
        let relay = (links == Links::Relayed).then(|| Relay::start(server.port()));
        Ok(Self {
            relay: relay.transpose()?,
            server,
        })
    }

    /// Starts `count` data servers.
    fn start_many(count: usize, links: Links, args: &[&str]) -> Result<Vec<Self>> {
        let start = |_| {
            let node = Self::new(Server::start_with(args)?, links)?;
            if links == Links::Relayed {
                let (public, bus) = (node.public_port(), node.bus_port());
                node.append_config(&format!(
                    "replica-announce-port {public}\ncluster-announce-port {public}\ncluster-announce-bus-port {bus}"
                ))?;
                node.restart_empty()?;
            }
            Ok(node)
        };
        (0..count).map(start).collect()
    }

    /// The relay in front of the server.
    ///
    /// # Panics
    ///
    /// If the deployment was started with [`Links::Direct`].
    pub fn relay(&self) -> &Relay {
        self.relay
            .as_ref()
            .expect("the deployment was not started with Links::Relayed")
    }

    /// The port that others use: the relay's if there is one.
    pub fn public_port(&self) -> u16 {
        self.relay.as_ref().map_or(self.server.port(), Relay::port)
    }

    /// A plain `redis://` URL with the public port.
    pub fn public_url(&self) -> String {
        port::url(self.public_port())
    }

    /// Whether the server runs and takes itself for a primary.
    pub fn is_primary(&self) -> bool {
        self.reports("role", "master")
    }

    /// Makes this server a replica of `primary`, also after a restart, and waits for the copy.
    pub fn follow(&self, primary: &Node) -> Result<()> {
        let port = primary.public_port().to_string();
        self.run(&["REPLICAOF", "127.0.0.1", &port])?;
        self.append_config(&format!("replicaof 127.0.0.1 {port}"))?;
        self.await_sync()
    }

    /// Waits until `count` replicas acknowledge this primary's writes.
    pub fn await_replicas(&self, count: usize) -> Result<()> {
        // Replicas count as online a moment before the primary starts streaming to them.
        let mut probe = redis::pipe();
        probe.cmd("PUBLISH").arg("testbed").arg("").ignore();
        probe.cmd("WAIT").arg(count).arg(100).ignore();
        probe.cmd("INFO").arg("replication");
        wait_until("the replicas are online", || {
            let info = self
                .connect()
                .and_then(|mut link| Ok(probe.query::<(String,)>(&mut link)?));
            info.is_ok_and(|(info,)| {
                let online = info.lines().filter(|line| line.contains("state=online"));
                online.filter(|line| !line.contains("offset=0,")).count() >= count
            })
        })
    }

    fn await_sync(&self) -> Result<()> {
        wait_until("the replica is in sync", || {
            self.reports("master_link_status", "up")
        })
    }

    fn reports(&self, field: &str, value: &str) -> bool {
        self.info(field).is_ok_and(|found| found == value)
    }

    fn bus_port(&self) -> u16 {
        self.server.port() + port::CLUSTER_BUS_OFFSET
    }
}

impl Deref for Node {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

/// The nodes' public addresses, as a URL lists them.
fn hosts(nodes: &[Node]) -> String {
    let addresses: Vec<_> = nodes
        .iter()
        .map(|node| port::address(node.public_port()))
        .collect();
    addresses.join(",")
}
