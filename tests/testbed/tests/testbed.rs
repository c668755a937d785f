//! The test bed does what the tests built on it rely on.

use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::{Cluster, Direction, Links, Relay, Sentinel, Server, Trap, wait_until};

fn ping(connection: &mut redis::Connection) -> redis::RedisResult<()> {
    redis::cmd("PING").exec(connection)
}

#[test]
fn a_server_restarts_with_or_without_its_data() -> Result<()> {
    let server = Server::start_with(&["--requirepass", "secret"])?;
    server.run(&["SET", "k", "v"])?;
    server.restart_with_data()?;
    assert!(server.command::<bool>(&["EXISTS", "k"])?);
    server.restart_empty()?;
    assert!(!server.command::<bool>(&["EXISTS", "k"])?);
    Ok(())
}

#[test]
fn a_relay_delays_counts_loses_and_refuses() -> Result<()> {
    let server = Server::start()?;
    let relay = Relay::start(server.port())?;
    let client = redis::Client::open(relay.url())?;
    let mut connection = client.get_connection()?;

    relay.delay(Direction::Both, Duration::from_millis(10));
    let (before, start) = (relay.round_trips(), Instant::now());
    ping(&mut connection)?;
    assert!(start.elapsed() >= Duration::from_millis(20));
    assert_eq!(relay.round_trips(), before + 1);

    relay.trap("SET", Trap::LoseReply);
    assert!(
        redis::cmd("SET")
            .arg("k")
            .arg("v")
            .exec(&mut connection)
            .is_err()
    );
    assert!(server.command::<bool>(&["EXISTS", "k"])?);

    relay.refuse();
    assert!(client.get_connection().is_err());
    relay.heal()?;
    Ok(ping(&mut client.get_connection()?)?)
}

#[test]
fn sentinels_name_a_new_primary_by_its_relay() -> Result<()> {
    let sentinel = Sentinel::start(3, 1, Links::Relayed)?;
    assert_eq!(sentinel.failover()?.port(), sentinel.nodes()[1].port());
    Ok(())
}

#[test]
fn a_cluster_keeps_a_key_through_migration_and_failover() -> Result<()> {
    let cluster = Cluster::start(3, 1, Links::Relayed)?;
    cluster.primary_of("k")?.run(&["SET", "k", "v"])?;
    let migration = cluster.begin_migration("k")?;
    let target = migration.target;
    migration.finish()?;
    cluster.await_settled()?;
    let successor = cluster.failover(target)?;
    wait_until("the cluster names the successor", || {
        cluster
            .primary_of("k")
            .is_ok_and(|node| node.port() == successor.port())
    })?;
    assert_eq!(successor.command::<String>(&["GET", "k"])?, "v");
    Ok(())
}
