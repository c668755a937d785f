//! A server that one test has to itself, and may break.

use testbed::{Relay, Server};

use super::*;

pub(crate) struct Rig {
    /// Reaches the server through `relay`.
    pub(crate) ours: Locker,
    /// Reaches the server directly.
    pub(crate) theirs: Locker,
    pub(crate) relay: Relay,
    pub(crate) server: Server,
}

impl Rig {
    pub(crate) fn run(test: impl AsyncFnOnce(&Self) -> Result<()>) -> Result<()> {
        let server = Server::start()?;
        let relay = Relay::start(server.port())?;
        block_on(false, async {
            let ours = connect(&relay.url(), "").await?;
            let theirs = connect(&server.url(), "").await?;
            test(&Self {
                ours,
                theirs,
                relay,
                server,
            })
            .await
        })
    }

    /// Another locker behind the relay, which gives up on an answer after `timeout`.
    pub(crate) async fn impatient(&self, timeout: Duration) -> Result<Locker> {
        let builder = Locker::builder(self.relay.url()).timeout(timeout);
        let locker = builder.connect_timeout(ANSWER_TIMEOUT).connect_lazy()?;
        wait_until_async("the locker is connected", async || {
            locker.ping().await.is_ok()
        })
        .await?;
        Ok(locker)
    }

    /// The key's value, or an empty string.
    pub(crate) fn value(&self, key: &str) -> String {
        self.server
            .command::<Option<String>>(&["GET", key])
            .expect("the server answers")
            .unwrap_or_default()
    }

    pub(crate) fn await_gone(&self, key: &str) -> Result<()> {
        wait_until("the key is gone", || self.value(key).is_empty())
    }

    pub(crate) fn await_trap(&self) -> Result<()> {
        wait_until("the trap has sprung", || !self.relay.trap_is_set())
    }

    /// Begins a call that has to wait for `key`, and returns once it has its place.
    pub(crate) async fn enqueue<T: Send + 'static>(
        &self,
        key: &str,
        call: impl Future<Output = T> + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        self.queueing(key, async || Ok(begin(call).await)).await
    }

    /// Does `step`, and waits for the queue entry that it causes in `key`.
    pub(crate) async fn queueing<T>(
        &self,
        key: &str,
        step: impl AsyncFnOnce() -> Result<T>,
    ) -> Result<T> {
        let before = self.value(key).len();
        let outcome = step().await?;
        await_queued(before, || Ok(self.value(key).len()))?;
        Ok(outcome)
    }

    /// What has gone through the relay since `Relay::record`, without heartbeats.
    pub(crate) fn requests(&self) -> Vec<String> {
        let is_heartbeat = |request: &String| {
            let mut words = request.lines().filter(|line| !line.starts_with(['*', '$']));
            words.all(|word| ["PING", "INFO", "replication"].contains(&word))
        };
        self.relay
            .recorded()
            .into_iter()
            .filter(|request| !is_heartbeat(request))
            .collect()
    }
}
