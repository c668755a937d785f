//! A lease lasts as long as its holder.

use std::thread;

use super::*;

#[test]
fn every_kind_of_hold_outlasts_its_ttl() {
    #[distributed_lock(key = "body", ttl = SHORT, locker = bed.ours)]
    async fn slow(bed: &Bed) -> Result<(), Error> {
        assert_stays_taken(&bed.theirs, "body", SHORT * 2).await;
        Ok(())
    }

    everywhere(async |bed| {
        let guards = [
            bed.ours.lock("{plain}").ttl(SHORT).acquire().await?,
            bed.ours
                .lock("re}ad{")
                .ttl(SHORT)
                .mode(Mode::Read)
                .acquire()
                .await?,
            bed.ours
                .lock_all(["one", "two"])
                .ttl(SHORT)
                .acquire()
                .await?,
        ];
        slow(bed).await?;
        for key in ["{plain}", "re}ad{", "one", "two"] {
            assert!(!is_free(&bed.theirs, key).await, "{key}");
        }
        for guard in guards {
            guard.release().await?;
        }
        bed.await_clean()
    });
}

#[test]
fn renewal_goes_on_while_the_body_blocks_its_runtime() {
    wherever(&[RealTime], async |bed| {
        let blocked = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(async {
                let body = async {
                    thread::sleep(SHORT * 2);
                    is_free(&bed.theirs, "k").await
                };
                anyhow::Ok(bed.another().await?.lock("k").ttl(SHORT).run(body).await?)
            })
        };
        let was_free = thread::scope(|scope| scope.spawn(blocked).join()).expect("no panic")?;
        assert!(!was_free);
        Ok(())
    });
}

#[test]
fn hundreds_of_holds_are_renewed_together() {
    everywhere(async |bed| {
        let ttl = SHORT * 3 / 2;
        let acquire = |index| bed.ours.lock(format!("k{index}")).ttl(ttl).acquire();
        let guards = try_join_all((0..200).map(acquire)).await?;
        sleep(ttl + MOMENT).await;
        try_join_all(guards.into_iter().map(|guard| guard.release())).await?;
        bed.await_clean()
    });
}

#[test]
fn the_stored_lease_is_the_ttl_and_ten_seconds_by_default() {
    #[distributed_lock(key = "written", ttl = "1m 30s", locker = bed.ours)]
    async fn written(bed: &Bed) -> Result<i64> {
        lease_left(bed, "written")
    }

    fn lease_left(bed: &Bed, key: &str) -> Result<i64> {
        bed.await_stored(key)?;
        Ok(bed.redis("PTTL", key, &[])?[0])
    }

    wherever(&[Redis], async |bed| {
        assert!((50_000..=90_000).contains(&written(bed).await?));
        let _guard = bed.ours.lock("default").acquire().await?;
        assert!((5_000..=10_000).contains(&lease_left(bed, "default")?));
        Ok(())
    });
}
