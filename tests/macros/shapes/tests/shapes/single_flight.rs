//! `#[single_flight]` and its options. Time is paused, so durations are exact.

use std::cell::Cell;
use std::time::Duration;

use lockrt::{Locker, distributed_lock, single_flight};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::join;
use tokio::time::sleep;

use crate::support::{Outcome, assert_busy, is_taken};

const SECOND: Duration = Duration::from_secs(1);

/// Counts the runs of a body that takes a second.
#[derive(Default)]
struct Runs(Cell<u8>);

impl Runs {
    async fn next(&self) -> u8 {
        let run = self.0.get() + 1;
        self.0.set(run);
        sleep(SECOND).await;
        run
    }
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Verdict {
    run: u8,
}

#[single_flight(key = "check:<first>:<second>")]
async fn check(runs: &Runs, first: &str, second: &str) -> Outcome<Verdict> {
    Ok(Verdict {
        run: runs.next().await,
    })
}

#[tokio::test(start_paused = true)]
async fn concurrent_callers_share_one_run_and_later_ones_do_not() {
    let (locker, runs) = (Locker::in_memory(), Runs::default());
    let call = async || locker.scope(check(&runs, "a", "b")).await.unwrap().run;
    assert_eq!(join!(call(), call(), call()), (1, 1, 1));
    assert_eq!(call().await, 2);
}

#[tokio::test(start_paused = true)]
async fn values_that_render_the_same_text_are_not_confused() {
    let (locker, runs) = (Locker::in_memory(), Runs::default());
    let both = async { join!(check(&runs, "a:b", "c"), check(&runs, "a", "b:c")) };
    let (first, second) = locker.scope(both).await;
    assert_ne!(first.unwrap(), second.unwrap());
}

#[tokio::test(start_paused = true)]
async fn keep_serves_later_callers_until_it_ends_or_is_invalidated() -> Outcome {
    #[single_flight(key = "price:<sku:hash>", keep = "100s", ttl = 5 * SECOND, locker = locker)]
    async fn price(locker: &Locker, runs: &Runs, sku: &str) -> Outcome<u8> {
        Ok(runs.next().await)
    }
    let (locker, runs) = (Locker::in_memory(), Runs::default());
    assert_eq!(price(&locker, &runs, "a").await?, 1);
    sleep(80 * SECOND).await;
    assert_eq!(price(&locker, &runs, "a").await?, 1);
    sleep(21 * SECOND).await;
    assert_eq!(price(&locker, &runs, "a").await?, 2);
    locker
        .invalidate(format!("price:{}", locker.hash(&"a")))
        .await?;
    assert_eq!(price(&locker, &runs, "a").await?, 3);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_error_is_not_shared_and_needs_no_serde() {
    #[derive(Debug, PartialEq)]
    struct Refused(String);

    #[single_flight(key = "k", wait = "forever", on_error = |error| Err(Refused(error.to_string())))]
    async fn flaky(runs: &Runs) -> Result<u8, Refused> {
        match runs.next().await {
            1 => Err(Refused("first".into())),
            run => Ok(run),
        }
    }
    let runs = Runs::default();
    let all = async { join!(flaky(&runs), flaky(&runs), flaky(&runs)) };
    let outcomes = Locker::in_memory().scope(all).await;
    assert_eq!(outcomes, (Err(Refused("first".into())), Ok(2), Ok(2)));
    assert!(
        flaky(&runs).await.is_err(),
        "there is no locker outside the scope"
    );
}

#[tokio::test(start_paused = true)]
async fn wait_bounds_the_wait_for_the_runner() {
    #[single_flight(key = "k", wait = "500ms")]
    async fn slow(runs: &Runs) -> Outcome<u8> {
        Ok(runs.next().await)
    }
    let runs = Runs::default();
    let (runner, waiter) = Locker::in_memory()
        .scope(async { join!(slow(&runs), slow(&runs)) })
        .await;
    assert_eq!(runner.unwrap(), 1);
    assert_busy(&waiter);
}

#[tokio::test]
async fn a_generic_value_under_an_alias() -> anyhow::Result<()> {
    #[single_flight(key = "k", keep = "1h")]
    async fn echo<T: Serialize + DeserializeOwned>(value: T) -> anyhow::Result<T> {
        Ok(value)
    }
    let locker = Locker::in_memory();
    assert_eq!(locker.scope(echo(vec![1])).await?, [1]);
    assert_eq!(locker.scope(echo(vec![2])).await?, [1]);
    Ok(())
}

#[tokio::test]
async fn below_a_lock_attribute_only_the_runner_takes_the_lock() {
    #[distributed_lock(key = "vendor")]
    #[single_flight(key = "quote:<id>", keep = "1h")]
    async fn quote(locker: &Locker, id: u8) -> Outcome<bool> {
        Ok(is_taken(locker, "vendor").await)
    }
    let locker = Locker::in_memory();
    assert!(locker.scope(quote(&locker, 1)).await.unwrap());
    let _guard = locker.lock("vendor").acquire().await.unwrap();
    assert!(locker.scope(quote(&locker, 1)).await.unwrap());
    assert_busy(&locker.scope(quote(&locker, 2)).await);
}
