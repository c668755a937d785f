//! The connections to one primary: opened, watched and reopened for as long as it is wanted.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join, try_join};
use redis::Value;
use redis::aio::MultiplexedConnection;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::dial::{Account, Address, Connection, failure_of, is_denial};
use super::info::Info;
use super::lane::Lane;
use super::replicas::{Replicas, Shortfall};
use super::{Context, Job, reconnect_pause, wire};
use crate::op::{Action, Failure, FailureKind};
use crate::time::{Nanos, SECOND};

pub(super) const HEARTBEAT: Duration = Duration::from_millis(500);
/// An idle locker skips all but one in this many heartbeats.
const IDLE_HEARTBEATS: u32 = 4;
/// How long holders get to find out that a server has lost their locks.
const QUARANTINE: Nanos = 2 * SECOND;
const INBOX: usize = 16 * 1024;

/// What a topology knows about a primary that the primary cannot know itself.
pub(super) trait Authority: Send + Sync {
    /// Where the primary is.
    fn locate<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<Address, Failure>>;

    /// Confirms that `primary` has not been replaced, and is not about to be.
    fn confirm<'a>(
        &'a self,
        context: &'a Context,
        primary: &'a Address,
        shortfall: &'a Shortfall,
    ) -> BoxFuture<'a, Result<(), Failure>>;

    /// Refuses a server that does not belong in this topology.
    fn vet(&self, address: &Address, info: &Info) -> Result<(), Failure> {
        vet_standalone(address, info)
    }

    /// Whether two keys may be given to one script.
    fn can_group(&self, _: &str, _: &str) -> bool {
        true
    }

    /// Takes a job whose key lives on another cluster node.
    fn redirect(&self, context: &Context, job: Job, _detail: &str, _for_good: bool) {
        context.fail([job], &FailureKind::Config.because(IS_CLUSTER));
    }
}

const IS_CLUSTER: &str = "the server is part of a cluster; start the URL with redis+cluster:// \
                          and turn on lockrt's `cluster` feature";

pub(super) fn vet_standalone(address: &Address, info: &Info) -> Result<(), Failure> {
    match info.mode() {
        Some("cluster") => Err(FailureKind::Config.because(IS_CLUSTER)),
        Some("sentinel") => Err(FailureKind::Config.because(format!(
            "{address} is a sentinel; write redis+sentinel://{address}/NAME and turn on lockrt's `sentinel` feature"
        ))),
        _ => Ok(()),
    }
}

/// Dropping it ends the connections, once the jobs under way are answered.
pub(super) struct Node {
    context: Arc<Context>,
    calls: mpsc::Sender<Vec<Job>>,
    /// Renewals have a connection to themselves, so that nothing can hold them up.
    renewals: mpsc::Sender<Vec<Job>>,
    standing: watch::Receiver<Standing>,
}

#[derive(Clone)]
enum Standing {
    Unknown,
    Down(Failure),
    Up {
        address: Address,
        grants_from: Nanos,
        replicas: usize,
    },
}

impl Node {
    pub(super) fn start(context: Arc<Context>, authority: Arc<dyn Authority>) -> Self {
        let (calls, call_inbox) = mpsc::channel(INBOX);
        let (renewals, renewal_inbox) = mpsc::channel(INBOX);
        let (reporter, standing) = watch::channel(Standing::Unknown);
        let link = Link {
            context: context.clone(),
            authority,
            standing: reporter,
        };
        context.spawn(link.run([Lane::new(call_inbox), Lane::new(renewal_inbox)]));
        Self {
            context,
            calls,
            renewals,
            standing,
        }
    }

    pub(super) fn submit(&self, mut jobs: Vec<Job>) {
        let renewals: Vec<Job> = jobs
            .extract_if(.., |job| matches!(job.op.action, Action::Renew { .. }))
            .collect();
        for (lane, jobs) in [(&self.renewals, renewals), (&self.calls, jobs)] {
            if !jobs.is_empty()
                && let Err(refused) = lane.try_send(jobs)
            {
                self.context.fail(
                    refused.into_inner(),
                    &FailureKind::Down.because("the server is not keeping up"),
                );
            }
        }
    }

    pub(super) async fn ready(&self) -> Result<(), Failure> {
        let mut standing = self.standing.clone();
        let known = standing
            .wait_for(|standing| !matches!(standing, Standing::Unknown))
            .await;
        match known.as_deref() {
            Ok(Standing::Down(failure)) => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    /// `None` while there is no connection.
    pub(super) fn address(&self) -> Option<Address> {
        match &*self.standing.borrow() {
            Standing::Up { address, .. } => Some(address.clone()),
            _ => None,
        }
    }

    /// A place written before this connection was fit to grant may be on another server.
    pub(super) fn trusts_handoff(&self, written: Nanos) -> bool {
        matches!(*self.standing.borrow(), Standing::Up { grants_from, replicas: 0, .. } if written >= grants_from)
    }
}

/// The task's side of a [`Node`].
pub(super) struct Link {
    pub(super) context: Arc<Context>,
    pub(super) authority: Arc<dyn Authority>,
    standing: watch::Sender<Standing>,
}

/// What is remembered from one connection to the next.
#[derive(Default)]
struct History {
    server: Option<(Address, Option<String>)>,
    quarantined_until: Nanos,
    replicas: Replicas,
}

struct Session {
    address: Address,
    connections: (Connection, Connection),
    has_info: bool,
}

impl Link {
    pub(super) fn required_replicas(&self) -> usize {
        match *self.standing.borrow() {
            Standing::Up { replicas, .. } => replicas,
            _ => 0,
        }
    }

    /// Why nothing may be granted now, if that is so.
    pub(super) fn quarantine(&self) -> Option<Failure> {
        let open = matches!(*self.standing.borrow(), Standing::Up { grants_from, .. } if self.context.engine.now() >= grants_from);
        let cause = "the server has restarted or been replaced; grants resume within 2s, once earlier holders have stopped";
        (!open).then(|| FailureKind::Down.because(cause))
    }

    async fn run(self, mut lanes: [Lane; 2]) {
        let mut history = History::default();
        let mut failure = FailureKind::Down.because("still connecting");
        let (mut failures, mut pause) = (0_u32, Duration::ZERO);
        loop {
            // Jobs wait for a first attempt. After a failed one they are told at once.
            let patience = if failures == 0 {
                self.context.settings.timeout
            } else {
                Duration::ZERO
            };
            let [calls, renewals] = &mut lanes;
            let opened = tokio::select! {
                opened = async {
                    if !pause.is_zero() {
                        sleep(pause).await;
                    }
                    self.open(&mut history, failures > 0).await
                } => opened,
                _ = async {
                    sleep(patience).await;
                    join(calls.refuse(&self.context, &failure), renewals.refuse(&self.context, &failure)).await
                } => return,
            };
            match opened {
                Ok(session) => {
                    let (address, began) = (session.address.clone(), Instant::now());
                    let Some(lost) = self.serve(session, &mut lanes, &mut history.replicas).await
                    else {
                        return;
                    };
                    tracing::warn!(server = %address, cause = %lost.cause, "connection lost");
                    failure = FailureKind::Down
                        .because(format!("lost the connection to {address}: {}", lost.cause));
                    lanes
                        .iter_mut()
                        .for_each(|lane| lane.abandon(&self.context, &failure));
                    failures = 0;
                    pause = if began.elapsed() < HEARTBEAT {
                        reconnect_pause(0)
                    } else {
                        Duration::ZERO
                    };
                }
                Err(error) => {
                    // A set-up that has worked before may work again, as when a password is rotated.
                    let kind = if history.server.is_some() {
                        FailureKind::Down
                    } else {
                        error.kind
                    };
                    failure = kind.because(error.cause);
                    pause = reconnect_pause(failures);
                    failures = failures.saturating_add(1);
                }
            }
            self.standing.send_replace(Standing::Down(failure.clone()));
        }
    }

    async fn open(&self, history: &mut History, saw_it_down: bool) -> Result<Session, Failure> {
        let context = &*self.context;
        let address = self.authority.locate(context).await?;
        let connect = || context.connect(&address, &Account::Data);
        let mut connections = try_join(connect(), connect()).await?;
        let commands = &mut connections.1.commands;
        let info = self.greet(&address, commands).await?;
        if let Some(policy) = info.evicting_policy() {
            context.eviction_warning.call_once(|| {
                tracing::warn!(server = %address, policy, "the eviction policy can drop held locks; set maxmemory-policy to noeviction");
            });
        }

        let server = (address.clone(), info.get("run_id").map(str::to_owned));
        let unchanged = server.1.is_some() && history.server.as_ref() == Some(&server);
        let mut replicas = if unchanged || server.1.is_none() {
            history.replicas.clone()
        } else {
            Replicas::default()
        };
        if context.settings.replica_ack {
            replicas.on_connect(self, &address, &info, commands).await?;
        }
        let now = context.engine.now();
        if let Some((previous, _)) = history.server.as_ref() {
            if !unchanged {
                // A restart that happened unseen may be long past. The uptime is rounded either way.
                let uptime = info
                    .get("uptime_in_seconds")
                    .and_then(|seconds| seconds.parse::<u64>().ok());
                let uptime = uptime
                    .filter(|_| !saw_it_down && *previous == address)
                    .unwrap_or(0);
                history.quarantined_until = now
                    + QUARANTINE.saturating_sub(uptime.saturating_sub(1).saturating_mul(SECOND));
            }
            tracing::info!(server = %address, same_server = unchanged, "reconnected");
        }
        let grants_from = now.max(history.quarantined_until);
        self.standing.send_replace(Standing::Up {
            address: address.clone(),
            grants_from,
            replicas: replicas.required(),
        });
        if history.server.is_some() || saw_it_down {
            context.engine.step(|machine| machine.handle_reconnect());
        }
        (history.server, history.replicas) = (Some(server), replicas);
        Ok(Session {
            address,
            connections,
            has_info: !info.0.is_empty(),
        })
    }

    /// Checks that locks can be released here before any is taken, which also loads the script.
    async fn greet(
        &self,
        address: &Address,
        commands: &mut MultiplexedConnection,
    ) -> Result<Info, Failure> {
        let mut greeting = redis::pipe();
        greeting
            .cmd("INFO")
            .cmd("EVAL")
            .arg(wire::LOCK.source)
            .arg(0);
        let answers = commands.send_packed_commands(&greeting, 0, 2).await;
        let mut answers = answers
            .map_err(|error| failure_of(address, &error))?
            .into_iter()
            .map(Value::extract_error);
        let info = match answers.next() {
            Some(Ok(value)) => Info(redis::from_redis_value(value).unwrap_or_default()),
            Some(Err(error)) if !is_denial(&error) => return Err(failure_of(address, &error)),
            _ => Info::default(),
        };
        self.authority.vet(address, &info)?;
        ensure_primary(address, &info)?;
        match answers.next() {
            Some(Err(error)) if error.code() == Some("NOAUTH") => Err(FailureKind::Config.because(
                format!("{address} wants authentication; put the password in the URL"),
            )),
            Some(Err(error)) if is_denial(&error) => Err(FailureKind::Config.because(format!(
                "{address} denies EVAL, which every release needs; allow +eval +evalsha"
            ))),
            Some(Err(error)) if error.code() != Some("ERR") => Err(failure_of(address, &error)),
            // Some hosted servers refuse a script without keys, and no other.
            _ => Ok(info),
        }
    }

    /// Returns why the session ended, or `None` if the node is no longer wanted.
    async fn serve(
        &self,
        session: Session,
        lanes: &mut [Lane; 2],
        replicas: &mut Replicas,
    ) -> Option<Failure> {
        let Session {
            address,
            connections: (mut first, mut second),
            has_info,
        } = session;
        let [calls, renewals] = lanes;
        let mut calls = pin!(calls.serve(self, &first.commands));
        let mut renewals = pin!(renewals.serve(self, &second.commands));
        let hung_up = || Some(FailureKind::Down.because("the server hung up"));
        tokio::select! {
            biased;
            ended = &mut calls => if ended.is_some() { ended } else { renewals.await },
            ended = &mut renewals => if ended.is_some() { ended } else { calls.await },
            _ = &mut first.closed => hung_up(),
            _ = &mut second.closed => hung_up(),
            failure = self.keep_alive(&address, first.commands.clone()) => Some(failure),
            failure = self.watch_server(&address, second.commands.clone(), has_info, replicas) => Some(failure),
            failure = self.watch_authority(&address) => Some(failure),
        }
    }

    async fn keep_alive(&self, address: &Address, mut commands: MultiplexedConnection) -> Failure {
        loop {
            sleep(HEARTBEAT * IDLE_HEARTBEATS).await;
            if let Err(failure) = ping(address, &mut commands).await {
                return failure;
            }
        }
    }

    /// Finds out in time that the server has died, been demoted, or gained or lost a replica.
    async fn watch_server(
        &self,
        address: &Address,
        mut commands: MultiplexedConnection,
        has_info: bool,
        replicas: &mut Replicas,
    ) -> Failure {
        let mut beat = 0;
        loop {
            sleep(HEARTBEAT).await;
            beat = (beat + 1) % IDLE_HEARTBEATS;
            if beat != 0
                && replicas.required() == 0
                && self.context.engine.step(|machine| machine.is_idle())
            {
                continue;
            }
            let checked = async {
                let mut info = Info::default();
                if has_info {
                    let answer = redis::cmd("INFO")
                        .arg("replication")
                        .query_async(&mut commands)
                        .await;
                    info.0 = answer.map_err(|error| failure_of(address, &error))?;
                    ensure_primary(address, &info)?;
                } else {
                    ping(address, &mut commands).await?;
                }
                if self.context.settings.replica_ack {
                    replicas
                        .on_heartbeat(self, address, &info, &mut commands)
                        .await?;
                }
                Ok(())
            };
            if let Err(failure) = checked.await {
                return failure;
            }
            self.standing.send_modify(|standing| {
                if let Standing::Up {
                    replicas: required, ..
                } = standing
                {
                    *required = replicas.required();
                }
            });
        }
    }

    async fn watch_authority(&self, address: &Address) -> Failure {
        loop {
            sleep(HEARTBEAT).await;
            match self.authority.locate(&self.context).await {
                Ok(primary) if primary != *address => {
                    return FailureKind::Down
                        .because(format!("the primary has moved to {primary}"));
                }
                _ => {}
            }
        }
    }
}

/// A denial is an answer too.
async fn ping(address: &Address, commands: &mut MultiplexedConnection) -> Result<(), Failure> {
    match redis::cmd("PING").exec_async(commands).await {
        Err(error) if error.code().is_none_or(|code| code == "NOAUTH") => {
            Err(failure_of(address, &error))
        }
        _ => Ok(()),
    }
}

fn ensure_primary(address: &Address, info: &Info) -> Result<(), Failure> {
    if info.is_replica() {
        return Err(FailureKind::Down.because(format!(
            "{address} is a read-only replica, and locks need the primary"
        )));
    }
    Ok(())
}
