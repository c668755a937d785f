//! The look-ups on Sentinel, Cluster and a quorum.

use lockrt::{Error, Mode};
use testbed::{Cluster, Links, Quorum, Sentinel};

use super::*;

/// The keys lie in different shards of a cluster of three.
const KEYS: [&str; 4] = ["a", "b", "c", "shared"];

async fn hold_all(ctl: &Ctl) -> Result<Vec<Guard>> {
    let (first, second) = (ctl.locker("shop").await?, ctl.locker("mail").await?);
    let mut held = Vec::new();
    for key in &KEYS[..3] {
        held.push(hold(first.lock(*key)).await?);
    }
    for locker in [first, second] {
        held.push(hold(locker.lock("shared").mode(Mode::Read)).await?);
    }
    Ok(held)
}

async fn every_command_works(ctl: &Ctl, primaries: usize) -> Result<()> {
    let mut held = hold_all(ctl).await?;
    assert_eq!(ctl.keys(&[])?, KEYS);
    for (key, holders) in KEYS.into_iter().zip([1, 1, 1, 2]) {
        assert_eq!(
            ctl.json(&["show", key])?["holders"]
                .as_array()
                .unwrap()
                .len(),
            holders
        );
    }
    let findings = ctl.json(&["doctor"])?;
    let sound = |found: &&Value| found["check"] == "rights" && found["result"] == "ok";
    assert_eq!(
        findings.as_array().unwrap().iter().filter(sound).count(),
        primaries
    );

    ctl.run(&["release", "--yes", "a"])?.ended(0, "is released");
    assert_eq!(ctl.json(&["show", "b"])?["holders"][0]["state"], "held");
    assert!(matches!(
        held.remove(0).release().await,
        Err(Error::Lost { .. })
    ));
    ctl.run(&["run", "--wait", "40s", "a", "--", "echo", "in"])?
        .ended(0, "in");
    for guard in held {
        guard.release().await?;
    }
    wait_until_async("no lock shows", async || ctl.keys(&[]).unwrap().is_empty()).await
}

#[tokio::test]
async fn on_sentinel() -> Result<()> {
    let sentinel = Sentinel::start(1, 1, Links::Direct)?;
    every_command_works(&Ctl(sentinel.url()), 1).await
}

#[tokio::test]
async fn on_cluster_even_while_a_slot_moves() -> Result<()> {
    let cluster = Cluster::start(3, 0, Links::Direct)?;
    let ctl = Ctl(cluster.url());
    every_command_works(&ctl, 3).await?;

    let _held = hold_all(&ctl).await?;
    cluster.begin_migration("a")?.move_key("a")?;
    assert_eq!(ctl.keys(&[])?, KEYS);
    assert_eq!(ctl.json(&["show", "a"])?["state"], "locked");
    cluster.primary_of("b")?.kill();
    ctl.run(&["doctor"])?.ended(1, "cannot connect");
    ctl.run(&["list"])?.ended(69, "unavailable");
    Ok(())
}

#[tokio::test]
async fn on_a_quorum_the_majority_decides() -> Result<()> {
    let quorum = Quorum::start(3, Links::Direct)?;
    let (ctl, nodes) = (Ctl(quorum.url()), quorum.nodes());
    nodes[0].run(&["SET", "stray", "lockrt:1 ab.1 1 2 host app", "EX", "600"])?;
    every_command_works(&ctl, 3).await?;
    assert_eq!(ctl.json(&["show", "stray"])?["state"], "free");

    let _held = hold_all(&ctl).await?;
    nodes[0].kill();
    assert_eq!(ctl.keys(&[])?, KEYS);
    ctl.run(&["doctor"])?
        .ended(1, &format!("cannot connect to {}", nodes[0].address()));
    nodes[1].kill();
    ctl.run(&["list"])?.ended(69, "unavailable");
    Ok(())
}
