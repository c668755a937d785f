use anyhow::Result;

use super::{Links, Node, hosts};

/// Independent servers.
#[derive(Debug)]
pub struct Quorum {
    nodes: Vec<Node>,
}

impl Quorum {
    /// Starts `servers` servers.
    pub fn start(servers: usize, links: Links) -> Result<Self> {
        Ok(Self {
            nodes: Node::start_many(servers, links, &[])?,
        })
    }

    /// The `redis+quorum://` URL.
    pub fn url(&self) -> String {
        format!("redis+quorum://{}", hosts(&self.nodes))
    }

    /// The servers.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }
}
