//! The application: workers that lock, re-enter, draw tokens, let go and give up.

use std::sync::Arc;

use super::faults::COUNTER;
use super::history::{Call, State};
use super::network::Recipient;
use super::world::World;
use crate::machine::{Notice, Progress, Store, Ticket};
use crate::op::{Action, Kind, Op, Reply};
use crate::seeds::pick;
use crate::time::NEVER;

/// The numbers are indices into the history's calls.
#[derive(Debug)]
pub(super) enum Act {
    /// A worker makes its next call.
    Work,
    /// A body makes a call.
    Nest(usize),
    /// A caller looks at its ticket.
    Wake(usize),
    /// A body ends, or a future is dropped.
    End(usize),
    Fence(usize),
    FenceReply(usize, Reply),
}

/// How far a call has come with its fencing token. The steps are those of `Lease::fence`.
#[derive(Clone, Debug, Default)]
pub(super) struct Fence {
    token: u64,
    written_back: bool,
    /// The keys and serials of the seats that have yet to be confirmed. The last is asked about.
    unconfirmed: Option<Vec<(Arc<str>, crate::op::Token)>>,
}

impl World<'_> {
    pub(super) fn act(&mut self, locker: usize, act: Act) {
        match act {
            Act::Work if self.history.calls.len() <= self.plan.calls || self.has_early_waiter() => {
                self.begin(locker, None);
            }
            Act::Nest(parent) if self.history.calls[parent].state == State::Entered => {
                self.begin(locker, Some(parent));
            }
            Act::Wake(call) => self.wake(call),
            Act::End(call) => self.end(call),
            Act::Fence(call) if self.history.holds(call, self.now) => {
                self.ask_for_fence(call, COUNTER.into(), Action::Draw { floor: 0 });
            }
            Act::FenceReply(call, reply) => self.go_on_with_fence(call, reply),
            Act::Work | Act::Nest(_) | Act::Fence(_) => {}
        }
    }

    fn begin(&mut self, locker: usize, parent: Option<usize>) {
        let mut keys = self.plan.choose_keys(&mut self.rng);
        let mut ask = self.plan.choose_ask(&mut self.rng);
        let calls = &self.history.calls;
        if let Some(outer) = parent.map(|parent| &calls[parent].keys) {
            match self.rng.u8(..4) {
                0 => keys.clone_from(outer),
                1 => keys = vec![pick(&mut self.rng, outer)],
                2 => keys.push(pick(&mut self.rng, outer)),
                _ => {}
            }
        }
        keys.sort_unstable();
        keys.dedup();
        ask.terms.fixed &= keys.len() == 1;
        let host_of = |key: &usize| {
            let mut chain = std::iter::successors(parent, |&call| calls[call].parent);
            chain.find(|&call| calls[call].keys.contains(key))
        };
        let hosts: Vec<Option<usize>> = keys.iter().map(host_of).collect();
        // The API refuses these before the machine hears of them.
        let kind = ask.terms.kind;
        let clashes = |outer: Kind| {
            outer.permits() != kind.permits() || (outer, kind) == (Kind::Read, Kind::Write)
        };
        if hosts
            .iter()
            .flatten()
            .any(|&host| clashes(calls[host].ask.terms.kind))
        {
            return;
        }
        if !self.faults_go_on() {
            // These calls only keep the pressure on, and short ones do that best.
            ask.terms.min_hold = 0;
        }

        let ticket_of = |host: &Option<usize>| host.map(|host| calls[host].ticket.clone());
        let outer: Vec<_> = hosts.iter().map(ticket_of).collect();
        let names = keys.iter().map(|&key| self.plan.keys[key].clone());
        let ticket = Ticket::new(names.collect(), kind, "simulated", None);
        let index = calls.len();
        self.trace(format_args!(
            "  call {index}: keys {keys:?} within {hosts:?}, {:?}, wait {}, retries {}, max_hold {}",
            ask.terms, ask.wait, ask.retries, ask.max_hold
        ));
        let id = self.lockers[locker]
            .machine
            .begin(ticket.clone(), ask, &outer);
        self.history.open(Call {
            locker,
            id,
            ticket,
            ask,
            keys,
            parent,
            hosts,
            state: State::Asking,
            began: self.now,
            granted: None,
            asked_at: Vec::new(),
            finished: NEVER,
            fence: Fence::default(),
            token: None,
        });
        self.check_re_entry(index);
        if self.chance(self.plan.cancelled) {
            let limit = pick(
                &mut self.rng,
                &[6 * self.plan.latency, 2 * self.plan.longest_hold],
            );
            self.act_within(limit, locker, Act::End(index));
        }
        self.plan_fault();
    }

    pub(super) fn notice(&mut self, notice: Notice, ticket: &Arc<Ticket>) {
        let mut calls = self.history.calls.iter();
        let index = calls
            .rposition(|call| Arc::ptr_eq(&call.ticket, ticket))
            .unwrap();
        self.trace(format_args!(
            "  call {index}: {notice:?}, deadline {}, {:?}",
            ticket.deadline(),
            ticket.trouble()
        ));
        let call = &self.history.calls[index];
        let (locker, state) = (call.locker, call.state);
        match notice {
            Notice::Progressed if ticket.has_reached(Progress::Finished) => self.finish(index),
            Notice::Progressed | Notice::Lost if state == State::Asking => {
                self.note_answer(index);
                self.act_within(self.plan.latency, locker, Act::Wake(index));
            }
            Notice::Lost | Notice::LostUnnoticed => {
                self.count("lost");
                self.check_error(index);
                // The others run on, as with `on_lost = "finish"`.
                if self.rng.bool() {
                    self.act_within(self.plan.latency, locker, Act::End(index));
                }
            }
            _ => {}
        }
    }

    fn wake(&mut self, index: usize) {
        let call = &mut self.history.calls[index];
        if call.state != State::Answered {
            return;
        }
        if self.now >= call.ticket.deadline() {
            return self.end(index);
        }
        call.state = State::Entered;
        let (locker, nested) = (call.locker, call.parent.is_some());
        self.note_entry(index);
        let hold = match self.faults_go_on() {
            true => self.plan.longest_hold,
            false => self.plan.longest_hold.min(20 * self.plan.latency),
        };
        self.act_within(hold, locker, Act::End(index));
        if self.chance(self.plan.fenced) {
            self.act_within(hold / 2, locker, Act::Fence(index));
        }
        for _ in 0..if nested { 1 } else { 3 } {
            if self.faults_go_on() && self.chance(self.plan.nested) {
                self.act_within(hold / 4, locker, Act::Nest(index));
            }
        }
    }

    /// The body is dropped first, and with it the calls that it made.
    fn end(&mut self, index: usize) {
        let state = self.history.calls[index].state;
        if matches!(state, State::Releasing { .. }) {
            return;
        }
        for inner in self.history.live.clone() {
            if self.history.calls[inner].parent == Some(index) {
                self.end(inner);
            }
        }
        if state == State::Asking {
            self.count("cancelled");
        }
        let (call, entered) = (&self.history.calls[index], state == State::Entered);
        let terms = call.ask.terms;
        if !entered && call.parent.is_some() && terms.kind == Kind::Read && terms.min_hold > 0 {
            // Of sibling readers that were granted together, only the last can take `min_hold` back.
            self.disturb(None, self.now);
        }
        let call = &mut self.history.calls[index];
        call.state = State::Releasing { entered };
        self.lockers[call.locker].machine.release(call.id, entered);
    }

    fn finish(&mut self, index: usize) {
        if !self.history.close(index, self.now) {
            return;
        }
        let call = &self.history.calls[index];
        if call.parent.is_none() && !self.lockers[call.locker].machine.is_closed() {
            self.act_within(self.plan.longest_rest, call.locker, Act::Work);
        }
    }

    fn ask_for_fence(&mut self, call: usize, key: Arc<str>, action: Action) {
        let job = (Op { key, action }, Recipient::Fence(call));
        self.submit(self.history.calls[call].locker, vec![job]);
    }

    fn go_on_with_fence(&mut self, index: usize, reply: Reply) {
        let call = &mut self.history.calls[index];
        let (fence, machine) = (&mut call.fence, &mut self.lockers[call.locker].machine);
        let confirmed = fence.unconfirmed.as_mut().and_then(Vec::pop);
        match (reply, confirmed) {
            (Reply::Number(floor), _) if !fence.written_back => {
                (fence.token, fence.written_back) = (floor, true);
                if self.plan.store == Store::Voting {
                    return self.ask_for_fence(index, COUNTER.into(), Action::Draw { floor });
                }
                fence.unconfirmed = machine.tokens(&call.ticket);
            }
            (Reply::Number(_), _) => fence.unconfirmed = machine.tokens(&call.ticket),
            (Reply::Held { .. }, _) => {}
            (Reply::Gone, Some((key, token))) => return machine.handle_gone(key, token.serial),
            _ => return,
        }
        match fence
            .unconfirmed
            .as_ref()
            .map(|seats| seats.last().cloned())
        {
            Some(Some((key, token))) => self.ask_for_fence(index, key, Action::Check { token }),
            Some(None) if self.now < call.ticket.deadline() => {
                call.token = Some(fence.token);
                self.count("fence");
                self.check_fence(index);
            }
            _ => {}
        }
    }
}
