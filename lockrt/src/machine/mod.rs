//! Every decision about a lock, as a state machine that is given the time and does no I/O.
//!
//! A *call* is one caller's wish for one or more keys. It waits in the local queue of each *key*
//! until it is given a *seat*: one entry of this locker in that key's value in Redis. A seat is
//! asked for on behalf of the head of the queue, serves a bounded turn of calls, and is released.
//!
//! The safety argument is short. A call's deadline is never later than the sending of its seat's
//! last confirmed write, plus the lease, less a margin; and a seat's release is sent only after
//! its last call has ended.
//!
//! Each use is [`advance`](Machine::advance), then any inputs, then
//! [`take_notices`](Machine::take_notices). Each operation from [`poll_op`](Machine::poll_op) must
//! get exactly one [`handle_reply`](Machine::handle_reply).

mod call;
mod key;
mod outbox;
mod reply;
mod seat;
mod ticket;
mod timers;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use slab::Slab;
use smallvec::SmallVec;

pub(crate) use self::call::{Ask, CallId};
use self::key::{Key, KeyId, Name, Waiter};
use self::outbox::Outbox;
pub(crate) use self::seat::{SeatId, Terms};
pub(crate) use self::ticket::{Progress, Ticket};
use self::timers::{Timer, Timers};
use crate::time::{self, Nanos};

pub(crate) struct Machine {
    rules: Rules,
    now: Nanos,
    rng: fastrand::Rng,
    /// Numbers calls and seats in order of birth.
    serial: u64,
    calls: Slab<call::Call>,
    seats: Slab<seat::Seat>,
    keys: Slab<Key>,
    names: HashMap<Name, KeyId, foldhash::fast::RandomState>,
    spare_queues: Vec<VecDeque<Waiter>>,
    /// Keys that changed, and whose queues have yet to be looked at.
    unsettled: Vec<KeyId>,
    timers: Timers,
    outbox: Outbox,
    notices: Notices,
    /// Whether handoffs are announced to this locker. If not, its waiters poll.
    listening: bool,
    closed: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) store: Store,
    /// How long a caller waits for an answer from the store.
    pub(crate) timeout: Nanos,
    /// The part of each key that errors leave out.
    pub(crate) prefix_len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Store {
    /// There is none: this machine's word is final, and leases do not lapse.
    Local,
    /// It keeps a queue of lockers for each key.
    Queueing,
    /// It keeps no queue, and a refusal may leave a minority of votes to take back.
    Voting,
}

pub(crate) type Notices = SmallVec<[(Notice, Arc<Ticket>); 2]>;

/// Something to tell a caller or an operator, once the machine is unlocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    Progressed,
    Lost,
    /// The loss came to light only when the lock was released.
    LostUnnoticed,
    RenewalFailed,
    /// The hold has outlasted its first `ttl`.
    Overran,
}

impl Machine {
    pub(crate) fn new(rules: Rules, seed: u64) -> Self {
        Self {
            rules,
            now: 0,
            rng: fastrand::Rng::with_seed(seed),
            serial: 0,
            calls: Slab::new(),
            seats: Slab::new(),
            keys: Slab::new(),
            names: HashMap::default(),
            spare_queues: Vec::new(),
            unsettled: Vec::new(),
            timers: Timers::default(),
            outbox: Outbox::default(),
            notices: Notices::new(),
            listening: false,
            closed: false,
        }
    }

    /// Moves to `now`. Deadlines that have passed take effect before any input can extend them.
    pub(crate) fn advance(&mut self, now: Nanos) {
        self.now = now;
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Call(id) => self.call_timer_fired(id),
                Timer::Seat(id) => self.seat_timer_fired(id),
                Timer::Key(id) => self.unsettled.push(id),
            }
            self.settle();
        }
    }

    /// Refuses new calls and ends waits. Holders keep their locks.
    pub(crate) fn close(&mut self) {
        self.closed = true;
        let calls: Vec<CallId> = self.calls.iter().map(|(id, _)| id).collect();
        for id in calls {
            self.end_wait_for_shutdown(id);
        }
        // Local seats stop lingering: nobody is left to keep out.
        let seats: Vec<SeatId> = self.seats.iter().map(|(id, _)| id).collect();
        for id in seats {
            self.plan(id);
        }
        self.settle();
    }

    /// Nothing falls due before this time.
    pub(crate) fn next_timer(&self) -> Nanos {
        self.timers.next()
    }

    pub(crate) fn take_notices(&mut self) -> Notices {
        std::mem::take(&mut self.notices)
    }

    /// Whether nothing is held, awaited or left to release.
    pub(crate) fn is_idle(&self) -> bool {
        self.keys.is_empty()
    }

    pub(crate) fn holds_any(&self) -> bool {
        self.seats.iter().any(|(_, seat)| seat.is_held())
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn backoff(&mut self, first: Nanos, limit: Nanos, attempt: u32) -> Nanos {
        time::backoff(first, limit, attempt, self.rng.u64(..))
    }

    /// Gives back the memory of a past burst.
    fn shrink_if_empty(&mut self) {
        const KEPT: usize = 4096;
        let capacity = self.calls.capacity().max(self.keys.capacity());
        if capacity > KEPT && self.calls.is_empty() && self.keys.is_empty() {
            self.calls = Slab::new();
            self.seats = Slab::new();
            self.keys = Slab::new();
            self.names = HashMap::default();
            self.unsettled = Vec::new();
            self.timers = Timers::default();
            self.outbox = Outbox::default();
        }
    }
}
