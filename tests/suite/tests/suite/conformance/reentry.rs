//! Re-entry follows the call chain.

use super::*;

#[distributed_lock(key = "k", ttl = LONG, locker = locker)]
async fn write<T>(locker: &Locker, body: impl Future<Output = T>) -> Result<T, Error> {
    Ok(body.await)
}

#[distributed_lock(key = "k", ttl = LONG, mode = "read", locker = locker)]
async fn read<T>(locker: &Locker, body: impl Future<Output = T>) -> Result<T, Error> {
    Ok(body.await)
}

#[test]
fn recursion_enters_again_and_sees_one_fencing_token() {
    #[distributed_lock(key = "k", lease = lease, locker = locker)]
    async fn descend(locker: &Locker, depth: usize) -> Result<Vec<u64>, Error> {
        let mut tokens = match depth {
            0 => Vec::new(),
            _ => Box::pin(descend(locker, depth - 1)).await?,
        };
        tokens.push(lease.fence().await?);
        Ok(tokens)
    }

    everywhere(async |bed| {
        let tokens = descend(&bed.ours, 4).await?;
        assert_eq!(tokens, [tokens[0]; 5]);
        assert!(is_free(&bed.theirs, "k").await);
        Ok(())
    });
}

#[test]
fn an_inner_call_neither_frees_nor_shortens_the_outer_hold() {
    everywhere(async |bed| {
        let brief = Duration::from_millis(50);
        let body = async {
            bed.ours.lock("k").ttl(brief).run(async {}).await?;
            let capped = bed.ours.lock("k").ttl(brief).max_hold(brief);
            let _ = tokio::time::timeout(MOMENT, capped.run(pending::<()>())).await;
            assert_stays_taken(&bed.theirs, "k", MOMENT * 2).await;
            anyhow::Ok(())
        };
        write(&bed.ours, body).await?
    });
}

#[test]
fn a_read_enters_inside_a_read_or_a_write_past_a_waiting_writer() {
    everywhere(async |bed| {
        for mode in [Mode::Read, Mode::Write] {
            let body = async {
                let writer = bed
                    .enqueue(bed.theirs.lock("k").wait_forever().acquire())
                    .await?;
                read(&bed.ours, async {}).await?;
                assert!(!writer.is_finished());
                anyhow::Ok(writer)
            };
            let writer = bed.ours.lock("k").mode(mode).run(body).await??;
            writer.await??.release().await?;
        }
        Ok(())
    });
}

#[test]
fn asking_to_write_while_reading_is_a_deadlock_at_once() {
    everywhere(async |bed| {
        assert_fails!(read(&bed.ours, write(&bed.ours, async {})).await?, Deadlock);
        let upgrade = bed.ours.lock("k").wait_forever().run(async {});
        assert_fails!(read(&bed.ours, upgrade).await?, Deadlock);
        Ok(())
    });
}

#[test]
fn a_permit_inside_a_permit_takes_no_second_one() {
    #[distributed_lock(key = "k", permits = 2, locker = locker)]
    async fn limited<T>(locker: &Locker, body: impl Future<Output = T>) -> Result<T, Error> {
        Ok(body.await)
    }

    wherever(&[Permits], async |bed| {
        let _other = bed.theirs.lock("k").permits(2).acquire().await?;
        assert_eq!(
            limited(&bed.ours, limited(&bed.ours, async { 7 })).await??,
            7
        );
        Ok(())
    });
}

#[test]
fn joined_siblings_exclude_each_other_also_inside_a_hold() {
    everywhere(async |bed| {
        let gauge = Gauge::default();
        let siblings = || async {
            let sibling = || bed.ours.lock("k").wait_forever().run(gauge.visit());
            try_join!(sibling(), sibling(), sibling())
        };
        siblings().await?;
        write(&bed.ours, siblings()).await??;
        assert_eq!((gauge.peak(), gauge.visits()), (1, 6));
        Ok(())
    });
}

#[test]
fn a_sibling_that_fails_fast_is_busy() {
    everywhere(async |bed| {
        let siblings =
            async { join!(biased; write(&bed.ours, sleep(MOMENT)), write(&bed.ours, async {})) };
        let (first, second) = write(&bed.ours, siblings).await?;
        assert_fails!(second, Busy);
        Ok(first?)
    });
}

#[test]
fn a_spawned_task_inherits_nothing() {
    everywhere(async |bed| {
        let locker = bed.ours.clone();
        let spawning = async { tokio::spawn(async move { write(&locker, async {}).await }).await };
        assert_fails!(write(&bed.ours, spawning).await??, Busy);
        Ok(())
    });
}

#[test]
fn guards_take_no_part_in_reentry() {
    everywhere(async |bed| {
        assert_fails!(write(&bed.ours, bed.ours.lock("k").acquire()).await?, Busy);
        let _guard = bed.ours.lock("k").acquire().await?;
        assert_fails!(write(&bed.ours, async {}).await, Busy);
        Ok(())
    });
}

#[test]
fn a_hold_through_one_locker_does_not_open_another_lockers_lock() {
    everywhere(async |bed| {
        let unrelated = Locker::in_memory();
        let _guard = unrelated.lock("k").acquire().await?;
        assert_fails!(write(&bed.ours, write(&unrelated, async {})).await?, Busy);
        Ok(())
    });
}

#[test]
fn an_inner_call_locks_only_the_keys_that_the_chain_lacks() {
    everywhere(async |bed| {
        let body = async {
            let inner = bed.ours.lock_all(["k", "l"]).run(is_free(&bed.theirs, "l"));
            assert!(!inner.await?);
            assert!(is_free(&bed.theirs, "l").await);
            assert!(!is_free(&bed.theirs, "k").await);
            anyhow::Ok(())
        };
        write(&bed.ours, body).await?
    });
}

#[test]
fn losing_the_outer_hold_stops_the_inner_body() {
    everywhere(async |bed| {
        let outer = bed.ours.lock("k").max_hold(MOMENT * 3);
        assert_fails!(
            outer
                .run(write(&bed.ours, pending::<()>()))
                .await
                .and_then(|inner| inner),
            Lost
        );
        Ok(await_free(&bed.theirs, "k").await?)
    });
}
