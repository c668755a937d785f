use anyhow::Result;

use super::{Links, Node};

/// A primary and its replicas, with nothing that fails over.
#[derive(Debug)]
pub struct Replicated {
    nodes: Vec<Node>,
}

impl Replicated {
    /// Starts a primary and `replicas` replicas.
    pub fn start(replicas: usize, links: Links) -> Result<Self> {
        Self::start_with(replicas, links, &[])
    }

    /// As [`Replicated::start`], with further arguments for every server.
    pub fn start_with(replicas: usize, links: Links, args: &[&str]) -> Result<Self> {
        let group = Self {
            nodes: Node::start_many(1 + replicas, links, args)?,
        };
        for replica in group.replicas() {
            replica.follow(group.primary())?;
        }
        group.primary().await_replicas(replicas)?;
        Ok(group)
    }

    /// The primary's `redis://` URL.
    pub fn url(&self) -> String {
        self.primary().public_url()
    }

    /// The server that started as the primary.
    pub fn primary(&self) -> &Node {
        &self.nodes[0]
    }

    /// The servers that started as replicas.
    pub fn replicas(&self) -> &[Node] {
        &self.nodes[1..]
    }

    /// The primary, then the replicas.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }
}
