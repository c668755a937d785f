//! The ACL rules that the manual gives, so that exactly those are tested.

use anyhow::Result;
use testbed::Server;

const MANUAL: &str = include_str!("../../../../../docs/deployment.md");

/// The manual's `ACL SETUSER` commands, in its order.
#[derive(Clone, Copy)]
pub(crate) enum Acl {
    Smallest,
    ClusterAddition,
    Sentinel,
}

impl Acl {
    /// The user and password of [`Acl::Smallest`], as a URL has them.
    pub(crate) const LOGIN: &str = "shop:PASSWORD";
    pub(crate) const PREFIX: &str = "shop:";

    pub(crate) fn words(self) -> Vec<&'static str> {
        let mut commands = MANUAL
            .lines()
            .filter(|line| line.starts_with("ACL SETUSER"));
        let command = commands
            .nth(self as usize)
            .expect("the manual has this ACL");
        command.split_whitespace().collect()
    }

    pub(crate) fn apply(self, server: &Server) -> Result<()> {
        server.run(&self.words())
    }
}

/// Fails if the server has refused anything, even where lockrt made do without.
pub(crate) fn assert_nothing_denied(server: &Server) -> Result<()> {
    let denials: Vec<testbed::Value> = server.command(&["ACL", "LOG"])?;
    assert!(denials.is_empty(), "{denials:?}");
    Ok(())
}
