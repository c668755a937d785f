//! A hold that ends early stops its body and spares its successor.

use std::thread;

use lockrt::OnLost;

use super::*;

#[test]
fn max_hold_stops_the_body_and_frees_the_lock() {
    #[distributed_lock(key = "k", ttl = LONG, max_hold = "300ms", locker = locker)]
    async fn endless(locker: &Locker) -> Result<(), Error> {
        pending().await
    }

    everywhere(async |bed| {
        let start = Instant::now();
        assert_fails!(endless(&bed.ours).await, Lost);
        assert!(start.elapsed() >= Duration::from_millis(250));
        Ok(await_free(&bed.theirs, "k").await?)
    });
}

#[test]
fn max_hold_ends_a_renewed_guard_before_the_next_holder_enters() {
    everywhere(async |bed| {
        let start = Instant::now();
        let guard = bed
            .ours
            .lock("k")
            .ttl(SHORT)
            .max_hold(SHORT * 3 / 2)
            .acquire()
            .await?;
        let next = bed
            .theirs
            .lock("k")
            .ttl(LONG)
            .wait(PATIENCE)
            .acquire()
            .await?;
        assert!(start.elapsed() > SHORT);
        assert!(!guard.is_held());
        guard.lost().await;
        assert_fails!(guard.release().await, Lost);
        Ok(next.release().await?)
    });
}

#[test]
fn overrunning_a_fixed_lease_leaves_the_next_holder_alone() {
    everywhere(async |bed| {
        let late = bed
            .ours
            .lock("k")
            .ttl(SHORT)
            .max_hold(SHORT)
            .acquire()
            .await?;
        let next = bed
            .theirs
            .lock("k")
            .ttl(LONG)
            .wait(PATIENCE)
            .acquire()
            .await?;
        assert!(!late.is_held());
        assert_fails!(late.fence().await, Lost);
        assert_fails!(late.release().await, Lost);
        assert!(!is_free(&bed.ours, "k").await);
        Ok(next.release().await?)
    });
}

#[test]
fn on_lost_finish_lets_the_body_return_its_value() {
    #[distributed_lock(key = "a", max_hold = SHORT, on_lost = "finish", lease = lease, locker = locker)]
    async fn stubborn(locker: &Locker) -> Result<bool, Error> {
        Ok(outlast(lease.clone()).await)
    }

    async fn outlast(lease: Lease) -> bool {
        lease.lost().await;
        sleep(MOMENT).await;
        lease.is_held()
    }

    everywhere(async |bed| {
        let request = bed.ours.lock("b").max_hold(SHORT).on_lost(OnLost::Finish);
        assert_eq!(
            try_join!(stubborn(&bed.ours), request.run_with(outlast))?,
            (false, false)
        );
        Ok(())
    });
}

#[test]
fn a_body_is_not_polled_after_its_deadline() {
    wherever(&[RealTime], async |bed| {
        let late_write = Gauge::default();
        let body = async {
            thread::sleep(MOMENT * 4);
            tokio::task::yield_now().await;
            late_write.visit().await;
        };
        assert_fails!(
            bed.ours.lock("k").max_hold(MOMENT * 3).run(body).await,
            Lost
        );
        assert_eq!(late_write.visits(), 0);
        Ok(())
    });
}

#[test]
fn a_body_that_finishes_past_its_deadline_keeps_its_value() {
    wherever(&[RealTime], async |bed| {
        let body = async {
            thread::sleep(SHORT + MOMENT);
            "receipt"
        };
        assert_eq!(
            bed.ours.lock("k").max_hold(SHORT).run(body).await?,
            "receipt"
        );
        Ok(())
    });
}

#[test]
fn a_vanished_key_stops_the_body_and_is_not_created_again() {
    #[distributed_lock(key = "k", ttl = SHORT, locker = bed.ours)]
    async fn robbed(bed: &Bed) -> Result<(), Error> {
        bed.await_stored("k")
            .and_then(|()| bed.erase("k"))
            .expect("the servers answer");
        pending().await
    }

    wherever(&[Redis], async |bed| {
        assert_fails!(robbed(bed).await, Lost);
        assert_eq!(bed.stored_keys()?, [""; 0]);
        Ok(())
    });
}

#[test]
fn a_release_that_finds_another_owner_reports_the_loss_and_changes_nothing() {
    wherever(&[Redis], async |bed| {
        let robbed = bed.ours.lock("k").ttl(LONG).acquire().await?;
        bed.await_stored("k")?;
        bed.erase("k")?;
        let next = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        assert_fails!(robbed.release().await, Lost);
        assert!(!is_free(&bed.ours, "k").await);
        Ok(next.release().await?)
    });
}

#[test]
fn a_loss_found_only_at_release_does_not_hide_the_result() {
    #[distributed_lock(key = "k", ttl = LONG, locker = bed.ours)]
    async fn robbed(bed: &Bed, result: Result<u32>) -> Result<u32> {
        bed.await_stored("k")?;
        bed.erase("k")?;
        result
    }

    wherever(&[Redis], async |bed| {
        assert_eq!(robbed(bed, Ok(7)).await?, 7);
        let failed = robbed(bed, Err(anyhow::anyhow!("declined"))).await;
        assert_eq!(failed.unwrap_err().to_string(), "declined");
        Ok(())
    });
}
