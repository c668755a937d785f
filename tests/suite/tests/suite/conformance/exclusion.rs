//! One holder at a time, and what the others are told.

use std::sync::Arc;

use super::*;

#[distributed_lock(key = "order:<id>", locker = locker)]
async fn pay<T>(locker: &Locker, id: u64, body: impl Future<Output = T>) -> Result<T, Error> {
    Ok(body.await)
}

#[test]
fn a_held_key_is_busy_for_everyone_until_it_is_released() {
    everywhere(async |bed| {
        let guard = bed.ours.lock("order:1").ttl(LONG).acquire().await?;
        assert_eq!(guard.key(), "order:1");
        assert!(guard.is_held());
        for locker in [&bed.ours, &bed.theirs] {
            let message = assert_fails!(locker.lock("order:1").acquire().await, Busy);
            assert!(message.contains("order:1"), "{message}");
        }
        guard.release().await?;
        assert!(is_free(&bed.theirs, "order:1").await);
        Ok(())
    });
}

#[test]
fn a_refused_body_never_runs() {
    everywhere(async |bed| {
        let _guard = bed.theirs.lock("order:1").acquire().await?;
        let body = Gauge::default();
        assert_fails!(pay(&bed.ours, 1, body.visit()).await, Busy);
        assert_fails!(bed.ours.lock("order:1").run(body.visit()).await, Busy);
        assert_fails!(
            bed.ours
                .lock("order:1")
                .wait(MOMENT)
                .run(body.visit())
                .await,
            Busy
        );
        assert_eq!(body.visits(), 0);
        Ok(())
    });
}

#[test]
fn the_attribute_locks_its_rendered_key_and_no_other() {
    everywhere(async |bed| {
        let probe = async {
            assert!(!is_free(&bed.theirs, "order:1").await);
            pay(&bed.theirs, 2, async { "paid" }).await
        };
        assert_eq!(pay(&bed.ours, 1, probe).await??, "paid");
        Ok(())
    });
}

#[test]
fn every_key_text_is_a_lock_of_its_own() {
    let longest = "k".repeat(4000);
    let keys = [
        "a",
        "A",
        "a ",
        "{a}",
        "{a}:b",
        "a{}b",
        "}{",
        "a{b",
        "a|b,c;d=e",
        "*",
        "%s",
        "a\r\nb",
        "a\0",
        "订单:🔒",
        &longest,
    ];
    everywhere(async |bed| {
        let guards = try_join_all(keys.map(|key| bed.ours.lock(key).ttl(LONG).acquire())).await?;
        for (key, guard) in keys.into_iter().zip(guards) {
            assert!(!is_free(&bed.theirs, key).await, "{key:?}");
            guard.fence().await?;
            let waiter = begin(bed.theirs.lock(key).wait(PATIENCE).run(async {})).await;
            guard.release().await?;
            waiter.await??;
        }
        bed.await_clean()
    });
}

#[test]
fn contenders_never_overlap_and_all_get_their_turns() {
    #[distributed_lock(key = "hot", wait = "forever", locker = locker)]
    async fn section(locker: &Locker, gauge: &Gauge) -> Result<(), Error> {
        gauge.visit().await;
        Ok(())
    }

    async fn contend(locker: Locker, gauge: Arc<Gauge>) -> Result<(), Error> {
        for _ in 0..4 {
            section(&locker, &gauge).await?;
            let guard = locker.lock("hot").wait_forever().acquire().await?;
            gauge.visit().await;
            guard.release().await?;
        }
        Ok(())
    }

    everywhere(async |bed| {
        let lockers = [bed.ours.clone(), bed.theirs.clone(), bed.another().await?];
        let gauge = Arc::new(Gauge::default());
        let tasks = lockers
            .iter()
            .cycle()
            .take(18)
            .map(|locker| tokio::spawn(contend(locker.clone(), gauge.clone())));
        for outcome in try_join_all(tasks).await? {
            outcome?;
        }
        assert_eq!((gauge.peak(), gauge.visits()), (1, 18 * 8));
        bed.await_clean()
    });
}

#[test]
fn of_simultaneous_attempts_exactly_one_succeeds() {
    wherever(&[Queue], async |bed| {
        let lockers = [&bed.ours, &bed.theirs].into_iter().cycle().take(40);
        let attempts = join_all(lockers.map(|locker| locker.lock("k").acquire())).await;
        let busy = attempts
            .iter()
            .filter(|attempt| matches!(attempt, Err(Error::Busy { .. })));
        assert_eq!((attempts.iter().flatten().count(), busy.count()), (1, 39));
        Ok(())
    });
}

#[test]
fn on_busy_gives_the_return_value_for_a_taken_lock() {
    #[distributed_lock(key = "job", on_busy = Ok("skipped"), locker = locker)]
    async fn job(locker: &Locker) -> Result<&'static str, Error> {
        Ok("ran")
    }

    everywhere(async |bed| {
        assert_eq!(job(&bed.ours).await?, "ran");
        let _guard = bed.theirs.lock("job").acquire().await?;
        assert_eq!(job(&bed.ours).await?, "skipped");
        Ok(())
    });
}

#[test]
fn on_error_turns_a_refusal_into_the_return_value() {
    #[distributed_lock(key = "job", on_error = Some, locker = locker)]
    async fn refusal(locker: &Locker) -> Option<Error> {
        None
    }

    everywhere(async |bed| {
        assert!(refusal(&bed.ours).await.is_none());
        let _guard = bed.theirs.lock("job").acquire().await?;
        assert!(matches!(refusal(&bed.ours).await, Some(Error::Busy { key, .. }) if key == "job"));
        Ok(())
    });
}

#[test]
fn a_hashed_placeholder_locks_the_digest_and_stores_no_plain_text() {
    const PHONE: &str = "+15550100";

    #[distributed_lock(key = "sms:<phone:hash>", lease = lease, locker = bed.ours)]
    async fn send(bed: &Bed, phone: &str) -> Result<String> {
        assert!(bed.stored_keys()?.iter().all(|key| !key.contains(phone)));
        Ok(lease.key().to_owned())
    }

    everywhere(async |bed| {
        assert_eq!(
            send(bed, PHONE).await?,
            format!("sms:{}", bed.theirs.hash(&PHONE))
        );
        assert_ne!(send(bed, PHONE).await?, send(bed, "+15550101").await?);
        Ok(())
    });
}

#[test]
fn lockers_with_different_prefixes_share_nothing() {
    wherever(&[Redis], async |bed| {
        let _guard = bed.ours.lock("k").acquire().await?;
        assert!(is_free(&connect(&bed.url()?, "elsewhere:").await?, "k").await);
        Ok(())
    });
}
