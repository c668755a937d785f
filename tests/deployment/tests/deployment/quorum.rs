//! A majority of independent servers.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use lockrt::{Error, Locker, Mode};
use testbed::{Direction, Links, PATIENCE, Quorum, Relay, wait_until};
use tokio::time::sleep;

use crate::support::exercise::{SHORT, exercise, fence, hand_over};
use crate::support::*;

trials![
    a_silent_or_dead_minority_is_not_waited_for,
    only_a_majority_grants_and_keeps_a_lock,
    a_split_vote_grants_nothing_and_leaves_nothing,
    callers_that_split_the_vote_all_get_their_turn,
    fencing_tokens_grow_across_different_majorities,
    a_restart_that_breaks_the_majority_admits_no_second_holder,
    readers_do_not_starve_a_writer,
    a_server_listed_twice_is_refused,
    permits_are_refused,
];

/// One client's own links to the servers.
struct Network(Vec<Relay>);

impl Network {
    fn to(quorum: &Quorum) -> Result<Self> {
        let relays = quorum.nodes().iter().map(|node| Relay::start(node.port()));
        Ok(Self(relays.collect::<Result<_>>()?))
    }

    fn url(&self) -> String {
        let addresses: Vec<_> = self.0.iter().map(Relay::address).collect();
        format!("redis+quorum://{}", addresses.join(","))
    }

    fn reach_only(&self, servers: &[usize]) -> Result<()> {
        for (index, relay) in self.0.iter().enumerate() {
            if servers.contains(&index) {
                relay.heal()?
            } else {
                relay.refuse()
            }
        }
        Ok(())
    }
}

async fn a_silent_or_dead_minority_is_not_waited_for() -> Result<()> {
    let quorum = Quorum::start(5, Links::Direct)?;
    // With these time-outs, anything that waits for the frozen server fails the test.
    let unhurried = || {
        Locker::builder(quorum.url())
            .timeout(LONG)
            .connect_timeout(LONG)
    };
    let first = build(unhurried).await?;
    quorum.nodes()[0].freeze()?;
    quorum.nodes()[3].kill();
    let tour = async { exercise(&first, &build(unhurried).await?, "").await };
    tokio::time::timeout(PATIENCE, tour).await?
}

async fn only_a_majority_grants_and_keeps_a_lock() -> Result<()> {
    let quorum = Quorum::start(5, Links::Direct)?;
    let (left, right) = (Network::to(&quorum)?, Network::to(&quorum)?);
    let (minor, major) = (connect(&left.url()).await?, connect(&right.url()).await?);
    left.reach_only(&[0, 1])?;
    right.reach_only(&[2, 3, 4])?;
    await_unavailable("no majority", async || minor.lock("key").acquire().await).await?;
    assert_unavailable(Locker::connect(left.url()).await);
    let held = patient(&major, "key").ttl(SHORT).acquire().await?;

    right.reach_only(&[3, 4])?;
    left.reach_only(&[0, 1, 2])?;
    let _next = hold(&minor, "key").await?;
    assert!(!held.is_held(), "the first holder was still at work");
    Ok(())
}

async fn a_split_vote_grants_nothing_and_leaves_nothing() -> Result<()> {
    let quorum = Quorum::start(3, Links::Direct)?;
    let locker = connect(&quorum.url()).await?;
    let servers = quorum.nodes();
    servers[0].run(&["SET", "key", "one rival", "EX", "300"])?;
    servers[1].run(&["SET", "key", "another", "EX", "300"])?;
    assert!(try_lock(&locker, "key").await?.is_none());
    wait_until("the lone vote is given back", || {
        servers[2]
            .command(&["EXISTS", "key"])
            .is_ok_and(|exists: bool| !exists)
    })?;

    servers[1].run(&["DEL", "key"])?;
    hold(&locker, "key").await?.release().await?;
    assert_eq!(servers[0].command::<String>(&["GET", "key"])?, "one rival");
    Ok(())
}

/// Each caller is nearest to another server, so callers that start together get one vote each.
async fn callers_that_split_the_vote_all_get_their_turn() -> Result<()> {
    let quorum = Quorum::start(3, Links::Direct)?;
    let mut callers = Vec::new();
    for near in 0..3 {
        let network = Network::to(&quorum)?;
        for far in [1, 2] {
            network.0[(near + far) % 3].delay(Direction::Both, Duration::from_millis(5));
        }
        callers.push((connect(&network.url()).await?, network));
    }
    let occupied = AtomicBool::new(false);
    let work = async || {
        assert!(!occupied.swap(true, SeqCst), "two holders");
        sleep(Duration::from_millis(5)).await;
        occupied.store(false, SeqCst);
    };
    for _ in 0..10 {
        try_join_all(
            callers
                .iter()
                .map(|(locker, _)| patient(locker, "key").run(work())),
        )
        .await?;
    }
    Ok(())
}

async fn fencing_tokens_grow_across_different_majorities() -> Result<()> {
    let quorum = Quorum::start(5, Links::Direct)?;
    let network = Network::to(&quorum)?;
    let locker = connect(&network.url()).await?;
    let mut last = 0;
    // The first server of each majority runs ahead, and is not in the next one.
    for majority in [[0, 1, 2], [3, 4, 2], [1, 0, 4], [2, 3, 0], [4, 1, 3]] {
        network.reach_only(&majority)?;
        let guard = patient(&locker, "key").ttl(SHORT).acquire().await?;
        let token = fence(&guard).await?;
        assert!(token > last, "{token} follows {last} on {majority:?}");
        guard.release().await?;
        let ahead = advance_counters(&quorum.nodes()[majority[0]])?;
        let guard = patient(&locker, "key").ttl(SHORT).acquire().await?;
        last = fence(&guard).await?;
        assert!(last > ahead);
        guard.release().await?;
    }
    Ok(())
}

async fn a_restart_that_breaks_the_majority_admits_no_second_holder() -> Result<()> {
    let quorum = Quorum::start(3, Links::Direct)?;
    let network = Network::to(&quorum)?;
    network.reach_only(&[0, 1])?;
    let (first, second) = (
        connect(&network.url()).await?,
        connect(&quorum.url()).await?,
    );
    let held = hold(&first, "key").await?;
    assert!(try_lock(&second, "key").await?.is_none());
    quorum.nodes()[1].restart_empty()?;
    let _next = hold(&second, "key").await?;
    assert!(!held.is_held(), "the first holder was still at work");
    hand_over(&first, &second, "afterwards").await
}

/// The readers overlap, so the key is never free unless new ones are kept out.
async fn readers_do_not_starve_a_writer() -> Result<()> {
    let quorum = Quorum::start(3, Links::Direct)?;
    let readers = <[Locker; 2]>::from(pair(|| Locker::builder(quorum.url())).await?);
    let writer = connect(&quorum.url()).await?;
    let mut reading = patient(&readers[0], "key")
        .mode(Mode::Read)
        .acquire()
        .await?;
    let relay = async {
        for next in readers.iter().cycle().skip(1) {
            let request = next.lock("key").ttl(LONG).mode(Mode::Read);
            match request.wait(Duration::from_secs(1)).acquire().await {
                Ok(overlapping) => reading = overlapping,
                Err(Error::Busy { .. }) => break,
                Err(_) => {}
            }
            sleep(Duration::from_millis(10)).await;
        }
        drop(reading);
        Ok(())
    };
    tokio::try_join!(hold(&writer, "key"), relay).map(drop)
}

async fn a_server_listed_twice_is_refused() -> Result<()> {
    let quorum = Quorum::start(2, Links::Relayed)?;
    let (twice, other) = (&quorum.nodes()[0], quorum.nodes()[1].address());
    let url = |alias: String| format!("redis+quorum://{},{other},{alias}", twice.address());
    assert_config(connect(&url(twice.address())).await, "listed twice");
    let aliased = url(twice.relay().address());
    // A name that answers late cannot fail the connect, but it never votes either.
    let refused = async || matches!(Locker::connect(&aliased).await, Err(Error::Config { cause }) if cause.contains("listed twice"));
    testbed::wait_until_async("the second name is refused", refused).await?;
    quorum.nodes()[1].kill();
    let lazy = Locker::builder(&aliased).connect_lazy()?;
    assert_config(
        persist(async || lazy.lock("key").acquire().await).await,
        "listed twice",
    );
    Ok(())
}

async fn permits_are_refused() -> Result<()> {
    let quorum = Quorum::start(3, Links::Direct)?;
    let refused = connect(&quorum.url())
        .await?
        .lock("key")
        .permits(2)
        .acquire()
        .await;
    assert!(
        matches!(&refused, Err(Error::InvalidRequest { cause, .. }) if cause.contains("quorum")),
        "{refused:?}"
    );
    Ok(())
}
