//! Sharing Redis with other lock libraries, other versions and the application's data.

use super::*;

#[test]
fn set_nx_is_refused_while_lockrt_holds_the_key() {
    wherever(&[Redis], async |bed| {
        for (key, mode) in [("written", Mode::Write), ("read", Mode::Read)] {
            let guard = bed.ours.lock(key).mode(mode).acquire().await?;
            bed.await_stored(key)?;
            assert!(
                !bed.redis::<bool>("SET", key, &["foreign", "NX", "PX", "9000"])?
                    .contains(&true)
            );
            assert!(bed.redis::<String>("GET", key, &[])?[0].starts_with("lockrt:1"));
            guard.release().await?;
        }
        Ok(())
    });
}

#[test]
fn a_foreign_value_or_an_unknown_version_is_held_and_left_alone() {
    wherever(&[Redis], async |bed| {
        let check = async |value: &str| {
            let key = format!("k:{value}");
            bed.redis::<()>("SET", &key, &[value, "PX", "600000"])?;
            assert_fails!(bed.ours.lock(&key).acquire().await, Busy);
            assert_fails!(bed.ours.lock(&key).mode(Mode::Read).acquire().await, Busy);
            let waiter = begin(bed.ours.lock(&key).wait(PATIENCE).run(async {})).await;
            sleep(MOMENT * 5).await;
            assert!(!waiter.is_finished(), "{value:?}");
            assert!(
                bed.redis::<String>("GET", &key, &[])?
                    .iter()
                    .all(|stored| stored == value)
            );
            assert!(
                bed.redis::<i64>("PTTL", &key, &[])?
                    .iter()
                    .all(|&left| left > 500_000)
            );
            // Nobody announces this release, so the waiter has to find out by itself.
            bed.erase(&key)?;
            anyhow::Ok(waiter.await??)
        };
        try_join_all(
            [
                "a-foreign-token",
                "",
                "lockrt:2 from the future",
                "lockrt:10 likewise",
            ]
            .map(&check),
        )
        .await?;
        Ok(())
    });
}

#[test]
fn a_key_that_holds_data_is_an_invalid_request_and_is_not_changed() {
    #[distributed_lock(key = "<key>", on_busy = Ok(()), locker = locker)]
    async fn skippable(locker: &Locker, key: &str) -> Result<(), Error> {
        Ok(())
    }

    wherever(&[Redis], async |bed| {
        bed.redis::<()>("SET", "text", &["precious"])?;
        bed.redis::<()>("RPUSH", "list", &["precious"])?;
        bed.redis::<()>("EXPIRE", "list", &["600"])?;
        for key in ["text", "list"] {
            assert_fails!(skippable(&bed.ours, key).await, InvalidRequest);
            assert_fails!(
                bed.ours.lock(key).wait_forever().acquire().await,
                InvalidRequest
            );
            assert_fails!(
                bed.ours.lock(key).mode(Mode::Read).acquire().await,
                InvalidRequest
            );
        }
        assert_eq!(bed.redis::<String>("GET", "text", &[])?[0], "precious");
        assert_eq!(bed.redis::<i64>("PTTL", "text", &[])?[0], -1);
        assert_eq!(
            bed.redis::<String>("LINDEX", "list", &["0"])?[0],
            "precious"
        );
        Ok(())
    });
}

#[test]
fn data_written_over_a_held_lock_ends_the_hold_and_survives_it() {
    wherever(&[Redis], async |bed| {
        let guard = bed.ours.lock("k").ttl(SHORT).acquire().await?;
        bed.redis::<()>("SET", "k", &["precious"])?;
        guard.lost().await;
        assert_fails!(guard.release().await, Lost);
        assert_eq!(bed.redis::<String>("GET", "k", &[])?[0], "precious");
        assert_eq!(bed.redis::<i64>("PTTL", "k", &[])?[0], -1);
        Ok(())
    });
}

#[test]
fn one_bad_key_in_a_batch_fails_only_its_own_call() {
    wherever(&[Redis], async |bed| {
        // The tag puts all the keys into one slot, and so into the same batches.
        let key = |index: usize| format!("{{batch}}{index}");
        bed.redis::<()>("RPUSH", &key(20), &["data"])?;
        let mut attempts =
            join_all((0..40).map(|index| bed.ours.lock(key(index)).ttl(LONG).acquire())).await;
        assert_fails!(attempts.remove(20), InvalidRequest);
        let guards: Vec<_> = attempts.into_iter().collect::<Result<_, _>>()?;

        bed.await_stored(&key(10))?;
        bed.erase(&key(10))?;
        bed.redis::<()>("RPUSH", &key(10), &["data"])?;
        let mut releases = join_all(guards.into_iter().map(|guard| guard.release())).await;
        assert_fails!(releases.remove(10), Lost);
        releases.into_iter().collect::<Result<(), _>>()?;
        assert_eq!(bed.redis::<usize>("LLEN", &key(10), &[])?[0], 1);
        Ok(())
    });
}
