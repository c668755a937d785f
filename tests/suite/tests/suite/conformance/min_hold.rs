//! A key that stays taken after its call has returned.

use super::*;

#[distributed_lock(key = "job", min_hold = "10m", locker = locker)]
async fn job(locker: &Locker, result: Result<(), Error>) -> Result<(), Error> {
    result
}

#[test]
fn a_double_submit_is_refused_after_the_first_has_returned() {
    everywhere(async |bed| {
        job(&bed.ours, Ok(())).await?;
        assert_fails!(job(&bed.ours, Ok(())).await, Busy);
        assert_fails!(job(&bed.theirs, Ok(())).await, Busy);
        Ok(())
    });
}

#[test]
fn the_key_stays_taken_after_an_error_or_a_dropped_guard() {
    everywhere(async |bed| {
        let failure = Locker::in_memory().lock("").run(async {}).await;
        assert_fails!(job(&bed.ours, failure).await, InvalidRequest);
        drop(bed.ours.lock("dropped").min_hold(LONG).acquire().await?);
        assert_stays_taken(&bed.theirs, "dropped", MOMENT).await;
        assert!(!is_free(&bed.theirs, "job").await);
        Ok(())
    });
}

#[test]
fn waiters_enter_when_the_time_is_up_and_not_before() {
    everywhere(async |bed| {
        let start = Instant::now();
        let guard = bed
            .ours
            .lock("k")
            .ttl(LONG)
            .min_hold(SHORT)
            .acquire()
            .await?;
        let waiter = |locker: &Locker| {
            locker
                .lock("k")
                .ttl(LONG)
                .wait(PATIENCE)
                .run(async move { start.elapsed() })
        };
        let waiters = [
            begin(waiter(&bed.ours)).await,
            begin(waiter(&bed.theirs)).await,
        ];
        guard.release().await?;
        for waiter in waiters {
            let entered = waiter.await??;
            // Redis counts in whole milliseconds.
            assert!(entered + Duration::from_millis(2) >= SHORT, "{entered:?}");
        }
        bed.await_clean()
    });
}

#[test]
fn the_time_counts_from_the_grant_so_a_longer_body_frees_the_key() {
    everywhere(async |bed| {
        bed.ours
            .lock("k")
            .ttl(LONG)
            .min_hold(MOMENT)
            .run(sleep(MOMENT * 2))
            .await?;
        assert!(is_free(&bed.theirs, "k").await);
        Ok(())
    });
}

#[test]
fn a_renewal_does_not_cut_the_time_down_to_the_ttl() {
    everywhere(async |bed| {
        bed.ours
            .lock("k")
            .ttl(SHORT)
            .min_hold(LONG)
            .run(sleep(SHORT / 2))
            .await?;
        assert_stays_taken(&bed.theirs, "k", SHORT + MOMENT).await;
        Ok(())
    });
}

#[test]
fn it_applies_to_a_lock_that_was_handed_over_and_to_every_key() {
    everywhere(async |bed| {
        let guard = bed.theirs.lock("b").ttl(LONG).acquire().await?;
        let waiter = bed
            .enqueue(
                bed.ours
                    .lock_all(["a", "b"])
                    .min_hold(LONG)
                    .wait_forever()
                    .run(async {}),
            )
            .await?;
        guard.release().await?;
        waiter.await??;
        assert!(!is_free(&bed.theirs, "a").await);
        assert!(!is_free(&bed.theirs, "b").await);
        Ok(())
    });
}

#[test]
fn a_call_that_never_entered_keeps_nothing() {
    everywhere(async |bed| {
        let _guard = bed.theirs.lock("b").ttl(LONG).acquire().await?;
        assert_fails!(
            bed.ours
                .lock_all(["a", "b", "c"])
                .min_hold(LONG)
                .acquire()
                .await,
            Busy
        );
        await_free(&bed.theirs, "a").await?;
        Ok(await_free(&bed.theirs, "c").await?)
    });
}
