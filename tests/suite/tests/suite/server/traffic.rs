//! What goes over the wire, counted and never timed.

use super::*;

#[test]
fn an_uncontended_call_is_exactly_two_round_trips() -> Result<()> {
    #[distributed_lock(key = "k", ttl = LONG, wait = wait, locker = locker)]
    async fn call(locker: &Locker, wait: Duration) -> Result<(), Error> {
        locker.lock("k").run(async {}).await
    }

    Rig::run(async |rig| {
        // The first call also loads the script.
        call(&rig.ours, PATIENCE).await?;
        for wait in [Duration::ZERO, PATIENCE] {
            rig.relay.record();
            call(&rig.ours, wait).await?;
            sleep(MOMENT).await;
            let requests = rig.requests();
            assert_eq!(requests.len(), 2, "{requests:?}");
            assert!(
                ["SET", "NX", "PX"]
                    .iter()
                    .all(|word| requests[0].contains(word)),
                "{requests:?}"
            );
            assert!(requests[1].contains("EVALSHA"), "{requests:?}");
        }
        Ok(())
    })
}

#[test]
fn a_kept_value_costs_one_round_trip() -> Result<()> {
    Rig::run(async |rig| {
        let call = async |value: u32| {
            rig.ours
                .single_flight("k")
                .keep(LONG)
                .run(async { anyhow::Ok(value) })
                .await?
        };
        call(1).await?;
        call(2).await?;
        rig.relay.record();
        assert_eq!(call(3).await?, 1);
        assert_eq!(rig.requests().len(), 1, "{:?}", rig.requests());
        Ok(())
    })
}

#[test]
fn simultaneous_calls_share_their_round_trips() -> Result<()> {
    Rig::run(async |rig| {
        await_free(&rig.ours, "k").await?;
        rig.relay.delay(Direction::Both, Duration::from_millis(20));
        rig.relay.record();
        let calls = (0..500).map(|index| rig.ours.lock(format!("k{index}")).run(async {}));
        try_join_all(calls).await?;
        assert!(
            rig.requests().len() < 100,
            "{} requests",
            rig.requests().len()
        );
        Ok(())
    })
}

#[test]
fn many_waiters_in_one_process_are_nearly_idle() -> Result<()> {
    Rig::run(async |rig| {
        let _guard = rig.theirs.lock("k").ttl(LONG).acquire().await?;
        let waiters = (0..100).map(|_| begin(rig.ours.lock("k").wait_forever().acquire()));
        let _waiters = rig
            .queueing("k", async || Ok(join_all(waiters).await))
            .await?;
        let start = Instant::now();
        rig.relay.record();
        sleep(SHORT).await;
        let sent = rig.relay.recorded().len();
        assert!(
            (1..15 * start.elapsed().as_secs() as usize).contains(&sent),
            "{sent} requests"
        );
        assert!(rig.value("k").len() < 500, "{}", rig.value("k"));
        Ok(())
    })
}

#[test]
fn renewal_stops_with_the_hold() -> Result<()> {
    Rig::run(async |rig| {
        rig.ours
            .lock("released")
            .ttl(SHORT)
            .run(sleep(SHORT / 2))
            .await?;
        drop(rig.ours.lock("dropped").ttl(SHORT).acquire().await?);
        rig.await_gone("dropped")?;
        rig.relay.record();
        sleep(SHORT).await;
        assert_eq!(rig.requests(), [""; 0]);
        Ok(())
    })
}

#[test]
fn calls_that_were_given_up_do_not_pile_up_behind_a_silent_server() -> Result<()> {
    Rig::run(async |rig| {
        rig.relay.freeze(Direction::Both);
        rig.relay.record();
        for index in 0..2000 {
            cancel_at(1, rig.ours.lock(format!("gone{index}")).ttl(LONG).acquire()).await;
        }
        rig.relay.heal()?;
        await_free(&rig.ours, "last").await?;
        let sent = rig.requests().concat().matches("gone").count();
        assert!(sent < 1000, "{sent} operations were sent for nobody");
        wait_until("no key is left", || {
            rig.server
                .command::<usize>(&["DBSIZE"])
                .is_ok_and(|keys| keys == 0)
        })
    })
}

#[test]
fn simultaneous_callers_of_one_result_share_its_download() -> Result<()> {
    Rig::run(async |rig| {
        let call = async |value: u32| {
            let flight = rig.ours.single_flight("k").keep(LONG);
            flight.run(async { anyhow::Ok(value) }).await?
        };
        call(1).await?;
        rig.relay.delay(Direction::Both, Duration::from_millis(20));
        rig.relay.record();
        assert_eq!(try_join_all((2..102).map(call)).await?, [1; 100]);
        let downloads = rig.requests().concat().matches("\nGET\r").count();
        assert!((1..10).contains(&downloads), "{downloads} downloads");
        Ok(())
    })
}
