//! One entry of this locker in a lock's value: its lease, its turn, and whom it admits.

mod life;

use smallvec::SmallVec;

use super::{CallId, KeyId};
use crate::op::{Kind, Token};
use crate::time::{MILLI, Nanos, SECOND};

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
            // With more permits, each carries fewer of the calls, and a handoff rewrites a longer value.
            (TURN_FOR_NEWCOMERS * Nanos::from(terms.kind.permits()).pow(2)).min(TURN)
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
