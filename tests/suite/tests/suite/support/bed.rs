//! One test's view of one back end.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Context;
use testbed::FromRedisValue;

use super::backend::{Backend, Deployment, Trait};
use super::*;

pub(crate) struct Bed {
    /// The locker under test.
    pub(crate) ours: Locker,
    /// Another process's locker. In memory there is one process, so it is the same as `ours`.
    pub(crate) theirs: Locker,
    prefix: String,
    backend: &'static Backend,
    deployment: &'static Deployment,
}

impl Bed {
    pub(super) async fn new(
        backend: &'static Backend,
        deployment: &'static Deployment,
    ) -> Result<Self> {
        static TESTS: AtomicUsize = AtomicUsize::new(0);
        let prefix = format!("test{}:", TESTS.fetch_add(1, Ordering::Relaxed));
        let (ours, theirs) = match deployment.url() {
            Some(url) => try_join!(connect(&url, &prefix), connect(&url, &prefix))?,
            None => {
                let locker = Locker::in_memory();
                (locker.clone(), locker)
            }
        };
        Ok(Self {
            ours,
            theirs,
            prefix,
            backend,
            deployment,
        })
    }

    pub(crate) fn has(&self, wanted: Trait) -> bool {
        self.backend.has(wanted)
    }

    pub(crate) fn url(&self) -> Result<String> {
        self.deployment.url().context("this back end has no URL")
    }

    /// One more locker like `theirs`.
    pub(crate) async fn another(&self) -> Result<Locker> {
        match self.deployment.url() {
            Some(url) => Ok(connect(&url, &self.prefix).await?),
            None => Ok(self.ours.clone()),
        }
    }

    /// A child process that shares this test's locks.
    pub(crate) fn worker(&self) -> Result<Worker> {
        Worker::start(&self.url()?, &self.prefix)
    }

    /// Begins a call that has to wait, and returns once it has its place. It must be its locker's
    /// first waiter for the key, because later ones queue inside the process.
    pub(crate) async fn enqueue<T: Send + 'static>(
        &self,
        call: impl Future<Output = T> + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        self.queueing(async || Ok(begin(call).await)).await
    }

    /// Does `step`, and waits for the queue entry that it causes.
    pub(crate) async fn queueing<T>(&self, step: impl AsyncFnOnce() -> Result<T>) -> Result<T> {
        let before = self.stored_bytes()?;
        let outcome = step().await?;
        if self.has(Trait::Redis) && self.has(Trait::Queue) {
            await_queued(before, || self.stored_bytes())?;
        } else {
            sleep(MOMENT).await;
        }
        Ok(outcome)
    }

    /// Runs `COMMAND key arguments…` as another client, on each server that stores the key.
    pub(crate) fn redis<T: FromRedisValue>(
        &self,
        command: &str,
        key: &str,
        arguments: &[&str],
    ) -> Result<Vec<T>> {
        let key = format!("{}{key}", self.prefix);
        let words = [&[command, &key], arguments].concat();
        self.deployment
            .owners(&key)?
            .iter()
            .map(|server| server.command(&words))
            .collect()
    }

    /// Waits until every server that stores `key` has it. A quorum grants before that.
    pub(crate) fn await_stored(&self, key: &str) -> Result<()> {
        wait_until("the key is stored", || {
            self.redis::<bool>("EXISTS", key, &[])
                .is_ok_and(|found| !found.contains(&false))
        })
    }

    /// Takes a held lock away, as an eviction or a jump of the server's clock does.
    pub(crate) fn erase(&self, key: &str) -> Result<()> {
        self.redis::<()>("DEL", key, &[]).map(drop)
    }

    /// This test's Redis keys, without the prefix, once for each server that has them.
    pub(crate) fn stored_keys(&self) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for server in self.deployment.primaries()? {
            let found: Vec<String> = server.command(&["KEYS", &format!("{}*", self.prefix)])?;
            keys.extend(found.iter().map(|key| key[self.prefix.len()..].to_owned()));
        }
        Ok(keys)
    }

    /// Waits until Redis has nothing of this test but fencing counters.
    pub(crate) fn await_clean(&self) -> Result<()> {
        let is_clean = |keys: Vec<String>| keys.iter().all(|key| key.contains("lockrt:fence"));
        wait_until("no lock is left in Redis", || {
            self.stored_keys().is_ok_and(is_clean)
        })
        .with_context(|| format!("left: {:?}", self.stored_keys()))
    }

    fn stored_bytes(&self) -> Result<usize> {
        let mut bytes = 0;
        for key in self.stored_keys()? {
            bytes += self
                .redis::<usize>("STRLEN", &key, &[])?
                .iter()
                .sum::<usize>();
        }
        Ok(bytes)
    }
}
