//! Waiting, retrying, and the order in which waiters are served.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::*;

type Served = Arc<Mutex<Vec<usize>>>;

#[distributed_lock(key = "k", wait = "forever", locker = locker)]
async fn take_turn(locker: Locker, number: usize, served: Served) -> Result<(), Error> {
    served.lock().unwrap().push(number);
    Ok(())
}

async fn order_served(
    waiters: Vec<JoinHandle<Result<(), Error>>>,
    served: &Served,
) -> Result<Vec<usize>> {
    for waiter in waiters {
        waiter.await??;
    }
    Ok(served.lock().unwrap().clone())
}

#[test]
fn a_wait_that_runs_out_is_busy_and_not_early() {
    #[distributed_lock(key = "k", wait = "300ms", locker = locker)]
    async fn patient(locker: &Locker) -> Result<(), Error> {
        Ok(())
    }

    everywhere(async |bed| {
        let guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        let start = Instant::now();
        assert_fails!(patient(&bed.ours).await, Busy);
        assert!(start.elapsed() >= Duration::from_millis(300));
        guard.release().await?;
        bed.await_clean()
    });
}

#[test]
fn a_wait_of_zero_is_one_attempt() {
    #[distributed_lock(key = "k", wait = "0s", locker = locker)]
    async fn once(locker: &Locker) -> Result<(), Error> {
        Ok(())
    }

    everywhere(async |bed| {
        once(&bed.ours).await?;
        let _guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        assert_fails!(once(&bed.ours).await, Busy);
        Ok(())
    });
}

#[test]
fn waiters_of_one_process_are_served_in_order() {
    everywhere(async |bed| {
        let guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        let (served, mut waiters) = (Served::default(), Vec::new());
        for number in 0..30 {
            waiters.push(begin(take_turn(bed.ours.clone(), number, served.clone())).await);
        }
        guard.release().await?;
        assert_eq!(order_served(waiters, &served).await?, Vec::from_iter(0..30));
        Ok(())
    });
}

#[test]
fn processes_are_served_in_order() {
    wherever(&[Queue], async |bed| {
        let guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        let (served, mut waiters) = (Served::default(), Vec::new());
        for number in 0..4 {
            let locker = bed.another().await?;
            waiters.push(
                bed.enqueue(take_turn(locker, number, served.clone()))
                    .await?,
            );
        }
        guard.release().await?;
        assert_eq!(order_served(waiters, &served).await?, [0, 1, 2, 3]);
        Ok(())
    });
}

#[test]
fn a_release_hands_over_so_that_no_newcomer_slips_in() {
    wherever(&[Queue], async |bed| {
        let guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        let waiter = bed
            .enqueue(bed.ours.lock("k").wait_forever().acquire())
            .await?;
        guard.release().await?;
        assert!(!is_free(&bed.theirs, "k").await);
        assert!(!is_free(&bed.ours, "k").await);
        Ok(waiter.await??.release().await?)
    });
}

#[test]
fn a_process_that_always_has_waiters_does_not_starve_another() {
    everywhere(async |bed| {
        let (done, gauge) = (AtomicBool::new(false), Gauge::default());
        let hog = || async {
            while !done.load(Ordering::SeqCst) {
                bed.theirs
                    .lock("k")
                    .wait_forever()
                    .run(gauge.visit())
                    .await?;
            }
            anyhow::Ok(())
        };
        let modest = async {
            wait_until_async("the lock is hot", async || gauge.visits() > 20).await?;
            bed.ours.lock("k").wait(PATIENCE).run(gauge.visit()).await?;
            done.store(true, Ordering::SeqCst);
            Ok(())
        };
        try_join!(try_join_all((0..8).map(|_| hog())), modest)?;
        assert_eq!(gauge.peak(), 1);
        Ok(())
    });
}

#[test]
fn cancelled_and_timed_out_waiters_leave_the_queue() {
    everywhere(async |bed| {
        let guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        let cancelled = bed
            .enqueue(bed.ours.lock("k").ttl(LONG).wait_forever().acquire())
            .await?;
        let timed_out = begin(bed.ours.lock("k").ttl(LONG).wait(MOMENT).acquire()).await;
        let last = bed
            .enqueue(bed.another().await?.lock("k").wait(PATIENCE).acquire())
            .await?;
        assert_fails!(timed_out.await?, Busy);
        abort(cancelled).await;
        guard.release().await?;
        last.await??.release().await?;
        bed.await_clean()
    });
}

#[test]
fn a_grant_that_races_with_giving_up_is_passed_on() {
    everywhere(async |bed| {
        let limit = Duration::from_millis(10);
        for round in 0..12 {
            let guard = bed
                .theirs
                .lock("k")
                .ttl(LONG)
                .wait(PATIENCE)
                .acquire()
                .await?;
            let quitter = begin(bed.ours.lock("k").ttl(LONG).wait(limit).run(async {})).await;
            let stayer = begin(bed.ours.lock("k").ttl(LONG).wait(PATIENCE).run(async {})).await;
            sleep(limit / 2 + Duration::from_micros(500) * round).await;
            guard.release().await?;
            let gave_up = quitter.await?;
            assert!(
                matches!(gave_up, Ok(()) | Err(Error::Busy { .. })),
                "{gave_up:?}"
            );
            stayer.await??;
        }
        bed.await_clean()
    });
}

#[test]
fn waiting_is_charged_neither_to_the_lease_nor_to_max_hold() {
    everywhere(async |bed| {
        let guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        let request = bed.ours.lock("k").ttl(SHORT).max_hold(SHORT).wait_forever();
        let waiter = bed.enqueue(request.run(sleep(MOMENT))).await?;
        sleep(SHORT + MOMENT).await;
        guard.release().await?;
        Ok(waiter.await??)
    });
}

#[test]
fn a_lock_that_was_handed_over_is_renewed_like_any_other() {
    everywhere(async |bed| {
        let guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        let first = bed
            .enqueue(bed.ours.lock("k").ttl(SHORT).wait_forever().run(async {}))
            .await?;
        let second = begin(bed.ours.lock("k").ttl(SHORT).wait_forever().acquire()).await;
        guard.release().await?;
        first.await??;
        let held = second.await??;
        assert_stays_taken(&bed.theirs, "k", SHORT + MOMENT * 3).await;
        Ok(held.release().await?)
    });
}

#[test]
fn retries_run_out_as_busy_after_their_delays() {
    #[distributed_lock(key = "k", retries = 3, retry_delay = "60ms", locker = locker)]
    async fn persistent(locker: &Locker) -> Result<(), Error> {
        Ok(())
    }

    everywhere(async |bed| {
        let _guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        let start = Instant::now();
        assert_fails!(persistent(&bed.ours).await, Busy);
        assert!(
            start.elapsed() >= Duration::from_millis(90),
            "{:?}",
            start.elapsed()
        );
        Ok(())
    });
}

#[test]
fn a_retry_gets_a_lock_that_has_come_free() {
    everywhere(async |bed| {
        let guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        let retrier = begin(
            bed.ours
                .lock("k")
                .retries(20)
                .retry_delay(MOMENT / 5)
                .acquire(),
        )
        .await;
        sleep(MOMENT).await;
        guard.release().await?;
        Ok(retrier.await??.release().await?)
    });
}

#[test]
fn a_retrier_holds_no_place_in_the_queue() {
    everywhere(async |bed| {
        let guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        let retrier = begin(bed.ours.lock("k").retries(1).retry_delay(LONG).acquire()).await;
        // This refusal comes after the retrier's, which has then begun its delay.
        assert!(!is_free(&bed.ours, "k").await);
        guard.release().await?;
        assert!(is_free(&bed.theirs, "k").await);
        abort(retrier).await;
        Ok(())
    });
}
