//! Readers share a key, and writers have it alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Barrier;

use super::*;

#[distributed_lock(key = "k", mode = "read", wait = "forever", locker = locker)]
async fn read<T>(locker: Locker, body: impl Future<Output = T>) -> Result<T, Error> {
    Ok(body.await)
}

#[test]
fn readers_share_and_the_last_one_frees_the_key() {
    everywhere(async |bed| {
        let lockers = [&bed.ours, &bed.theirs, &bed.ours];
        let mut readers = Vec::new();
        for locker in lockers {
            readers.push(
                locker
                    .lock("k")
                    .ttl(LONG)
                    .mode(Mode::Read)
                    .acquire()
                    .await?,
            );
        }
        for reader in readers {
            assert!(!is_free(&bed.theirs, "k").await);
            reader.release().await?;
        }
        assert!(is_free(&bed.theirs, "k").await);
        bed.await_clean()
    });
}

#[test]
fn a_writer_keeps_readers_out() {
    everywhere(async |bed| {
        let _writer = bed.ours.lock("k").mode(Mode::Write).acquire().await?;
        for locker in [&bed.ours, &bed.theirs] {
            assert_fails!(locker.lock("k").mode(Mode::Read).acquire().await, Busy);
        }
        Ok(())
    });
}

#[test]
fn queued_readers_enter_together() {
    everywhere(async |bed| {
        let writer = bed.another().await?.lock("k").ttl(LONG).acquire().await?;
        let all_inside = Arc::new(Barrier::new(6));
        let reader = |locker: &Locker| {
            let all_inside = all_inside.clone();
            read(locker.clone(), async move { all_inside.wait().await })
        };
        let mut readers = Vec::new();
        for locker in [&bed.ours, &bed.theirs] {
            readers.push(bed.enqueue(reader(locker)).await?);
            readers.extend([begin(reader(locker)).await, begin(reader(locker)).await]);
        }
        writer.release().await?;
        for reader in readers {
            reader.await??;
        }
        Ok(())
    });
}

#[test]
fn a_new_reader_queues_behind_a_waiting_writer() {
    wherever(&[Queue], async |bed| {
        let reader = bed
            .ours
            .lock("k")
            .ttl(LONG)
            .mode(Mode::Read)
            .acquire()
            .await?;
        let writer = bed
            .enqueue(bed.theirs.lock("k").wait_forever().acquire())
            .await?;
        assert_fails!(
            bed.another()
                .await?
                .lock("k")
                .mode(Mode::Read)
                .acquire()
                .await,
            Busy
        );
        reader.release().await?;
        Ok(writer.await??.release().await?)
    });
}

#[test]
fn overlapping_readers_do_not_starve_a_writer() {
    everywhere(async |bed| {
        let (written, readers) = (AtomicBool::new(false), Gauge::default());
        let keep_reading = async |pace: u64| {
            while !written.load(Ordering::SeqCst) {
                let body = async { join!(readers.visit(), sleep(Duration::from_millis(pace))) };
                read(bed.theirs.clone(), body).await?;
            }
            anyhow::Ok(())
        };
        let write = async {
            wait_until_async("the readers are busy", async || readers.visits() > 8).await?;
            let body = async { written.store(true, Ordering::SeqCst) };
            Ok(bed.ours.lock("k").wait(PATIENCE).run(body).await?)
        };
        try_join!(try_join_all([23, 31, 43, 59].map(&keep_reading)), write)?;
        Ok(())
    });
}

#[test]
fn readers_and_writers_never_overlap() {
    everywhere(async |bed| {
        let (readers, writers) = (Gauge::default(), Gauge::default());
        let alternate = async |locker: &Locker| {
            for round in 0..9 {
                let (mode, us, them) = match round % 3 {
                    0 => (Mode::Write, &writers, &readers),
                    _ => (Mode::Read, &readers, &writers),
                };
                let body = async {
                    assert_eq!(them.inside(), 0);
                    us.visit().await;
                };
                locker.lock("k").mode(mode).wait_forever().run(body).await?;
            }
            anyhow::Ok(())
        };
        try_join_all(
            [&bed.ours, &bed.theirs]
                .repeat(4)
                .into_iter()
                .map(&alternate),
        )
        .await?;
        assert_eq!(
            (writers.peak(), writers.visits(), readers.visits()),
            (1, 24, 48)
        );
        bed.await_clean()
    });
}

#[test]
fn a_short_read_lease_does_not_shorten_a_long_one() {
    everywhere(async |bed| {
        let long = bed
            .ours
            .lock("k")
            .ttl(LONG)
            .mode(Mode::Read)
            .acquire()
            .await?;
        for locker in [&bed.theirs, &bed.ours] {
            let short = locker
                .lock("k")
                .ttl(SHORT / 2)
                .max_hold(SHORT / 2)
                .mode(Mode::Read);
            assert_fails!(short.run(pending::<()>()).await, Lost);
        }
        assert_stays_taken(&bed.theirs, "k", MOMENT * 2).await;
        Ok(long.release().await?)
    });
}
