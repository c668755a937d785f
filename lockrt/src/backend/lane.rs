//! One connection's worth of jobs. Whatever has piled up goes out together, and a lone job at once.

use std::collections::VecDeque;

use futures_util::stream::{FuturesOrdered, StreamExt};
use redis::aio::MultiplexedConnection;
use redis::{Pipeline, Value};
use tokio::sync::mpsc;

use super::health::is_read_only;
use super::link::Link;
use super::wire::{self, Outcome, Step};
use super::{Context, Job};
use crate::op::{Action, Failure, FailureKind, Reply};

const MAX_BATCH: usize = 512;
const BATCHES_IN_FLIGHT: usize = 16;
/// A batch that awaits replicas blocks those behind it, and each wait can take a third of the
/// time-out.
const ACKNOWLEDGED_BATCHES_IN_FLIGHT: usize = 2;

pub(super) struct Lane {
    inbox: mpsc::Receiver<Vec<Job>>,
    backlog: VecDeque<Job>,
    in_flight: VecDeque<Batch>,
    scratch: String,
}

struct Batch {
    jobs: Vec<Job>,
    groups: Vec<Group>,
    /// How many replicas a closing `WAIT` must report; zero if there is none.
    replicas: usize,
}

struct Group {
    jobs: usize,
    commands: usize,
}

impl Lane {
    pub(super) fn new(inbox: mpsc::Receiver<Vec<Job>>) -> Self {
        Self {
            inbox,
            backlog: VecDeque::new(),
            in_flight: VecDeque::new(),
            scratch: String::new(),
        }
    }

    /// Runs until the connection fails, or gives `None` when the node is no longer wanted.
    /// If it is cancelled, [`abandon`](Self::abandon) must follow.
    pub(super) async fn serve(
        &mut self,
        link: &Link,
        connection: &MultiplexedConnection,
    ) -> Option<Failure> {
        let mut answers = FuturesOrdered::new();
        let mut open = true;
        loop {
            let acknowledged = link.required_replicas() > 0;
            let window = if acknowledged {
                ACKNOWLEDGED_BATCHES_IN_FLIGHT
            } else {
                BATCHES_IN_FLIGHT
            };
            while self.in_flight.len() < window && self.top_up() {
                if let Some(pipeline) = self.next_batch(link) {
                    let mut connection = connection.clone();
                    // A forced yield here would let a later batch overtake this one.
                    answers.push_back(tokio::task::unconstrained(async move {
                        connection
                            .send_packed_commands(&pipeline, 0, pipeline.len())
                            .await
                    }));
                }
            }
            tokio::select! {
                biased;
                Some(values) = answers.next() => match values {
                    Ok(values) if values.iter().any(is_read_only) => {
                        self.finish_batch(link, values);
                        return Some(FailureKind::Down.because("the server is a READONLY replica"));
                    }
                    Ok(values) => self.finish_batch(link, values),
                    Err(error) if error.is_timeout() => {
                        let timeout = link.context.settings.timeout;
                        return Some(FailureKind::Down.because(format!("no answer within {timeout:?}")));
                    }
                    Err(error) => return Some(FailureKind::Down.because(error.to_string())),
                },
                jobs = self.inbox.recv(), if open && self.in_flight.len() < window => match jobs {
                    Some(jobs) => self.backlog.extend(jobs),
                    None => open = false,
                },
                else => return None,
            }
        }
    }

    /// Fails the jobs whose answers will never be read.
    pub(super) fn abandon(&mut self, context: &Context, cause: &Failure) {
        let sent = self.in_flight.drain(..).flat_map(|batch| batch.jobs);
        context.fail(sent, &FailureKind::Doubt.because(cause.cause.clone()));
    }

    /// Fails every job that comes, until the node is no longer wanted.
    pub(super) async fn refuse(&mut self, context: &Context, failure: &Failure) {
        context.fail(self.backlog.drain(..), failure);
        while let Some(jobs) = self.inbox.recv().await {
            context.fail(jobs, failure);
        }
    }

    /// Returns whether there is anything to send.
    fn top_up(&mut self) -> bool {
        while self.backlog.len() < MAX_BATCH
            && let Ok(jobs) = self.inbox.try_recv()
        {
            self.backlog.extend(jobs);
        }
        !self.backlog.is_empty()
    }

    /// Jobs keep their order, so a release follows the acquire that it undoes.
    fn next_batch(&mut self, link: &Link) -> Option<Pipeline> {
        let mut jobs: Vec<Job> = self
            .backlog
            .drain(..self.backlog.len().min(MAX_BATCH))
            .collect();
        if let Some(failure) = link.quarantine() {
            let grants = jobs.extract_if(.., |job| matches!(job.op.action, Action::Acquire { .. }));
            link.context.fail(grants, &failure);
        }
        if jobs.is_empty() {
            return None;
        }
        let settings = &link.context.settings;
        let mut pipeline = Pipeline::with_capacity(jobs.len() + 1);
        let mut groups = Vec::with_capacity(jobs.len());
        let mut rest = jobs.as_slice();
        while let Some(first) = rest.first() {
            let joinable = |job: &Job| job.step == Step::default();
            let joins = |&(size, next): &(usize, &Job)| {
                joinable(first)
                    && joinable(next)
                    && wire::can_join(&first.op, size, &next.op)
                    && link.authority.can_group(&first.op.key, &next.op.key)
            };
            let size = 1 + rest.iter().enumerate().skip(1).take_while(joins).count();
            let (group, before) = (rest[..size].iter().map(|job| &job.op), pipeline.len());
            settings
                .wire
                .encode(group, first.step, &mut self.scratch, |command| {
                    if first.step.asking {
                        pipeline.cmd("ASKING");
                    }
                    pipeline.add_command(command);
                });
            groups.push(Group {
                jobs: size,
                commands: pipeline.len() - before,
            });
            rest = &rest[size..];
        }
        let counts = jobs.iter().any(|job| must_be_replicated(&job.op.action));
        let replicas = if counts { link.required_replicas() } else { 0 };
        if replicas > 0 {
            pipeline
                .cmd("WAIT")
                .arg(replicas)
                .arg((settings.timeout.as_millis() / 3).max(1) as u64);
        }
        self.in_flight.push_back(Batch {
            jobs,
            groups,
            replicas,
        });
        Some(pipeline)
    }

    fn finish_batch(&mut self, link: &Link, mut values: Vec<Value>) {
        let Some(batch) = self.in_flight.pop_front() else {
            return;
        };
        let unreplicated = (batch.replicas > 0)
            .then(|| shortfall(batch.replicas, values.pop()))
            .flatten();
        let mut replies = Vec::with_capacity(batch.jobs.len());
        let mut again = Vec::new();
        let (mut jobs, mut values) = (batch.jobs.into_iter(), values.into_iter());
        let mut answers = Vec::new();
        for group in batch.groups {
            answers.clear();
            answers.extend(values.by_ref().take(group.commands));
            for (index, mut job) in jobs.by_ref().take(group.jobs).enumerate() {
                if job.step.asking {
                    answers = answers.into_iter().skip(1).step_by(2).collect();
                }
                match wire::decode(&job.op.action, job.step, (index, group.jobs), &mut answers) {
                    Outcome::Reply(reply) => {
                        let took_effect = matches!(
                            reply,
                            Reply::Granted | Reply::Held { .. } | Reply::Number(_) | Reply::Done
                        );
                        let doubt = unreplicated
                            .clone()
                            .filter(|_| took_effect && must_be_replicated(&job.op.action));
                        replies.push((job.recipient, doubt.map_or(reply, Reply::Failed)));
                    }
                    // A second try could overtake the release that follows an abandoned acquire.
                    Outcome::Again(_)
                        if job.is_abandoned()
                            && matches!(job.op.action, Action::Acquire { .. }) => {}
                    Outcome::Again(step) => {
                        job.step = step;
                        again.push(job);
                    }
                    Outcome::Elsewhere { detail, for_good } => {
                        link.authority
                            .redirect(&link.context, job, &detail, for_good)
                    }
                }
            }
        }
        for job in again.into_iter().rev() {
            self.backlog.push_front(job);
        }
        link.context.answer(replies);
    }
}

/// Each of these writes whenever it succeeds, which is what `WAIT` needs in order to cover it.
fn must_be_replicated(action: &Action) -> bool {
    match action {
        Action::Acquire { .. } | Action::Renew { .. } | Action::Draw { .. } => true,
        // A failover must not undo an invalidation.
        #[cfg(feature = "single-flight")]
        Action::Put { replaces, .. } => replaces.is_none(),
        _ => false,
    }
}

fn shortfall(required: usize, answer: Option<Value>) -> Option<Failure> {
    let cause = match answer {
        Some(Value::Int(count)) if count >= required as i64 => return None,
        Some(Value::Int(count)) => {
            format!("only {count} of {required} replicas acknowledged the write")
        }
        Some(Value::ServerError(error)) => {
            format!("replicas did not acknowledge the write: {error}")
        }
        _ => "replicas did not acknowledge the write".to_owned(),
    };
    Some(FailureKind::Doubt.because(cause))
}
