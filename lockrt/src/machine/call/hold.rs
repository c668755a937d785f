//! A call from its grant on: its deadline, its loss and its release.

use std::sync::Arc;

use super::{CallId, Place, Stage};
use crate::Error;
use crate::machine::{Machine, Name, Notice, Progress, SeatId, Ticket};
use crate::op::{Failure, Token};
use crate::time::{NEVER, Nanos, SECOND};

const GONE: &str = "its key expired, or was removed or revoked";

impl Machine {
    pub(super) fn grant(&mut self, id: CallId) {
        let call = &mut self.calls[id];
        let terms = call.ask.terms;
        call.ends_at = call.ends_at.min(self.now.saturating_add(call.ask.max_hold));
        let overruns_at = if cfg!(feature = "metrics") {
            self.now + terms.ttl
        } else {
            NEVER
        };
        let timer = call.ends_at.min(overruns_at);
        if terms.min_hold > 0 {
            // A lone seat was asked for just now, with a lease that covers `min_hold`.
            let (covered, serial) = (call.parts.len() == 1, call.serial);
            for seat in call.seats().collect::<Vec<_>>() {
                self.keep_seat(seat, serial, self.now + terms.min_hold, covered);
            }
        }
        self.enter_stage(id, Stage::Holding, timer);
        self.publish_deadline(id);
        self.announce(id, Progress::Answered);
    }

    pub(in crate::machine) fn publish_deadline(&self, id: CallId) {
        let call = &self.calls[id];
        if call.stage == Stage::Holding {
            let leases = call.seats().map(|seat| self.seats[seat].valid_until());
            call.ticket
                .set_deadline(leases.fold(call.ends_at, Nanos::min));
        }
    }

    pub(super) fn hold_timer_fired(&mut self, id: CallId) {
        let ends_at = self.calls[id].ends_at;
        if self.now >= ends_at {
            self.lose(id, 0, "it reached max_hold");
        } else {
            self.notify(id, Notice::Overran);
            self.enter_stage(id, Stage::Holding, ends_at);
        }
    }

    pub(in crate::machine) fn seat_was_lost(
        &mut self,
        id: CallId,
        seat: SeatId,
        cause: Option<&str>,
    ) {
        let Some(part) = self.calls[id].part_on(seat) else {
            return;
        };
        let cause = cause.unwrap_or(GONE);
        match self.calls[id].stage {
            Stage::Gathering { .. } | Stage::Resting => self.lose_gathered(id, part, cause),
            Stage::Holding => self.lose(id, part, cause),
            Stage::Over | Stage::Releasing => {}
        }
    }

    /// The call keeps its seats for a moment, so that its body can be dropped before anyone else
    /// enters, but not for ever: its caller may never let go.
    fn lose(&mut self, id: CallId, part: usize, cause: &str) {
        let call = &self.calls[id];
        call.ticket
            .report(Error::lost(self.shown_key(id, part), cause));
        call.ticket.set_deadline(0);
        let grace = (call.ask.terms.ttl / 10).min(SECOND);
        self.enter_stage(id, Stage::Over, self.now + grace);
        self.notify(id, Notice::Lost);
    }

    /// A lost call keeps its siblings out until it is let go of, because calls inside it may still
    /// hold those of its keys that were not lost.
    pub(super) fn give_up_keys(&mut self, id: CallId) {
        for part in 0..self.calls[id].parts.len() {
            if !self.calls[id].parts[part].name.is_nested() {
                self.vacate(id, part);
            }
        }
    }

    /// The keys and tokens that a hold rests on in the store, while it lasts.
    pub(crate) fn tokens(&self, ticket: &Arc<Ticket>) -> Option<Vec<(Arc<str>, Token)>> {
        let seats = self.holding(ticket)?.seats().map(|seat| &self.seats[seat]);
        let stored = seats.filter(|seat| !seat.local);
        Some(
            stored
                .map(|seat| (self.keys[seat.key].name.key.clone(), seat.token))
                .collect(),
        )
    }

    /// Ends a call at any stage. `entered` says whether its caller ever saw a grant.
    pub(crate) fn release(&mut self, id: CallId, entered: bool) {
        let call = &self.calls[id];
        call.ticket.set_deadline(0);
        if !entered && call.ask.terms.min_hold > 0 {
            for seat in call.seats() {
                self.seats[seat].stop_keeping_for(call.serial);
            }
        }
        let refused = !entered && call.ticket.was_refused_part_way();
        self.calls[id].stage = Stage::Releasing;
        // One key at a time and in order, so that a waiter for the same keys can follow along.
        for part in 0..self.calls[id].parts.len() {
            let held = match self.calls[id].parts[part].place {
                Place::Seated(seat) if self.seats[seat].is_held() => Some(seat),
                _ => None,
            };
            self.vacate(id, part);
            let awaited = if entered {
                self.settle();
                held.filter(|&seat| self.is_leaving(seat))
            } else if refused {
                self.leaving_seat(&self.calls[id].parts[part].name)
            } else {
                None
            };
            if let Some(seat) = awaited {
                self.seats[seat].calls.push(id);
                self.calls[id].parts[part].place = Place::Seated(seat);
            }
        }
        self.settle();
        if self.calls[id].seats().next().is_none() {
            return self.finish(id);
        }
        self.enter_stage(
            id,
            Stage::Releasing,
            self.now.saturating_add(self.rules.timeout),
        );
    }

    fn leaving_seat(&self, name: &Name) -> Option<SeatId> {
        let seats = &self.keys[*self.names.get(name)?].seats;
        seats.iter().copied().rfind(|&seat| self.is_leaving(seat))
    }

    /// The store answered the release of one of the call's seats. `Ok(false)`: it was not ours.
    pub(in crate::machine) fn seat_was_released(
        &mut self,
        id: CallId,
        seat: SeatId,
        outcome: Result<bool, &Failure>,
    ) {
        let Some(part) = self.calls[id].part_on(seat) else {
            return;
        };
        self.calls[id].parts[part].place = Place::Nowhere;
        let (ticket, key) = (&self.calls[id].ticket, self.shown_key(id, part));
        match outcome {
            Ok(true) => {}
            Ok(false) => {
                if ticket.report(Error::lost(key, GONE)) {
                    self.notify(id, Notice::LostUnnoticed);
                }
            }
            Err(failure) => drop(ticket.report(failure.to_error(key))),
        }
        if self.calls[id].seats().next().is_none() {
            self.finish(id);
        }
    }

    /// The seats go on releasing themselves.
    pub(super) fn stop_awaiting_release(&mut self, id: CallId) {
        let error = self.silence().to_error(self.shown_key(id, 0));
        self.calls[id].ticket.report(error);
        self.vacate_from(id, 0);
        self.finish(id);
    }

    fn finish(&mut self, id: CallId) {
        self.enter_stage(id, Stage::Over, NEVER);
        let ticket = self.calls.remove(id).ticket;
        ticket.reach(Progress::Finished);
        self.notices.push((Notice::Progressed, ticket));
        self.shrink_if_empty();
    }
}
