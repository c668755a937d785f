//! Seats with something to say. The operation is made up only when it can be sent, so a call that
//! is cancelled before then costs nothing.

use std::collections::VecDeque;

use super::seat::{Phase, Sent, Verb};
use super::{Machine, SeatId, Store};
use crate::op::{Action, Op, Waiting};
use crate::time::{MILLI, NEVER, millis};

/// Bounds the memory that a slow store can tie up.
const MAX_IN_FLIGHT: usize = 8192;

#[derive(Default)]
pub(super) struct Outbox {
    /// Renewals and releases. They go first: a lease depends on them, or the next holder does.
    upkeep: VecDeque<SeatId>,
    asks: VecDeque<SeatId>,
    pub(super) in_flight: usize,
}

impl Machine {
    pub(crate) fn has_ops(&self) -> bool {
        self.outbox.in_flight < MAX_IN_FLIGHT && self.ops_waiting() > 0
    }

    /// An upper bound.
    pub(crate) fn ops_waiting(&self) -> usize {
        self.outbox.upkeep.len() + self.outbox.asks.len()
    }

    pub(crate) fn ops_in_flight(&self) -> usize {
        self.outbox.in_flight
    }

    /// Whether there is just one call, and it is about to get an answer from the store.
    pub(crate) fn has_lone_call(&self) -> bool {
        self.calls.len() == 1 && (self.outbox.in_flight > 0 || self.has_ops())
    }

    pub(crate) fn call_count(&self) -> usize {
        self.calls.len()
    }

    /// The next operation to send. Its lease counts from the machine's present time.
    pub(crate) fn poll_op(&mut self) -> Option<(SeatId, Op)> {
        while self.has_ops() {
            let outbox = &mut self.outbox;
            let id = (outbox.upkeep.pop_front()).or_else(|| outbox.asks.pop_front())?;
            if self.seats.get(id).is_some_and(|seat| seat.posted) {
                self.seats[id].posted = false;
                if let Some(op) = self.make_op(id) {
                    self.outbox.in_flight += 1;
                    return Some((id, op));
                }
            }
        }
        None
    }

    pub(super) fn post(&mut self, id: SeatId) {
        let seat = &mut self.seats[id];
        if std::mem::replace(&mut seat.posted, true) {
            return;
        }
        if !seat.is_asking() {
            return self.outbox.upkeep.push_back(id);
        }
        self.outbox.asks.push_back(id);
        // Cancelled asks leave their ids behind, and ids are reused.
        if self.outbox.asks.len() > 2 * self.seats.len() + MAX_IN_FLIGHT {
            let posted = self.seats.iter().filter(|(_, seat)| seat.posted);
            self.outbox.asks = posted.map(|(id, _)| id).collect();
        }
    }

    fn make_op(&mut self, id: SeatId) -> Option<Op> {
        let now = self.now;
        let seat = &mut self.seats[id];
        let key = &self.keys[seat.key];
        let kept = seat.kept_until.saturating_sub(now);
        let first_lease = seat.terms.ttl.max(seat.terms.min_hold);
        let (verb, lease) = match seat.phase {
            Phase::Asking => (Verb::Acquire, first_lease),
            // A fixed lease is only looked at, so that a loss is still noticed after a restart.
            Phase::Held(_) if seat.terms.fixed && kept <= seat.longest_lease => (Verb::Renew, 0),
            // While its call gathers other keys, all of `min_hold` is yet to come.
            Phase::Held(_) if seat.kept_until == 0 => (Verb::Renew, first_lease),
            Phase::Held(_) => (Verb::Renew, seat.terms.ttl.max(kept)),
            Phase::Leaving { .. } => (Verb::Release, kept),
            Phase::Lost => return None,
        };
        let (token, lease_ms) = (seat.token, millis(lease));
        let action = match verb {
            Verb::Acquire => {
                seat.token.since = now;
                let waiting = match self.rules.store {
                    Store::Queueing if key.has_patient_waiter() => {
                        Waiting::Queue { stamp: now / MILLI }
                    }
                    Store::Voting if key.has_patient_head() => Waiting::Poll,
                    _ => Waiting::No,
                };

                let hopeful = !seat.stored && key.refusals == 0 && key.seats.len() == 1;
                let (token, kind) = (seat.token, seat.terms.kind);
                Action::Acquire {
                    token,
                    kind,
                    lease_ms,
                    waiting,
                    hopeful,
                }
            }
            Verb::Renew if lease == 0 => Action::Check { token },
            Verb::Renew => Action::Renew { token, lease_ms },
            Verb::Release => Action::Release {
                token,
                linger_ms: lease_ms,
            },
        };
        if verb == Verb::Renew {
            seat.longest_lease = seat.longest_lease.max(lease);
        }
        seat.sent = Some(Sent {
            at: now,
            verb,
            lease: seat.terms.ttl,
            last_serial: self.serial,
        });
        seat.next_op = NEVER;
        let key = key.name.key.clone();
        self.plan(id);
        Some(Op { key, action })
    }
}
