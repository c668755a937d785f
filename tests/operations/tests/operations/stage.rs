//! The recorder and the subscriber are global, so the tests take turns with them.

use std::io;
use std::sync::{LazyLock, Mutex};

use anyhow::Result;
use lockrt::Locker;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use testbed::Server;
use tokio::sync::MutexGuard;
use tracing_subscriber::fmt::format::FmtSpan;

/// Has the locker of the latest test.
static TURN: tokio::sync::Mutex<Option<Locker>> = tokio::sync::Mutex::const_new(None);
static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
/// Never stopped, so that no locker of an earlier test has anything to complain of.
static SERVER: LazyLock<Server> = LazyLock::new(|| Server::start().unwrap());
static METRICS: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    let subscriber = subscriber.with_span_events(FmtSpan::CLOSE).without_time();
    subscriber.with_ansi(false).with_writer(|| Log).init();
    PrometheusBuilder::new().install_recorder().unwrap()
});

pub(crate) struct Stage {
    pub(crate) server: &'static Server,
    pub(crate) locker: Locker,
    _turn: MutexGuard<'static, Option<Locker>>,
}

impl Stage {
    pub(crate) async fn enter() -> Result<Self> {
        let mut turn = TURN.lock().await;
        // Its last releases would otherwise be logged and counted during this test.
        if let Some(earlier) = turn.take() {
            earlier.shutdown().await;
        }
        LazyLock::force(&METRICS);
        LOG.lock().unwrap().clear();
        SERVER.run(&["FLUSHALL"])?;
        let builder = Locker::builder(SERVER.url()).timeout(testbed::PATIENCE);
        let locker = turn
            .insert(builder.service("shop").connect().await?)
            .clone();
        Ok(Self {
            server: &SERVER,
            locker,
            _turn: turn,
        })
    }

    /// The lines logged during this test that contain every one of `parts`.
    pub(crate) fn logged(&self, parts: &[&str]) -> Vec<String> {
        let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
        let wanted = |line: &&str| parts.iter().all(|part| line.contains(part));
        log.lines().filter(wanted).map(String::from).collect()
    }

    pub(crate) fn exposition(&self) -> String {
        METRICS.render()
    }

    /// Zero for a series that does not exist.
    pub(crate) fn metric(&self, name: &str, label: &str) -> f64 {
        let (series, text) = (format!("{name}{{key={label:?}}} "), self.exposition());
        let value = text.lines().find_map(|line| line.strip_prefix(&series));
        value.map_or(0.0, |value| value.parse().unwrap())
    }
}

struct Log;

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
