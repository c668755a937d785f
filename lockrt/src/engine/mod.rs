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

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;

pub(crate) use self::driver::Driver;
pub(crate) use self::mailbox::Input;
use self::mailbox::Mailbox;
use self::memory::Memory;
use self::relay::Relay;
use self::spin::Spin;
use crate::machine::{Machine, Notice, Notices, Progress, Rules, Store, Ticket};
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

/// Runs an in-memory machine's timers for as long as it is polled. A driver needs no such help.
#[derive(Default)]
pub(crate) struct Alarm(Option<Mutex<BoxFuture<'static, ()>>>);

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
            if relays && notice == Notice::Progressed {
                relayed.push(ticket);
                continue;
            }
            if matches!(notice, Notice::Progressed | Notice::Lost) {
                ticket.waker.wake();
            }
            if notice == Notice::Lost {
                ticket.ended.notify_waiters();
            }
            telemetry::notice(notice, &ticket, self.shown(&ticket.keys[0]));
        }
        if relays {
            relayed.reverse();
            self.relay.0.wake(relayed);
        }
    }

    /// Waits for a call to be granted or refused.
    pub(crate) async fn answered(self: &Arc<Self>, ticket: &Ticket) {
        if self.spin.0.is_due() {
            // Other tasks get to make their calls first, or none would ever find company.
            tokio::task::yield_now().await;
            self.spin.0.until(|| ticket.has_reached(Progress::Answered));
        }
        self.watch(poll_fn(|cx| {
            self.poll_progress(ticket, Progress::Answered, cx)
        }))
        .await;
    }

    pub(crate) fn spin_for_release(&self, ticket: &Ticket) {
        if self.spin.0.is_due() {
            self.spin.0.until(|| ticket.has_reached(Progress::Finished));
        }
    }

    pub(crate) fn poll_progress(
        &self,
        ticket: &Ticket,
        progress: Progress,
        cx: &Context<'_>,
    ) -> Poll<()> {
        self.relay.0.pass_on();
        if !ticket.has_reached(progress) {
            ticket.waker.register(cx.waker());
        }
        if ticket.has_reached(progress) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Awaits something that the machine's timers may bring about.
    pub(crate) async fn watch<T>(self: &Arc<Self>, future: impl Future<Output = T>) -> T {
        let mut future = std::pin::pin!(future);
        let mut alarm = Alarm::default();
        poll_fn(|cx| {
            let poll = future.as_mut().poll(cx);
            if poll.is_pending() {
                self.poll_alarm(&mut alarm, cx);
            }
            poll
        })
        .await
    }

    pub(crate) fn poll_alarm(self: &Arc<Self>, alarm: &mut Alarm, cx: &mut Context<'_>) {
        if matches!(self.backing, Backing::Memory(_)) {
            let alarm = alarm
                .0
                .get_or_insert_with(|| Mutex::new(Box::pin(self.clone().run_timers())));
            let _ = alarm
                .get_mut()
                .unwrap_or_else(PoisonError::into_inner)
                .as_mut()
                .poll(cx);
        }
    }

    async fn run_timers(self: Arc<Self>) {
        let Backing::Memory(memory) = &self.backing else {
            return;
        };
        loop {
            // A step that stirs the machine must not wake the one who makes it.
            self.step(|_| ());
            let stirred = memory.stirred.notified();
            let next = self.lock_without_time().armed;
            match self.instant(next) {
                Some(next) => drop(tokio::time::timeout_at(next, stirred).await),
                None => stirred.await,
            }
        }
    }

    fn lock_without_time(&self) -> MutexGuard<'_, State> {
        self.state.0.lock().unwrap_or_else(PoisonError::into_inner)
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

    /// Resolves once a closed machine has nothing left to do.
    pub(crate) async fn finished(self: &Arc<Self>) {
        match &self.backing {
            Backing::Redis(driver) => driver.stopped().await,
            Backing::Memory(memory) => {
                let all_released = async {
                    loop {
                        let stirred = memory.stirred.notified();
                        if self.lock_without_time().machine.is_idle() {
                            break;
                        }
                        stirred.await;
                    }
                };
                self.watch(all_released).await;
            }
        }
    }
}
