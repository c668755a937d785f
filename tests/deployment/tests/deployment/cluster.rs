//! Redis Cluster: odd keys, resharding, failovers and dead shards.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use lockrt::{Error, Locker};
use testbed::{Cluster, Direction, Links, Node, PATIENCE, Peer, Server, wait_until};

use crate::support::exercise::{SHORT, exercise, fence, hand_over, kept_result, outlive_lease};
use crate::support::manual::{Acl, assert_nothing_denied};
use crate::support::taker::Taker;
use crate::support::*;

trials![
    everything_survives_each_stage_of_a_migration,
    everything_survives_a_planned_failover,
    everything_survives_a_takeover,
    everything_survives_a_killed_primary,
    a_dead_shard_stalls_no_other,
    a_frozen_or_killed_replica_stops_its_shard_only_briefly,
    any_key_text_works,
    keys_are_taken_across_slots_all_or_none,
    mistaken_urls_name_the_remedy,
    a_primary_cut_off_with_a_client_admits_no_second_holder,
    a_restart_without_data_admits_no_second_holder,
];

/// It runs with the manual's ACL, because a migration needs all of it.
async fn everything_survives_each_stage_of_a_migration() -> Result<()> {
    let cluster = Cluster::start(2, 0, Links::Direct)?;
    for node in cluster.nodes() {
        Acl::Smallest.apply(node)?;
        Acl::ClusterAddition.apply(node)?;
    }
    let url = with_login(&cluster.url(), Acl::LOGIN);
    let (first, second) = pair(|| Locker::builder(&url).prefix(Acl::PREFIX)).await?;
    let source = cluster.primary_of("{m}")?;
    let held = patient(&first, "{m}held").ttl(SHORT).acquire().await?;
    fence(&held).await?;
    let ahead = advance_counters(source)?;
    let waiter = enqueue(&second, source, Acl::PREFIX, "{m}held")?;
    kept_result(&first, "{m}kept", 7).await?;
    let check = async |stage: &str| {
        // Renewals of one slot share a script, which a migrating slot refuses.
        let keys = (0..8).map(|number| format!("{{m}}{stage}:{number}"));
        let group = first
            .lock_all(keys)
            .ttl(SHORT)
            .wait(PATIENCE)
            .acquire()
            .await?;
        exercise(&first, &second, &format!("{{m}}{stage}:")).await?;
        assert!(fence(&group).await? > ahead, "{stage}");
        group.release().await?;
        assert_eq!(kept_result(&second, "{m}kept", 8).await?, 7, "{stage}");
        assert!(held.is_held() && !waiter.is_finished(), "{stage}");
        anyhow::Ok(())
    };

    let migration = cluster.begin_migration("{m}")?;
    check("begun").await?;
    migration.move_keys()?;
    check("moved").await?;
    migration.finish()?;
    check("finished").await?;
    held.release().await?;
    assert!(fence(&waiter.await??).await? > ahead);
    cluster
        .nodes()
        .iter()
        .try_for_each(|node| assert_nothing_denied(node))
}

async fn everything_survives_a_planned_failover() -> Result<()> {
    survive(|cluster, old, _| cluster.failover(old).map(drop)).await
}

/// The replica promotes itself without the primary's consent, and without its last writes.
async fn everything_survives_a_takeover() -> Result<()> {
    survive(|_, old, heir| {
        cut_replication(old, BEYOND_A_DEAD_REPLICA);
        heir.run(&["CLUSTER", "FAILOVER", "TAKEOVER"])
    })
    .await
}

async fn everything_survives_a_killed_primary() -> Result<()> {
    survive(|_, old, _| {
        cut_replication(old, Duration::from_millis(300));
        old.kill();
        old.relay().refuse();
        Ok(())
    })
    .await
}

fn cut_replication(primary: &Node, lasting: Duration) {
    primary.relay().freeze_peer(Peer::Replica);
    std::thread::sleep(lasting);
}

/// `fail_over` is given the primary of the locks' slot, and its replica.
async fn survive(fail_over: fn(&Cluster, &Node, &Node) -> Result<()>) -> Result<()> {
    let cluster = Cluster::start(3, 1, Links::Relayed)?;
    let (first, second) = pair(|| Locker::builder(cluster.url())).await?;
    let old = cluster.primary_of("{f}")?;
    let heir = cluster.replicas_of(old).pop().context("no replica")?;
    let held = hold(&first, "{f}held").await?;
    fence(&held).await?;
    let ahead = advance_counters(old)?;
    let waiter = enqueue(&second, old, "", "{f}held")?;
    kept_result(&first, "{f}kept", 7).await?;
    let taker = Taker::start(&first, "{f}name");
    taker.await_grants(5).await?;

    fail_over(&cluster, old, heir)?;
    wait_until("the replica has taken over", || heir.is_primary())?;
    taker.await_grants(5).await?;
    taker
        .assert_excludes(&connect(&cluster.url()).await?)
        .await?;
    taker.assert_holds_all();
    assert_eq!(kept_result(&second, "{f}kept", 8).await?, 7);
    assert!(!waiter.is_finished());
    held.release().await?;
    assert!(fence(&waiter.await??).await? > ahead);
    Ok(())
}

async fn a_dead_shard_stalls_no_other() -> Result<()> {
    let cluster = Cluster::start(3, 0, Links::Direct)?;
    let dead = cluster.primary_of("{a}")?;
    assert_ne!(dead.port(), cluster.primary_of("{b}")?.port());
    // With these time-outs, anything that waits for the frozen shard fails the test.
    let unhurried = || {
        Locker::builder(cluster.url())
            .timeout(LONG)
            .connect_timeout(LONG)
    };
    let (first, hasty) = (build(unhurried).await?, connect(&cluster.url()).await?);
    let doomed = patient(&first, "{a}doomed").ttl(SHORT).acquire().await?;

    dead.freeze()?;
    let others = async { exercise(&first, &build(unhurried).await?, "{b}").await };
    tokio::time::timeout(PATIENCE, others).await??;
    await_loss(&doomed).await?;
    assert_unavailable(hasty.lock("{a}key").acquire().await);

    dead.kill();
    hand_over(&first, &hasty, "{b}killed").await?;
    dead.restart_empty()?;
    hand_over(&first, &hasty, "{a}back").await
}

async fn a_frozen_or_killed_replica_stops_its_shard_only_briefly() -> Result<()> {
    let cluster = Cluster::start(2, 1, Links::Direct)?;
    let locker = connect(&cluster.url()).await?;
    let replica_for = |key| {
        cluster
            .replicas_of(cluster.primary_of(key)?)
            .pop()
            .context("no replica")
    };
    replica_for("a")?.freeze()?;
    replica_for("b")?.kill();
    let resume = |key| locker.lock(key).wait(BRIEFLY).run(async {});
    tokio::try_join!(resume("a"), resume("b"))?;
    Ok(())
}

async fn any_key_text_works() -> Result<()> {
    let names = [
        "a",
        "{a}",
        "{a}:b",
        "a{}b",
        "{}{a}",
        "}{",
        "a{b",
        "a}b",
        "{",
        "{{a}}",
        "a b\n",
        "ключ{é}",
    ];
    let cluster = Cluster::start(3, 0, Links::Direct)?;
    for prefix in ["", "{shop}:", "{"] {
        let (first, second) = pair(|| Locker::builder(cluster.url()).prefix(prefix)).await?;
        let held =
            try_join_all(names.map(|name| patient(&first, name).ttl(SHORT).acquire())).await?;
        if prefix.is_empty() {
            try_join_all(held.iter().map(outlive_lease)).await?;
        }
        try_join_all(held.into_iter().map(|guard| guard.release())).await?;
        try_join_all(names.map(|name| hand_over(&first, &second, name))).await?;
        for (number, name) in (0..).zip(names) {
            assert_eq!(kept_result(&first, name, number).await?, number);
            assert_eq!(kept_result(&second, name, 99).await?, number);
        }
    }
    Ok(())
}

async fn keys_are_taken_across_slots_all_or_none() -> Result<()> {
    let cluster = Cluster::start(3, 0, Links::Direct)?;
    let (first, second) = pair(|| Locker::builder(cluster.url())).await?;
    // These are on three different shards.
    let keys = ["a", "b", "c"];
    let blocker = hold(&second, "c").await?;
    fence(&blocker).await?;
    let ahead = advance_counters(cluster.primary_of("c")?)?;
    let refused = persist(async || first.lock_all(keys).ttl(LONG).acquire().await).await;
    assert!(matches!(refused, Err(Error::Busy { .. })), "{refused:?}");
    second
        .lock_all(["a", "b"])
        .wait(PATIENCE)
        .run(async {})
        .await?;
    blocker.release().await?;

    let all = first.lock_all(keys).wait(PATIENCE).acquire().await?;
    let token = fence(&all).await?;
    assert!(token > ahead);
    all.release().await?;
    for key in keys {
        assert!(fence(&hold(&second, key).await?).await? > token);
    }
    Ok(())
}

async fn mistaken_urls_name_the_remedy() -> Result<()> {
    let (cluster, server) = (Cluster::start(2, 0, Links::Direct)?, Server::start()?);
    let node = cluster.primary_of("b")?;
    assert_config(connect(&node.url()).await, "redis+cluster://");
    let blind = connect(&with_login(
        &node.url(),
        &add_user(node, "blind", &["-info"])?,
    ))
    .await?;
    assert_config(
        persist(async || blind.lock("a").acquire().await).await,
        "redis+cluster://",
    );
    assert_config(
        connect(&format!("redis+cluster://{}", server.address())).await,
        "not a cluster node",
    );
    assert_config(connect(&format!("{}/1", cluster.url())).await, "database 0");

    let one_seed = connect(&format!("redis+cluster://{}", node.address())).await?;
    Ok(one_seed
        .lock_all(["a", "b"])
        .wait(PATIENCE)
        .run(async {})
        .await?)
}

async fn a_primary_cut_off_with_a_client_admits_no_second_holder() -> Result<()> {
    let cluster = Cluster::start(3, 1, Links::Relayed)?;
    let old = cluster.primary_of("{f}")?;
    let heir = cluster.replicas_of(old).pop().context("no replica")?;
    let others = || {
        cluster
            .nodes()
            .iter()
            .filter(|node| node.port() != old.port())
    };
    let taker = Taker::start(&connect(&cluster.url()).await?, "{f}name");
    taker.await_grants(5).await?;

    others().for_each(|node| node.relay().freeze(Direction::Both));
    cut_replication(old, BEYOND_A_DEAD_REPLICA);
    old.kill();
    old.relay().refuse();
    others().try_for_each(|node| node.relay().heal())?;
    wait_until("the replica has taken over", || heir.is_primary())?;
    taker.await_grants(5).await?;
    taker.assert_excludes(&connect(&cluster.url()).await?).await
}

/// A restarted node greets its clients at once, but refuses every key for two seconds.
async fn a_restart_without_data_admits_no_second_holder() -> Result<()> {
    let cluster = Cluster::start(1, 0, Links::Direct)?;
    let node = &cluster.nodes()[0];
    let (first, second) = pair(|| Locker::builder(cluster.url())).await?;
    let (mut held, mut overlaps) = (Vec::new(), Vec::new());
    for key in (0..30).map(|number| number.to_string()) {
        let guard = hold(&first, &key).await?;
        let (waiter, lease) = (enqueue(&second, node, "", &key)?, guard.clone());
        let overlap = async move { anyhow::Ok(waiter.await?.map(|_| lease.is_held())?) };
        overlaps.push(tokio::spawn(overlap));
        held.push(guard);
    }
    node.restart_empty()?;
    for overlap in overlaps {
        assert!(!overlap.await??, "the first holder was still at work");
    }
    Ok(())
}
