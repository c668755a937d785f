use std::time::Duration;

use anyhow::Result;
use lockrt::{Error, Locker, distributed_lock};
use testbed::{Relay, wait_until_async};

use crate::stage::Stage;

#[distributed_lock(key = "order:<id>", ttl = "10s", wait = "25s")]
async fn pay(id: &str, seconds: u64) -> Result<(), Error> {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    Ok(())
}

#[tokio::test]
async fn times_refusals_and_overruns_are_labelled_by_template() -> Result<()> {
    let stage = Stage::enter().await?;
    let locker = Locker::in_memory();
    tokio::time::pause();
    let calls = async {
        // The second call waits 22 s and holds for 5 s, so the third gives up after 25 s.
        tokio::join!(biased; pay("alice", 22), pay("alice", 5), pay("alice", 0), pay("bob", 1))
    };
    let outcomes = locker.scope(calls).await;
    assert!(matches!(
        outcomes,
        (Ok(()), Ok(()), Err(Error::Busy { .. }), Ok(()))
    ));

    let expected = [
        ("lockrt_wait_seconds_count", 4.0),
        ("lockrt_wait_seconds_sum", 47.0),
        ("lockrt_hold_seconds_count", 3.0),
        ("lockrt_hold_seconds_sum", 28.0),
        ("lockrt_busy_total", 1.0),
        ("lockrt_overruns_total", 1.0),
        ("lockrt_lost_total", 0.0),
    ];
    for (name, value) in expected {
        assert_eq!(stage.metric(name, "order:<id>").round(), value, "{name}");
    }
    locker.lock("user:alice").run(async {}).await?;
    assert!(stage.metric("lockrt_hold_seconds_count", "unlabelled") >= 1.0);
    assert!(!stage.exposition().contains("alice"));
    Ok(())
}

#[tokio::test]
async fn each_loss_counts_once_whenever_it_is_found() -> Result<()> {
    let stage = Stage::enter().await?;
    let acquire = |key| stage.locker.lock(key).label("losses").acquire();
    let (revoked, deleted) = (acquire("a").await?, acquire("b").await?);
    stage.locker.revoke("a").await?;
    revoked.lost().await;
    stage.server.run(&["DEL", "b"])?;
    assert!(revoked.release().await.is_err() && deleted.release().await.is_err());
    stage.locker.shutdown().await;
    assert_eq!(stage.metric("lockrt_lost_total", "losses"), 2.0);
    Ok(())
}

#[tokio::test]
async fn an_outage_counts_failed_renewals_and_calls() -> Result<()> {
    let stage = Stage::enter().await?;
    let relay = Relay::start(stage.server.port())?;
    let locker = Locker::connect(relay.url()).await?;
    let lock = |key| locker.lock(key).label("outage").ttl(Duration::from_secs(3));
    let held = lock("a").acquire().await?;
    relay.refuse();
    let failures = || stage.metric("lockrt_renewal_failures_total", "outage");
    wait_until_async("a renewal has failed", async || failures() > 0.0).await?;
    assert!(lock("b").acquire().await.is_err());
    assert_eq!(stage.metric("lockrt_unavailable_total", "outage"), 1.0);
    assert_eq!(stage.metric("lockrt_busy_total", "outage"), 0.0);
    relay.heal()?;
    drop(held);
    locker.shutdown().await;
    Ok(())
}
