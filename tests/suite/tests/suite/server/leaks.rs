//! Resources follow live holders and waiters, and not the names ever used.

use super::*;

#[test]
fn memory_and_redis_keys_do_not_grow_with_the_names_used() -> Result<()> {
    const NAMES: usize = 5000;
    Rig::run(async |rig| {
        let mut worker = Worker::start(&rig.server.url(), "app:")?;
        let mut heap_after = |names| {
            worker.order(&Order::Churn(names))?;
            match worker.report()? {
                Report::HeapBytes(bytes) => Ok(bytes),
                other => anyhow::bail!("{other:?}"),
            }
        };
        let (warm, later) = (heap_after(1000)?, heap_after(NAMES)?);
        assert!(
            later < warm + NAMES * 8,
            "the heap grew from {warm} to {later} bytes"
        );
        assert_eq!(
            rig.server.command::<Vec<String>>(&["KEYS", "*"])?,
            ["app:lockrt:fence"]
        );
        Ok(())
    })
}

#[test]
fn abandoned_waits_leave_no_channel_connection_or_key() -> Result<()> {
    Rig::run(async |rig| {
        let keys: Vec<_> = (0..300).map(|index| format!("k{index}")).collect();
        let guard = rig.theirs.lock_all(&keys).ttl(LONG).acquire().await?;
        let waits = keys.iter().enumerate().map(|(index, key)| {
            cancel_at(
                1 + index % 4,
                rig.ours.lock(key).ttl(LONG).wait(MOMENT).acquire(),
            )
        });
        assert_eq!(
            join_all(waits)
                .await
                .into_iter()
                .flatten()
                .flatten()
                .count(),
            0
        );
        guard.release().await?;
        wait_until("no key is left", || {
            rig.server
                .command::<usize>(&["DBSIZE"])
                .is_ok_and(|keys| keys == 0)
        })?;
        assert!(
            rig.server
                .command::<Vec<String>>(&["PUBSUB", "CHANNELS"])?
                .len()
                <= 2
        );
        assert!(rig.relay.connections() <= 3);
        Ok(())
    })
}

#[test]
fn a_shared_value_that_is_not_kept_expires() -> Result<()> {
    Rig::run(async |rig| {
        rig.ours
            .single_flight("k")
            .run(async { anyhow::Ok(1) })
            .await??;
        for key in rig.server.command::<Vec<String>>(&["KEYS", "*"])? {
            let left: i64 = rig.server.command(&["PTTL", &key])?;
            assert!(left != -1 && left <= 3000, "{key} has {left} ms left");
        }
        Ok(())
    })
}

#[test]
fn a_locker_closes_its_connections_when_shut_down_or_dropped() -> Result<()> {
    Rig::run(async |rig| {
        let dropped = connect(&rig.relay.url(), "").await?;
        await_free(&dropped, "k").await?;
        drop(dropped);
        rig.ours.shutdown().await;
        wait_until("the connections are closed", || {
            rig.relay.connections() == 0
        })
    })
}
