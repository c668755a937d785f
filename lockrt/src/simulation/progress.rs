//! The checks that lockers get on with it: every refusal has a reason, every waiter is served, and
//! nothing is left behind.

use super::faults::COUNTER;
use super::history::{Call, State};
use super::world::World;
use crate::Error;
use crate::machine::{Progress, Store};
use crate::op::Kind;
use crate::time::{MILLI, NEVER, Nanos, SECOND, millis};

/// How many later calls may be served ahead of a waiter once faults have stopped. Turns take a few
/// dozen at most; a quorum keeps no order, and a key's other permits go round while a waiter
/// has yet to notice its own.
const MAX_OVERTAKES: usize = 200;
const MAX_OVERTAKES_WHEN_POLLING: usize = 2000;
/// How soon a waiter notices a free lock without being told.
const POLL: Nanos = SECOND / 2;
const BARRIER_LEASE: Nanos = 250 * MILLI;

impl World<'_> {
    /// Whether one of the planned calls still waits. Workers go on for as long as one does.
    pub(super) fn has_early_waiter(&self) -> bool {
        let (history, calls) = (&self.history, &self.history.calls);
        let waits = |&index: &usize| {
            let call = &calls[index];
            call.state == State::Asking && call.ask.wait == NEVER && call.parent.is_none()
        };
        let mut early = history
            .live
            .iter()
            .copied()
            .filter(|&index| index <= self.plan.calls);
        let Some(waiter) = early.find(waits) else {
            return false;
        };
        // A closed loop of refusals would fill a long wait with events that show nothing.
        if calls.len() > self.plan.calls + 40
            && calls[calls.len() - 40..]
                .iter()
                .all(|call| !self.overtook(call, waiter))
        {
            return false;
        }
        let overtakes = calls[self.plan.calls..]
            .iter()
            .filter(|call| self.overtook(call, waiter))
            .count();
        let limit = if self.waiters_are_told() {
            MAX_OVERTAKES
        } else {
            MAX_OVERTAKES_WHEN_POLLING
        };
        assert!(
            overtakes < limit,
            "starvation: call {waiter} was overtaken {overtakes} times"
        );
        true
    }

    fn waiters_are_told(&self) -> bool {
        self.plan.store == Store::Local || (self.plan.subscribed && self.plan.may_publish)
    }

    /// Whether `call` was given a key that `waiter` needs next, with no fault to blame.
    fn overtook(&self, call: &Call, waiter: usize) -> bool {
        let waiter = &self.history.calls[waiter];
        call.granted.is_some()
            && call.began > self.history.unsettled_until
            && waiter.keys.iter().all(|key| call.keys.contains(key))
    }

    /// Nothing happens until `next`, so no caller may be waiting with no holder in its way.
    pub(super) fn check_progress(&mut self, next: Nanos) {
        let told = self.waiters_are_told();
        let history = &mut self.history;
        let mut live = history
            .live
            .iter()
            .map(|&index| (index, &history.calls[index]));
        let waiter = live
            .clone()
            .find(|(_, call)| call.state == State::Asking && call.ask.wait > 0);
        let waiter = waiter.map(|(index, _)| index);
        let occupied = live.any(|(_, call)| {
            call.granted.is_some() && !matches!(call.state, State::Releasing { .. })
        });
        if occupied || waiter.is_none() {
            history.last_progress = history.last_progress.max(next);
        }

        // Only the first waiter hears when a `min_hold` will end.
        let told = told && (self.plan.store == Store::Local || self.plan.min_hold == 0.0);
        let limit = if told { 10 * MILLI } else { POLL };
        // A waiter that gives up before it notices its turn passes that on, to another that must notice.
        let gave_up = history
            .calls
            .iter()
            .filter(|call| !told && call.ask.wait > 0 && call.finished != NEVER);
        let since = gave_up.map(|call| call.finished).fold(
            history.last_progress.max(history.unsettled_until),
            Nanos::max,
        );
        let stalled = next > since + (limit + self.plan.slack()) * self.plan.keys.len() as u64;
        assert!(
            !stalled,
            "stall: call {waiter:?} waits, and nobody has held a lock since {since} ns"
        );
    }

    /// A call that needs only what its own chain holds, and has no sibling, enters at once.
    pub(super) fn check_re_entry(&self, index: usize) {
        let (history, call) = (&self.history, &self.history.calls[index]);
        let Some(parent) = call.parent else { return };
        let is_sibling =
            |&other: &usize| other != index && history.calls[other].parent == Some(parent);
        let inside = call.hosts.iter().all(|&host| host == Some(parent));
        if inside && history.holds(parent, self.now) && !history.live.iter().any(is_sibling) {
            assert!(
                history.holds(index, self.now),
                "call {index} could not re-enter"
            );
        }
    }

    pub(super) fn check_error(&mut self, index: usize) {
        let call = &self.history.calls[index];
        let error = call.ticket.trouble().expect("neither a grant nor an error");
        let disturbed = self.history.unsettled_until > call.began;
        let limited = |call: &Call| call.ask.max_hold != NEVER;
        let mut chain =
            std::iter::successors(Some(call), |call| Some(&self.history.calls[call.parent?]));
        let (name, justified) = match error {
            Error::Busy { key } => ("busy", self.was_in_use(index, key)),
            Error::Lost { .. } => (
                "loss",
                chain.any(|call| limited(call) || self.history.unsettled_until > call.began),
            ),
            Error::Unavailable { .. } => ("unavailable", disturbed),
            Error::InvalidRequest { .. } => ("invalid", self.plan.permits_disagree()),
            Error::Closed { .. } => ("closed", self.lockers[call.locker].machine.is_closed()),
            _ => ("", false),
        };
        assert!(
            justified,
            "call {index} got an error without a reason: {error}"
        );
        self.count(name);
    }

    fn was_in_use(&self, index: usize, name: &str) -> bool {
        let (history, call) = (&self.history, &self.history.calls[index]);
        let key = self
            .plan
            .keys
            .iter()
            .position(|key| key.ends_with(name))
            .unwrap();
        let debris = history.debris.iter().any(|debris| {
            debris.key.is_none_or(|other| other == key)
                && debris.known_to != Some(call.locker)
                && debris.until >= call.began
        });
        let chain = history.chain(index, key);
        let rivals = |since: Nanos| {
            let others = history
                .calls
                .iter()
                .enumerate()
                .filter(|(other, _)| !chain.contains(other));
            others
                .filter(move |(_, other)| other.keys.contains(&key) && self.gone_at(other) >= since)
        };
        // No call overtakes a waiter, and the waiter may not know yet that the key is free.
        let kind = call.ask.terms.kind;
        let recent = rivals(call.began.saturating_sub(POLL));
        // A reader inside a writer keeps the writer's hold with its `min_hold`.
        let reads = |other| {
            history.kind(history.chain(other, key)[0]) == Kind::Read
                && history.kind(other) == Kind::Read
        };
        let excluding = recent.filter(|&(other, _)| kind != Kind::Read || !reads(other));
        let needed = if chain.len() > 1 || self.plan.permits_disagree() {
            1
        } else {
            kind.permits().into()
        };
        debris || (rivals(call.began).next().is_some() && excluding.count() >= needed)
    }

    /// When the last trace of a call has left Redis, faults aside.
    fn gone_at(&self, call: &Call) -> Nanos {
        let kept = call
            .granted
            .map_or(0, |(at, _)| at + call.ask.terms.min_hold);
        // A release is over when its call returns. A place in a queue is given up in the background.
        let awaited = call.state == State::Releasing { entered: true }
            && call.ticket.trouble().is_none()
            && (call.ask.wait, call.ask.terms.min_hold, call.ask.terms.kind) == (0, 0, Kind::Write)
            && self.plan.store == Store::Queueing;
        let slack = if awaited { 0 } else { self.plan.slack() };
        let barrier = if self.leaves_barrier(call) {
            BARRIER_LEASE
        } else {
            0
        };
        call.finished.max(kept).saturating_add(slack + barrier)
    }

    /// A writer that polls keeps new readers out with an entry that nobody takes back.
    fn leaves_barrier(&self, call: &Call) -> bool {
        self.plan.store == Store::Voting
            && call.ask.wait > 0
            && call.ask.terms.kind == Kind::Write
            && self.plan.kinds.contains(&Kind::Read)
    }

    /// Whenever all is quiet, each key in Redis needs a reason, and an expiry that bounds it.
    pub(super) fn check_leftovers(&mut self) {
        let mut running = self
            .lockers
            .iter()
            .filter(|locker| locker.frozen_until != NEVER);
        if !self.history.live.is_empty()
            || self.has_traffic()
            || !running.all(|locker| locker.machine.is_idle())
        {
            return;
        }
        self.servers
            .iter_mut()
            .for_each(|server| server.keyspace.advance(self.now));
        for keyspace in self.servers.iter().map(|server| &server.keyspace) {
            for name in keyspace
                .entries
                .keys()
                .filter(|name| *name != COUNTER.as_bytes())
            {
                let key = self
                    .plan
                    .keys
                    .iter()
                    .position(|key| key.as_bytes() == name)
                    .expect("a stray key");
                let debris = self
                    .history
                    .debris
                    .iter()
                    .filter(|debris| debris.key.is_none_or(|other| other == key));
                let calls = self
                    .history
                    .calls
                    .iter()
                    .filter(|call| call.keys.contains(&key));
                // A value that has had a queue lasts for as long as a place would have.
                let kept = calls.map(|call| match call.ask.terms.min_hold {
                    0 if self.leaves_barrier(call) => self.gone_at(call),
                    0 => 0,
                    _ => self.gone_at(call) + SECOND,
                });
                let until = debris
                    .map(|debris| debris.until)
                    .chain(kept)
                    .max()
                    .unwrap_or(0);
                let left = keyspace.pttl(name);
                let explained = until >= self.now
                    && (0..=millis(self.plan.longest_lease()) as i64).contains(&left);
                assert!(explained, "leftover: key {key} stays for {left} ms");
            }
        }
    }

    /// No event and no timer is left.
    pub(super) fn check_end(&self) {
        assert!(
            self.history.live.is_empty(),
            "calls {:?} never finish",
            self.history.live
        );
        for (index, locker) in self.lockers.iter().enumerate() {
            let empty = locker.machine.is_idle() && !locker.machine.has_ops();
            assert!(
                empty || locker.frozen_until == NEVER,
                "leftover: locker {index} is not idle"
            );
        }
        for call in &self.history.calls {
            let crashed = self.lockers[call.locker].frozen_until == NEVER;
            let forgotten = call.ticket.has_reached(Progress::Finished)
                && std::sync::Arc::strong_count(&call.ticket) == 1;
            assert!(crashed || forgotten, "leftover: a machine still has a call");
        }
    }
}
