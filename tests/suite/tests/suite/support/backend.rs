//! The back ends, and running one test on all of them.

use std::sync::OnceLock;
use std::{env, thread};

use testbed::{Cluster, Links, Quorum, Replicated, Sentinel, Server};

use self::Trait::{Permits, Queue, RealTime, Redis};
use super::{Bed, Result, block_on};

/// A back end joins the conformance suite with a line here.
#[rustfmt::skip]
static BACKENDS: [Backend; 7] = [
    Backend::new("memory",     &[Permits, Queue, RealTime],        || Ok(Deployment::Memory)),
    Backend::new("paused",     &[Permits, Queue],                  || Ok(Deployment::Memory)),
    Backend::new("single",     &[Permits, Queue, RealTime, Redis], || Server::start().map(Deployment::Single)),
    Backend::new("replicated", &[Permits, Queue, RealTime, Redis], || Replicated::start(1, Links::Direct).map(Deployment::Replicated)),
    Backend::new("sentinel",   &[Permits, Queue, RealTime, Redis], || Sentinel::start(1, 1, Links::Direct).map(Deployment::Sentinel)),
    Backend::new("cluster",    &[Permits, Queue, RealTime, Redis], || Cluster::start(3, 0, Links::Direct).map(Deployment::Cluster)),
    Backend::new("quorum",     &[RealTime, Redis],                 || Quorum::start(3, Links::Direct).map(Deployment::Quorum)),
];

/// Something that not every back end has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trait {
    /// More than one permit.
    Permits,
    /// An order among the waiters of different lockers.
    Queue,
    /// A clock that runs by itself. Without it the test runs under `tokio::time::pause`.
    RealTime,
    /// Servers, which other clients and other processes can reach.
    Redis,
}

/// Runs a test on every back end at once.
pub(crate) fn everywhere(test: impl AsyncFn(&Bed) -> Result<()> + Sync) {
    wherever(&[], test);
}

/// Runs a test on every back end that has all of `traits`.
pub(crate) fn wherever(traits: &[Trait], test: impl AsyncFn(&Bed) -> Result<()> + Sync) {
    let failed: Vec<_> = thread::scope(|scope| {
        let fitting = chosen().filter(|backend| traits.iter().all(|&wanted| backend.has(wanted)));
        let start = |backend: &'static Backend| {
            let run = || {
                backend
                    .run(&test)
                    .unwrap_or_else(|error| panic!("{error:?}"))
            };
            let thread = thread::Builder::new().name(backend.name.to_owned());
            (
                backend.name,
                thread.spawn_scoped(scope, run).expect("a thread starts"),
            )
        };
        let runs: Vec<_> = fitting.map(start).collect();
        runs.into_iter()
            .filter_map(|(name, run)| run.join().is_err().then_some(name))
            .collect()
    });
    assert!(failed.is_empty(), "failed on {failed:?}");
}

/// All back ends, or the one that `LOCKRT_TEST_BACKEND` names.
fn chosen() -> impl Iterator<Item = &'static Backend> {
    let names = BACKENDS.each_ref().map(|backend| backend.name);
    let only = env::var("LOCKRT_TEST_BACKEND").ok();
    assert!(
        only.as_deref().is_none_or(|name| names.contains(&name)),
        "LOCKRT_TEST_BACKEND must be one of {names:?}"
    );
    BACKENDS
        .iter()
        .filter(move |backend| only.as_deref().is_none_or(|name| name == backend.name))
}

pub(super) struct Backend {
    name: &'static str,
    traits: &'static [Trait],
    start: fn() -> Result<Deployment>,
    /// Shared by all tests, each under its own prefix. The test bed ends it with this process.
    deployment: OnceLock<Result<Deployment>>,
}

impl Backend {
    const fn new(
        name: &'static str,
        traits: &'static [Trait],
        start: fn() -> Result<Deployment>,
    ) -> Self {
        Self {
            name,
            traits,
            start,
            deployment: OnceLock::new(),
        }
    }

    pub(super) fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    fn run(&'static self, test: &impl AsyncFn(&Bed) -> Result<()>) -> Result<()> {
        let deployment = self.deployment.get_or_init(self.start).as_ref();
        let deployment = deployment.map_err(|error| anyhow::anyhow!("{error:#}"))?;
        block_on(!self.has(RealTime), async {
            test(&Bed::new(self, deployment).await?).await
        })
    }
}

pub(super) enum Deployment {
    Memory,
    Single(Server),
    Replicated(Replicated),
    Sentinel(Sentinel),
    Cluster(Cluster),
    Quorum(Quorum),
}

impl Deployment {
    pub(super) fn url(&self) -> Option<String> {
        match self {
            Self::Memory => None,
            Self::Single(server) => Some(server.url()),
            Self::Replicated(group) => Some(group.url()),
            Self::Sentinel(sentinel) => Some(sentinel.url()),
            Self::Cluster(cluster) => Some(cluster.url()),
            Self::Quorum(quorum) => Some(quorum.url()),
        }
    }

    /// The servers that take writes.
    pub(super) fn primaries(&self) -> Result<Vec<&Server>> {
        Ok(match self {
            Self::Memory => Vec::new(),
            Self::Single(server) => vec![server],
            Self::Replicated(group) => vec![group.primary()],
            Self::Sentinel(sentinel) => vec![sentinel.primary()?],
            Self::Cluster(cluster) => cluster.nodes().iter().map(|node| &**node).collect(),
            Self::Quorum(quorum) => quorum.nodes().iter().map(|node| &**node).collect(),
        })
    }

    /// The servers that store the Redis key `key`.
    pub(super) fn owners(&self, key: &str) -> Result<Vec<&Server>> {
        match self {
            Self::Cluster(cluster) => Ok(vec![cluster.primary_of(key)?]),
            _ => self.primaries(),
        }
    }
}
