//! One caller's way from asking to having let go.

mod hold;
mod wait;

use std::sync::Arc;

use smallvec::SmallVec;

use super::{KeyId, Machine, Name, Notice, Progress, SeatId, Terms, Ticket, Timer};
use crate::op::Kind;
use crate::time::Nanos;

pub(crate) type CallId = usize;

#[derive(Clone, Copy)]
pub(crate) struct Ask {
    pub(crate) terms: Terms,
    /// Zero fails fast.
    pub(crate) wait: Nanos,
    pub(crate) retries: u32,
    pub(crate) retry_delay: Nanos,
    pub(crate) max_hold: Nanos,
}

pub(super) struct Call {
    pub(super) ticket: Arc<Ticket>,
    pub(super) serial: u64,
    ask: Ask,
    stage: Stage,
    /// The first `borrowed` parts sit on the seats of outer holds. The rest are in key order, and
    /// a call never waits for one of them while it has a later one, which rules out deadlock.
    parts: SmallVec<[Part; 1]>,
    borrowed: usize,
    /// When the present try began.
    pub(super) tried_at: Nanos,
    retried: u32,
    ends_at: Nanos,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Gathering seats. A patient call waits for others; an impatient one only for the store.
    Gathering {
        patient: bool,
    },
    /// Between two tries.
    Resting,
    Holding,
    /// Refused or lost, but not yet let go of by its caller.
    Over,
    Releasing,
}

struct Part {
    name: Name,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Nowhere,
    Queued(KeyId),
    Seated(SeatId),
}

impl Call {
    /// Inside an outer hold, a call competes only with its siblings, and they take turns unless
    /// all of them read.
    pub(super) fn terms_for(&self, name: &Name) -> Terms {
        let terms = self.ask.terms;
        if !name.is_nested() {
            return terms;
        }
        let kind = match terms.kind {
            Kind::Read => Kind::Read,
            Kind::Write | Kind::Permit(_) => Kind::Write,
        };
        let min_hold = 0;
        Terms {
            kind,
            min_hold,
            ..terms
        }
    }

    fn seats(&self) -> impl Iterator<Item = SeatId> + '_ {
        self.parts.iter().filter_map(|part| match part.place {
            Place::Seated(seat) => Some(seat),
            _ => None,
        })
    }

    fn part_on(&self, seat: SeatId) -> Option<usize> {
        (self.parts.iter()).position(|part| part.place == Place::Seated(seat))
    }
}

impl Machine {
    pub(super) fn call_timer_fired(&mut self, id: CallId) {
        match self.calls[id].stage {
            Stage::Gathering { patient: true } => self.run_out_of_patience(id),
            Stage::Gathering { patient: false } => self.time_out(id),
            Stage::Resting => self.start_try(id),
            Stage::Holding => self.hold_timer_fired(id),
            Stage::Over => self.give_up_keys(id),
            Stage::Releasing => self.stop_awaiting_release(id),
        }
    }

    fn enter_stage(&mut self, id: CallId, stage: Stage, timer: Nanos) {
        self.calls[id].stage = stage;
        self.timers.set(Timer::Call(id), timer);
    }

    /// Takes the parts from `first` on out of their queues and seats.
    fn vacate_from(&mut self, id: CallId, first: usize) {
        for part in first..self.calls[id].parts.len() {
            self.vacate(id, part);
        }
    }

    fn vacate(&mut self, id: CallId, part: usize) {
        match std::mem::replace(&mut self.calls[id].parts[part].place, Place::Nowhere) {
            Place::Nowhere => {}
            Place::Queued(key) => self.dequeue(key, id),
            Place::Seated(seat) => self.unseat(seat, id),
        }
    }

    /// The call that `ticket` stands for, while it holds its locks.
    fn holding(&self, ticket: &Arc<Ticket>) -> Option<&Call> {
        let call = self.calls.get(ticket.call())?;
        (Arc::ptr_eq(&call.ticket, ticket) && call.stage == Stage::Holding).then_some(call)
    }

    /// A part's key as its caller wrote it.
    fn shown_key(&self, id: CallId, part: usize) -> &str {
        &self.calls[id].parts[part].name.key[self.rules.prefix_len..]
    }

    fn announce(&mut self, id: CallId, progress: Progress) {
        self.calls[id].ticket.reach(progress);
        self.notify(id, Notice::Progressed);
    }

    pub(super) fn notify(&mut self, id: CallId, notice: Notice) {
        self.notices.push((notice, self.calls[id].ticket.clone()));
    }
}
