//! A transaction that is a parameter must roll back before the next holder gets in.

use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use lockrt::{Lease, distributed_lock};

use crate::support::{Outcome, held, locks};

#[derive(Default)]
struct Log {
    lease: OnceLock<Lease>,
    drops: Mutex<Vec<(&'static str, bool)>>,
}

/// Logs its drop, and whether the lock was held then.
struct Tracked<'a> {
    name: &'static str,
    log: &'a Log,
}

impl Drop for Tracked<'_> {
    fn drop(&mut self) {
        let held = self.log.lease.get().unwrap().is_held();
        self.log.drops.lock().unwrap().push((self.name, held));
    }
}

impl Log {
    fn track(&self, name: &'static str) -> Tracked<'_> {
        Tracked { name, log: self }
    }

    async fn enter(&self, lease: &Lease) {
        self.lease.get_or_init(|| lease.clone());
        held().await;
    }

    #[track_caller]
    fn assert_dropped_under_the_lock(&self, names: &[&'static str]) {
        let expected: Vec<_> = names.iter().map(|name| (*name, true)).collect();
        assert_eq!(*self.drops.lock().unwrap(), expected);
    }
}

#[derive(Clone, Copy)]
enum Exit {
    Return,
    Panic,
    Cancel,
}

impl Tracked<'_> {
    #[distributed_lock(key = "k", lease = lease)]
    async fn work(
        self,
        _unused: Tracked<'_>,
        (_left, partly_used): (Tracked<'_>, Tracked<'_>),
        exit: Exit,
    ) -> Outcome {
        let _local = partly_used.log.track("local");
        self.log.enter(lease).await;
        match exit {
            Exit::Return => Ok(()),
            Exit::Panic => panic!("from the body"),
            Exit::Cancel => std::future::pending().await,
        }
    }
}

#[tokio::test(start_paused = true)]
async fn parameters_drop_in_their_usual_order_before_the_release_on_every_exit() {
    for exit in [Exit::Return, Exit::Panic, Exit::Cancel] {
        let log = Log::default();
        let pair = (log.track("left"), log.track("right"));
        let call = log.track("self").work(log.track("unused"), pair, exit);
        let call = tokio::time::timeout(Duration::from_secs(1), call);
        let outcome = locks("k", AssertUnwindSafe(call).catch_unwind()).await;
        assert!(matches!(
            (exit, outcome),
            (Exit::Return, Ok(Ok(Ok(())))) | (Exit::Cancel, Ok(Err(_))) | (Exit::Panic, Err(_))
        ));
        log.assert_dropped_under_the_lock(&["local", "right", "left", "unused", "self"]);
    }
}

#[async_trait::async_trait]
trait Work {
    async fn through_trait(self, named: Tracked<'_>, _: Tracked<'_>) -> Outcome;
}

#[async_trait::async_trait]
impl Work for Tracked<'_> {
    #[distributed_lock(key = "k", lease = lease)]
    async fn through_trait(self, named: Tracked<'_>, _: Tracked<'_>) -> Outcome {
        named.log.enter(lease).await;
        Ok(())
    }
}

#[tokio::test]
async fn so_do_those_of_an_async_trait_method() {
    let log = Log::default();
    let call = log
        .track("self")
        .through_trait(log.track("named"), log.track("unnamed"));
    locks("k", call).await.unwrap();
    log.assert_dropped_under_the_lock(&["unnamed", "named", "self"]);
}

#[tokio::test]
async fn a_parameter_without_a_name_drops_after_the_release() {
    #[distributed_lock(key = "k", lease = lease)]
    async fn work(log: &Log, _: Tracked<'_>) -> Outcome {
        log.enter(lease).await;
        Ok(())
    }
    let log = Log::default();
    locks("k", work(&log, log.track("unnamed"))).await.unwrap();
    assert_eq!(*log.drops.lock().unwrap(), [("unnamed", false)]);
}

#[tokio::test]
async fn temporaries_of_the_tail_drop_before_locals_in_edition_2024() {
    #[distributed_lock(key = "k", lease = lease)]
    async fn work(log: &Log) -> Outcome<usize> {
        log.enter(lease).await;
        let _local = log.track("local");
        Ok(log.track("temporary").name.len())
    }
    let log = Log::default();
    locks("k", work(&log)).await.unwrap();
    log.assert_dropped_under_the_lock(&["temporary", "local"]);
}
