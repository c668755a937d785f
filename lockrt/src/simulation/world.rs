//! The virtual clock, and the lockers that live by it.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::time::Duration;

use fastrand::Rng;

use super::callers::Act;
use super::history::History;
use super::network::{Network, Traffic};
use super::plan::{Fault, PREFIX, Plan, span};
use super::server::Server;
use crate::backend::wire::Wire;
use crate::machine::{Machine, Rules, Store};
use crate::seeds::Counts;
use crate::seeds::REPLAY;
use crate::time::{MILLI, NEVER, Nanos, SECOND};

/// Far more than any schedule needs.
const MAX_STEPS: u32 = 2_000_000;

pub(super) struct World<'a> {
    pub(super) plan: Plan,
    pub(super) rng: Rng,
    pub(super) now: Nanos,
    pub(super) lockers: Vec<Locker>,
    pub(super) servers: Vec<Server>,
    pub(super) network: Network,
    pub(super) history: History,
    /// By time, and then in the order of scheduling.
    events: BTreeMap<(Nanos, u64), Event>,
    scheduled: u64,
    counts: &'a mut Counts,
}

pub(super) struct Locker {
    pub(super) machine: Machine,
    pub(super) wire: Wire,
    pub(super) channel: String,
    pub(super) subscribed: bool,
    /// `NEVER` after a crash.
    pub(super) frozen_until: Nanos,
    /// For each server.
    pub(super) cut_off_until: Vec<Nanos>,
    /// The driver has been woken and has yet to take the machine's operations.
    woken: bool,
}

#[derive(Debug)]
pub(super) enum Event {
    /// Happens in a locker's process, and so waits while that is frozen.
    In(usize, Input),
    Traffic(Traffic),
    Fault(Fault),
    ForeignRelease {
        key: usize,
        hold: usize,
    },
}

#[derive(Debug)]
pub(super) enum Input {
    Timer,
    Pump,
    Act(Act),
    Traffic(Traffic),
    Reconnect,
    Subscription(bool),
}

impl<'a> World<'a> {
    pub(super) fn new(store: Store, seed: u64, counts: &'a mut Counts) -> Self {
        let mut rng = Rng::with_seed(seed);
        let plan = Plan::new(store, &mut rng);
        let server = |_| {
            let mut server = Server::default();
            let keyspace = &mut server.keyspace;
            keyspace.skew = rng.u64(..5 * SECOND);
            keyspace
                .denied
                .extend((!plan.may_publish).then_some(&b"PUBLISH"[..]));
            keyspace
                .denied
                .extend((!plan.may_read_time).then_some(&b"TIME"[..]));
            server
        };
        Self {
            servers: (0..plan.servers).map(server).collect(),
            plan,
            rng,
            now: 0,
            lockers: Vec::new(),
            network: Network::default(),
            history: History::default(),
            events: BTreeMap::new(),
            scheduled: 0,
            counts,
        }
    }

    pub(super) fn run(mut self) {
        self.trace(format_args!("{:?}", self.plan));
        for _ in 0..self.plan.lockers {
            self.start_locker();
        }
        for _ in 0..MAX_STEPS {
            let Some((at, event)) = self.next_event() else {
                return self.check_end();
            };
            self.check_progress(at);
            self.now = at;
            self.dispatch(event);
            self.check_holders();
            self.check_leftovers();
        }
        panic!("the schedule does not come to rest");
    }

    pub(super) fn start_locker(&mut self) {
        let rules = Rules {
            store: self.plan.store,
            timeout: self.plan.timeout,
            prefix_len: PREFIX.len(),
        };
        let index = self.lockers.len();
        let wire = Wire::new(index as u64, "1 host app".into(), PREFIX, Duration::ZERO);
        let mut machine = Machine::new(rules, self.rng.u64(..));
        machine.set_listening(self.plan.subscribed);
        self.lockers.push(Locker {
            machine,
            channel: wire.channel(),
            wire,
            subscribed: self.plan.subscribed,
            frozen_until: 0,
            cut_off_until: vec![0; self.plan.servers],
            woken: false,
        });
        for _ in 0..self.plan.workers {
            self.act_within(self.plan.longest_rest, index, Act::Work);
        }
    }

    fn next_event(&mut self) -> Option<(Nanos, Event)> {
        let timers = self.lockers.iter().enumerate().map(|(index, locker)| {
            let due = locker.machine.next_timer().max(locker.frozen_until);
            (due.max(self.now), index)
        });
        let (due, locker) = timers.min()?;
        match self.events.first_entry() {
            Some(first) if first.key().0 <= due => Some((first.key().0, first.remove())),
            _ => (due != NEVER).then_some((due, Event::In(locker, Input::Timer))),
        }
    }

    fn dispatch(&mut self, event: Event) {
        if let Event::In(locker, _) = event {
            match self.lockers[locker].frozen_until {
                NEVER => return,
                thaw if thaw > self.now => return self.schedule(thaw - self.now, event),
                _ => {}
            }
        }
        self.trace(format_args!("{event:?}"));
        match event {
            Event::In(locker, input) => self.step(locker, input),
            Event::Traffic(traffic) => self.carry(traffic),
            Event::Fault(fault) => self.inject(fault),
            Event::ForeignRelease { key, hold } => self.release_foreign(key, hold),
        }
    }

    /// One use of a machine, as the engine makes it.
    pub(super) fn step(&mut self, index: usize, input: Input) {
        let locker = &mut self.lockers[index];
        locker.machine.advance(self.now);
        match input {
            Input::Timer => {}
            Input::Pump => {
                locker.woken = false;
                self.pump(index);
            }
            Input::Act(act) => self.act(index, act),
            Input::Traffic(traffic) => self.carry(traffic),
            Input::Reconnect => locker.machine.handle_reconnect(),
            Input::Subscription(subscribed) => {
                locker.subscribed = subscribed;
                locker.machine.set_listening(subscribed);
            }
        }
        for (notice, ticket) in self.lockers[index].machine.take_notices() {
            self.notice(notice, &ticket);
        }
        let locker = &mut self.lockers[index];
        if locker.machine.has_ops() && !std::mem::replace(&mut locker.woken, true) {
            let delay = span(&mut self.rng, self.plan.latency);
            self.schedule(delay, Event::In(index, Input::Pump));
        }
    }

    pub(super) fn schedule(&mut self, delay: Nanos, event: Event) {
        self.scheduled += 1;
        self.events
            .insert((self.now + delay, self.scheduled), event);
    }

    pub(super) fn has_traffic(&self) -> bool {
        let is_traffic =
            |event: &Event| matches!(event, Event::Traffic(_) | Event::In(_, Input::Traffic(_)));
        self.events.values().any(is_traffic)
    }

    pub(super) fn act_within(&mut self, limit: Nanos, locker: usize, act: Act) {
        let delay = span(&mut self.rng, limit);
        self.schedule(delay, Event::In(locker, Input::Act(act)));
    }

    pub(super) fn chance(&mut self, share: f32) -> bool {
        self.rng.f32() < share
    }

    pub(super) fn count(&mut self, what: &'static str) {
        self.trace(format_args!("  ({what})"));
        *self.counts.entry(what).or_default() += 1;
    }

    pub(super) fn trace(&self, line: Arguments<'_>) {
        if REPLAY.is_some() {
            println!("{:>6}.{:06} ms  {line}", self.now / MILLI, self.now % MILLI);
        }
    }
}
