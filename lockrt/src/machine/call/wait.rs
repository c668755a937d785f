//! A call before its grant: gathering a seat for each of its keys, or giving up.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Ask, Call, CallId, Part, Place, Stage};
use crate::Error;
use crate::machine::{Machine, Name, Progress, SeatId, Ticket};
use crate::op::{Failure, FailureKind};
use crate::time::{NEVER, Nanos, SECOND};

/// Delays between retries stop growing here, unless `retry_delay` is longer still.
const MAX_RETRY_DELAY: Nanos = 5 * SECOND;

impl Machine {
    /// Starts a call, which [`release`](Self::release) must end, whatever its outcome.
    ///
    /// `outer` is empty, or has for each key the enclosing hold that already has it.
    pub(crate) fn begin(
        &mut self,
        ticket: Arc<Ticket>,
        ask: Ask,
        outer: &[Option<Arc<Ticket>>],
    ) -> CallId {
        let place = Place::Nowhere;
        let names = ticket.keys.iter().map(|key| Name::new(key.clone()));
        let call = Call {
            parts: names.map(|name| Part { name, place }).collect(),
            ticket,
            serial: self.next_serial(),
            ask,
            stage: Stage::Resting,
            borrowed: 0,
            tried_at: self.now,
            retried: 0,
            ends_at: NEVER,
        };
        let id = self.calls.insert(call);
        self.calls[id].ticket.set_call(id);
        if let Err(error) = self.borrow_seats(id, outer) {
            self.fail(id, error);
        } else if self.closed {
            self.end_wait_for_shutdown(id);
        }
        if self.calls[id].stage == Stage::Resting {
            self.start_try(id);
        }
        self.settle();
        id
    }

    /// Joins the seats of the enclosing holds, and so shares their fate. What is left to wait for
    /// is a name that only calls inside the same hold can see.
    fn borrow_seats(&mut self, id: CallId, outer: &[Option<Arc<Ticket>>]) -> Result<(), Error> {
        let mut borrowed = SmallVec::<[Part; 1]>::new();
        for (part, outer) in outer.iter().enumerate() {
            let Some(outer) = outer else { continue };
            let name = self.calls[id].parts[part].name.clone();
            let found = self.holding(outer).and_then(|host| {
                let place = host.parts.iter().find(|part| part.name == name)?.place;
                Some((host.serial, host.ends_at, place))
            });
            let Some((scope, ends_at, place)) = found else {
                let cause = "the enclosing hold has ended";
                return Err(Error::lost(self.shown_key(id, part), cause));
            };
            let call = &mut self.calls[id];
            call.parts[part].name.scope = scope;
            call.ends_at = call.ends_at.min(ends_at);
            borrowed.push(Part { name, place });
        }
        if !borrowed.is_empty() {
            let call = &mut self.calls[id];
            call.borrowed = borrowed.len();
            call.parts.insert_many(0, borrowed);
            for seat in call.seats() {
                self.seats[seat].calls.push(id);
            }
        }
        Ok(())
    }

    /// Re-entry is part of a holder's work, which a shutdown lets finish.
    pub(in crate::machine) fn end_wait_for_shutdown(&mut self, id: CallId) {
        let call = &self.calls[id];
        let only_re_enters = 2 * call.borrowed == call.parts.len();
        if matches!(call.stage, Stage::Gathering { .. } | Stage::Resting) && !only_re_enters {
            let key = self.shown_key(id, call.borrowed).to_owned();
            self.fail(id, Error::Closed { key });
        }
    }

    pub(super) fn start_try(&mut self, id: CallId) {
        let call = &mut self.calls[id];
        call.tried_at = self.now;
        let patient = call.ask.wait > 0;
        let limit = if patient {
            call.ask.wait
        } else {
            self.rules.timeout
        };
        self.enter_stage(
            id,
            Stage::Gathering { patient },
            self.now.saturating_add(limit),
        );
        self.gather(id);
    }

    pub(in crate::machine) fn take_seat(&mut self, id: CallId, part: usize, seat: SeatId) {
        self.calls[id].parts[part].place = Place::Seated(seat);
        self.gather(id);
    }

    /// Asks for the next keys, or grants the call if it has them all.
    ///
    /// The first key goes alone, so that of two equal calls one always wins. The rest are tried
    /// together, without waiting, as far as the first that is known to be in use.
    fn gather(&mut self, id: CallId) {
        let call = &self.calls[id];
        let is_seated = |part: &Part| matches!(part.place, Place::Seated(_));
        let Some(next) = call.parts.iter().position(|part| !is_seated(part)) else {
            return self.grant(id);
        };
        if call.parts[next].place != Place::Nowhere {
            return;
        }
        let patient = call.stage == Stage::Gathering { patient: true };
        let (first, count) = (call.borrowed, call.parts.len());
        for part in next..count {
            let name = &self.calls[id].parts[part].name;
            let last = part == first || part + 1 == count || self.names.contains_key(name);
            if !self.queue_part(id, part, patient && last) || last {
                return;
            }
        }
    }

    /// Returns whether the call is still alive.
    fn queue_part(&mut self, id: CallId, part: usize, patient: bool) -> bool {
        let name = self.calls[id].parts[part].name.clone();
        match self.enqueue(name, id, part, patient) {
            Ok(key) => self.calls[id].parts[part].place = Place::Queued(key),
            Err(cause) => self.fail(id, Error::invalid(self.shown_key(id, part), cause)),
        }
        self.calls[id].stage != Stage::Over
    }

    /// A part cannot have its key now: because of `failure`, or else because the key is taken.
    pub(in crate::machine) fn refuse(
        &mut self,
        id: CallId,
        part: usize,
        failure: Option<&Failure>,
    ) {
        let call = &self.calls[id];
        let passing = failure.is_none_or(|failure| failure.kind.is_passing());
        if passing && call.stage == (Stage::Gathering { patient: true }) {
            self.vacate_from(id, part);
            self.queue_part(id, part, true);
        } else if passing && call.retried < call.ask.retries {
            let (first, attempt, borrowed) = (call.ask.retry_delay, call.retried, call.borrowed);
            let delay = self.backoff(first, first.max(MAX_RETRY_DELAY), attempt);
            self.calls[id].retried += 1;
            self.vacate_from(id, borrowed);
            self.enter_stage(id, Stage::Resting, self.now.saturating_add(delay.max(1)));
        } else {
            let key = self.shown_key(id, part);
            let busy = || Error::Busy {
                key: key.to_owned(),
            };
            self.fail(
                id,
                failure.map_or_else(busy, |failure| failure.to_error(key)),
            );
        }
    }

    /// The wait is over, but the call is not told `Busy` on a guess: it goes on as a fail-fast one,
    /// which is refused at once if the key is known to be taken.
    pub(super) fn run_out_of_patience(&mut self, id: CallId) {
        let timer = self.now.saturating_add(self.rules.timeout);
        self.enter_stage(id, Stage::Gathering { patient: false }, timer);
        for part in 0..self.calls[id].parts.len() {
            if let Place::Queued(key) = self.calls[id].parts[part].place {
                if let Some(failure) = self.keys[key].failure.clone() {
                    return self.refuse(id, part, Some(&failure));
                }
                self.make_impatient(key, id);
            }
        }
    }

    pub(super) fn time_out(&mut self, id: CallId) {
        let mut parts = self.calls[id].parts.iter().enumerate();
        let pending = parts.find_map(|(index, part)| match part.place {
            Place::Queued(key) => Some((index, self.keys[key].failure.clone())),
            _ => None,
        });
        if let Some((part, failure)) = pending {
            self.refuse(id, part, Some(&failure.unwrap_or_else(|| self.silence())));
        }
    }

    /// A seat that the call had already gathered was lost before the grant.
    pub(super) fn lose_gathered(&mut self, id: CallId, part: usize, cause: &str) {
        if part < self.calls[id].borrowed {
            self.fail(id, Error::lost(self.shown_key(id, part), cause));
        } else {
            self.refuse(id, part, Some(&FailureKind::Down.because(cause)));
        }
    }

    pub(super) fn silence(&self) -> Failure {
        let timeout = std::time::Duration::from_nanos(self.rules.timeout);
        FailureKind::Doubt.because(format!("no answer within {timeout:?}"))
    }

    fn fail(&mut self, id: CallId, error: Error) {
        self.vacate_from(id, 0);
        self.enter_stage(id, Stage::Over, NEVER);
        self.calls[id].ticket.report(error);
        self.announce(id, Progress::Answered);
    }
}
