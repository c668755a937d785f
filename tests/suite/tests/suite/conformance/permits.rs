//! A counted number of holders.

use super::*;

#[distributed_lock(key = "k", permits = 3, wait = "forever", locker = locker)]
async fn limited(locker: &Locker, body: impl Future<Output = ()>) -> Result<(), Error> {
    body.await;
    Ok(())
}

#[test]
fn that_many_enter_and_each_release_admits_one_more() {
    wherever(&[Permits], async |bed| {
        let permit = |locker: &Locker| locker.lock("k").ttl(LONG).permits(3);
        let mut held = try_join_all(
            [&bed.ours, &bed.theirs, &bed.ours].map(|locker| permit(locker).acquire()),
        )
        .await?;
        for locker in [&bed.ours, &bed.theirs] {
            assert_fails!(permit(locker).acquire().await, Busy);
            held.remove(0).release().await?;
            held.push(permit(locker).acquire().await?);
        }
        assert_fails!(permit(&bed.ours).acquire().await, Busy);
        drop(held);
        bed.await_clean()
    });
}

#[test]
fn contenders_never_exceed_the_count() {
    wherever(&[Permits], async |bed| {
        let gauge = Gauge::default();
        let lockers = [&bed.ours, &bed.theirs].repeat(40);
        try_join_all(
            lockers
                .into_iter()
                .map(|locker| limited(locker, gauge.visit())),
        )
        .await?;
        assert!(gauge.peak() <= 3, "{} were inside", gauge.peak());
        assert_eq!(gauge.visits(), 80);
        bed.await_clean()
    });
}

#[test]
fn waiters_fill_every_permit_that_comes_free() {
    wherever(&[Permits], async |bed| {
        let permit = |locker: &Locker| {
            locker
                .lock("k")
                .ttl(LONG)
                .permits(3)
                .wait(PATIENCE)
                .acquire()
        };
        let held = try_join_all((0..3).map(|_| permit(&bed.theirs))).await?;
        let first = bed.enqueue(permit(&bed.ours)).await?;
        let (second, third) = (
            begin(permit(&bed.ours)).await,
            begin(permit(&bed.ours)).await,
        );
        drop(held);
        let entered = [first.await??, second.await??, third.await??];
        assert!(entered.iter().all(|guard| guard.is_held()));
        Ok(())
    });
}

#[test]
fn permits_that_are_renewed_together_each_keep_their_lease() {
    wherever(&[Permits], async |bed| {
        let permit = |locker: &Locker| locker.lock("k").ttl(SHORT).permits(3).acquire();
        let held = try_join_all((0..3).map(|_| permit(&bed.ours))).await?;
        let start = Instant::now();
        while start.elapsed() < SHORT * 2 {
            assert_fails!(permit(&bed.theirs).await, Busy);
            sleep(MOMENT).await;
        }
        try_join_all(held.into_iter().map(|guard| guard.release())).await?;
        bed.await_clean()
    });
}

#[test]
fn callers_that_disagree_on_the_count_are_told_so() {
    wherever(&[Permits], async |bed| {
        let guard = bed.ours.lock("k").permits(2).acquire().await?;
        for locker in [&bed.ours, &bed.theirs] {
            let message = assert_fails!(limited(locker, async {}).await, InvalidRequest);
            assert!(message.contains("permits"), "{message}");
            assert_fails!(locker.lock("k").acquire().await, InvalidRequest);
            assert_fails!(
                locker.lock("k").mode(Mode::Read).acquire().await,
                InvalidRequest
            );
        }
        guard.release().await?;

        let _plain = bed.ours.lock("k").acquire().await?;
        assert_fails!(limited(&bed.theirs, async {}).await, InvalidRequest);
        Ok(())
    });
}

#[test]
fn a_back_end_that_cannot_count_safely_refuses_permits() {
    everywhere(async |bed| {
        let outcome = limited(&bed.ours, async {}).await;
        if bed.has(Permits) {
            return Ok(outcome?);
        }
        let message = assert_fails!(outcome, InvalidRequest);
        assert!(message.contains("quorum"), "{message}");
        Ok(())
    });
}
