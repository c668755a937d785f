//! The in-memory locker follows Tokio's clock, so hours pass in no time and exactly.

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
fn assert_took(start: Instant, expected: Duration) {
    let took = start.elapsed();
    assert!(
        took.abs_diff(expected) < Duration::from_secs(1),
        "took {took:?}, not {expected:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_runs_out_on_the_paused_clock() -> Result<()> {
    let (locker, start) = (Locker::in_memory(), Instant::now());
    let guard = locker.lock("k").acquire().await?;
    assert_fails!(locker.lock("k").wait(HOUR).acquire().await, Busy);
    assert_took(start, HOUR);
    Ok(guard.release().await?)
}

#[tokio::test(start_paused = true)]
async fn max_hold_and_min_hold_end_on_the_paused_clock() -> Result<()> {
    let (locker, start) = (Locker::in_memory(), Instant::now());
    assert_fails!(
        locker.lock("k").max_hold(HOUR).run(pending::<()>()).await,
        Lost
    );
    assert_took(start, HOUR);
    locker.lock("k").min_hold(HOUR).run(async {}).await?;
    assert_took(start, HOUR);
    locker.lock("k").wait_forever().run(async {}).await?;
    assert_took(start, HOUR * 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_jump_of_the_paused_clock_does_not_cost_a_live_holder_its_lock() -> Result<()> {
    let locker = Locker::in_memory();
    let guard = locker.lock("k").acquire().await?;
    tokio::time::advance(HOUR).await;
    assert!(!is_free(&locker, "k").await);
    Ok(guard.release().await?)
}

#[tokio::test(start_paused = true)]
async fn a_fixed_lease_ends_a_tenth_early() -> Result<()> {
    let (locker, start) = (Locker::in_memory(), Instant::now());
    locker
        .lock("k")
        .ttl(HOUR)
        .max_hold(HOUR)
        .acquire()
        .await?
        .lost()
        .await;
    assert_took(start, HOUR * 9 / 10);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn retry_delays_grow_and_differ_between_callers() -> Result<()> {
    let locker = Locker::in_memory();
    let _guard = locker.lock("k").acquire().await?;
    let time_to_give_up = async |retries| {
        let start = Instant::now();
        assert_fails!(locker.lock("k").retries(retries).acquire().await, Busy);
        start.elapsed()
    };
    assert_eq!(time_to_give_up(0).await, Duration::ZERO);
    let times = join_all([5; 8].map(&time_to_give_up)).await;
    assert!(
        times.iter().all(|&time| time > Duration::from_millis(500)),
        "{times:?}"
    );
    assert!(times.iter().any(|&time| time != times[0]), "{times:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn single_flight_waits_thirty_seconds_by_default() {
    let (locker, start) = (Locker::in_memory(), Instant::now());
    let call = || locker.single_flight("k").run(pending::<Result<u8>>());
    tokio::select! {
        biased;
        _ = call() => panic!("the runner ended"),
        follower = call() => assert_fails!(follower, Busy),
    };
    assert_took(start, Duration::from_secs(30));
}
