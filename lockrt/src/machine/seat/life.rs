//! A seat's way from being asked for to having left.

use smallvec::SmallVec;

use super::{Phase, Seat, SeatId, TURN, Terms, Turn, usable};
use crate::machine::{CallId, KeyId, Machine, Store, Timer};
use crate::op::{Kind, Token};
use crate::time::{MILLI, NEVER, Nanos};

impl Machine {
    pub(in crate::machine) fn open_seat(&mut self, key: KeyId, terms: Terms) {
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

    pub(in crate::machine) fn begin_turn(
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

    pub(in crate::machine) fn seat_call(&mut self, id: SeatId, call: CallId, terms: Terms) {
        let seat = &mut self.seats[id];
        if let Phase::Held(turn) = &mut seat.phase {
            turn.unused = false;
        }
        seat.terms = terms;
        seat.calls.push(call);
    }

    pub(in crate::machine) fn unseat(&mut self, id: SeatId, call: CallId) {
        let seat = &mut self.seats[id];
        if let Some(position) = seat.calls.iter().position(|&other| other == call) {
            seat.calls.swap_remove(position);
        }
        self.unsettled.push(seat.key);
    }

    /// Keeps the key taken until `until`. Unless the lease has that `covered`, the store hears now.
    pub(in crate::machine) fn keep_seat(
        &mut self,
        id: SeatId,
        serial: u64,
        until: Nanos,
        covered: bool,
    ) {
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
    pub(in crate::machine) fn reopen_readers(&mut self, key: KeyId, terms: Terms) -> bool {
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

    pub(in crate::machine) fn leave(&mut self, id: SeatId) {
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
    pub(in crate::machine) fn is_leaving(&self, id: SeatId) -> bool {
        let seat = self.seats.get(id);
        seat.is_some_and(|seat| !seat.local && matches!(seat.phase, Phase::Leaving { .. }))
    }

    /// `cause` is `None` if the store said that the entry is gone.
    pub(in crate::machine) fn lose_seat(&mut self, id: SeatId, cause: Option<&str>) {
        let seat = &mut self.seats[id];
        seat.phase = Phase::Lost;
        seat.next_op = NEVER;
        self.unsettled.push(seat.key);
        for call in seat.calls.clone() {
            self.seat_was_lost(call, id, cause);
        }
    }

    pub(in crate::machine) fn seat_timer_fired(&mut self, id: SeatId) {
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
    pub(in crate::machine) fn hurry(&mut self, id: SeatId) {
        self.seats[id].next_op = self.now;
        self.plan(id);
    }

    /// Posts the seat's next operation or sets its timer; or removes it, if it has left.
    pub(in crate::machine) fn plan(&mut self, id: SeatId) {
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
}
