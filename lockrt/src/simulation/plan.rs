//! What one schedule is like. Each turns on only some options and faults, so that rare
//! combinations are not drowned out by the rest.

use std::sync::Arc;

use fastrand::Rng;

use crate::machine::{Ask, Store, Terms};
use crate::op::Kind;
use crate::seeds::pick;
use crate::time::{MILLI, NEVER, Nanos, SECOND};

pub(super) const MICRO: Nanos = MILLI / 1000;
pub(super) const PREFIX: &str = "shop:";

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) store: Store,
    pub(super) servers: usize,
    pub(super) lockers: usize,
    /// Each worker of a locker makes one call after another.
    pub(super) workers: usize,
    pub(super) calls: usize,
    pub(super) keys: Vec<Arc<str>>,
    pub(super) kinds: Vec<Kind>,
    ttls: Vec<Nanos>,
    pub(super) longest_hold: Nanos,
    pub(super) longest_rest: Nanos,
    /// The longest that a message takes when nothing is wrong.
    pub(super) latency: Nanos,
    pub(super) timeout: Nanos,
    pub(super) subscribed: bool,
    pub(super) may_publish: bool,
    pub(super) may_read_time: bool,
    /// As without replicas: a handoff needs no claim.
    pub(super) trusts_handoffs: bool,

    // The share of calls with each option.
    patient: f32,
    several_keys: f32,
    pub(super) min_hold: f32,
    max_hold: f32,
    pub(super) nested: f32,
    pub(super) fenced: f32,
    pub(super) cancelled: f32,

    /// The share of messages that meet with a mishap.
    pub(super) mishaps: f32,
    /// The faults to choose from, and how often one follows the start of a call.
    pub(super) faults: Vec<Fault>,
    pub(super) fault_rate: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Crash,
    Pause,
    Shutdown,
    Outage,
    Unsubscribe,
    ScriptFlush,
    CounterLoss,
    Revocation,
    ForeignClient,
}

impl Plan {
    pub(super) fn new(store: Store, rng: &mut Rng) -> Self {
        use Fault::*;
        use Kind::*;

        let kinds: [&[Kind]; 8] = [
            &[Write],
            &[Write],
            &[Write, Read],
            &[Write, Read, Read, Read],
            &[Read],
            &[Permit(2)],
            &[Permit(3)],
            &[Permit(2), Permit(2), Permit(3), Write, Read],
        ];
        let usable = if store == Store::Voting { 5 } else { 8 };
        let ttls = [50, 200, 1000, 1000, 3000, 10_000].map(|ttl| ttl * MILLI);
        let mut faults = vec![Shutdown];
        if store != Store::Local {
            faults.extend([Crash, Pause, Outage, Unsubscribe, ScriptFlush]);
            faults.extend([CounterLoss, Revocation, ForeignClient]);
        }
        faults.retain(|_| rng.u8(..4) == 0);
        let share = |rng: &mut Rng| pick(rng, &[0.0, 0.0, 0.15, 0.6]);
        Self {
            store,
            servers: match store {
                Store::Local => 0,
                Store::Queueing => 1,
                Store::Voting => pick(rng, &[3, 3, 3, 4, 5]),
            },
            lockers: if store == Store::Local {
                1
            } else {
                rng.usize(1..=4)
            },
            workers: rng.usize(1..=4),
            calls: rng.usize(2..=20),
            keys: (0..pick(rng, &[1, 1, 2, 3, 4]))
                .map(|key| format!("{PREFIX}key {key}").into())
                .collect(),
            kinds: pick(rng, &kinds[..usable]).into(),
            ttls: (0..rng.u8(1..=3)).map(|_| pick(rng, &ttls)).collect(),
            longest_hold: pick(rng, &[200 * MICRO, 5 * MILLI, 100 * MILLI, 1500 * MILLI]),
            longest_rest: pick(rng, &[100 * MICRO, 5 * MILLI, 500 * MILLI]),
            latency: pick(rng, &[40 * MICRO, 400 * MICRO, 2 * MILLI]),
            timeout: pick(rng, &[200 * MILLI, SECOND]),
            subscribed: store == Store::Queueing && rng.u8(..4) > 0,
            may_publish: rng.u8(..10) > 0,
            may_read_time: rng.u8(..4) > 0,
            trusts_handoffs: rng.u8(..4) > 0,
            patient: pick(rng, &[0.0, 0.5, 0.8, 1.0]),
            several_keys: share(rng),
            min_hold: share(rng),
            max_hold: share(rng),
            nested: share(rng),
            fenced: if store == Store::Local {
                0.0
            } else {
                share(rng)
            },
            cancelled: share(rng),
            mishaps: if store == Store::Local {
                0.0
            } else {
                pick(rng, &[0.0, 0.0, 0.03, 0.1, 0.3])
            },
            faults,
            fault_rate: pick(rng, &[0.1, 0.3]),
        }
    }

    pub(super) fn choose_keys(&self, rng: &mut Rng) -> Vec<usize> {
        let count = if rng.f32() < self.several_keys { 3 } else { 1 };
        (0..count).map(|_| rng.usize(..self.keys.len())).collect()
    }

    pub(super) fn choose_ask(&self, rng: &mut Rng) -> Ask {
        let ttl = pick(rng, &self.ttls);
        let mut option = |share: f32, limit: Nanos| (rng.f32() < share).then(|| span(rng, limit));
        let min_hold = option(self.min_hold, LONGEST_MIN_HOLD).unwrap_or(0);
        let max_hold = option(self.max_hold, 3 * ttl).unwrap_or(NEVER);
        let limit = option(0.4, 2 * SECOND).unwrap_or(NEVER);
        let wait = if rng.f32() < self.patient { limit } else { 0 };
        Ask {
            terms: Terms {
                kind: pick(rng, &self.kinds),
                ttl,
                min_hold,
                fixed: max_hold <= ttl,
            },
            wait,
            retries: if wait == 0 {
                pick(rng, &[0, 0, 1, 3])
            } else {
                0
            },
            retry_delay: span(rng, 100 * MILLI),
            max_hold,
        }
    }

    /// The longest that an entry can stay in Redis once nobody looks after it.
    pub(super) fn longest_lease(&self) -> Nanos {
        let min_hold = if self.min_hold > 0.0 {
            LONGEST_MIN_HOLD
        } else {
            0
        };
        self.ttls
            .iter()
            .fold(min_hold.max(SECOND), |longest, &ttl| longest.max(ttl))
            + 2 * MILLI
    }

    /// Time for a few messages to and fro.
    pub(super) fn slack(&self) -> Nanos {
        if self.store == Store::Local {
            0
        } else {
            12 * self.latency + 2 * MILLI
        }
    }

    pub(super) fn permits_disagree(&self) -> bool {
        self.kinds
            .iter()
            .any(|kind| kind.permits() != self.kinds[0].permits())
    }
}

const LONGEST_MIN_HOLD: Nanos = 1500 * MILLI;

/// Up to `limit`, and often shorter by orders of magnitude.
pub(super) fn span(rng: &mut Rng, limit: Nanos) -> Nanos {
    let limit = limit / pick(rng, &[1, 1, 1, 10, 100, 1000]);
    rng.u64(1..=limit.max(1))
}
