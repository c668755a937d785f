//! One entry of this locker in a lock's value: its lease, its turn and the operations that keep it.

use smallvec::SmallVec;

use super::{CallId, KeyId, Machine, Store, Timer};
use crate::op::{Action, Kind, Op, Token, Waiting};
use crate::time::{MILLI, NEVER, Nanos, SECOND, millis};

pub(crate) type SeatId = usize;

/// How long a place in the queue lasts without a refresh. `lock.lua` has the same figure.
pub(super) const PLACE_LEASE: Nanos = SECOND;
/// For this long, a seat serves the calls that were waiting when its turn began.
const TURN: Nanos = 50 * MILLI;
/// For this long it also serves calls that came later, which spreads the cost of a handoff.
const TURN_FOR_NEWCOMERS: Nanos = 3 * MILLI / 20;

/// What a seat is asked for. Only calls with the same terms can share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) kind: Kind,
    pub(crate) ttl: Nanos,
    pub(crate) min_hold: Nanos,
    /// The lease is never renewed.
    pub(crate) fixed: bool,
}

impl Terms {
    /// Whether a lease that began before the call did is as good as a new one.
    pub(super) fn can_share(self) -> bool {
        self.min_hold == 0 && !self.fixed
    }
}

pub(super) struct Seat {
    pub(super) key: KeyId,
    pub(super) token: Token,
    pub(super) terms: Terms,
    pub(super) phase: Phase,
    /// The calls that sit here or, once the seat is leaving, await its release.
    pub(super) calls: SmallVec<[CallId; 2]>,
    /// No store knows of this seat.
    pub(super) local: bool,
    /// The store may have an entry for the token.
    pub(super) stored: bool,
    /// The longest lease that the store may have been given for the token.
    pub(super) longest_lease: Nanos,
    /// The end of `min_hold`.
    pub(super) kept_until: Nanos,
    /// The serial of the last call with a `min_hold` here, and `kept_until` as that call found it.
    last_keeper: (u64, Nanos),
    /// A seat has one operation in flight at most, so its operations arrive in order.
    pub(super) sent: Option<Sent>,
    pub(super) next_op: Nanos,
    /// Operations in a row that did not move the seat on.
    pub(super) tries: u32,
    pub(super) posted: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Phase {
    Asking,
    Held(Turn),
    Lost,
    /// `unsure`: an earlier try may have released it already.
    Leaving {
        since: Nanos,
        unsure: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) valid_until: Nanos,
    pub(super) began: Nanos,
    /// Calls up to this serial were waiting when the turn began.
    pub(super) last_serial: u64,
    /// Nobody has sat here yet.
    pub(super) unused: bool,
    /// The entry came through the queue, where a lease only ever extends, so `ttl` may change.
    pub(super) handed_over: bool,
    /// Other lockers are waiting.
    pub(super) crowded: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub(super) at: Nanos,
    pub(super) verb: Verb,
    /// The seat's `ttl` at the time.
    pub(super) lease: Nanos,
    /// Calls up to this serial began before the operation was sent.
    pub(super) last_serial: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Acquire,
    Renew,
    Release,
}

/// The part of a lease that a holder relies on. The rest covers clock drift and stopping the body.
pub(super) fn usable(lease: Nanos) -> Nanos {
    lease - lease / 10
}

impl Seat {
    pub(super) fn is_asking(&self) -> bool {
        matches!(self.phase, Phase::Asking)
    }

    pub(super) fn is_held(&self) -> bool {
        matches!(self.phase, Phase::Held(_))
    }

    pub(super) fn is_vacant(&self) -> bool {
        matches!(self.phase, Phase::Held(_) | Phase::Lost) && self.calls.is_empty()
    }

    /// Whether the seat keeps this locker's other callers out. A local seat that is leaving stays
    /// only for its `min_hold`.
    pub(super) fn occupies(&self, count_leaving: bool) -> bool {
        match self.phase {
            Phase::Asking => false,
            Phase::Held(_) | Phase::Lost => !self.calls.is_empty(),
            Phase::Leaving { .. } => count_leaving || self.local,
        }
    }

    pub(super) fn retire(&mut self, now: Nanos) {
        self.phase = Phase::Leaving {
            since: now,
            unsure: false,
        };
        (self.next_op, self.tries) = (now, 0);
    }

    /// Takes back the `min_hold` of a call whose body never ran, unless another has built on it.
    pub(super) fn stop_keeping_for(&mut self, serial: u64) {
        if self.last_keeper.0 == serial {
            self.kept_until = self.last_keeper.1;
        }
    }

    pub(super) fn valid_until(&self) -> Nanos {
        match self.phase {
            Phase::Held(turn) => turn.valid_until,
            _ => 0,
        }
    }

    /// Whether the call numbered `serial` may sit here now, with no word to the store.
    pub(super) fn admits(&self, terms: Terms, serial: u64, now: Nanos) -> bool {
        let Phase::Held(turn) = self.phase else {
            return false;
        };
        if turn.unused {
            return terms == self.terms;
        }
        let age = now.saturating_sub(turn.began);
        let limit = if serial <= turn.last_serial {
            TURN
        } else {
            // Each permit carries only its share of the calls.
            (TURN_FOR_NEWCOMERS * Nanos::from(terms.kind.permits())).min(TURN)
        };
        // A crash must cost no more than the new call's `ttl`.
        let can_change_ttl =
            turn.handed_over && self.calls.is_empty() && self.longest_lease <= terms.ttl;
        (self.local || age < limit)
            && (self.calls.is_empty() || terms.kind == Kind::Read)
            && terms.kind == self.terms.kind
            && (terms.ttl == self.terms.ttl || can_change_ttl)
            && terms.can_share()
            && self.terms.can_share()
            && self.kept_until <= now
            && now + terms.ttl.min(PLACE_LEASE) / 3 < turn.valid_until
    }
}

impl Machine {
    pub(super) fn open_seat(&mut self, key: KeyId, terms: Terms) {
        let local = self.rules.store == Store::Local || self.keys[key].name.is_nested();
        let serial = self.next_serial();
        let id = self.seats.insert(Seat {
            key,
            token: Token {
                serial,
                since: self.now,
            },
            terms,
            phase: Phase::Asking,
            calls: SmallVec::new(),
            local,
            stored: false,
            longest_lease: 0,
            kept_until: 0,
            last_keeper: (0, 0),
            sent: None,
            next_op: self.now,
            tries: 0,
            posted: false,
        });
        self.keys[key].seats.push(id);
        if local {
            // A fixed lease ends where it would on Redis; any other cannot lapse.
            let valid_until = if terms.fixed {
                self.now + usable(terms.ttl)
            } else {
                NEVER
            };
            self.begin_turn(id, valid_until, NEVER, false);
        }
        self.plan(id);
    }

    pub(super) fn begin_turn(
        &mut self,
        id: SeatId,
        valid_until: Nanos,
        next_op: Nanos,
        handed_over: bool,
    ) {
        let seat = &mut self.seats[id];
        seat.phase = Phase::Held(Turn {
            valid_until,
            began: self.now,
            last_serial: self.serial,
            unused: true,
            handed_over,
            crowded: false,
        });
        seat.next_op = next_op;
        seat.tries = 0;
        let key = &mut self.keys[seat.key];
        (key.taken, key.refusals) = (false, 0);
        self.unsettled.push(seat.key);
    }

    pub(super) fn seat_call(&mut self, id: SeatId, call: CallId, terms: Terms) {
        let seat = &mut self.seats[id];
        if let Phase::Held(turn) = &mut seat.phase {
            turn.unused = false;
        }
        seat.terms = terms;
        seat.calls.push(call);
    }

    pub(super) fn unseat(&mut self, id: SeatId, call: CallId) {
        let seat = &mut self.seats[id];
        if let Some(position) = seat.calls.iter().position(|&other| other == call) {
            seat.calls.swap_remove(position);
        }
        self.unsettled.push(seat.key);
    }

    /// Keeps the key taken until `until`. Unless the lease has that `covered`, the store hears now.
    pub(super) fn keep_seat(&mut self, id: SeatId, serial: u64, until: Nanos, covered: bool) {
        let seat = &mut self.seats[id];
        if !self.keys[seat.key].name.is_nested() {
            seat.last_keeper = (serial, seat.kept_until);
            seat.kept_until = seat.kept_until.max(until);
            if !covered {
                self.hurry(id);
            }
        }
    }

    /// Readers that missed their seat's turn can have a new one on the same seat, if a renewal
    /// shows that nobody else waits. Returns whether that is being found out.
    pub(super) fn reopen_readers(&mut self, key: KeyId, terms: Terms) -> bool {
        if terms.kind != Kind::Read || !terms.can_share() {
            return false;
        }
        let open = self.keys[key].seats.iter().copied().find(|&id| {
            let seat = &self.seats[id];
            let uncrowded = matches!(seat.phase, Phase::Held(turn) if !turn.crowded);
            uncrowded && seat.terms == terms && !seat.local && seat.kept_until <= self.now
        });
        let idle = |&id: &SeatId| self.seats[id].sent.is_none() && self.seats[id].tries == 0;
        if let Some(id) = open.filter(idle) {
            self.hurry(id);
        }
        open.is_some()
    }

    pub(super) fn leave(&mut self, id: SeatId) {
        let seat = &mut self.seats[id];
        let (key, phase) = (seat.key, seat.phase);
        seat.retire(self.now);
        self.plan(id);
        // Without a queue, other lockers get a key only if it lies free for a while.
        if let (Store::Voting, Phase::Held(turn)) = (self.rules.store, phase) {
            let pause = (self.now.saturating_sub(turn.began) / 4).min(TURN / 2);
            if pause >= MILLI {
                self.pause_asking(key, self.now + pause);
            }
        }
    }

    /// Whether the seat awaits the store's answer to its release.
    pub(super) fn is_leaving(&self, id: SeatId) -> bool {
        let seat = self.seats.get(id);
        seat.is_some_and(|seat| !seat.local && matches!(seat.phase, Phase::Leaving { .. }))
    }

    /// `cause` is `None` if the store said that the entry is gone.
    pub(super) fn lose_seat(&mut self, id: SeatId, cause: Option<&str>) {
        let seat = &mut self.seats[id];
        seat.phase = Phase::Lost;
        seat.next_op = NEVER;
        self.unsettled.push(seat.key);
        for call in seat.calls.clone() {
            self.seat_was_lost(call, id, cause);
        }
    }

    pub(super) fn seat_timer_fired(&mut self, id: SeatId) {
        let seat = &self.seats[id];
        if seat.is_held() && seat.valid_until() <= self.now {
            let cause = match &self.keys[seat.key].failure {
                _ if seat.terms.fixed => "its fixed lease (max_hold) ran out".to_owned(),
                Some(failure) => format!("its lease was not renewed in time: {}", failure.cause),
                None => "its lease was not renewed in time".to_owned(),
            };
            self.lose_seat(id, Some(&cause));
        }
        self.plan(id);
    }

    /// Brings the seat's next operation forward to now.
    pub(super) fn hurry(&mut self, id: SeatId) {
        self.seats[id].next_op = self.now;
        self.plan(id);
    }

    /// Posts the seat's next operation or sets its timer; or removes it, if it has left.
    pub(super) fn plan(&mut self, id: SeatId) {
        let seat = &self.seats[id];
        let mut timer = match seat.phase {
            Phase::Held(turn) => turn.valid_until,
            Phase::Leaving { .. } if seat.local && !self.closed && seat.kept_until > self.now => {
                seat.kept_until
            }
            Phase::Leaving { .. } if !seat.stored && seat.sent.is_none() => {
                return self.remove_seat(id);
            }
            _ => NEVER,
        };
        if !seat.local && seat.sent.is_none() {
            if seat.next_op <= self.now {
                self.post(id);
            } else {
                timer = timer.min(seat.next_op);
            }
        }
        self.timers.set(Timer::Seat(id), timer);
    }

    fn remove_seat(&mut self, id: SeatId) {
        self.tell_releasers(id, Ok(true));
        let seat = self.seats.remove(id);
        self.timers.set(Timer::Seat(id), NEVER);
        self.keys[seat.key].seats.retain(|other| *other != id);
        self.unsettled.push(seat.key);
    }

    pub(super) fn make_op(&mut self, id: SeatId) -> Option<Op> {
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
                    _ if !key.has_patient_waiter() => Waiting::No,
                    Store::Queueing => Waiting::Queue { stamp: now / MILLI },
                    _ => Waiting::Poll,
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
