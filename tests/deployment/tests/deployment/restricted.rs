//! Managed and proxied servers, which forbid or lack some commands.

use anyhow::Result;
use futures_util::future::try_join_all;
use lockrt::Locker;
use testbed::{Links, Replicated, Server, wait_until};

use crate::support::exercise::{exercise, fence, hand_over};
use crate::support::*;

trials![
    everything_works_with_any_optional_command_denied,
    everything_works_with_all_optional_commands_absent,
    without_subscribe_waiters_poll_and_warn_once,
    without_time_tokens_still_outgrow_a_lost_counter,
    replicas_without_wait_are_refused_unless_acknowledgement_is_off,
    a_denied_essential_command_is_named,
    a_demoted_primary_is_left_where_info_is_denied,
];

const OPTIONAL: [&str; 8] = [
    "config",
    "info",
    "client",
    "wait",
    "script",
    "time",
    "subscribe",
    "publish",
];

async fn everything_works_with_any_optional_command_denied() -> Result<()> {
    let server = Server::start()?;
    let without = async |command: &str| {
        let login = add_user(&server, command, &[&format!("-{command}")])?;
        let (first, second) = pair(|| Locker::builder(with_login(&server.url(), &login))).await?;
        exercise(&first, &second, command).await
    };
    try_join_all(OPTIONAL.map(without)).await.map(drop)
}

async fn everything_works_with_all_optional_commands_absent() -> Result<()> {
    let renames = OPTIONAL.map(|command| format!("rename-command {command} \"\"\n"));
    let server = Server::start_from(&renames.concat(), &[])?;
    let (first, second) = pair(|| Locker::builder(server.url())).await?;
    exercise(&first, &second, "").await
}

async fn without_subscribe_waiters_poll_and_warn_once() -> Result<()> {
    for denied in ["-@pubsub", "resetchannels"] {
        let server = Server::start()?;
        let deaf = connect(&with_login(
            &server.url(),
            &add_user(&server, "deaf", &[denied])?,
        ))
        .await?;
        let hearing = connect(&server.url()).await?;
        hand_over(&hearing, &deaf, "key").await?;
        hand_over(&deaf, &hearing, "key").await?;
        wait_until("the locker warns", || log::warnings(&server, "polling") > 0)?;
        assert_eq!(log::warnings(&server, "polling"), 1);
    }
    Ok(())
}

async fn without_time_tokens_still_outgrow_a_lost_counter() -> Result<()> {
    let server = Server::start()?;
    let locker = connect(&with_login(
        &server.url(),
        &add_user(&server, "app", &["-time"])?,
    ))
    .await?;
    let token = fence(&hold(&locker, "before").await?).await?;
    assert_eq!(server.command::<i64>(&["PTTL", "lockrt:fence"])?, -1);
    server.run(&["DEL", "lockrt:fence"])?;
    // This clock counts milliseconds.
    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    assert!(fence(&hold(&locker, "after").await?).await? > token);
    Ok(())
}

async fn replicas_without_wait_are_refused_unless_acknowledgement_is_off() -> Result<()> {
    let group = Replicated::start(1, Links::Direct)?;
    let url = with_login(&group.url(), &add_user(group.primary(), "app", &["-wait"])?);
    assert_config(connect(&url).await, "replica_ack(false)");
    let (first, second) = pair(|| Locker::builder(&url).replica_ack(false)).await?;
    group.replicas()[0].freeze()?;
    hand_over(&first, &second, "key").await
}

/// Above all, a lock that could not be released must not be taken.
async fn a_denied_essential_command_is_named() -> Result<()> {
    let server = Server::start()?;
    for command in ["eval", "evalsha", "set"] {
        let url = with_login(
            &server.url(),
            &add_user(&server, command, &[&format!("-{command}")])?,
        );
        let attempt = persist(async || Locker::connect(&url).await?.lock("key").acquire().await);
        assert_config(attempt.await, command);
    }
    assert_eq!(server.command::<usize>(&["DBSIZE"])?, 0);
    Ok(())
}

/// A managed endpoint leads to the new primary, but only for a new connection.
async fn a_demoted_primary_is_left_where_info_is_denied() -> Result<()> {
    let (demoted, successor) = (Server::start()?, Server::start()?);
    let url = with_login(
        &demoted.url(),
        &add_user(&demoted, "app", &["-info", "-wait"])?,
    );
    let locker = connect(&url).await?;
    demoted.run(&["REPLICAOF", "127.0.0.1", &successor.port().to_string()])?;
    assert_unavailable(locker.lock("key").acquire().await);
    wait_until("the locker hangs up", || {
        log::warnings(&demoted, "READONLY") > 0
    })?;
    demoted.run(&["REPLICAOF", "NO", "ONE"])?;
    hold(&locker, "key").await.map(drop)
}
