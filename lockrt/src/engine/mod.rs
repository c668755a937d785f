//! The machine behind a mutex, with a clock and a store.
//!
//! Callers step the machine on their own threads, so a lock passes between two local tasks without
//! waking the driver.

mod driver;
mod mailbox;
mod memory;
mod relay;
mod spin;
mod tasks;
mod waiting;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub(crate) use self::driver::Driver;
pub(crate) use self::mailbox::Input;
use self::mailbox::Mailbox;
use self::memory::Memory;
use self::relay::Relay;
use self::spin::Spin;
pub(crate) use self::waiting::Alarm;
use crate::machine::{Machine, Notice, Notices, Rules, Store};
use crate::op::{Action, FailureKind, Op, Reply};
use crate::time::{NEVER, Nanos, nanos};
use crate::{Error, telemetry};

pub(crate) struct Engine {
    pub(crate) prefix: String,
    pub(crate) timeout: Duration,
    pub(crate) store: Store,
    epoch: Instant,
    state: Padded<Mutex<State>>,
    mailbox: Mailbox,
    relay: Padded<Relay>,
    spin: Padded<Spin>,
    backing: Backing,
}

/// Keeps a value out of its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// Nothing that runs under these mutexes leaves their contents broken by a panic.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct State {
    machine: Machine,
    /// When whoever watches the machine's timers will next look at them.
    armed: Nanos,
    spare_mail: Vec<Input>,
}

/// Who sends the operations that a step gives rise to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sender {
    Driver,
    /// The caller, if nothing else is under way. Not for destructors, which may run while their
    /// thread is being torn down.
    Caller,
}

enum Backing {
    Memory(Memory),
    Redis(Driver),
}

impl Engine {
    pub(crate) fn in_memory() -> Arc<Self> {
        let epoch = tokio::time::Instant::now().into_std();
        let backing = Backing::Memory(Memory::default());
        Self::new(
            String::new(),
            Duration::from_secs(1),
            Store::Local,
            epoch,
            backing,
        )
    }

    fn new(
        prefix: String,
        timeout: Duration,
        store: Store,
        epoch: Instant,
        backing: Backing,
    ) -> Arc<Self> {
        let rules = Rules {
            store,
            timeout: nanos(timeout),
            prefix_len: prefix.len(),
        };
        let machine = Machine::new(rules, fastrand::u64(..));
        let state = Padded(Mutex::new(State {
            machine,
            armed: NEVER,
            spare_mail: Vec::new(),
        }));
        Arc::new(Self {
            prefix,
            timeout,
            store,
            epoch,
            state,
            mailbox: Mailbox::default(),
            relay: Padded::default(),
            spin: Padded::default(),
            backing,
        })
    }

    pub(crate) fn now(&self) -> Nanos {
        let now = match self.backing {
            Backing::Memory(_) => tokio::time::Instant::now().into_std(),
            Backing::Redis(_) => Instant::now(),
        };
        nanos(now.saturating_duration_since(self.epoch))
    }

    pub(crate) fn driver(&self) -> Option<&Driver> {
        match &self.backing {
            Backing::Memory(_) => None,
            Backing::Redis(driver) => Some(driver),
        }
    }

    /// The Redis key for a lock's name.
    pub(crate) fn full_key(&self, name: &str) -> Arc<str> {
        if self.prefix.is_empty() {
            name.into()
        } else {
            [&self.prefix, name].concat().into()
        }
    }

    /// A lock's name, given its Redis key.
    pub(crate) fn shown<'a>(&self, key: &'a str) -> &'a str {
        key.get(self.prefix.len()..).unwrap_or(key)
    }

    /// Gives the machine an input, and acts on what it decides.
    pub(crate) fn step<T>(&self, input: impl FnOnce(&mut Machine) -> T) -> T {
        self.step_as(Sender::Driver, input)
    }

    /// Like [`step`](Self::step), but under load the input is left for the driver to apply.
    pub(crate) fn submit(&self, sender: Sender, input: Input) {
        // A lock that passes from task to task must not wait for the driver each time.
        let input = match &input {
            Input::Release { ticket, .. } if ticket.is_awaited() => Err(input),
            _ => self.mailbox.post(input),
        };
        if let Err(input) = input {
            self.step_as(sender, |machine| input.apply(machine));
        }
    }

    fn step_as<T>(&self, sender: Sender, input: impl FnOnce(&mut Machine) -> T) -> T {
        let mut state = self.lock();
        let output = input(&mut state.machine);
        let notices = state.machine.take_notices();
        let machine = &state.machine;
        let (next, finished) = (
            machine.next_timer(),
            machine.is_closed() && machine.is_idle(),
        );
        let stirred = machine.has_ops() || next < state.armed || finished;
        let sends = sender == Sender::Caller && machine.has_ops() && machine.ops_in_flight() == 0;
        self.spin.0.set_lone(machine.has_lone_call());
        if matches!(self.backing, Backing::Memory(_)) {
            state.armed = next;
        }
        drop(state);
        let pump = &self.mailbox.pump;
        match &self.backing {
            _ if !stirred => {}
            Backing::Memory(memory) => memory.stirred.notify_waiters(),
            Backing::Redis(driver) if sends => driver.tasks.poll_after(|| pump.wake()),
            Backing::Redis(_) => pump.wake(),
        }
        self.deliver(notices);
        output
    }

    /// The clock is read under the lock, so the machine never sees time run backwards.
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.lock_without_time();
        let State {
            machine,
            spare_mail,
            ..
        } = &mut *state;
        machine.advance(self.now());
        self.mailbox.apply_all(machine, spare_mail);
        state
    }

    fn deliver(&self, notices: Notices) {
        let relays = notices.len() >= relay::WORTHWHILE && self.driver().is_some();
        let mut relayed = Vec::with_capacity(if relays { notices.len() } else { 0 });
        for (notice, ticket) in notices {
            match notice {
                Notice::Progressed if relays => relayed.push(ticket),
                Notice::Progressed => ticket.waker.wake(),
                _ => {
                    if notice == Notice::Lost {
                        ticket.waker.wake();
                        ticket.ended.notify_waiters();
                    }
                    let key = self.shown(&ticket.keys[0]);
                    telemetry::contained(|| telemetry::notice(notice, &ticket, key));
                }
            }
        }
        if relays {
            self.relay.0.wake(relayed);
        }
    }

    fn lock_without_time(&self) -> MutexGuard<'_, State> {
        locked(&self.state.0)
    }

    fn instant(&self, at: Nanos) -> Option<tokio::time::Instant> {
        let at = self
            .epoch
            .checked_add(Duration::from_nanos(at))
            .filter(|_| at != NEVER)?;
        Some(at.into())
    }

    /// Does one operation that belongs to no seat. Errors name `shown` as their key.
    pub(crate) async fn request(
        &self,
        key: Arc<str>,
        action: Action,
        shown: &str,
    ) -> Result<Reply, Error> {
        let (op, began) = (Op { key, action }, self.now());
        let mut tries = 0;
        loop {
            let reply = match &self.backing {
                Backing::Memory(memory) => Some(memory.execute(&op, began)),
                Backing::Redis(driver) => driver.request(op.clone()).await,
            };
            tries += 1;
            let has_time = tries < 3 && self.now() < began + nanos(self.timeout);
            match reply.ok_or_else(|| Error::Closed {
                key: shown.to_owned(),
            })? {
                Reply::Failed(failure) if failure.kind == FailureKind::Doubt && has_time => {}
                Reply::Failed(failure) => return Err(failure.to_error(shown)),
                reply => return Ok(reply),
            }
        }
    }

    pub(crate) fn ensure_open(&self, shown: &str) -> Result<(), Error> {
        let closed = self.lock_without_time().machine.is_closed();
        if closed {
            Err(Error::Closed {
                key: shown.to_owned(),
            })
        } else {
            Ok(())
        }
    }
}
