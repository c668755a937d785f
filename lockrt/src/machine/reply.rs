//! What the store's answers and announcements mean for a seat.

use std::sync::Arc;

use super::seat::{PLACE_LEASE, Phase, Sent, Verb, usable};
use super::{Machine, Name, Notice, SeatId, Store};
use crate::op::{Failure, FailureKind, Kind, Reply};
use crate::time::{MILLI, NEVER, Nanos};

/// A handed-over lease is short, so a turn that lasts this long claims its full `ttl`.
const CLAIM_AFTER: Nanos = 10 * MILLI;
/// Pauses between tries grow up to these, and jitter can double them.
const MAX_POLL: Nanos = 160 * MILLI;
const MAX_VOTING_POLL: Nanos = 40 * MILLI;
const MAX_FAILURE_PAUSE: Nanos = 100 * MILLI;
/// After this many split votes in a row, a fail-fast call takes the key to be busy.
const MAX_SPLITS: u32 = 4;

impl Machine {
    pub(crate) fn handle_reply(&mut self, id: SeatId, reply: Reply) {
        let seat = &mut self.seats[id];
        let Some(sent) = seat.sent.take() else { return };
        self.outbox.in_flight -= 1;
        let key = seat.key;
        let failure = match &reply {
            Reply::Failed(failure) => Some(failure.clone()),
            _ => None,
        };
        if sent.verb == Verb::Acquire {
            let may_hold = match &reply {
                Reply::Failed(failure) => failure.kind == FailureKind::Doubt,
                Reply::Busy { .. } | Reply::Queued { .. } => false,
                _ => true,
            };
            let queued = matches!(reply, Reply::Queued { .. });

            seat.stored |= may_hold || queued || self.rules.store == Store::Voting;
            if may_hold {
                seat.longest_lease = seat
                    .longest_lease
                    .max(seat.terms.ttl.max(seat.terms.min_hold));
            }
        }
        self.keys[key].failure = failure.clone().filter(|failure| failure.kind.is_passing());

        match (seat.phase, sent.verb, failure) {
            (Phase::Asking, _, None) => self.ask_answered(id, sent, &reply),
            (Phase::Held(_), Verb::Renew, None) => self.renewal_answered(id, sent, &reply),
            (Phase::Leaving { unsure, .. }, Verb::Release, None) => {
                self.seats[id].stored = false;
                self.tell_releasers(id, Ok(unsure || reply != Reply::Gone));
            }
            (_, _, Some(failure)) => self.op_failed(id, sent, &failure),
            // The seat has moved on. In particular, a grant cannot extend a hold, because it does
            // not show that the entry was there all along.
            _ => {}
        }
        self.plan(id);
        self.unsettled.push(key);
        self.settle();
        self.shrink_if_empty();
    }

    fn ask_answered(&mut self, id: SeatId, sent: Sent, reply: &Reply) {
        let seat = &self.seats[id];
        let (key, terms) = (seat.key, seat.terms);
        match *reply {
            Reply::Granted if sent.at + usable(terms.ttl) > self.now => {
                let renewal = if terms.fixed {
                    NEVER
                } else {
                    renewal_time(sent.at, terms.ttl)
                };
                self.begin_turn(id, sent.at + usable(terms.ttl), renewal, false);
            }
            Reply::Granted => {
                let failure =
                    FailureKind::Doubt.because("the grant took longer than its ttl to arrive");
                self.keys[key].failure = Some(failure.clone());
                self.op_failed(id, sent, &failure);
            }
            Reply::Queued { lapse_ms } => {
                let pause = if self.listening {
                    NEVER
                } else {
                    self.poll_pause(key)
                };
                let lapse = (lapse_ms + 1).saturating_mul(MILLI);
                let refresh =
                    (sent.at + PLACE_LEASE / 3).min(self.now.saturating_add(pause.min(lapse)));
                let seat = &mut self.seats[id];
                (seat.next_op, seat.tries) = (seat.next_op.min(refresh), 0);
                // What is in the way may be this locker's own, as after a lost reply.
                self.keys[key].taken = !self.is_releasing(key);
            }
            Reply::Split if self.keys[key].refusals < MAX_SPLITS => {
                self.poll_again(id, NEVER);
            }
            _ => {
                // A fail-fast call that came after the question deserves a question of its own.
                self.refuse_impatient(key, None, |call| call.serial <= sent.last_serial);
                if !self.keys[key].has_patient_waiter() {
                    return self.seats[id].retire(self.now);
                }
                self.keys[key].taken = true;
                let mut lapse_ms = NEVER;
                if let Reply::Busy {
                    lapse_ms: left,
                    holder,
                } = *reply
                {
                    lapse_ms = left;
                    // A key that changes hands is free now and then, and worth trying often.
                    let key = &mut self.keys[key];
                    if std::mem::replace(&mut key.rival, holder) != holder {
                        key.refusals = key.refusals.min(2);
                    }
                }
                self.poll_again(id, lapse_ms.saturating_add(1).saturating_mul(MILLI));
            }
        }
    }

    /// Tries again later with a new token, `limit` from now at the latest.
    fn poll_again(&mut self, id: SeatId, limit: Nanos) {
        let key = self.seats[id].key;
        let pause = self.poll_pause(key).min(limit);
        self.pause_asking(key, self.now + pause);
        self.seats[id].retire(self.now);
    }

    fn poll_pause(&mut self, key: super::KeyId) -> Nanos {
        let limit = if self.rules.store == Store::Voting {
            MAX_VOTING_POLL
        } else {
            MAX_POLL
        };
        let refusals = self.keys[key].refusals;
        self.keys[key].refusals = refusals.saturating_add(1);
        self.backoff(MILLI, limit, refusals)
    }

    fn renewal_answered(&mut self, id: SeatId, sent: Sent, reply: &Reply) {
        let seat = &mut self.seats[id];
        let (Reply::Held { waiters }, Phase::Held(turn)) = (reply, &mut seat.phase) else {
            return self.lose_seat(id, None);
        };
        seat.tries = 0;
        if seat.terms.fixed {
            return;
        }
        turn.valid_until = turn.valid_until.max(sent.at + usable(sent.lease));
        turn.crowded = *waiters;
        if seat.terms.kind == Kind::Read && !waiters {
            (turn.began, turn.last_serial) = (self.now, self.serial);
        }
        seat.next_op = seat.next_op.min(renewal_time(sent.at, sent.lease));
        for &call in &self.seats[id].calls {
            self.publish_deadline(call);
        }
    }

    fn op_failed(&mut self, id: SeatId, sent: Sent, failure: &Failure) {
        let seat = &self.seats[id];
        let (key, terms, tries) = (seat.key, seat.terms, seat.tries);
        let pause = self.backoff(MILLI, MAX_FAILURE_PAUSE.min(terms.ttl / 20), tries);
        let (now, timeout) = (self.now, self.rules.timeout);
        let seat = &mut self.seats[id];
        seat.tries = tries.saturating_add(1);
        if !matches!(seat.phase, Phase::Lost) {
            seat.next_op = seat.next_op.min(now + pause);
        }
        // A lost reply is worth another try for as long as the caller has time.
        let hopeless = |began: Nanos| {
            failure.kind != FailureKind::Doubt || now >= began.saturating_add(timeout)
        };
        match &mut seat.phase {
            Phase::Asking if !failure.kind.is_passing() => {
                self.seats[id].retire(self.now);
                return self.refuse_head(key, terms, failure);
            }
            Phase::Held(_) if sent.verb == Verb::Renew => {
                for call in seat.calls.clone() {
                    self.notify(call, Notice::RenewalFailed);
                }
            }
            Phase::Leaving { since, unsure } if sent.verb == Verb::Release => {
                *unsure |= failure.kind == FailureKind::Doubt;
                let since = *since;
                // Past this point the entry has lapsed by itself, or a shutdown must not be held up.
                let patience = if self.closed {
                    timeout
                } else {
                    seat.longest_lease.max(PLACE_LEASE)
                };
                seat.stored = now < since.saturating_add(patience);
                if !seat.stored || hopeless(since) {
                    self.tell_releasers(id, Err(failure));
                }
            }
            _ => {}
        }
        if failure.kind != FailureKind::Invalid {
            self.refuse_impatient(key, Some(failure), |call| {
                call.serial <= sent.last_serial && hopeless(call.tried_at)
            });
        }
    }

    pub(super) fn tell_releasers(&mut self, id: SeatId, outcome: Result<bool, &Failure>) {
        for call in std::mem::take(&mut self.seats[id].calls) {
            self.seat_was_released(call, id, outcome);
        }
    }

    /// The store announced news for a token: a handoff, or else a revocation.
    ///
    /// `stamp` is given if the handoff can be relied on without a claim. It shows that the token
    /// holds the lock on the lease of the queue write sent at that time, however late it arrives.
    pub(crate) fn handle_hint(&mut self, key: Arc<str>, serial: u64, stamp: Option<u64>) {
        let Some(id) = self.find_seat(key, serial) else {
            return;
        };
        let seat = &mut self.seats[id];
        let written = stamp.map(|stamp| stamp.saturating_mul(MILLI));
        let recent = |&at: &Nanos| at <= self.now && self.now < at + PLACE_LEASE / 2;
        let fits = seat.terms.can_share() && seat.terms.ttl >= PLACE_LEASE;
        match (seat.phase, written.filter(recent)) {
            (Phase::Asking, Some(written)) if fits => {
                seat.stored = true;
                seat.longest_lease = seat.longest_lease.max(PLACE_LEASE);
                seat.token.since = self.now;
                let settled = seat.sent.is_none();
                self.begin_turn(
                    id,
                    written + usable(PLACE_LEASE),
                    self.now + CLAIM_AFTER,
                    settled,
                );
                self.plan(id);
                self.settle();
            }
            (Phase::Asking | Phase::Held(_), _) => self.hurry(id),
            _ => {}
        }
    }

    /// A check outside the machine found a token gone.
    pub(crate) fn handle_gone(&mut self, key: Arc<str>, serial: u64) {
        if let Some(id) = self
            .find_seat(key, serial)
            .filter(|&id| self.seats[id].is_held())
        {
            self.lose_seat(id, None);
            self.plan(id);
            self.settle();
        }
    }

    fn find_seat(&self, key: Arc<str>, serial: u64) -> Option<SeatId> {
        let key = &self.keys[*self.names.get(&Name::new(key))?];
        key.seats
            .iter()
            .copied()
            .find(|&id| self.seats[id].token.serial == serial)
    }

    /// A connection is new, so the store may have changed, and announcements may have been missed.
    pub(crate) fn handle_reconnect(&mut self) {
        let live = self
            .seats
            .iter()
            .filter(|(_, seat)| !matches!(seat.phase, Phase::Lost));
        for id in live.map(|(id, _)| id).collect::<Vec<_>>() {
            self.hurry(id);
        }
        self.settle();
    }

    pub(crate) fn set_listening(&mut self, listening: bool) {
        self.listening = listening;
        let waiting = self
            .seats
            .iter()
            .filter(|(_, seat)| seat.is_asking() && (seat.stored || seat.sent.is_some()));
        for id in waiting.map(|(id, _)| id).collect::<Vec<_>>() {
            self.hurry(id);
        }
    }
}

/// A third of the way into the lease, rounded down to a grid so that renewals go out together.
fn renewal_time(written: Nanos, ttl: Nanos) -> Nanos {
    let due = written + ttl / 3;
    due - due % (ttl / 50).min(100 * MILLI)
}
