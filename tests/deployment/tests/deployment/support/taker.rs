//! Looks for second holders.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use lockrt::{Guard, Locker};
use testbed::wait_until_async;
use tokio::task::JoinHandle;

use super::{LONG, try_lock};

const MAX_NAMES: usize = 5000;

/// Takes one new name after another in the background, and never lets go of any.
pub(crate) struct Taker {
    record: Arc<Record>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Record {
    guards: Mutex<Vec<Arc<Guard>>>,
    attempts: AtomicUsize,
}

impl Taker {
    pub(crate) fn start(locker: &Locker, stem: &str) -> Self {
        let (locker, stem, record) = (locker.clone(), stem.to_owned(), Arc::<Record>::default());
        let shared = record.clone();
        let task = tokio::spawn(async move {
            for number in 0..MAX_NAMES {
                if let Ok(guard) = locker
                    .lock(format!("{stem}:{number}"))
                    .ttl(LONG)
                    .acquire()
                    .await
                {
                    shared.guards.lock().unwrap().push(Arc::new(guard));
                }
                shared.attempts.fetch_add(1, SeqCst);
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        });
        Self { record, task }
    }

    pub(crate) fn grants(&self) -> usize {
        self.record.guards.lock().unwrap().len()
    }

    /// Waits for `count` grants, besides one that may be under way.
    pub(crate) async fn await_grants(&self, count: usize) -> Result<()> {
        let before = self.grants();
        wait_until_async("locks are granted", async || self.grants() > before + count).await
    }

    /// Waits for `count` attempts, besides one that may be under way.
    pub(crate) async fn await_attempts(&self, count: usize) -> Result<()> {
        let attempts = || self.record.attempts.load(SeqCst);
        let before = attempts();
        wait_until_async("locks are asked for", async || attempts() > before + count).await
    }

    /// For each name that `rival` gets too, whether the first holder still believed in its hold.
    pub(crate) async fn names_granted_to(&self, rival: &Locker) -> Result<Vec<bool>> {
        let guards = self.record.guards.lock().unwrap().clone();
        assert!(!guards.is_empty());
        let contest = async |first: &Arc<Guard>| {
            let second = try_lock(rival, first.key()).await?;
            anyhow::Ok(second.map(|_| first.is_held()))
        };
        Ok(try_join_all(guards.iter().map(contest))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Every lock that was ever granted must still keep `rival` out. That is stricter than asking
    /// for no overlap, and does not depend on who finds out first.
    pub(crate) async fn assert_excludes(&self, rival: &Locker) -> Result<()> {
        let twice = self.names_granted_to(rival).await?.len();
        assert_eq!(twice, 0, "names granted twice, of {}", self.grants());
        Ok(())
    }

    pub(crate) fn assert_holds_all(&self) {
        let guards = self.record.guards.lock().unwrap();
        let lost = guards.iter().filter(|guard| !guard.is_held()).count();
        assert_eq!(lost, 0, "holds lost, of {}", guards.len());
    }
}

impl Drop for Taker {
    fn drop(&mut self) {
        self.task.abort();
    }
}
