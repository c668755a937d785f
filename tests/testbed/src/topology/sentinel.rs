use std::collections::HashMap;

use anyhow::{Context, Result};

use super::{Links, Node, Replicated, hosts};
use crate::{Server, wait_for, wait_until};

type Fields = HashMap<String, String>;

/// A primary and its replicas, watched by sentinels that give it up after two silent seconds.
#[derive(Debug)]
pub struct Sentinel {
    sentinels: Vec<Node>,
    group: Replicated,
}

impl Sentinel {
    /// The name under which the sentinels know the primary.
    pub const NAME: &str = "locks";

    /// Starts `sentinels` sentinels, a primary and `replicas` replicas.
    pub fn start(sentinels: usize, replicas: usize, links: Links) -> Result<Self> {
        Self::watch(
            Replicated::start(replicas, links)?,
            sentinels,
            links,
            "",
            &[],
        )
    }

    /// Starts sentinels for `group`, with further configuration lines and arguments.
    pub fn watch(
        group: Replicated,
        sentinels: usize,
        links: Links,
        config: &str,
        args: &[&str],
    ) -> Result<Self> {
        let (name, port, majority) = (Self::NAME, group.primary().public_port(), sentinels / 2 + 1);
        let config = format!(
            "sentinel monitor {name} 127.0.0.1 {port} {majority}\n\
             sentinel down-after-milliseconds {name} 2000\n\
             sentinel failover-timeout {name} 4000\n\
             {config}\n"
        );
        let args = [&["--sentinel"], args].concat();
        let start = |_| Node::new(Server::start_from(&config, &args)?, links);
        let deployment = Self {
            sentinels: (0..sentinels).map(start).collect::<Result<_>>()?,
            group,
        };
        deployment.await_settled()?;
        Ok(deployment)
    }

    /// The `redis+sentinel://` URL.
    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/{}", hosts(&self.sentinels), Self::NAME)
    }

    /// The data servers; the first started as the primary.
    pub fn nodes(&self) -> &[Node] {
        self.group.nodes()
    }

    /// The sentinels.
    pub fn sentinels(&self) -> &[Node] {
        &self.sentinels
    }

    /// The primary, according to the first sentinel that runs.
    pub fn primary(&self) -> Result<&Node> {
        let (_, port): (String, u16) =
            self.spokesman()?
                .command(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME])?;
        self.nodes()
            .iter()
            .find(|node| node.public_port() == port)
            .context("the sentinel names an unknown primary")
    }

    /// Runs `SENTINEL FAILOVER`, and gives the new primary as soon as the sentinel names it.
    pub fn failover(&self) -> Result<&Node> {
        let (old, sentinel) = (self.primary()?, self.spokesman()?);
        wait_until("the sentinel starts a failover", || {
            sentinel.run(&["SENTINEL", "FAILOVER", Self::NAME]).is_ok()
        })?;
        self.await_successor(old)
    }

    /// Waits until the primary is another server than `old`.
    pub fn await_successor(&self, old: &Node) -> Result<&Node> {
        wait_for("the sentinels name a new primary", || {
            self.primary().ok().filter(|new| new.port() != old.port())
        })
    }

    /// Waits until each running sentinel knows the others and sees every running replica in sync.
    pub fn await_settled(&self) -> Result<()> {
        let replicas = self
            .nodes()
            .iter()
            .filter(|node| node.is_running())
            .count()
            .saturating_sub(1);
        for sentinel in self.sentinels.iter().filter(|node| node.is_running()) {
            let list = |what| {
                sentinel
                    .command::<Vec<Fields>>(&["SENTINEL", what, Self::NAME])
                    .unwrap_or_default()
            };
            let in_sync = |replica: &&Fields| {
                replica["flags"] == "slave"
                    && replica
                        .get("master-link-status")
                        .is_some_and(|link| link == "ok")
            };
            wait_until("the sentinels know each other and the replicas", || {
                list("SENTINELS").len() + 1 >= self.sentinels.len()
                    && list("REPLICAS").iter().filter(in_sync).count() >= replicas
            })?;
        }
        Ok(())
    }

    fn spokesman(&self) -> Result<&Node> {
        self.sentinels
            .iter()
            .find(|node| node.is_running())
            .context("no sentinel runs")
    }
}
