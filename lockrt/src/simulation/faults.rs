//! What befalls whole processes, links and servers, and the other clients of the same keys.

use super::keyspace::Answer;
use super::network::Recipient;
use super::plan::{Fault, span};
use super::world::{Event, Input, World};
use crate::machine::Store;
use crate::op::{Action, Kind, Op};
use crate::seeds::pick;
use crate::time::{MILLI, NEVER, SECOND};

pub(super) const COUNTER: &str = "shop:lockrt:fence";

impl World<'_> {
    /// Faults end with the planned calls, after which everyone who waits must be served.
    pub(super) fn faults_go_on(&self) -> bool {
        self.history.calls.len() <= self.plan.calls && self.now < 20 * SECOND
    }

    pub(super) fn plan_fault(&mut self) {
        if self.faults_go_on() && !self.plan.faults.is_empty() && self.chance(self.plan.fault_rate)
        {
            let fault = pick(&mut self.rng, &self.plan.faults);
            let limit = pick(
                &mut self.rng,
                &[6 * self.plan.latency, self.plan.longest_hold],
            );
            let delay = span(&mut self.rng, limit);
            self.schedule(delay, Event::Fault(fault));
        }
    }

    pub(super) fn inject(&mut self, fault: Fault) {
        let running = |&index: &usize| {
            let locker = &self.lockers[index];
            locker.frozen_until <= self.now && !locker.machine.is_closed()
        };
        let running: Vec<usize> = (0..self.lockers.len()).filter(running).collect();
        let Some(locker) = self.rng.choice(running) else {
            return;
        };
        let (key, lasts) = (
            self.rng.usize(..self.plan.keys.len()),
            span(&mut self.rng, 3 * SECOND),
        );
        self.trace(format_args!(
            "  locker {locker} or key {key}, for {lasts} ns"
        ));
        match fault {
            Fault::Crash => {
                self.count("crash");
                self.lockers[locker].frozen_until = NEVER;
                self.history.forget_calls_of(locker, self.now);
                self.disturb(None, self.now + self.plan.timeout);
                self.start_locker();
            }
            Fault::Pause => {
                self.count("pause");
                self.lockers[locker].frozen_until = self.now + lasts;
                self.disturb(None, self.now + lasts);
            }
            Fault::Shutdown => {
                self.count("shutdown");
                let machine = &mut self.lockers[locker].machine;
                machine.advance(self.now);
                machine.close();
                self.step(locker, Input::Timer);
                if self.plan.store != Store::Local {
                    self.start_locker();
                }
            }
            Fault::Outage => {
                self.count("outage");
                for until in &mut self.lockers[locker].cut_off_until {
                    if self.rng.u8(..3) > 0 {
                        *until = (self.now + lasts).max(*until);
                    }
                }
                self.schedule(lasts, Event::In(locker, Input::Reconnect));
            }
            Fault::Unsubscribe if self.plan.subscribed => {
                self.count("unsubscribed");
                self.step(locker, Input::Subscription(false));
                self.schedule(lasts, Event::In(locker, Input::Subscription(true)));
                self.history.unsettle(self.now + lasts);
            }
            Fault::ScriptFlush => self
                .servers
                .iter_mut()
                .for_each(|server| server.cached.clear()),
            // Tokens then rest on the clock alone: one clock, read to the microsecond.
            Fault::CounterLoss if self.servers.len() == 1 && self.plan.may_read_time => {
                self.servers[0].keyspace.entries.remove(COUNTER.as_bytes());
            }
            Fault::Revocation => {
                let (key, action) = (self.plan.keys[key].clone(), Action::Revoke);
                self.submit(locker, vec![(Op { key, action }, Recipient::Nobody)]);
            }
            Fault::ForeignClient => self.acquire_foreign(key),
            Fault::Unsubscribe | Fault::CounterLoss => {}
        }
    }

    /// Another library's lock: `SET NX PX` on every server, and held if most of them agree.
    fn acquire_foreign(&mut self, key: usize) {
        let (hold, ttl_ms) = (self.history.foreign.len(), self.rng.u64(20..1000));
        let (name, token, ttl) = (
            self.plan.keys[key].as_bytes(),
            hold.to_string(),
            ttl_ms.to_string(),
        );
        let mut votes = 0;
        for server in &mut self.servers {
            server.keyspace.advance(self.now);
            let set = [b"SET", name, token.as_bytes(), b"NX", b"PX", ttl.as_bytes()];
            votes += usize::from(server.keyspace.execute(&set) == Ok(Answer::Okay));
        }
        let (held, ends) = (2 * votes > self.servers.len(), self.now + ttl_ms * MILLI);
        self.history
            .foreign
            .push((key, if held { ends } else { 0 }));
        if held {
            self.count("foreign hold");
            self.check_min_holds(key, Kind::Write, None);
        }
        if votes > 0 {
            self.history.leave_debris(Some(key), None, ends);
            let delay = span(&mut self.rng, 2 * ttl_ms * MILLI);
            self.schedule(delay, Event::ForeignRelease { key, hold });
        }
    }

    pub(super) fn release_foreign(&mut self, key: usize, hold: usize) {
        self.history.foreign[hold].1 = 0;
        let name = self.plan.keys[key].as_bytes();
        for server in &mut self.servers {
            server.keyspace.advance(self.now);
            if server.keyspace.execute(&[b"GET", name]) == Ok(Answer::Text(hold.to_string().into()))
            {
                server.keyspace.entries.remove(name);
            }
        }
    }
}
