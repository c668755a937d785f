//! A plain URL: one server, with or without replicas.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use lockrt::{Error, Locker};
use testbed::{Direction, Links, Peer, Relay, Replicated, Server, Trap, wait_until};

use crate::support::exercise::{SHORT, fence, outlive_lease};
use crate::support::taker::Taker;
use crate::support::*;

trials![
    a_silent_replica_is_given_up_in_the_end,
    a_killed_replica_stops_locking_only_briefly,
    a_primary_whose_replica_was_promoted_grants_nothing,
    a_replica_that_joins_later_must_acknowledge_too,
    a_batch_shares_one_acknowledgement,
    a_stalled_call_holds_up_no_renewal,
    a_restart_without_data_admits_no_second_holder,
    a_restart_is_waited_out_where_info_is_denied,
    a_restart_with_data_keeps_its_holders,
    a_url_that_names_a_replica_says_so,
    a_replica_that_is_still_loading_stops_nothing,
    a_replica_whose_address_never_worked_is_not_taken_for_dead,
];

async fn a_silent_replica_is_given_up_in_the_end() -> Result<()> {
    let group = Replicated::start(1, Links::Direct)?;
    let locker = connect(&group.url()).await?;
    group.replicas()[0].freeze()?;
    await_unavailable("0 of 1 replicas", async || {
        locker.lock("early").acquire().await
    })
    .await?;
    locker
        .lock("late")
        .wait(2 * testbed::PATIENCE)
        .run(async {})
        .await?;
    Ok(())
}

async fn a_killed_replica_stops_locking_only_briefly() -> Result<()> {
    let group = Replicated::start(2, Links::Direct)?;
    group.replicas()[0].run(&["CONFIG", "RESETSTAT"])?;
    let locker = connect(&group.url()).await?;
    let mut own_questions = 0;
    wait_until("the locker has met the replica", || {
        own_questions += 1;
        calls_of("info", &group.replicas()[0]) >= own_questions
    })?;
    let held = patient(&locker, "held")
        .ttl(Duration::from_secs(10))
        .acquire()
        .await?;
    group.replicas()[0].kill();
    locker.lock("next").wait(BRIEFLY).run(async {}).await?;
    assert!(held.is_held());

    group.replicas()[1].freeze()?;
    assert_unavailable(locker.lock("unreplicated").acquire().await);
    Ok(())
}

async fn a_primary_whose_replica_was_promoted_grants_nothing() -> Result<()> {
    let group = Replicated::start(1, Links::Relayed)?;
    let (old, new) = (group.primary(), &group.replicas()[0]);
    let stale = connect(&old.public_url()).await?;
    let before = hold(&stale, "fenced").await?;
    fence(&before).await?;
    let ahead = advance_counters(old)?;
    let taker = Taker::start(&stale, "name");
    taker.await_grants(5).await?;

    old.relay().freeze_peer(Peer::Replica);
    tokio::time::sleep(BEYOND_A_DEAD_REPLICA).await;
    new.run(&["REPLICAOF", "NO", "ONE"])?;
    taker.await_attempts(3).await?;
    let current = connect(&new.public_url()).await?;
    taker.assert_excludes(&current).await?;
    assert!(fence(&hold(&current, "fresh").await?).await? > ahead);
    Ok(())
}

async fn a_replica_that_joins_later_must_acknowledge_too() -> Result<()> {
    let (group, spare) = (
        Replicated::start(0, Links::Direct)?,
        Replicated::start(0, Links::Direct)?,
    );
    let locker = connect(&group.url()).await?;
    let taker = Taker::start(&locker, "name");
    taker.await_grants(1).await?;
    spare.primary().follow(group.primary())?;
    group.primary().await_replicas(1)?;
    group.primary().run(&["CONFIG", "RESETSTAT"])?;
    wait_until("grants wait for the replica", || {
        calls_of("wait", group.primary()) > 0
    })?;
    spare.primary().freeze()?;
    assert_unavailable(locker.lock("unreplicated").acquire().await);
    Ok(())
}

async fn a_batch_shares_one_acknowledgement() -> Result<()> {
    const LOCKS: usize = 1000;
    let group = Replicated::start(1, Links::Relayed)?;
    let locker = build(|| Locker::builder(group.url()).timeout(LONG)).await?;
    group.primary().run(&["CONFIG", "RESETSTAT"])?;
    // Calls pile up behind the first ones for as long as the link is frozen.
    group.primary().relay().freeze_peer(Peer::Replica);
    let names: Vec<_> = (0..LOCKS).map(|number| number.to_string()).collect();
    let calls = try_join_all(names.iter().map(|name| hold(&locker, name)));
    let heal = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        group.primary().relay().heal()
    };
    let _held = tokio::try_join!(calls, heal)?;
    let waits = calls_of("wait", group.primary());
    assert!(
        (1..LOCKS / 10).contains(&waits),
        "{waits} WAITs for {LOCKS} locks"
    );
    Ok(())
}

fn calls_of(command: &str, server: &Server) -> usize {
    let statistics = server
        .info(&format!("cmdstat_{command}"))
        .unwrap_or_default();
    let calls = statistics.split(['=', ',']).nth(1);
    calls.and_then(|calls| calls.parse().ok()).unwrap_or(0)
}

async fn a_stalled_call_holds_up_no_renewal() -> Result<()> {
    let group = Replicated::start(1, Links::Direct)?;
    let relay = Relay::start(group.primary().port())?;
    let locker = build(|| Locker::builder(relay.url()).timeout(LONG)).await?;
    let held = patient(&locker, "held").ttl(SHORT).acquire().await?;
    relay.trap("stalled", Trap::HoldReply);
    tokio::select! {
        granted = hold(&locker, "stalled") => panic!("the trap did not spring: {granted:?}"),
        renewed = outlive_lease(&held) => renewed,
    }
}

async fn a_restart_without_data_admits_no_second_holder() -> Result<()> {
    restart_without_data(&Server::start()?).await
}

async fn a_restart_is_waited_out_where_info_is_denied() -> Result<()> {
    restart_without_data(&Server::start_with(&["--rename-command", "INFO", ""])?).await
}

async fn restart_without_data(server: &Server) -> Result<()> {
    // The holder is further away, so the waiter is the first to find the server empty.
    let relay = Relay::start(server.port())?;
    relay.delay(Direction::Both, Duration::from_millis(75));
    let (first, second) = (connect(&relay.url()).await?, connect(&server.url()).await?);
    let held = hold(&first, "key").await?;
    let token = fence(&held).await?;
    let waiter = enqueue(&second, server, "", "key")?;
    let lease = held.clone();
    let overlap = tokio::spawn(async move { anyhow::Ok((waiter.await??, lease.is_held())) });
    server.restart_empty()?;
    let (next, overlapped) = overlap.await??;
    assert!(!overlapped, "the first holder was still at work");
    assert!(matches!(held.release().await, Err(Error::Lost { .. })));
    assert!(fence(&next).await? > token);
    Ok(())
}

async fn a_restart_with_data_keeps_its_holders() -> Result<()> {
    let server = Server::start()?;
    let (first, second) = pair(|| Locker::builder(server.url())).await?;
    let held = hold(&first, "key").await?;
    server.restart_with_data()?;
    assert!(try_lock(&second, "key").await?.is_none());
    Ok(held.release().await?)
}

async fn a_url_that_names_a_replica_says_so() -> Result<()> {
    let group = Replicated::start(1, Links::Direct)?;
    let url = group.replicas()[0].url();
    await_unavailable("read-only replica", async || Locker::connect(&url).await).await
}

/// It counts as online from the end of the transfer, but acknowledges nothing until it has loaded.
async fn a_replica_that_is_still_loading_stops_nothing() -> Result<()> {
    let primary = Server::start_with(&["--rdbcompression", "no"])?;
    // A loading replica gives a sign of life after every 2 MiB.
    let fill = "for i = 1, 30 do redis.call('SETRANGE', i, 2200000, 'x') end";
    primary.run(&["EVAL", fill, "0"])?;
    primary.run(&["CONFIG", "SET", "repl-diskless-sync", "no"])?;
    let taker = Taker::start(&connect(&primary.url()).await?, "name");
    let replica = Server::start_with(&["--key-load-delay", "1000000"])?;
    replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()])?;
    wait_until("the replica is online", || {
        primary
            .info("slave0")
            .is_ok_and(|line| line.contains("state=online"))
    })?;
    // Several heartbeats, each of which could count the replica.
    taker.await_grants(120).await?;
    assert_eq!(replica.info("loading")?, "1");
    Ok(())
}

/// As when the primary knows its replica by a loopback or private address.
async fn a_replica_whose_address_never_worked_is_not_taken_for_dead() -> Result<()> {
    let group = Replicated::start(1, Links::Relayed)?;
    let replica = &group.replicas()[0];
    replica.relay().refuse();
    let taker = Taker::start(&connect(&group.url()).await?, "name");
    taker.await_grants(5).await?;
    replica.run(&["REPLICAOF", "NO", "ONE"])?;
    tokio::time::sleep(BEYOND_A_DEAD_REPLICA).await;
    taker.assert_excludes(&connect(&replica.url()).await?).await
}
