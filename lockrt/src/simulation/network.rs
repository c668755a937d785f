//! Carries operations, answers and announcements, and mistreats some of them.

use std::collections::BTreeMap;

use redis::Value;

use super::callers::Act;
use super::plan::{Fault, span};
use super::world::{Event, Input, World};
use crate::backend::majority::Tally;
use crate::backend::quorum;
use crate::backend::wire::{self, Outcome, Step};
use crate::machine::{SeatId, Store};
use crate::op::{Action, FailureKind, Op, Reply};
use crate::seeds::pick;
use crate::time::{MILLI, Nanos, SECOND};

#[derive(Default)]
pub(super) struct Network {
    requests: Vec<Request>,
    /// When the last message on each connection, in each direction, is due. None overtakes it,
    /// short of a mishap.
    last_due: BTreeMap<(usize, usize, bool, bool), Nanos>,
}

struct Request {
    op: Op,
    recipient: Recipient,
    sent: Nanos,
    /// `None` once the recipient has its reply.
    votes: Option<Vec<Reply>>,
}

#[derive(Clone, Copy)]
pub(super) enum Recipient {
    Seat(SeatId),
    /// A step of a call's `fence()`.
    Fence(usize),
    Nobody,
}

/// A group of requests between one locker and one server.
#[derive(Clone, Debug)]
pub(super) struct Message {
    locker: usize,
    server: usize,
    step: Step,
    requests: Vec<usize>,
}

#[derive(Debug)]
pub(super) enum Traffic {
    Request(Message),
    /// A request whose answer nobody will read.
    Stray(Message),
    Answer(Message, Vec<Value>),
    Failure(Message, FailureKind),
    /// A quorum's stragglers have had their time.
    CloseVote {
        locker: usize,
        request: usize,
    },
    Hint {
        locker: usize,
        text: String,
    },
}

#[derive(Clone, Copy)]
enum Mishap {
    Refused,
    LostRequest,
    LostReply,
    /// Given up on, and executed after all.
    Late,
    Repeated,
    Slow,
}

impl World<'_> {
    pub(super) fn pump(&mut self, locker: usize) {
        let machine = &mut self.lockers[locker].machine;
        let ops = std::iter::from_fn(|| machine.poll_op());
        let jobs = ops.map(|(seat, op)| (op, Recipient::Seat(seat))).collect();
        self.submit(locker, jobs);
    }

    pub(super) fn submit(&mut self, locker: usize, jobs: Vec<(Op, Recipient)>) {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (op, recipient) in jobs {
            let index = self.network.requests.len();
            self.trace(format_args!("  request {index}: {op:?}"));
            let requests = &mut self.network.requests;
            match groups.last_mut() {
                Some(group) if wire::can_join(&requests[group[0]].op, group.len(), &op) => {
                    group.push(index);
                }
                _ => groups.push(vec![index]),
            }
            let (sent, votes) = (self.now, Some(Vec::new()));
            requests.push(Request {
                op,
                recipient,
                sent,
                votes,
            });
        }
        for group in groups {
            if group.len() > 1 {
                self.count("grouped");
            }
            for server in 0..self.servers.len() {
                let (step, requests) = (Step::default(), group.clone());
                self.send(Message {
                    locker,
                    server,
                    step,
                    requests,
                });
            }
        }
    }

    fn send(&mut self, message: Message) {
        use Mishap::*;

        let mishap = if self.now < self.lockers[message.locker].cut_off_until[message.server] {
            pick(&mut self.rng, &[Refused, LostRequest])
        } else if self.faults_go_on() && self.chance(self.plan.mishaps) {
            pick(
                &mut self.rng,
                &[Refused, LostRequest, LostReply, Late, Repeated, Slow],
            )
        } else {
            let delay = self.transit(&message, true);
            return self.send_to_server(delay, Traffic::Request(message));
        };
        let long = span(&mut self.rng, 2 * SECOND);
        let noticed = span(&mut self.rng, self.plan.timeout) + self.plan.latency;
        let (name, arrival, failure) = match mishap {
            Refused => ("refused request", None, Some(FailureKind::Down)),
            LostRequest => ("lost request", None, Some(FailureKind::Doubt)),
            LostReply => (
                "lost reply",
                Some(self.transit(&message, true)),
                Some(FailureKind::Doubt),
            ),
            Late => (
                "late request",
                Some(noticed + long),
                Some(FailureKind::Doubt),
            ),
            Repeated => ("repeated request", Some(long), None),
            Slow => ("slow request", None, None),
        };
        self.count(name);
        let over = self.now + noticed.max(arrival.unwrap_or(0));
        // The sender knows what to put right, and goes on trying. A quorum is content with a
        // majority, and a locker that is shutting down gives up.
        let repaired = !matches!(mishap, Late | Repeated)
            && self.plan.store == Store::Queueing
            && !self.plan.faults.contains(&Fault::Shutdown);
        for &request in &message.requests {
            let op = &self.network.requests[request].op;
            let key = self.plan.keys.iter().position(|key| *key == op.key);
            // A lost grant is no reason to tell its own locker that the key is busy.
            let own =
                repaired && matches!(op.action, Action::Acquire { .. }) && !matches!(mishap, Slow);
            let lease = if repaired {
                0
            } else {
                self.plan.longest_lease()
            };
            self.history
                .leave_debris(key, own.then_some(message.locker), over + lease);
        }
        if let Some(delay) = arrival {
            self.send_to_server(delay, Traffic::Stray(message.clone()));
        }
        match failure {
            Some(kind) => {
                self.send_to_locker(noticed, message.locker, Traffic::Failure(message, kind))
            }
            None => self.send_to_server(noticed, Traffic::Request(message)),
        }
    }

    fn send_to_server(&mut self, delay: Nanos, traffic: Traffic) {
        self.schedule(delay, Event::Traffic(traffic));
    }

    fn send_to_locker(&mut self, delay: Nanos, locker: usize, traffic: Traffic) {
        self.schedule(delay, Event::In(locker, Input::Traffic(traffic)));
    }

    fn transit(&mut self, message: &Message, inbound: bool) -> Nanos {
        let first = &self.network.requests[message.requests[0]];
        let renews = matches!(first.op.action, Action::Renew { .. });
        let connection = (message.locker, message.server, renews, inbound);
        let due = self.network.last_due.entry(connection).or_default();
        *due = (self.now + self.rng.u64(self.plan.latency / 8..=self.plan.latency)).max(*due);
        *due - self.now
    }

    pub(super) fn carry(&mut self, traffic: Traffic) {
        match traffic {
            Traffic::Request(message) => {
                let answers = self.execute(&message);
                let mut delay = self.transit(&message, false);
                if self.faults_go_on() && self.chance(self.plan.mishaps / 6.0) {
                    self.count("slow reply");
                    delay += span(&mut self.rng, self.plan.timeout);
                    self.history.leave_debris(None, None, self.now + delay);
                }
                self.send_to_locker(delay, message.locker, Traffic::Answer(message, answers));
            }
            Traffic::Stray(message) => drop(self.execute(&message)),
            Traffic::Answer(message, answers) => self.decode(&message, answers),
            Traffic::Failure(message, kind) => {
                for request in message.requests {
                    self.vote(
                        message.locker,
                        request,
                        Reply::Failed(kind.because("a mishap")),
                    );
                }
            }
            Traffic::CloseVote { locker, request } => self.close_vote(locker, request),
            Traffic::Hint { locker, text } => {
                let locker = &mut self.lockers[locker];
                let (key, serial, stamp) = locker.wire.parse_hint(text.as_bytes()).unwrap();
                let stamp = stamp.filter(|_| self.plan.trusts_handoffs);
                locker.machine.handle_hint(key.into(), serial, stamp);
                self.count(if stamp.is_some() { "handoff" } else { "hint" });
            }
        }
    }

    fn execute(&mut self, message: &Message) -> Vec<Value> {
        let server = &mut self.servers[message.server];
        server.keyspace.advance(self.now);
        let ops = message
            .requests
            .iter()
            .map(|&index| &self.network.requests[index].op);
        let answers = server.serve(&self.lockers[message.locker].wire, ops, message.step);
        for answer in &answers {
            let broken = matches!(answer, Value::ServerError(error) if error.code() != "NOSCRIPT");
            assert!(!broken, "a script failed: {answer:?}");
        }
        for &request in &message.requests {
            let Op { key, action } = self.network.requests[request].op.clone();
            let keyspace = &self.servers[message.server].keyspace;
            if let Some(entry) = keyspace.entries.get(key.as_bytes()) {
                let text = entry.text.as_deref().unwrap_or_default().escape_ascii();
                self.trace(format_args!(
                    "  {key}, for {} ms: {text}",
                    keyspace.pttl(key.as_bytes())
                ));
            }
            if matches!(action, Action::Revoke) {
                self.note_revocation(&key);
            }
        }
        for (channel, text) in std::mem::take(&mut self.servers[message.server].keyspace.published)
        {
            self.announce(&channel, String::from_utf8(text).unwrap());
        }
        answers
    }

    fn announce(&mut self, channel: &[u8], text: String) {
        let mut lockers = self.lockers.iter();
        let found =
            lockers.position(|locker| locker.subscribed && locker.channel.as_bytes() == channel);
        let Some(locker) = found else { return };
        let (mut copies, mut limit) = (1, self.plan.latency);
        if self.faults_go_on() && self.chance(self.plan.mishaps) {
            self.count("mistreated hint");
            (copies, limit) = (self.rng.u8(..3), 2 * SECOND);
            self.history.unsettle(self.now + SECOND / 2);
        }
        for _ in 0..copies {
            let (delay, text) = (span(&mut self.rng, limit), text.clone());
            self.send_to_locker(delay, locker, Traffic::Hint { locker, text });
        }
    }

    fn decode(&mut self, message: &Message, mut answers: Vec<Value>) {
        for (index, &id) in message.requests.iter().enumerate() {
            let (request, place) = (&self.network.requests[id], (index, message.requests.len()));
            let action = &request.op.action;
            match wire::decode(action, message.step, place, &mut answers) {
                Outcome::Reply(reply) => self.vote(message.locker, id, reply),
                Outcome::Again(_)
                    if request.votes.is_none() && matches!(action, Action::Acquire { .. }) => {}
                Outcome::Again(step) => self.send(Message {
                    step,
                    requests: vec![id],
                    ..*message
                }),
                Outcome::Elsewhere { .. } => panic!("a redirection without a cluster"),
            }
        }
    }

    fn vote(&mut self, locker: usize, id: usize, reply: Reply) {
        let request = &mut self.network.requests[id];
        let Some(votes) = &mut request.votes else {
            return;
        };
        votes.push(reply);
        match quorum::tally(&request.op.action, votes, self.servers.len()) {
            _ if votes.len() == self.servers.len() => self.close_vote(locker, id),
            Tally::Decisive => self.close_vote(locker, id),
            Tally::Enough => {
                let grace = 2 * (self.now - request.sent) + 20 * MILLI;
                self.send_to_locker(
                    grace,
                    locker,
                    Traffic::CloseVote {
                        locker,
                        request: id,
                    },
                );
            }
            Tally::TooFew => {}
        }
    }

    fn close_vote(&mut self, locker: usize, id: usize) {
        let request = &mut self.network.requests[id];
        let Some(mut votes) = request.votes.take() else {
            return;
        };
        let reply = match self.plan.store {
            Store::Voting => quorum::verdict(&request.op.action, &votes, self.servers.len()),
            _ => votes.remove(0),
        };
        let recipient = request.recipient;
        self.trace(format_args!("  reply {id}: {reply:?}"));
        if reply == Reply::Split {
            self.count("split vote");
        }
        match recipient {
            Recipient::Seat(seat) => self.lockers[locker].machine.handle_reply(seat, reply),
            Recipient::Fence(call) => self.act(locker, Act::FenceReply(call, reply)),
            Recipient::Nobody => {}
        }
    }
}
