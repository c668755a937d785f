//! Shutting a locker down.

use super::*;

#[test]
fn shutdown_ends_waits_refuses_calls_and_lets_holders_finish() {
    everywhere(async |bed| {
        let holder = bed.ours.lock("held").ttl(SHORT).acquire().await?;
        let blocker = bed.theirs.lock("wanted").ttl(LONG).acquire().await?;
        let waiter = bed
            .enqueue(bed.ours.lock("wanted").wait_forever().acquire())
            .await?;
        let retrier = begin(
            bed.ours
                .lock("wanted")
                .retries(1)
                .retry_delay(LONG)
                .acquire(),
        )
        .await;
        let locker = bed.ours.clone();
        let shutdown = begin(async move { locker.shutdown().await }).await;

        assert_fails!(waiter.await?, Closed);
        assert_fails!(retrier.await?, Closed);
        assert_fails!(bed.ours.lock("new").acquire().await, Closed);
        sleep(SHORT + MOMENT).await;
        assert!(!shutdown.is_finished());
        holder.release().await?;
        blocker.release().await?;
        shutdown.await?;
        bed.await_clean()
    });
}

#[test]
fn shutdown_flushes_the_releases_of_dropped_guards() {
    wherever(&[Redis], async |bed| {
        let keys: Vec<_> = (0..50).map(|index| format!("k{index}")).collect();
        drop(
            try_join_all(
                keys.iter()
                    .map(|key| bed.ours.lock(key).ttl(LONG).acquire()),
            )
            .await?,
        );
        bed.ours.shutdown().await;
        Ok(bed.theirs.lock_all(&keys).run(async {}).await?)
    });
}

#[test]
fn a_holder_may_still_enter_again_while_its_locker_shuts_down() {
    everywhere(async |bed| {
        let locker = bed.ours.clone();
        let body = async {
            let shutdown = begin(async move { locker.shutdown().await }).await;
            bed.ours.lock("k").run(async { [shutdown] }).await
        };
        let [shutdown] = bed.ours.lock("k").run(body).await??;
        shutdown.await?;
        bed.ours.shutdown().await;
        assert_fails!(bed.ours.lock("k").run(async {}).await, Closed);
        Ok(())
    });
}
