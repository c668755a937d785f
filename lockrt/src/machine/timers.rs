//! One deadline for each call, seat and key.
//!
//! Nearly every deadline is called off or put back before it comes, and ids are reused. So an entry
//! in the ordered set moves only to come earlier, and otherwise catches up when its time comes.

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
pub(super) struct Timers {
    slots: Vec<Slot>,
    entries: BTreeSet<(Nanos, Timer)>,
}

#[derive(Clone, Copy)]
struct Slot {
    due: Nanos,
    /// The time of the timer's entry, which is never after `due`.
    entered: Nanos,
}

const UNSET: Slot = Slot {
    due: NEVER,
    entered: NEVER,
};

impl Timer {
    fn index(self) -> usize {
        match self {
            Self::Seat(id) => 3 * id,
            Self::Key(id) => 3 * id + 1,
            Self::Call(id) => 3 * id + 2,
        }
    }
}

impl Timers {
    pub(super) fn set(&mut self, timer: Timer, due: Nanos) {
        if self.slots.len() <= timer.index() {
            self.slots.resize(timer.index() + 1, UNSET);
        }
        let slot = &mut self.slots[timer.index()];
        slot.due = due;
        if due < slot.entered {
            self.entries.remove(&(slot.entered, timer));
            self.entries.insert((due, timer));
            slot.entered = due;
        }
    }

    pub(super) fn is_set(&self, timer: Timer) -> bool {
        (self.slots.get(timer.index())).is_some_and(|slot| slot.due != NEVER)
    }

    /// No timer is due before this time.
    pub(super) fn next(&self) -> Nanos {
        self.entries.first().map_or(NEVER, |&(at, _)| at)
    }

    /// Unsets and returns the earliest timer that is due.
    pub(super) fn pop_due(&mut self, now: Nanos) -> Option<Timer> {
        while self.next() <= now {
            let (entered, timer) = self.entries.pop_first()?;
            let due = std::mem::replace(&mut self.slots[timer.index()], UNSET).due;
            if due == entered {
                return Some(timer);
            }
            self.set(timer, due);
        }
        None
    }
}
