//! Sentinel: failovers of every kind, and sentinels with credentials of their own.

use anyhow::Result;
use lockrt::{Credentials, Locker};
use testbed::{Direction, Links, Node, Peer, Replicated, Sentinel, wait_until};

use crate::support::exercise::{fence, hand_over};
use crate::support::manual::{Acl, assert_nothing_denied};
use crate::support::taker::Taker;
use crate::support::*;

trials![
    a_primary_cut_off_with_a_client_admits_no_second_holder,
    without_acknowledgement_that_partition_does_admit_one,
    a_primary_that_only_clients_can_reach_grants_nothing,
    a_killed_primary_admits_no_second_holder,
    a_killed_primary_admits_no_second_holder_where_info_is_denied,
    a_manual_failover_with_one_replica_admits_no_second_holder,
    a_manual_failover_with_two_replicas_admits_no_second_holder,
    a_frozen_or_killed_replica_stops_locking_only_briefly,
    locking_goes_on_with_sentinels_unlisted_or_gone,
    sentinels_have_credentials_of_their_own,
    mistaken_urls_name_the_remedy,
    locking_resumes_before_the_other_replicas_have_caught_up,
];

async fn a_primary_cut_off_with_a_client_admits_no_second_holder() -> Result<()> {
    let (deployment, taker, outsider) = cut_off_primary(true).await?;
    taker.assert_excludes(&outsider).await?;

    for sentinel in deployment.sentinels() {
        sentinel.relay().heal()?;
    }
    taker.await_grants(5).await?;
    taker.assert_excludes(&outsider).await?;
    taker.assert_holds_all();
    Ok(())
}

/// The control: it shows that these tests can see a second holder.
async fn without_acknowledgement_that_partition_does_admit_one() -> Result<()> {
    let (_deployment, taker, outsider) = cut_off_primary(false).await?;
    assert!(taker.names_granted_to(&outsider).await?.contains(&true));
    Ok(())
}

/// Leaves a taker alone with the primary until the other side has a new one, and a locker there.
async fn cut_off_primary(replica_ack: bool) -> Result<(Sentinel, Taker, Locker)> {
    let deployment = Sentinel::start(3, 1, Links::Relayed)?;
    let insider = build(|| Locker::builder(deployment.url()).replica_ack(replica_ack)).await?;
    let taker = Taker::start(&insider, "name");
    taker.await_grants(5).await?;

    let old = deployment.primary()?;
    for sentinel in deployment.sentinels() {
        sentinel.relay().freeze(Direction::Both);
    }
    old.relay().freeze_peer(Peer::Replica);
    old.relay().freeze_peer(Peer::Sentinel);
    deployment.await_successor(old)?;
    taker.await_attempts(3).await?;
    let direct: Vec<_> = deployment
        .sentinels()
        .iter()
        .map(|node| node.address())
        .collect();
    let outsider = connect(&format!(
        "redis+sentinel://{}/{}",
        direct.join(","),
        Sentinel::NAME
    ))
    .await?;
    Ok((deployment, taker, outsider))
}

/// The sentinels answer, and are slow to call the primary down.
async fn a_primary_that_only_clients_can_reach_grants_nothing() -> Result<()> {
    let config = format!("sentinel down-after-milliseconds {} 6000", Sentinel::NAME);
    let deployment = Sentinel::watch(
        Replicated::start(1, Links::Relayed)?,
        1,
        Links::Direct,
        &config,
        &[],
    )?;
    let early = Taker::start(&connect(&deployment.url()).await?, "early");
    early.await_grants(5).await?;

    let old = deployment.primary()?;
    old.relay().freeze_peer(Peer::Sentinel);
    old.relay().freeze_peer(Peer::Replica);
    old.run(&["CLIENT", "KILL", "TYPE", "replica"])?;
    let late = Taker::start(&Locker::builder(deployment.url()).connect_lazy()?, "late");
    assert_all_survive([early, late], deployment.await_successor(old)?).await
}

/// The takers must get locks again, and `successor` must have every lock that they ever got.
async fn assert_all_survive(takers: [Taker; 2], successor: &Node) -> Result<()> {
    let rival = connect(&successor.public_url()).await?;
    for taker in takers {
        taker.await_grants(5).await?;
        taker.assert_excludes(&rival).await?;
        taker.assert_holds_all();
    }
    Ok(())
}

async fn a_killed_primary_admits_no_second_holder() -> Result<()> {
    kill_primary(&[]).await
}

async fn a_killed_primary_admits_no_second_holder_where_info_is_denied() -> Result<()> {
    kill_primary(&["-info"]).await
}

/// The primary dies with writes that its replica has not seen, and the successor has no replica.
async fn kill_primary(denied: &[&str]) -> Result<()> {
    let deployment = Sentinel::start(3, 1, Links::Relayed)?;
    let logins: Result<Vec<_>> = deployment
        .nodes()
        .iter()
        .map(|node| add_user(node, "app", denied))
        .collect();
    let url = with_login(&deployment.url(), &logins?[0]);
    let (first, second) = pair(|| Locker::builder(&url)).await?;
    let old = deployment.primary()?;
    let held = hold(&first, "key").await?;
    fence(&held).await?;
    let ahead = advance_counters(old)?;
    let waiter = enqueue(&second, old, "", "key")?;
    let taker = Taker::start(&first, "name");
    // Several heartbeats, each of which could miscount the replicas.
    taker.await_grants(100).await?;

    old.relay().freeze_peer(Peer::Replica);
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    old.kill();
    old.relay().refuse();
    deployment.await_successor(old)?;
    taker.await_grants(5).await?;
    taker.assert_excludes(&second).await?;
    taker.assert_holds_all();
    assert!(!waiter.is_finished());
    held.release().await?;
    assert!(fence(&waiter.await??).await? > ahead);
    Ok(())
}

async fn a_manual_failover_with_one_replica_admits_no_second_holder() -> Result<()> {
    let deployment = Sentinel::start(1, 1, Links::Direct)?;
    fail_over_by_hand(&deployment, &deployment.nodes()[1], || ()).await
}

/// The old primary keeps one replica, which goes on acknowledging its writes.
async fn a_manual_failover_with_two_replicas_admits_no_second_holder() -> Result<()> {
    let group = Replicated::start(2, Links::Relayed)?;
    group.replicas()[1].run(&["CONFIG", "SET", "replica-priority", "0"])?;
    let deployment = Sentinel::watch(group, 3, Links::Direct, "", &[])?;
    let (heir, loyal) = (&deployment.nodes()[1], &deployment.nodes()[2]);
    fail_over_by_hand(&deployment, heir, || {
        loyal.relay().freeze_peer(Peer::Sentinel)
    })
    .await
}

/// One locker is there all along, and one connects the moment that there are two primaries.
async fn fail_over_by_hand(
    deployment: &Sentinel,
    heir: &Node,
    prepare: impl FnOnce(),
) -> Result<()> {
    let early = Taker::start(&connect(&deployment.url()).await?, "early");
    early.await_grants(5).await?;
    prepare();
    let start = ["SENTINEL", "FAILOVER", Sentinel::NAME];
    wait_until("the failover starts", || {
        deployment.sentinels()[0].run(&start).is_ok()
    })?;
    wait_until("the replica is promoted", || heir.is_primary())?;
    let late = Taker::start(&Locker::builder(deployment.url()).connect_lazy()?, "late");

    deployment.await_successor(&deployment.nodes()[0])?;
    assert_all_survive([early, late], heir).await
}

async fn a_frozen_or_killed_replica_stops_locking_only_briefly() -> Result<()> {
    let deployment = Sentinel::start(1, 2, Links::Direct)?;
    let locker = connect(&deployment.url()).await?;
    deployment.nodes()[1].freeze()?;
    locker.lock("frozen").wait(BRIEFLY).run(async {}).await?;
    deployment.nodes()[2].kill();
    locker.lock("killed").wait(BRIEFLY).run(async {}).await?;
    Ok(())
}

async fn locking_goes_on_with_sentinels_unlisted_or_gone() -> Result<()> {
    let deployment = Sentinel::start(3, 1, Links::Direct)?;
    let (one, primary) = (deployment.sentinels()[0].address(), &deployment.nodes()[0]);
    connect(&format!("redis+sentinel://{one}/{}", Sentinel::NAME)).await?;
    assert!(log::warnings(primary, "every sentinel") > 0);
    deployment.sentinels()[2].freeze()?;
    let (first, second) = pair(|| Locker::builder(deployment.url())).await?;
    hand_over(&first, &second, "one is gone").await?;

    deployment
        .sentinels()
        .iter()
        .for_each(|sentinel| sentinel.kill());
    deployment.nodes()[0].run(&["CLIENT", "KILL", "TYPE", "normal"])?;
    hand_over(&first, &second, "all are gone").await?;
    assert_unavailable(Locker::connect(deployment.url()).await);
    Ok(())
}

async fn sentinels_have_credentials_of_their_own() -> Result<()> {
    let group = Replicated::start_with(
        1,
        Links::Direct,
        &["--requirepass", "data", "--masterauth", "data"],
    )?;
    let config = format!("sentinel auth-pass {} data", Sentinel::NAME);
    let deployment = Sentinel::watch(
        group,
        1,
        Links::Direct,
        &config,
        &["--requirepass", "watch"],
    )?;
    let sentinel = &deployment.sentinels()[0];
    Acl::Sentinel.apply(sentinel)?;
    let url = with_login(&deployment.url(), ":data");

    let first = connect(&format!("{url}?sentinel_password=watch")).await?;
    let second = connect(&format!(
        "{url}?sentinel_username=shop-watch&sentinel_password=PASSWORD"
    ))
    .await?;
    hand_over(&first, &second, "by URL").await?;
    let with = |password| {
        Locker::builder(&url).sentinel_credentials(Credentials::new("shop-watch", password))
    };
    hand_over(&first, &build(|| with("PASSWORD")).await?, "by builder").await?;
    assert_nothing_denied(sentinel)?;

    assert_config(build(|| with("data")).await, "authentication failed");
    assert_config(connect(&url).await, "sentinel_password");
    Ok(())
}

async fn mistaken_urls_name_the_remedy() -> Result<()> {
    let deployment = Sentinel::start(1, 0, Links::Direct)?;
    let (sentinel, primary) = (
        deployment.sentinels()[0].address(),
        deployment.nodes()[0].address(),
    );
    assert_config(
        connect(&format!("redis://{sentinel}")).await,
        "redis+sentinel://",
    );
    assert_config(
        connect(&format!("redis+sentinel://{sentinel}/other")).await,
        "no primary named",
    );
    assert_config(
        connect(&format!("redis+sentinel://{sentinel}")).await,
        "name the primary",
    );
    assert_config(
        connect(&format!("redis+sentinel://{primary}/locks")).await,
        "is not a sentinel",
    );
    Ok(())
}

/// Until every replica follows the new primary, the leading sentinel's report is about the old one.
async fn locking_resumes_before_the_other_replicas_have_caught_up() -> Result<()> {
    let group = Replicated::start(2, Links::Relayed)?;
    group.replicas()[1].run(&["CONFIG", "SET", "replica-priority", "0"])?;
    let config = format!("sentinel failover-timeout {} 300000", Sentinel::NAME);
    let deployment = Sentinel::watch(group, 1, Links::Direct, &config, &[])?;
    let sentinel = &deployment.sentinels()[0];
    Acl::Sentinel.apply(sentinel)?;
    let login = "sentinel_username=shop-watch&sentinel_password=PASSWORD";
    let locker = connect(&format!("{}?{login}", deployment.url())).await?;
    deployment.nodes()[1].relay().freeze_peer(Peer::Replica);
    deployment.failover()?;
    patient(&locker, "key").run(async {}).await?;
    let report: Vec<String> = sentinel.command(&["SENTINEL", "MASTER", Sentinel::NAME])?;
    assert!(report.concat().contains("failover_in_progress"));
    Ok(())
}
