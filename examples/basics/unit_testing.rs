//! Tests a locked function without Redis. Each test has its own locker and a paused clock, so
//! the tests run side by side and the seconds below take no time.

use std::time::Duration;

use lockrt::{Error, Locker, distributed_lock};
use tokio::time::{Instant, sleep};

#[distributed_lock(key = "order:<id>", wait = "5s")]
async fn pay(id: u64) -> Result<u64, Error> {
    sleep(Duration::from_secs(3)).await;
    Ok(id)
}

#[tokio::test(start_paused = true)]
async fn payments_of_one_order_take_turns() {
    let start = Instant::now();
    let both = async { tokio::try_join!(pay(1), pay(1)) };

    assert_eq!(Locker::in_memory().scope(both).await.unwrap(), (1, 1));
    assert!(start.elapsed() >= Duration::from_secs(6));
}

#[tokio::test(start_paused = true)]
async fn a_payment_gives_up_while_its_order_stays_locked() {
    let locker = Locker::in_memory();
    let _held = locker.lock("order:1").acquire().await.unwrap();

    let blocked = locker.scope(pay(1)).await;
    assert!(matches!(blocked, Err(Error::Busy { .. })));
    assert_eq!(locker.scope(pay(2)).await.unwrap(), 2);
}
