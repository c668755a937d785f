//! A server that is down, silent, out of reach or restarted.

use futures_util::FutureExt;

use super::*;

#[distributed_lock(key = "k", on_busy = Ok(()), locker = locker)]
async fn skippable(locker: &Locker, body: &Gauge) -> Result<(), Error> {
    body.visit().await;
    Ok(())
}

#[test]
fn a_dead_server_is_unavailable_rather_than_busy_and_the_locker_recovers() -> Result<()> {
    Rig::run(async |rig| {
        let (locker, body) = (rig.impatient(MOMENT * 3).await?, Gauge::default());
        rig.relay.refuse();
        let message = assert_fails!(skippable(&locker, &body).await, Unavailable);
        assert!(message.contains(&rig.relay.address()), "{message}");
        assert_fails!(
            locker.lock("k").wait(MOMENT).run(body.visit()).await,
            Unavailable
        );
        assert_fails!(
            locker
                .single_flight("k")
                .wait(MOMENT)
                .run(body.visit().map(anyhow::Ok))
                .await,
            Unavailable
        );
        assert_fails!(locker.ping().await, Unavailable);
        assert_eq!(body.visits(), 0);
        rig.relay.heal()?;
        wait_until_async("a call succeeds", async || {
            skippable(&locker, &body).await.is_ok()
        })
        .await
    })
}

#[test]
fn a_silent_server_is_unavailable_after_the_configured_time() -> Result<()> {
    Rig::run(async |rig| {
        let (hasty, body) = (rig.impatient(MOMENT * 3).await?, Gauge::default());
        rig.server.freeze()?;
        sleep(MOMENT).await;
        let patient = begin(rig.ours.lock("other").acquire()).await;
        assert_fails!(
            hasty.lock("k").ttl(LONG).run(body.visit()).await,
            Unavailable
        );
        assert!(!patient.is_finished());
        rig.server.thaw()?;
        patient.await??.release().await?;
        assert_eq!(body.visits(), 0);
        Ok(await_free(&hasty, "k").await?)
    })
}

#[test]
fn a_wait_rides_out_an_outage() -> Result<()> {
    Rig::run(async |rig| {
        let guard = rig.theirs.lock("k").ttl(LONG).acquire().await?;
        let wait = |key| rig.ours.lock(key).wait(PATIENCE).run(async {});
        let before = rig.enqueue("k", wait("k")).await?;
        rig.relay.refuse();
        let during = begin(wait("l")).await;
        guard.release().await?;
        sleep(MOMENT * 3).await;
        rig.relay.heal()?;
        before.await??;
        Ok(during.await??)
    })
}

#[test]
fn a_holder_that_is_cut_off_stops_before_the_next_one_enters() -> Result<()> {
    Rig::run(async |rig| {
        for direction in [Direction::Requests, Direction::Replies] {
            let guard = rig
                .ours
                .lock("k")
                .ttl(SHORT)
                .wait(PATIENCE)
                .acquire()
                .await?;
            rig.relay.freeze(direction);
            let next = rig.theirs.lock("k").wait(PATIENCE).acquire().await?;
            assert!(!guard.is_held());
            rig.relay.heal()?;
            assert_fails!(guard.release().await, Lost);
            next.release().await?;
        }
        Ok(())
    })
}

#[test]
fn a_body_that_is_cut_off_is_woken_and_dropped() -> Result<()> {
    Rig::run(async |rig| {
        let locker = rig.impatient(SHORT / 2).await?;
        let (alive, dropped) = tokio::sync::oneshot::channel::<()>();
        let body = async {
            let _alive = alive;
            rig.relay.freeze(Direction::Both);
            pending::<()>().await;
        };
        assert_fails!(
            locker.lock("k").ttl(SHORT).wait(PATIENCE).run(body).await,
            Lost
        );
        assert!(dropped.await.is_err());
        Ok(())
    })
}

#[test]
fn a_value_is_returned_although_redis_is_down_at_release() -> Result<()> {
    Rig::run(async |rig| {
        let locker = rig.impatient(MOMENT * 3).await?;
        let body = async {
            rig.relay.refuse();
            "receipt"
        };
        assert_eq!(
            locker.lock("k").ttl(LONG).wait(PATIENCE).run(body).await?,
            "receipt"
        );
        assert!(!is_free(&rig.theirs, "k").await);
        rig.relay.heal()?;
        rig.await_gone("k")
    })
}

#[test]
fn shutdown_ends_although_redis_is_down() -> Result<()> {
    Rig::run(async |rig| {
        let locker = rig.impatient(MOMENT * 3).await?;
        let guard = locker.lock("k").ttl(LONG).wait(PATIENCE).acquire().await?;
        rig.relay.refuse();
        drop(guard);
        locker.shutdown().await;
        assert_fails!(locker.lock("k").acquire().await, Closed);
        Ok(())
    })
}

#[test]
fn a_hold_survives_a_restart_that_keeps_the_data() -> Result<()> {
    Rig::run(async |rig| {
        let guard = rig.ours.lock("k").ttl(LONG).acquire().await?;
        rig.server.restart_with_data()?;
        await_free(&rig.ours, "reconnected").await?;
        assert!(guard.is_held());
        guard.release().await?;
        assert_eq!(rig.value("k"), "");
        Ok(())
    })
}

#[test]
fn after_a_restart_without_data_the_old_holder_stops_first_and_tokens_grow() -> Result<()> {
    Rig::run(async |rig| {
        let old = rig.ours.lock("k").ttl(LONG).acquire().await?;
        let token = old.fence().await?;
        rig.server.restart_empty()?;
        let new = rig.theirs.lock("k").wait(PATIENCE).acquire().await?;
        assert!(!old.is_held());
        assert!(new.fence().await? > token);
        Ok(())
    })
}

#[test]
fn tokens_grow_when_a_restart_brings_back_an_older_counter() -> Result<()> {
    Rig::run(async |rig| {
        let draw = async || {
            rig.ours
                .lock("k")
                .wait(PATIENCE)
                .run_with(|lease: Lease| async move { lease.fence().await })
                .await?
        };
        draw().await?;
        rig.server.run(&["SAVE"])?;
        draw().await?;
        let newest = draw().await?;
        rig.server.kill();
        rig.server.restart_with_data()?;
        assert!(draw().await? > newest);
        Ok(())
    })
}

#[test]
fn tokens_grow_when_the_clock_is_behind_the_counter() -> Result<()> {
    const FUTURE_MICROSECONDS: u64 = 9_000_000_000_000_000;
    Rig::run(async |rig| {
        rig.server
            .run(&["SET", "lockrt:fence", &FUTURE_MICROSECONDS.to_string()])?;
        assert!(rig.ours.lock("k").acquire().await?.fence().await? > FUTURE_MICROSECONDS);
        Ok(())
    })
}

#[test]
fn grants_losses_and_reconnections_are_logged() -> Result<()> {
    Rig::run(async |rig| {
        let mut worker = Worker::start(&rig.relay.url(), "")?;
        worker.enter(Hold::new("first\nkey", LONG))?;
        worker.await_logged(&["DEBUG", "lock granted", r"first\nkey"])?;
        assert_eq!(
            worker.logged(&["WARN"]) + worker.logged(&["INFO"]),
            0,
            "{}",
            worker.log()
        );

        rig.server.run(&["FLUSHALL"])?;
        worker.leave()?;
        worker.await_logged(&["ERROR", "lock was lost before its release"])?;

        rig.relay.cut();
        worker.await_logged(&["WARN", "connection lost"])?;
        worker.await_logged(&["INFO", "reconnected"])
    })
}
