//! Carries operations to Redis. It makes no decision about a lock.
//!
//! A [`Topology`] routes each operation to one or more [`node::Node`]s, each of which keeps the
//! connections to one primary.

pub(crate) mod address;
mod authority;
#[cfg(feature = "cluster")]
mod cluster;
pub(crate) mod dial;
mod health;
pub(crate) mod info;
mod lane;
mod link;
mod listener;
pub(crate) mod majority;
mod node;
mod peer;
pub(crate) mod quorum;
mod replicas;
#[cfg(feature = "sentinel")]
mod sentinel;
mod shortfall;
mod standalone;
#[cfg(feature = "tls")]
mod tls;
pub(crate) mod url;
pub(crate) mod wire;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use self::address::Address;
use self::dial::Dialer;
use self::url::Target;
use self::wire::{Step, Wire};
use crate::engine::Engine;
use crate::machine::SeatId;
use crate::op::{Failure, Op, Reply};
use crate::time::{MILLI, Nanos, backoff};

pub(crate) struct Settings {
    pub(crate) target: Target,
    pub(crate) dialer: Dialer,
    pub(crate) wire: Wire,
    pub(crate) prefix: String,
    pub(crate) timeout: Duration,
    pub(crate) replica_ack: bool,
}

/// What every part of a back end needs.
pub(crate) struct Context {
    pub(crate) settings: Settings,
    engine: Arc<Engine>,
    eviction_warning: std::sync::Once,
}

pub(crate) trait Topology: Send + Sync {
    /// Every job is answered, at worst with a failure after about the time-out.
    fn submit(&self, jobs: Vec<Job>);

    /// Resolves once the first attempt to connect has an outcome.
    fn ready(&self) -> BoxFuture<'_, Result<(), Failure>>;

    /// The servers that hold locks at present.
    fn primaries(&self) -> Vec<Address>;

    /// For a place written at this time or later, a handoff of `key` needs no confirmation.
    /// `None` if `announcer` is not the server that has the key.
    fn trusts_handoffs_from(&self, _announcer: &Address, _key: &str) -> Option<Nanos> {
        None
    }

    /// The key of the counter from which the fencing tokens for `key` are drawn.
    fn fence_counter(&self, _key: &str) -> String {
        format!("{}lockrt:fence", self.context().settings.prefix)
    }

    fn context(&self) -> &Arc<Context>;
}

pub(crate) struct Job {
    op: Op,
    recipient: Recipient,
    step: Step,
}

pub(crate) enum Recipient {
    Seat(SeatId),
    Request(oneshot::Sender<Reply>),
}

impl Job {
    pub(crate) fn new(op: Op, recipient: Recipient) -> Self {
        Self {
            op,
            recipient,
            step: Step::default(),
        }
    }

    fn is_abandoned(&self) -> bool {
        matches!(&self.recipient, Recipient::Request(sender) if sender.is_closed())
    }
}

/// Starts the back end's tasks on the current runtime.
pub(crate) fn start(settings: Settings, engine: Arc<Engine>) -> Arc<dyn Topology> {
    let target = settings.target.clone();
    let context = Arc::new(Context {
        settings,
        engine,
        eviction_warning: std::sync::Once::new(),
    });
    let topology: Arc<dyn Topology> = match target {
        Target::Server(address) => standalone::start(context, address),
        #[cfg(feature = "sentinel")]
        Target::Sentinel {
            sentinels,
            name,
            credentials,
        } => sentinel::start(context, sentinels, name, credentials),
        #[cfg(feature = "cluster")]
        Target::Cluster(seeds) => cluster::start(context, seeds),
        Target::Quorum(servers) => return quorum::start(context, servers),
    };
    topology.context().spawn(listener::listen(topology.clone()));
    topology
}

impl Context {
    /// The task ends with the driver at the latest.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(driver) = self.engine.driver() {
            driver.tasks.spawn(task);
        }
    }

    /// Delivers replies, locking the machine once for all of them.
    fn answer(&self, replies: impl IntoIterator<Item = (Recipient, Reply)>) {
        let replies = replies.into_iter();
        let mut for_seats = Vec::with_capacity(replies.size_hint().0);
        for (recipient, reply) in replies {
            match recipient {
                Recipient::Seat(seat) => for_seats.push((seat, reply)),
                Recipient::Request(sender) => drop(sender.send(reply)),
            }
        }
        if !for_seats.is_empty() {
            self.engine.step(|machine| {
                for (seat, reply) in for_seats {
                    machine.handle_reply(seat, reply);
                }
            });
        }
    }

    fn fail(&self, jobs: impl IntoIterator<Item = Job>, failure: &Failure) {
        self.answer(
            jobs.into_iter()
                .map(|job| (job.recipient, Reply::Failed(failure.clone()))),
        );
    }
}

/// The pause after `failures` failed attempts to connect. It stays short, because holders must
/// find a restarted server before it grants their locks to others.
fn reconnect_pause(failures: u32) -> Duration {
    Duration::from_nanos(backoff(5 * MILLI, 100 * MILLI, failures, fastrand::u64(..)))
}
