//! Every way out of a locked section releases the lock.

use std::sync::mpsc;
use std::thread;

use tokio::sync::oneshot;

use super::*;

#[distributed_lock(key = "k", ttl = LONG, wait = PATIENCE, locker = locker)]
async fn locked(locker: Locker, body: impl Future<Output = Result<u32>>) -> Result<u32> {
    let value = body.await?;
    if value == 0 {
        return Ok(0);
    }
    Ok(value + 1)
}

#[test]
fn the_lock_is_free_when_a_call_returns_whichever_way() {
    everywhere(async |bed| {
        assert_eq!(locked(bed.ours.clone(), async { Ok(1) }).await?, 2);
        assert!(is_free(&bed.theirs, "k").await);
        assert_eq!(locked(bed.ours.clone(), async { Ok(0) }).await?, 0);
        assert!(is_free(&bed.theirs, "k").await);
        let failed = locked(bed.ours.clone(), async { anyhow::bail!("declined") }).await;
        assert_eq!(failed.unwrap_err().to_string(), "declined");
        assert!(is_free(&bed.theirs, "k").await);
        bed.await_clean()
    });
}

#[test]
fn a_panic_releases() {
    everywhere(async |bed| {
        let task = tokio::spawn(locked(bed.ours.clone(), async { panic!("on purpose") }));
        assert!(task.await.unwrap_err().is_panic());
        await_free(&bed.theirs, "k").await?;

        let guard = bed
            .ours
            .lock("k")
            .ttl(LONG)
            .wait(PATIENCE)
            .acquire()
            .await?;
        let task = tokio::spawn(async move { assert!(!guard.is_held(), "on purpose") });
        assert!(task.await.unwrap_err().is_panic());
        Ok(await_free(&bed.theirs, "k").await?)
    });
}

#[test]
fn an_aborted_task_releases() {
    everywhere(async |bed| {
        let (entered, inside) = oneshot::channel();
        let task = tokio::spawn(locked(bed.ours.clone(), async {
            let _ = entered.send(());
            pending().await
        }));
        inside.await?;
        abort(task).await;
        Ok(await_free(&bed.theirs, "k").await?)
    });
}

#[test]
fn a_dropped_guard_is_free_for_its_own_locker_at_once() {
    everywhere(async |bed| {
        for _ in 0..20 {
            drop(bed.ours.lock("k").ttl(LONG).acquire().await?);
        }
        Ok(await_free(&bed.theirs, "k").await?)
    });
}

#[test]
fn a_clone_of_the_lease_does_not_keep_the_lock() {
    everywhere(async |bed| {
        let guard = bed.ours.lock("k").ttl(LONG).acquire().await?;
        let lease = Lease::clone(&guard);
        drop(guard);
        lease.lost().await;
        assert!(!lease.is_held());
        Ok(await_free(&bed.theirs, "k").await?)
    });
}

#[test]
fn a_runtime_that_shuts_down_releases_what_its_tasks_held() {
    wherever(&[RealTime], async |bed| {
        let locker = bed.ours.clone();
        let short_lived = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            let guard = runtime.block_on(async { locker.lock("k").ttl(LONG).acquire().await })?;
            runtime.spawn(async move { guard.lost().await });
            anyhow::Ok(())
        });
        short_lived
            .join()
            .expect("dropping a guard does not panic")?;
        Ok(await_free(&bed.theirs, "k").await?)
    });
}

#[test]
fn a_guard_outlives_its_locker_and_still_releases() {
    everywhere(async |bed| {
        let guard = bed.another().await?.lock("k").ttl(LONG).acquire().await?;
        assert_stays_taken(&bed.theirs, "k", MOMENT).await;
        assert!(guard.is_held());
        drop(guard);
        Ok(await_free(&bed.theirs, "k").await?)
    });
}

#[test]
fn arguments_drop_before_the_release_also_on_cancellation() {
    /// Tells, when it is dropped, whether the lock was still held.
    struct Transaction(Option<Lease>, mpsc::Sender<bool>);

    impl Drop for Transaction {
        fn drop(&mut self) {
            let _ = self.1.send(self.0.as_ref().is_some_and(Lease::is_held));
        }
    }

    #[distributed_lock(key = "k", lease = lease, locker = locker)]
    async fn update(
        locker: Locker,
        mut transaction: Transaction,
        rest: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        transaction.0 = Some(lease.clone());
        rest.await;
        Ok(())
    }

    everywhere(async |bed| {
        let (verdict, held_at_drop) = mpsc::channel();
        update(
            bed.ours.clone(),
            Transaction(None, verdict.clone()),
            async {},
        )
        .await?;
        assert!(held_at_drop.try_recv()?);

        let (entered, inside) = oneshot::channel();
        let task = tokio::spawn(update(
            bed.ours.clone(),
            Transaction(None, verdict),
            async {
                let _ = entered.send(());
                pending().await
            },
        ));
        inside.await?;
        abort(task).await;
        assert!(held_at_drop.try_recv()?);
        Ok(())
    });
}

/// Cancels `call` at each of its await points in turn. The keys `k` and `l` must come free each time.
async fn cancel_everywhere(bed: &Bed, call: impl AsyncFn() -> Result<()>) -> Result<()> {
    for steps in 0..200 {
        let outcome = cancel_at(steps, call()).await;
        for key in ["k", "l"] {
            await_free(&bed.theirs, key).await?;
        }
        if let Some(outcome) = outcome {
            assert!(steps > 2, "the call never waited");
            outcome?;
            return bed.await_clean();
        }
    }
    anyhow::bail!("the call never ends")
}

#[test]
fn the_attribute_releases_when_cancelled_at_any_await() {
    #[distributed_lock(keys = ["k", "l"], ttl = LONG, wait = PATIENCE, lease = lease, locker = locker)]
    async fn nested(locker: &Locker) -> Result<()> {
        lease.fence().await?;
        locked(locker.clone(), pause()).await.map(drop)
    }

    async fn pause() -> Result<u32> {
        // A short sleep can be over before it is first polled.
        tokio::task::yield_now().await;
        Ok(1)
    }

    everywhere(async |bed| {
        cancel_everywhere(bed, async || {
            locked(bed.ours.clone(), pause()).await.map(drop)
        })
        .await?;
        cancel_everywhere(bed, async || nested(&bed.ours).await).await
    });
}

#[test]
fn a_guard_of_any_kind_releases_when_cancelled_at_any_await() {
    everywhere(async |bed| {
        let most = if bed.has(Permits) { 3 } else { 1 };
        for (mode, permits) in [(Mode::Write, 1), (Mode::Read, 1), (Mode::Write, most)] {
            for steps in 0.. {
                let request = bed
                    .ours
                    .lock("k")
                    .ttl(LONG)
                    .wait(PATIENCE)
                    .mode(mode)
                    .permits(permits);
                let call = async {
                    let guard = request.acquire().await?;
                    sleep(Duration::from_millis(1)).await;
                    guard.release().await
                };
                let outcome = cancel_at(steps, call).await.transpose()?;
                // A plain lock disagrees with a permit that is still on its way out.
                let outsider = async || bed.theirs.lock("k").ttl(LONG).run(async {}).await.is_ok();
                wait_until_async("the lock is free", outsider).await?;
                if outcome.is_some() {
                    break;
                }
            }
        }
        bed.await_clean()
    });
}

#[test]
fn a_waiter_releases_when_cancelled_at_any_await() {
    everywhere(async |bed| {
        let behind_a_holder = async || {
            let guard = bed
                .theirs
                .lock("k")
                .ttl(LONG)
                .wait(PATIENCE)
                .acquire()
                .await?;
            tokio::spawn(async {
                sleep(Duration::from_millis(20)).await;
                drop(guard);
            });
            let request = bed.ours.lock("k").ttl(LONG).wait_forever();
            Ok(request.run(sleep(Duration::from_millis(1))).await?)
        };
        cancel_everywhere(bed, behind_a_holder).await
    });
}
