//! One deadline for each call, seat and key.

use std::collections::BTreeSet;

use super::{CallId, KeyId, SeatId};
use crate::time::{NEVER, Nanos};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Seat(SeatId),
    Key(KeyId),
    Call(CallId),
}

#[derive(Default)]
pub(super) struct Timers(BTreeSet<(Nanos, Timer)>);

impl Timers {
    /// Moves `timer` to `at`. `slot` is where its owner remembers the time that it is set to.
    pub(super) fn set(&mut self, timer: Timer, slot: &mut Nanos, at: Nanos) {
        if *slot == at {
            return;
        }
        if *slot != NEVER {
            self.0.remove(&(*slot, timer));
        }
        if at != NEVER {
            self.0.insert((at, timer));
        }
        *slot = at;
    }

    pub(super) fn next(&self) -> Nanos {
        self.0.first().map_or(NEVER, |&(at, _)| at)
    }

    /// The owner of the returned timer must reset its slot to `NEVER`.
    pub(super) fn pop_due(&mut self, now: Nanos) -> Option<Timer> {
        if self.next() > now {
            return None;
        }
        self.0.pop_first().map(|(_, timer)| timer)
    }
}
