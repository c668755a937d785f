//! Waiters get their turn whatever happens to the notifications.

use super::*;

/// Queues `ours` behind a long hold, does `sabotage`, releases, and expects `ours` to enter.
async fn hand_over(rig: &Rig, sabotage: impl FnOnce() -> Result<()>) -> Result<()> {
    let guard = rig.theirs.lock("k").ttl(LONG).acquire().await?;
    let waiter = rig
        .enqueue("k", rig.ours.lock("k").wait(PATIENCE).acquire())
        .await?;
    sabotage()?;
    guard.release().await?;
    Ok(waiter.await??.release().await?)
}

#[test]
fn a_release_notifies_the_next_process_once() -> Result<()> {
    Rig::run(async |rig| {
        hand_over(rig, || Ok(())).await?;
        let published = rig.server.info("cmdstat_publish")?;
        assert!(published.starts_with("calls=1,"), "{published}");
        Ok(())
    })
}

#[test]
fn a_waiter_enters_although_its_subscription_is_stuck() -> Result<()> {
    Rig::run(async |rig| {
        rig.relay.freeze_peer(Peer::Subscriber);
        hand_over(rig, || Ok(())).await
    })
}

#[test]
fn a_waiter_enters_although_its_subscription_is_killed_and_then_subscribes_again() -> Result<()> {
    Rig::run(async |rig| {
        let channels = || {
            rig.server
                .command::<Vec<String>>(&["PUBSUB", "CHANNELS"])
                .map_or(0, |names| names.len())
        };
        let mut subscribed = 0;
        hand_over(rig, || {
            wait_until("the waiter has subscribed", || channels() > 0)?;
            subscribed = channels();
            rig.server.run(&["CLIENT", "KILL", "TYPE", "pubsub"])
        })
        .await?;
        wait_until("the subscriptions are back", || channels() >= subscribed)
    })
}

#[test]
fn a_waiter_polls_and_warns_once_where_channels_are_refused() -> Result<()> {
    Rig::run(async |rig| {
        rig.server.run(&[
            "ACL",
            "SETUSER",
            "app",
            "on",
            ">word",
            "~*",
            "resetchannels",
            "+@all",
        ])?;
        let url = format!("redis://app:word@{}", rig.server.address());
        let (holder, mut waiter) = (connect(&url, "").await?, Worker::start(&url, "")?);
        let order = Order::Hold(Hold {
            wait: PATIENCE,
            ..Hold::new("k", LONG)
        });
        for _ in 0..2 {
            let guard = holder.lock("k").ttl(LONG).acquire().await?;
            rig.queueing("k", async || waiter.order(&order)).await?;
            guard.release().await?;
            waiter.expect(&[Report::Entered])?;
            waiter.leave()?;
        }
        assert_eq!(waiter.logged(&["WARN", "polling"]), 1, "{}", waiter.log());
        Ok(())
    })
}

#[test]
fn a_waiter_on_a_slow_link_is_not_overtaken() -> Result<()> {
    Rig::run(async |rig| {
        rig.relay.delay(Direction::Both, Duration::from_millis(30));
        let guard = rig.theirs.lock("k").ttl(LONG).acquire().await?;
        let slow = rig
            .enqueue("k", rig.ours.lock("k").wait(PATIENCE).acquire())
            .await?;
        guard.release().await?;
        let eager = begin(rig.theirs.lock("k").wait(PATIENCE).acquire()).await;
        let turn = slow.await??;
        assert!(!eager.is_finished());
        turn.release().await?;
        Ok(eager.await??.release().await?)
    })
}

#[test]
fn calls_that_nobody_polls_hold_up_no_other() -> Result<()> {
    Rig::run(async |rig| {
        // Requests that are let through together are answered together.
        rig.relay.freeze(Direction::Both);
        let call = |index: u32| rig.ours.lock(format!("k{index}")).ttl(LONG).acquire();
        let mut neglected: Vec<_> = (0..100).map(|index| Box::pin(call(index))).collect();
        let mut nowhere = std::task::Context::from_waker(std::task::Waker::noop());
        for call in &mut neglected {
            let polled = std::pin::pin!(tokio::task::unconstrained(call)).poll(&mut nowhere);
            assert!(polled.is_pending());
        }
        let attended = begin(rig.ours.lock("last").acquire()).await;
        rig.relay.heal()?;
        drop(tokio::time::timeout(PATIENCE, attended).await???);
        Ok(())
    })
}
