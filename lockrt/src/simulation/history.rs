//! What callers have seen, and the checks that nothing they saw was unsafe.

use std::sync::Arc;

use super::callers::Fence;
use super::world::World;
use crate::machine::{Ask, CallId, Store, Ticket};
use crate::op::Kind;
use crate::time::{MILLI, NEVER, Nanos, SECOND};

#[derive(Default)]
pub(super) struct History {
    pub(super) calls: Vec<Call>,
    /// The calls that have not finished, in running processes.
    pub(super) live: Vec<usize>,
    /// The key and the deadline of each try by a foreign client.
    pub(super) foreign: Vec<(usize, Nanos)>,
    /// Entries that faults may have left in Redis.
    pub(super) debris: Vec<Debris>,
    /// Until then, faults may hold waiters up.
    pub(super) unsettled_until: Nanos,
    /// When a lock was last held, or no call was waiting.
    pub(super) last_progress: Nanos,
    min_holds: Vec<MinHold>,
    revoked: Vec<(usize, Nanos)>,
    /// The calls that held their locks at the last check, and the number of grants so far.
    holders: Vec<usize>,
    grants: u64,
}

pub(super) struct Call {
    pub(super) locker: usize,
    pub(super) id: CallId,
    pub(super) ticket: Arc<Ticket>,
    pub(super) ask: Ask,
    pub(super) keys: Vec<usize>,
    /// The call whose body made this one.
    pub(super) parent: Option<usize>,
    /// For each key, the innermost enclosing call that has it.
    pub(super) hosts: Vec<Option<usize>>,
    pub(super) state: State,
    pub(super) began: Nanos,
    /// When it was granted, and after how many other calls.
    pub(super) granted: Option<(Nanos, u64)>,
    /// For each key, when the request that won it was sent.
    pub(super) asked_at: Vec<Nanos>,
    pub(super) finished: Nanos,
    pub(super) fence: Fence,
    pub(super) token: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Asking,
    /// Granted or refused, and its caller has yet to look.
    Answered,
    Entered,
    Releasing {
        entered: bool,
    },
}

pub(super) struct Debris {
    /// `None` stands for every key.
    pub(super) key: Option<usize>,
    /// The locker that knows the entry to be its own.
    pub(super) known_to: Option<usize>,
    pub(super) until: Nanos,
}

struct MinHold {
    key: usize,
    call: usize,
    /// Redis has had the whole span in its lease, so this much survives any fault.
    certain_until: Nanos,
    until: Nanos,
}

impl History {
    pub(super) fn open(&mut self, call: Call) {
        self.live.push(self.calls.len());
        self.calls.push(call);
    }

    /// Returns whether the call was still open.
    pub(super) fn close(&mut self, index: usize, now: Nanos) -> bool {
        self.live.retain(|&live| live != index);
        let finished = &mut self.calls[index].finished;
        let was_open = *finished == NEVER;
        *finished = now.min(*finished);
        was_open
    }

    pub(super) fn forget_calls_of(&mut self, locker: usize, now: Nanos) {
        for index in self.live.clone() {
            if self.calls[index].locker == locker {
                self.close(index, now);
            }
        }
    }

    pub(super) fn unsettle(&mut self, until: Nanos) {
        self.unsettled_until = self.unsettled_until.max(until);
    }

    pub(super) fn leave_debris(
        &mut self,
        key: Option<usize>,
        known_to: Option<usize>,
        gone: Nanos,
    ) {
        // A failed operation is tried again after a pause, and a waiter may be between two polls.
        let until = gone + SECOND;
        self.unsettle(until);
        self.debris.push(Debris {
            key,
            known_to,
            until,
        });
    }

    pub(super) fn holds(&self, call: usize, now: Nanos) -> bool {
        now < self.calls[call].ticket.deadline()
    }

    pub(super) fn is_revoked(&self, key: usize, since: Nanos) -> bool {
        self.revoked
            .iter()
            .any(|&(revoked, at)| revoked == key && at >= since)
    }

    /// The nested holds of `key` that end with `call`, outermost first.
    pub(super) fn chain(&self, call: usize, key: usize) -> Vec<usize> {
        let host = |&call: &usize| {
            let call = &self.calls[call];
            call.hosts[call.keys.iter().position(|&other| other == key)?]
        };
        let mut chain: Vec<usize> = std::iter::successors(Some(call), host).collect();
        chain.reverse();
        chain
    }

    pub(super) fn kind(&self, call: usize) -> Kind {
        self.calls[call].ask.terms.kind
    }

    /// The kinds of the distinct outermost holds that `calls` have `key` by.
    fn outermost_kinds(&self, calls: impl Iterator<Item = usize>, key: usize) -> Vec<Kind> {
        let mut roots: Vec<usize> = calls.map(|call| self.chain(call, key)[0]).collect();
        roots.sort_unstable();
        roots.dedup();
        roots.into_iter().map(|root| self.kind(root)).collect()
    }
}

fn can_coexist(kinds: &[Kind]) -> bool {
    let fits = |&kind: &Kind| kind == Kind::Read || kinds.len() <= kind.permits().into();
    kinds.iter().all(|kind| *kind == kinds[0] && fits(kind))
}

impl World<'_> {
    /// A fault lasts until `over`, and what it leaves in Redis lasts one lease longer.
    pub(super) fn disturb(&mut self, key: Option<usize>, over: Nanos) {
        self.history
            .leave_debris(key, None, over + self.plan.longest_lease());
    }

    pub(super) fn note_revocation(&mut self, key: &str) {
        self.count("revoked");
        let key = self
            .plan
            .keys
            .iter()
            .position(|name| **name == *key)
            .unwrap();
        self.history.revoked.push((key, self.now));
        // An operator need not tell the holder, who then finds out at its next renewal.
        self.disturb(Some(key), self.now);
    }

    pub(super) fn note_answer(&mut self, index: usize) {
        let call = &mut self.history.calls[index];
        call.state = State::Answered;
        let Some(tokens) = self.lockers[call.locker].machine.tokens(&call.ticket) else {
            return self.check_error(index);
        };
        let asked_at = |key| {
            tokens
                .iter()
                .find(|(name, _)| name == key)
                .map_or(self.now, |(_, token)| token.since)
        };
        call.asked_at = call.ticket.keys.iter().map(asked_at).collect();
        call.granted = Some((self.now, self.history.grants));
        self.history.grants += 1;
        self.history.holders.push(index);
        self.history.last_progress = self.history.last_progress.max(self.now);
        let (keys, kind) = (call.keys.clone(), call.ask.terms.kind);
        self.count("grant");
        if keys.len() > 1 {
            self.count("several keys");
        }
        for key in keys {
            match self.history.chain(index, key).len() {
                1 => self.check_min_holds(key, kind, Some(index)),
                _ => self.count("re-entry"),
            }
        }
        self.check_exclusion();
    }

    pub(super) fn note_entry(&mut self, index: usize) {
        let call = &self.history.calls[index];
        let (min_hold, (granted, _)) = (call.ask.terms.min_hold, call.granted.unwrap());
        if min_hold == 0 {
            return;
        }
        for (part, &key) in call.keys.iter().enumerate() {
            let certain = call.hosts[part].is_none();
            self.history.min_holds.push(MinHold {
                key,
                call: index,
                certain_until: if certain {
                    call.asked_at[part] + min_hold
                } else {
                    0
                },
                until: granted + min_hold,
            });
        }
        self.history.last_progress = self.history.last_progress.max(granted + min_hold);
        self.count("min_hold");
    }

    /// `key` has just gone to a new outermost holder: `call`, or a foreign client.
    pub(super) fn check_min_holds(&self, key: usize, kind: Kind, call: Option<usize>) {
        let history = &self.history;
        let binds = |hold: &&MinHold| {
            let holder = &history.calls[hold.call];
            let undisturbed = history.unsettled_until <= holder.began;
            let until = if undisturbed {
                hold.until.saturating_sub(self.plan.slack())
            } else {
                0
            };
            hold.key == key
                && self.now < until.max(hold.certain_until)
                && !history.is_revoked(key, holder.began)
                && !(self.plan.store == Store::Local && self.lockers[0].machine.is_closed())
        };
        let kept: Vec<usize> = history
            .min_holds
            .iter()
            .filter(binds)
            .map(|hold| hold.call)
            .collect();
        let mut kinds = history.outermost_kinds(kept.iter().copied(), key);
        kinds.push(kind);
        assert!(
            can_coexist(&kinds),
            "min_hold: key {key} went to {call:?} while kept by {kept:?}"
        );
    }

    /// A hold that has ended stays ended, so only a grant can make an overlap.
    pub(super) fn check_holders(&mut self) {
        let history = &mut self.history;
        for &index in &history.live {
            let unknown = history.holds(index, self.now) && !history.holders.contains(&index);
            assert!(
                !unknown,
                "call {index} holds its lock again, or without notice"
            );
        }
        let calls = &history.calls;
        history
            .holders
            .retain(|&index| self.now < calls[index].ticket.deadline());
        if history
            .foreign
            .iter()
            .any(|&(_, deadline)| self.now < deadline)
        {
            self.check_exclusion();
        }
        if self.plan.store == Store::Queueing {
            self.check_leases();
        }
    }

    /// A deadline that outlasts the key is a fault, even if no rival happens to come in between.
    fn check_leases(&mut self) {
        let (history, keyspace) = (&self.history, &mut self.servers[0].keyspace);
        keyspace.advance(self.now);
        for &index in &history.holders {
            let call = &history.calls[index];
            for &key in call.keys.iter().filter(|&&key| !history.is_revoked(key, 0)) {
                let left_ms = keyspace
                    .pttl(self.plan.keys[key].as_bytes())
                    .max(0)
                    .unsigned_abs();
                assert!(
                    call.ticket.deadline() <= self.now + left_ms * MILLI,
                    "lease: call {index} relies on key {key} after it expires"
                );
            }
        }
    }

    fn check_exclusion(&mut self) {
        for key in 0..self.plan.keys.len() {
            let history = &self.history;
            let holds = |&call: &usize| {
                history.holds(call, self.now) && history.calls[call].keys.contains(&key)
            };
            let holders: Vec<usize> = history.holders.iter().copied().filter(holds).collect();
            let mut kinds = history.outermost_kinds(holders.iter().copied(), key);
            let foreign = history
                .foreign
                .iter()
                .filter(|hold| hold.0 == key && self.now < hold.1);
            kinds.extend(foreign.map(|_| Kind::Write));
            assert!(
                can_coexist(&kinds),
                "exclusion: key {key} is held as {kinds:?} by {holders:?}"
            );

            // Inside one hold, two calls overlap only if one encloses the other, or if the
            // siblings that they come from both read.
            let chains: Vec<_> = holders
                .iter()
                .map(|&call| history.chain(call, key))
                .collect();
            for (index, first) in chains.iter().enumerate() {
                for second in chains[..index]
                    .iter()
                    .filter(|second| second[0] == first[0])
                {
                    let fork = first
                        .iter()
                        .zip(second)
                        .find(|(first, second)| first != second);
                    let read = fork.is_none_or(|(&one, &other)| {
                        [one, other].map(|call| history.kind(call)) == [Kind::Read; 2]
                    });
                    assert!(
                        read,
                        "exclusion: siblings {first:?} and {second:?} share key {key}"
                    );
                }
            }
            if kinds.len() > 1 {
                self.count("shared grant");
            }
        }
    }

    pub(super) fn check_fence(&self, index: usize) {
        let (history, call) = (&self.history, &self.history.calls[index]);
        assert!(i64::try_from(call.token.unwrap()).is_ok());
        for (other_index, other) in history.calls.iter().enumerate() {
            let excludes = |&key: &usize| {
                let roots = [index, other_index].map(|call| history.chain(call, key)[0]);
                other.keys.contains(&key)
                    && roots[0] != roots[1]
                    && !can_coexist(&roots.map(|root| history.kind(root)))
            };
            if other.token.is_some() && call.keys.iter().any(excludes) {
                let in_order = call.granted.cmp(&other.granted) == call.token.cmp(&other.token);
                assert!(
                    in_order,
                    "fence: calls {index} and {other_index} have their tokens out of order"
                );
            }
        }
    }
}
