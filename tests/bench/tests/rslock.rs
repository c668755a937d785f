//! lockrt and the rslock crate exclude each other. The test is here because the peer crates are.

use std::time::Duration;

use anyhow::Result;
use lockrt::{Error, Locker, Mode};
use rslock::{LockError, LockManager};
use testbed::{Links, Node, PATIENCE, Quorum, Server};

const KEY: &str = "order:42";
const TTL: Duration = Duration::from_secs(600);

async fn each_keeps_the_other_out(url: String, servers: Vec<String>) -> Result<()> {
    let ours = Locker::builder(url).timeout(PATIENCE).connect().await?;
    let mut theirs = LockManager::new(servers);
    theirs.set_retry(2, Duration::from_millis(10));

    for mode in [Mode::Write, Mode::Read] {
        let request = || ours.lock(KEY).ttl(TTL).mode(mode);
        let their_lock = theirs.acquire_no_guard(KEY, TTL).await?;
        assert!(matches!(request().acquire().await, Err(Error::Busy { .. })));
        let waited = request().wait(Duration::from_millis(200)).acquire().await;
        assert!(waited.is_err());
        // Only a value that is still theirs can be extended.
        theirs.extend(&their_lock, TTL).await?;

        let waiter = request().wait(PATIENCE).acquire();
        let (our_lock, ()) = tokio::join!(biased; waiter, theirs.unlock(&their_lock));
        let our_lock = our_lock?;
        let refused = theirs.lock(KEY, TTL).await;
        assert!(matches!(refused, Err(LockError::Unavailable)));
        // rslock unlocks after a refusal, which must leave our lock standing.
        our_lock.release().await?;
    }
    Ok(())
}

#[tokio::test]
async fn on_one_server() -> Result<()> {
    let server = Server::start()?;
    let test = each_keeps_the_other_out(server.url(), vec![server.url()]);
    tokio::time::timeout(PATIENCE, test).await?
}

#[tokio::test]
async fn on_a_quorum() -> Result<()> {
    let quorum = Quorum::start(3, Links::Direct)?;
    let servers = quorum.nodes().iter().map(Node::public_url).collect();
    tokio::time::timeout(PATIENCE, each_keeps_the_other_out(quorum.url(), servers)).await?
}
