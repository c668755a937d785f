//! The connections to one primary: opened, served and reopened for as long as it is wanted.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, try_join};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::address::Address;
use super::authority::Authority;
use super::dial::{Account, Connection};
use super::health::HEARTBEAT;
use super::lane::Lane;
use super::replicas::Replicas;
use super::{Context, reconnect_pause};
use crate::op::{Failure, FailureKind};
use crate::telemetry::log;
use crate::time::{Nanos, SECOND};

/// How long holders get to find out that a server has lost their locks.
const QUARANTINE: Nanos = 2 * SECOND;
/// A refused login is seldom put right at once, and each try may ask the user for credentials.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) enum Standing {
    Unknown,
    Down(Failure),
    Up {
        address: Address,
        grants_from: Nanos,
        replicas: usize,
    },
}

/// The task's side of a [`Node`](super::node::Node).
pub(super) struct Link {
    pub(super) context: Arc<Context>,
    pub(super) authority: Arc<dyn Authority>,
    pub(super) standing: watch::Sender<Standing>,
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

    pub(super) async fn run(self, mut lanes: [Lane; 2]) {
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
                    log!(warn, server = %address, cause = %lost.cause, "connection lost");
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
                    pause = if error.kind.is_passing() || failures == 0 {
                        reconnect_pause(failures)
                    } else {
                        PAUSE_AFTER_REFUSAL
                    };
                    failure = kind.because(error.cause);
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
                log!(warn, server = %address, policy, "the eviction policy can drop held locks; set maxmemory-policy to noeviction");
            });
        }

        let greeted = context.engine.now();
        let server = (address.clone(), info.get("run_id").map(str::to_owned));
        let unchanged = server.1.is_some() && history.server.as_ref() == Some(&server);
        // A count that is carried over a restart needs no confirmation for holders to wait for.
        let same_address = matches!(&history.server, Some((previous, _)) if *previous == address);
        let had_replicas = same_address && history.replicas.required() > 0;
        let mut replicas = if had_replicas || history.server.as_ref() == Some(&server) {
            history.replicas.clone()
        } else {
            Replicas::default()
        };
        if context.settings.replica_ack {
            replicas.on_connect(self, &address, &info, commands).await?;
        }
        let now = context.engine.now();
        if history.server.is_some() {
            if !unchanged {
                // A restart that happened unseen may be long past. The uptime is rounded either way,
                // and says nothing of when a cluster node began to answer.
                let uptime = info
                    .get("uptime_in_seconds")
                    .and_then(|seconds| seconds.parse::<u64>().ok());
                let uptime = uptime
                    .filter(|_| !saw_it_down && same_address && info.mode() != Some("cluster"))
                    .unwrap_or(0);
                history.quarantined_until = greeted
                    + QUARANTINE.saturating_sub(uptime.saturating_sub(1).saturating_mul(SECOND));
            }
            log!(info, server = %address, same_server = unchanged, "reconnected");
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
            failure = self.watch_server(&address, [first.commands.clone(), second.commands.clone()], has_info, replicas) => Some(failure),
            failure = self.watch_authority(&address) => Some(failure),
        }
    }
}
