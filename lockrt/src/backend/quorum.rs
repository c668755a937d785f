//! Redlock: every operation goes to all of several independent servers, and a majority decides.
//!
//! The allowance for clock drift is the margin that every lease already has.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::address::Address;
use super::authority::{Authority, vet_standalone};
use super::info::Info;
use super::majority::{Tally, collect, collect_good, majority_of};
use super::node::Node;
use super::shortfall::Shortfall;
use super::standalone::Unmanaged;
use super::{Context, Job, Recipient, Topology};
use crate::engine::locked;
use crate::op::{Action, Failure, FailureKind, Op, Reply};

/// How long a vote without a winner stays open for a slow minority.
const VOTING_GRACE: Duration = Duration::from_millis(20);

pub(super) fn start(context: Arc<Context>, addresses: Vec<Address>) -> Arc<Quorum> {
    let run_ids = Arc::default();
    let node = |address: &Address| {
        let voter = Voter {
            server: Unmanaged::new(address.clone()),
            run_ids: Arc::clone(&run_ids),
        };
        Node::start(context.clone(), Arc::new(voter))
    };
    let nodes = addresses.iter().map(node).collect();
    Arc::new(Quorum {
        context,
        addresses,
        nodes,
    })
}

pub(super) struct Quorum {
    context: Arc<Context>,
    addresses: Vec<Address>,
    nodes: Arc<[Node]>,
}

impl Topology for Quorum {
    fn submit(&self, jobs: Vec<Job>) {
        let mut shares: Vec<Vec<Job>> = self
            .nodes
            .iter()
            .map(|_| Vec::with_capacity(jobs.len()))
            .collect();
        for Job { op, recipient, .. } in jobs {
            let ballots = distribute(&op, &mut shares);
            let (context, nodes) = (self.context.clone(), self.nodes.clone());
            self.context.spawn(async move {
                let reply = decide(op, ballots, &nodes).await;
                context.answer([(recipient, reply)]);
            });
        }
        send(&self.nodes, shares);
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            let needed = majority_of(self.nodes.len());
            let attempts: Vec<_> = self.nodes.iter().map(Node::ready).collect();
            let (up, failures) = collect_good(attempts, needed).await;
            Failure::worst(failures)
                .filter(|failure| up.len() < needed || !failure.kind.is_passing())
                .map_or(Ok(()), Err)
        })
    }

    fn primaries(&self) -> Vec<Address> {
        self.addresses.clone()
    }

    fn context(&self) -> &Arc<Context> {
        &self.context
    }
}

type Ballots = Vec<oneshot::Receiver<Reply>>;

fn distribute(op: &Op, shares: &mut [Vec<Job>]) -> Ballots {
    let ballot = |share: &mut Vec<Job>| {
        let (sender, ballot) = oneshot::channel();
        share.push(Job::new(op.clone(), Recipient::Request(sender)));
        ballot
    };
    shares.iter_mut().map(ballot).collect()
}

fn send(nodes: &[Node], shares: Vec<Vec<Job>>) {
    nodes
        .iter()
        .zip(shares)
        .for_each(|(node, share)| node.submit(share));
}

async fn decide(op: Op, ballots: Ballots, nodes: &[Node]) -> Reply {
    let reply = count(&op.action, ballots).await;
    let (Action::Draw { .. }, &Reply::Number(floor)) = (&op.action, &reply) else {
        return reply;
    };
    // Once a majority has the token, every later draw meets a server that has it.
    let write_back = Op {
        key: op.key,
        action: Action::Draw { floor },
    };
    let mut shares: Vec<Vec<Job>> = nodes.iter().map(|_| Vec::new()).collect();
    let ballots = distribute(&write_back, &mut shares);
    send(nodes, shares);
    match count(&write_back.action, ballots).await {
        Reply::Number(_) => reply,
        failed => failed,
    }
}

async fn count(action: &Action, ballots: Ballots) -> Reply {
    let total = ballots.len();
    let stopped = |_| Reply::Failed(FailureKind::Doubt.because("shutting down"));
    let questions: Vec<_> = ballots
        .into_iter()
        .map(|ballot| async move { ballot.await.unwrap_or_else(stopped) })
        .collect();
    let votes = collect(questions, VOTING_GRACE, |votes| tally(action, votes, total)).await;
    verdict(action, &votes, total)
}

/// Whether the votes so far, out of `total`, are enough for a verdict.
pub(crate) fn tally(action: &Action, votes: &[Reply], total: usize) -> Tally {
    let needed = majority_of(total);
    let failed = votes
        .iter()
        .filter(|vote| matches!(vote, Reply::Failed(_)))
        .count();
    if winner(votes, needed).is_some() || failed > total - needed {
        Tally::Decisive
    } else if votes.len() - failed >= needed
        && !matches!(action, Action::Renew { .. } | Action::Check { .. })
    {
        Tally::Enough
    } else {
        Tally::TooFew
    }
}

pub(crate) fn verdict(action: &Action, votes: &[Reply], total: usize) -> Reply {
    winner(votes, majority_of(total)).unwrap_or_else(|| without_majority(action, votes, total))
}

/// The answer that `needed` servers share, if there is one.
fn winner(votes: &[Reply], needed: usize) -> Option<Reply> {
    let agree = |first: &Reply, second: &Reply| match (first, second) {
        (Reply::Failed(_), _) => false,
        (Reply::Busy { holder: first, .. }, Reply::Busy { holder: second, .. }) => first == second,
        (Reply::Value { bytes: first, .. }, Reply::Value { bytes: second, .. }) => first == second,
        _ => std::mem::discriminant(first) == std::mem::discriminant(second),
    };
    let camp = |leader| votes.iter().filter(move |vote| agree(leader, vote));
    let leader = votes
        .iter()
        .find(|&leader| camp(leader).count() >= needed)?;
    let weight = |vote: &&Reply| match **vote {
        Reply::Number(number) => number,
        Reply::Held { waiters } => waiters.into(),
        _ => 0,
    };
    camp(leader).max_by_key(weight).cloned()
}

fn without_majority(action: &Action, votes: &[Reply], total: usize) -> Reply {
    let failures = || {
        votes.iter().filter_map(|vote| match vote {
            Reply::Failed(failure) => Some(failure),
            _ => None,
        })
    };
    let answered = votes.len() - failures().count();
    match (action, Failure::worst(failures())) {
        // The servers that did not answer might make a majority with one that has let the lock go.
        (Action::Renew { .. } | Action::Check { .. }, _) if votes.contains(&Reply::Gone) => {
            Reply::Gone
        }
        (_, Some(failure)) if answered < majority_of(total) => {
            let cause = format!("no majority of the {total} servers: {}", failure.cause);
            Reply::Failed(failure.kind.because(if failure.kind.is_passing() {
                cause.into()
            } else {
                failure.cause.clone()
            }))
        }
        (Action::Acquire { .. }, _) => Reply::Split,
        (Action::Release { .. }, _) => Reply::Held { waiters: false },
        (Action::Revoke, _) => votes
            .iter()
            .find(|vote| matches!(vote, Reply::Number(_)))
            .cloned()
            .unwrap_or(Reply::Gone),
        _ => Reply::Gone,
    }
}

/// A server that must not be another voter under a second name.
struct Voter {
    server: Unmanaged,
    run_ids: Arc<Mutex<HashMap<Address, String>>>,
}

impl Authority for Voter {
    fn locate<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<Address, Failure>> {
        self.server.locate(context)
    }

    fn confirm<'a>(
        &'a self,
        context: &'a Context,
        primary: &'a Address,
        shortfall: &'a Shortfall,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        self.server.confirm(context, primary, shortfall)
    }

    fn meet_replicas(&self, context: &Arc<Context>, replicas: &[Address], lineage: Option<&str>) {
        self.server.meet_replicas(context, replicas, lineage);
    }

    fn vet(&self, address: &Address, info: &Info) -> Result<(), Failure> {
        vet_standalone(address, info)?;
        let Some(run_id) = info.get("run_id") else {
            return Ok(());
        };
        let mut run_ids = locked(&self.run_ids);
        if let Some((twin, _)) = run_ids
            .iter()
            .find(|&(other, id)| other != address && id == run_id)
        {
            return Err(FailureKind::Config.because(format!("{twin} and {address} are one server listed twice; a quorum needs independent servers")));
        }
        run_ids.insert(address.clone(), run_id.to_owned());
        Ok(())
    }
}
