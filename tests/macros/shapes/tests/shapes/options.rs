//! Each option reaches the runtime. Time is paused, so durations are exact.

use std::sync::Arc;
use std::time::Duration;

use lockrt::{Error, Lease, Locker, distributed_lock};
use tokio::time::{Instant, sleep};

use crate::support::{Outcome, assert_busy, held, is_taken, locks, while_taken};

const SECOND: Duration = Duration::from_secs(1);

/// Awaits `call` while another holder keeps the key "k" for `hold`.
async fn behind_holder<T>(hold: Duration, call: impl Future<Output = T>) -> T {
    let locker = Locker::in_memory();
    let guard = locker.lock("k").acquire().await.unwrap();
    let holder = async {
        sleep(hold).await;
        guard.release().await.unwrap();
    };
    tokio::join!(locker.scope(call), holder).0
}

#[tokio::test(start_paused = true)]
async fn wait() {
    #[distributed_lock(key = "k", wait = "1m 30s")]
    async fn bounded() -> Outcome {
        Ok(())
    }
    #[distributed_lock(key = "k", wait = "forever")]
    async fn patient() -> Outcome {
        Ok(())
    }
    behind_holder(89 * SECOND, bounded()).await.unwrap();
    assert_busy(&behind_holder(91 * SECOND, bounded()).await);
    behind_holder(600 * SECOND, patient()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn retries_and_retry_delay() {
    #[distributed_lock(key = "k", retries = retries, retry_delay = "10s")]
    async fn persistent(retries: u32) -> Outcome {
        Ok(())
    }
    assert_busy(&behind_holder(2 * SECOND, persistent(0)).await);
    behind_holder(2 * SECOND, persistent(2)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn ttl_sets_the_length_of_a_fixed_lease() {
    #[distributed_lock(key = "k", ttl = "1500ms", max_hold = "1500ms")]
    async fn fixed() -> Outcome {
        std::future::pending().await
    }
    let start = Instant::now();
    let outcome = Locker::in_memory().scope(fixed()).await;
    assert!(matches!(outcome, Err(Error::Lost { .. })), "{outcome:?}");
    assert!(
        (1200..1400).contains(&start.elapsed().as_millis()),
        "{:?}",
        start.elapsed()
    );
}

#[tokio::test]
async fn a_computed_value_is_checked_at_the_call() {
    #[distributed_lock(key = "k", ttl = Duration::from_millis(millis))]
    async fn leased(millis: u64) -> Outcome {
        held().await;
        Ok(())
    }
    locks("k", leased(60_000)).await.unwrap();
    let outcome = Locker::in_memory().scope(leased(0)).await;
    assert!(
        matches!(outcome, Err(Error::InvalidRequest { .. })),
        "{outcome:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_loss_goes_to_on_error_unless_the_body_may_finish() {
    #[distributed_lock(key = "k", max_hold = "1s", on_lost = "cancel", on_busy = "busy", on_error = |_| "lost")]
    async fn cancelled() -> &'static str {
        sleep(2 * SECOND).await;
        "finished"
    }
    #[distributed_lock(key = "k", max_hold = "1s", on_lost = "finish", lease = lease)]
    async fn finishes() -> Outcome<bool> {
        sleep(2 * SECOND).await;
        Ok(lease.is_held())
    }
    assert_eq!(Locker::in_memory().scope(cancelled()).await, "lost");
    assert_eq!(while_taken("k", cancelled()).await, "busy");
    assert!(!Locker::in_memory().scope(finishes()).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn min_hold() {
    #[distributed_lock(key = "k", min_hold = "30s")]
    async fn job() -> Outcome {
        Ok(())
    }
    let locker = Locker::in_memory();
    locker.scope(job()).await.unwrap();
    sleep(29 * SECOND).await;
    assert!(is_taken(&locker, "k").await);
    sleep(2 * SECOND).await;
    assert!(!is_taken(&locker, "k").await);
}

/// How many of three simultaneous calls get in.
async fn admitted(call: impl AsyncFn() -> Outcome) -> usize {
    let locker = Locker::in_memory();
    let outcomes = locker
        .scope(futures_util::future::join_all([call(), call(), call()]))
        .await;
    outcomes
        .iter()
        .filter(|outcome| outcome.is_err())
        .for_each(assert_busy);
    outcomes.iter().flatten().count()
}

#[tokio::test(start_paused = true)]
async fn mode_and_permits() {
    #[distributed_lock(key = "k", mode = "write")]
    async fn write() -> Outcome {
        sleep(SECOND).await;
        Ok(())
    }
    #[distributed_lock(key = "k", permits = 2)]
    async fn counted() -> Outcome {
        sleep(SECOND).await;
        Ok(())
    }
    #[distributed_lock(key = "k", mode = "read")]
    async fn read() -> Outcome {
        sleep(SECOND).await;
        Ok(())
    }
    assert_eq!(admitted(write).await, 1);
    assert_eq!(admitted(counted).await, 2);
    assert_eq!(admitted(read).await, 3);
    assert_busy(&while_taken("k", read()).await);
}

#[tokio::test]
async fn lease_is_the_hold_of_this_call() {
    #[distributed_lock(key = "order:<id>", lease = hold)]
    async fn pay(id: u8) -> Outcome<Lease> {
        held().await;
        assert!(hold.is_held());
        Ok(Lease::clone(hold))
    }
    let lease = locks("order:1", pay(1)).await.unwrap();
    assert_eq!((lease.key(), lease.is_held()), ("order:1", false));
}

#[tokio::test]
async fn on_busy_owns_the_parameters_and_runs_only_when_busy() {
    #[distributed_lock(key = "k", on_busy = { log.push("busy"); Ok(job) })]
    async fn submit(job: String, log: &mut Vec<&str>) -> Outcome<String> {
        held().await;
        log.push("ran");
        Ok(job + " done")
    }
    let mut log = Vec::new();
    assert_eq!(
        locks("k", submit("a".into(), &mut log)).await.unwrap(),
        "a done"
    );
    assert_eq!(
        while_taken("k", submit("b".into(), &mut log))
            .await
            .unwrap(),
        "b"
    );
    assert_eq!(log, ["ran", "busy"]);
}

#[tokio::test]
async fn locker_takes_a_value_a_reference_or_a_smart_pointer() -> Outcome {
    struct Service {
        locks: Locker,
    }
    impl Service {
        #[distributed_lock(key = "k", locker = self.locks)]
        async fn field(&mut self) -> Outcome<bool> {
            Ok(is_taken(&self.locks, "k").await)
        }
    }
    #[distributed_lock(key = "k", locker = locker)]
    async fn reference(locker: &Locker) -> Outcome<bool> {
        Ok(is_taken(locker, "k").await)
    }
    #[distributed_lock(key = "k", locker = Arc::clone(&locker))]
    async fn temporary(locker: Arc<Locker>) -> Outcome<bool> {
        Ok(is_taken(&locker, "k").await)
    }
    let locker = Locker::in_memory();
    assert!(
        Service {
            locks: locker.clone()
        }
        .field()
        .await?
    );
    assert!(
        while_taken("k", reference(&locker)).await?,
        "`locker` wins over the scope"
    );
    assert!(temporary(Arc::new(locker.clone())).await?);
    assert!(!is_taken(&locker, "k").await);
    Ok(())
}

#[tokio::test]
async fn without_a_locker_the_body_does_not_run() {
    #[distributed_lock(key = "k", on_busy = Ok(()))]
    async fn job() -> Outcome {
        panic!("the body ran")
    }
    let outcome = job().await;
    assert!(matches!(outcome, Err(Error::Config { .. })), "{outcome:?}");
}

#[tokio::test]
async fn recursion_enters_its_own_hold() {
    #[distributed_lock(key = "k")]
    async fn depth(remaining: u8) -> Outcome<u8> {
        let below = if remaining == 0 {
            0
        } else {
            Box::pin(depth(remaining - 1)).await?
        };
        held().await;
        Ok(below + 1)
    }
    assert_eq!(locks("k", depth(2)).await.unwrap(), 3);
}

#[distributed_lock(key = "k", locker = Locker::in_memory(), lease = lease)]
#[tokio::test]
async fn above_an_attribute_that_removes_async() -> Outcome {
    assert!(lease.is_held());
    Ok(())
}
