//! Requests and replies that are late, lost or repeated.

use super::*;

const KEY: &str = "the-key";

#[test]
fn a_call_cancelled_with_its_acquire_under_way_is_cleaned_up() -> Result<()> {
    Rig::run(async |rig| {
        for trap in [Trap::HoldRequest, Trap::HoldReply] {
            rig.relay.trap(KEY, trap);
            let call = begin(rig.ours.lock(KEY).ttl(LONG).acquire()).await;
            rig.await_trap()?;
            abort(call).await;
            rig.relay.heal()?;
            rig.ours.ping().await?;
            rig.await_gone(KEY)?;
        }
        Ok(())
    })
}

#[test]
fn a_call_cancelled_during_its_release_still_releases() -> Result<()> {
    Rig::run(async |rig| {
        let guard = rig.ours.lock(KEY).ttl(LONG).acquire().await?;
        rig.relay.trap(KEY, Trap::HoldRequest);
        let release = begin(guard.release()).await;
        rig.await_trap()?;
        abort(release).await;
        // Even this first request is lost, and nobody is left who waits for it.
        rig.relay.cut();
        rig.await_gone(KEY)
    })
}

#[test]
fn a_lost_acquire_gives_the_lock_or_unavailable_and_never_busy() -> Result<()> {
    Rig::run(async |rig| {
        for trap in [Trap::LoseRequest, Trap::LoseReply] {
            for (mode, permits) in [(Mode::Write, 1), (Mode::Read, 1), (Mode::Write, 2)] {
                await_free(&rig.ours, "reconnected").await?;
                rig.relay.trap(KEY, trap);
                match rig
                    .ours
                    .lock(KEY)
                    .ttl(LONG)
                    .mode(mode)
                    .permits(permits)
                    .acquire()
                    .await
                {
                    Ok(guard) => guard.release().await?,
                    refused => drop(assert_fails!(refused, Unavailable)),
                }
                assert!(!rig.relay.trap_is_set());
                rig.await_gone(KEY)?;
            }
        }
        Ok(())
    })
}

#[test]
fn a_waiter_whose_grant_is_lost_gets_the_lock_once() -> Result<()> {
    Rig::run(async |rig| {
        rig.relay.trap(KEY, Trap::LoseReply);
        rig.ours
            .lock(KEY)
            .ttl(LONG)
            .wait(PATIENCE)
            .acquire()
            .await?
            .release()
            .await?;
        assert!(is_free(&rig.theirs, KEY).await);
        Ok(())
    })
}

#[test]
fn an_acquire_that_outlasts_the_timeout_counts_once() -> Result<()> {
    Rig::run(async |rig| {
        let locker = rig.impatient(MOMENT * 3).await?;
        rig.server.run(&["CLIENT", "PAUSE", "1000"])?;
        locker
            .lock(KEY)
            .ttl(LONG)
            .wait(PATIENCE)
            .run(async {})
            .await?;
        rig.await_gone(KEY)
    })
}

#[test]
fn an_acquire_that_arrives_after_its_clean_up_blocks_for_one_ttl_at_most() -> Result<()> {
    Rig::run(async |rig| {
        let locker = rig.impatient(MOMENT * 3).await?;
        rig.relay.trap(KEY, Trap::HoldRequest);
        match locker.lock(KEY).ttl(SHORT).run(async {}).await {
            Ok(()) => {}
            refused => drop(assert_fails!(refused, Unavailable)),
        }
        await_free(&locker, KEY).await?;
        rig.relay.heal()?;
        sleep(MOMENT).await;
        Ok(await_free(&rig.theirs, KEY).await?)
    })
}

#[test]
fn a_lost_release_is_repeated_and_is_not_taken_for_a_lost_lock() -> Result<()> {
    Rig::run(async |rig| {
        for trap in [Trap::LoseRequest, Trap::LoseReply] {
            let guard = rig
                .ours
                .lock(KEY)
                .ttl(LONG)
                .wait(PATIENCE)
                .acquire()
                .await?;
            rig.relay.trap(KEY, trap);
            let released = guard.release().await;
            assert!(
                matches!(released, Ok(()) | Err(Error::Unavailable { .. })),
                "{released:?}"
            );
            rig.await_gone(KEY)?;
        }
        Ok(())
    })
}

#[test]
fn a_repeated_release_spares_the_next_holder() -> Result<()> {
    Rig::run(async |rig| {
        let guard = rig.ours.lock(KEY).ttl(LONG).acquire().await?;
        rig.relay.trap(KEY, Trap::HoldReply);
        let release = begin(guard.release()).await;
        rig.await_gone(KEY)?;
        let next = rig.theirs.lock(KEY).ttl(LONG).acquire().await?;
        rig.relay.cut();
        let _ = release.await?;
        await_free(&rig.ours, "reconnected").await?;
        Ok(next.release().await?)
    })
}

#[test]
fn a_lost_renewal_is_repeated_within_the_lease() -> Result<()> {
    Rig::run(async |rig| {
        let guard = rig.ours.lock(KEY).ttl(SHORT).acquire().await?;
        rig.relay.trap(KEY, Trap::LoseRequest);
        assert_stays_taken(&rig.theirs, KEY, SHORT + MOMENT).await;
        assert!(!rig.relay.trap_is_set());
        Ok(guard.release().await?)
    })
}

#[test]
fn a_grant_that_arrives_after_its_lease_starts_no_body() -> Result<()> {
    Rig::run(async |rig| {
        let body = Gauge::default();
        rig.relay.delay(Direction::Replies, MOMENT * 2);
        let late = rig
            .ours
            .lock(KEY)
            .ttl(Duration::from_millis(50))
            .run(body.visit())
            .await;
        assert!(
            matches!(late, Err(Error::Unavailable { .. } | Error::Lost { .. })),
            "{late:?}"
        );
        assert_eq!(body.visits(), 0);
        rig.await_gone(KEY)
    })
}

#[test]
fn the_deadline_counts_from_the_request_and_not_from_the_reply() -> Result<()> {
    Rig::run(async |rig| {
        rig.relay.delay(Direction::Replies, SHORT / 2);
        let guard = rig.ours.lock(KEY).ttl(SHORT * 3 / 2).acquire().await?;
        rig.relay.freeze(Direction::Both);
        rig.await_gone(KEY)?;
        assert!(!guard.is_held());
        Ok(())
    })
}

#[test]
fn a_renewal_that_crosses_the_release_is_no_loss_and_revives_nothing() -> Result<()> {
    Rig::run(async |rig| {
        let guard = rig.ours.lock(KEY).ttl(SHORT).acquire().await?;
        rig.relay.trap(KEY, Trap::HoldRequest);
        rig.await_trap()?;
        let release = begin(guard.release()).await;
        sleep(MOMENT).await;
        rig.relay.heal()?;
        release.await??;
        sleep(MOMENT).await;
        assert_eq!(rig.value(KEY), "");
        Ok(())
    })
}

#[test]
fn flushed_scripts_are_sent_again_unnoticed() -> Result<()> {
    Rig::run(async |rig| {
        let flush = || rig.server.run(&["SCRIPT", "FLUSH"]);
        await_free(&rig.ours, KEY).await?;
        flush()?;
        rig.ours.lock(KEY).mode(Mode::Read).run(async {}).await?;
        let guard = rig.ours.lock(KEY).ttl(SHORT).acquire().await?;
        flush()?;
        guard.fence().await?;
        flush()?;
        sleep(SHORT + MOMENT).await;
        flush()?;
        guard.release().await?;
        assert_eq!(rig.value(KEY), "");
        Ok(())
    })
}

#[test]
fn a_result_that_arrives_after_its_invalidation_is_not_served() -> Result<()> {
    async fn call(locker: Locker, value: u32) -> Result<u32> {
        let flight = locker.single_flight(KEY).ttl(LONG).keep(LONG);
        flight.run(async { anyhow::Ok(value) }).await?
    }

    Rig::run(async |rig| {
        // The server must know the script, or the late write would not be run as it is.
        call(rig.ours.clone(), 0).await?;
        rig.server.run(&["FLUSHALL"])?;
        rig.relay.trap("lockrt:r1 ", Trap::HoldRequest);
        let stalled = tokio::spawn(call(rig.ours.clone(), 1));
        wait_until_async("the write is held", async || !rig.relay.trap_is_set()).await?;
        rig.server.run(&["DEL", KEY])?;
        rig.theirs.invalidate(KEY).await?;
        rig.relay.heal()?;
        assert_eq!(stalled.await??, 1);
        assert_eq!(call(rig.theirs.clone(), 2).await?, 2);
        Ok(())
    })
}
