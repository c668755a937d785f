//! Several keys in one call: all of them or none.

use super::*;

#[distributed_lock(keys = ["acct:<from>", "acct:<to>"], wait = "forever", locker = locker)]
async fn transfer(
    locker: &Locker,
    from: u32,
    to: u32,
    body: impl Future<Output = ()>,
) -> Result<(), Error> {
    body.await;
    Ok(())
}

#[test]
fn all_keys_are_held_and_all_are_released() {
    everywhere(async |bed| {
        let free = || join_all(["acct:1", "acct:2", "acct:3"].map(|key| is_free(&bed.theirs, key)));
        transfer(&bed.ours, 2, 1, async {
            assert_eq!(free().await, [false, false, true])
        })
        .await?;
        assert_eq!(free().await, [true; 3]);
        Ok(())
    });
}

#[test]
fn keys_are_sorted_and_may_repeat() {
    #[distributed_lock(keys = names, lease = lease, locker = locker)]
    async fn held_keys(locker: &Locker, names: &[&str]) -> Result<Vec<String>, Error> {
        Ok(lease.keys().map(ToString::to_string).collect())
    }

    everywhere(async |bed| {
        assert_eq!(
            held_keys(&bed.ours, &["c", "a", "b", "a"]).await?,
            ["a", "b", "c"]
        );
        Ok(transfer(&bed.ours, 1, 1, async {}).await?)
    });
}

#[test]
fn one_taken_key_refuses_the_call_and_nothing_is_kept() {
    everywhere(async |bed| {
        let _guard = bed.theirs.lock("b").ttl(LONG).acquire().await?;
        for wait in [Duration::ZERO, MOMENT] {
            assert_fails!(
                bed.ours
                    .lock_all(["a", "b", "c"])
                    .ttl(LONG)
                    .wait(wait)
                    .acquire()
                    .await,
                Busy
            );
            assert!(is_free(&bed.theirs, "a").await);
            assert!(is_free(&bed.theirs, "c").await);
        }
        Ok(())
    });
}

#[test]
fn a_cancelled_wait_keeps_no_key() {
    everywhere(async |bed| {
        let guard = bed.theirs.lock("y").ttl(LONG).acquire().await?;
        abort(
            bed.enqueue(
                bed.ours
                    .lock_all(["x", "y"])
                    .ttl(LONG)
                    .wait_forever()
                    .acquire(),
            )
            .await?,
        )
        .await;
        await_free(&bed.theirs, "x").await?;
        guard.release().await?;
        bed.await_clean()
    });
}

#[test]
fn callers_that_name_keys_in_any_order_never_deadlock() {
    everywhere(async |bed| {
        let accounts: [Gauge; 3] = Default::default();
        let transfers = async |locker: &Locker, from: u32, to: u32| {
            for _ in 0..5 {
                let body = async {
                    join!(
                        accounts[from as usize].visit(),
                        accounts[to as usize].visit()
                    );
                };
                transfer(locker, from, to, body).await?;
            }
            anyhow::Ok(())
        };
        let there = [(0, 1), (1, 2), (2, 0)].map(|(from, to)| transfers(&bed.ours, from, to));
        let back = [(1, 0), (2, 1), (0, 2)].map(|(from, to)| transfers(&bed.theirs, from, to));
        try_join!(try_join_all(there), try_join_all(back))?;
        assert_eq!(accounts.each_ref().map(Gauge::peak), [1; 3]);
        bed.await_clean()
    });
}

#[test]
fn losing_one_key_loses_the_hold_and_frees_the_others() {
    wherever(&[Redis], async |bed| {
        let guard = bed
            .ours
            .lock_all(["a", "b", "c"])
            .ttl(SHORT)
            .acquire()
            .await?;
        bed.await_stored("b")?;
        bed.erase("b")?;
        guard.lost().await;
        assert_fails!(guard.release().await, Lost);
        bed.await_clean()
    });
}

#[test]
fn the_token_of_several_keys_is_in_order_with_each_of_them() {
    everywhere(async |bed| {
        let mut tokens = Vec::new();
        for keys in [&["a"][..], &["a", "b"], &["b"], &["b", "a"], &["a"]] {
            let guard = bed.ours.lock_all(keys).acquire().await?;
            tokens.push(guard.fence().await?);
            guard.release().await?;
        }
        assert!(
            tokens.is_sorted_by(|earlier, later| earlier < later),
            "{tokens:?}"
        );
        Ok(())
    });
}

#[test]
fn waiting_for_a_later_key_does_not_use_up_max_hold() {
    everywhere(async |bed| {
        let blocker = bed.theirs.lock("b").ttl(LONG).acquire().await?;
        let request = bed.ours.lock_all(["a", "b"]).ttl(SHORT).max_hold(SHORT);
        let waiter = begin(request.wait(PATIENCE).acquire()).await;
        sleep(SHORT / 2).await;
        let before_the_grant = Instant::now();
        blocker.release().await?;
        waiter.await??.lost().await;
        assert!(before_the_grant.elapsed() >= SHORT);
        Ok(())
    });
}
