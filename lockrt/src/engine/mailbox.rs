//! Inputs that callers leave for a busy driver.
//!
//! Under load the machine's memory is best kept in one core's cache, so callers post their inputs
//! instead of stepping it. Whoever locks the machine applies the mail first, which keeps the order.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::task::AtomicWaker;

use super::Padded;
use crate::engine::locked;
use crate::machine::{Ask, Machine, Ticket};

pub(crate) enum Input {
    Begin(Arc<Ticket>, Ask),
    Release { ticket: Arc<Ticket>, entered: bool },
}

impl Input {
    pub(super) fn apply(self, machine: &mut Machine) {
        match self {
            Self::Begin(ticket, ask) => drop(machine.begin(ticket, ask, &[])),
            Self::Release { ticket, entered } => machine.release(ticket.call(), entered),
        }
    }
}

#[derive(Default)]
pub(super) struct Mailbox {
    /// Whether posting pays at present.
    wanted: Padded<AtomicBool>,
    inputs: Mutex<Inputs>,
    filled: AtomicBool,
    /// Whoever sends the machine's operations.
    pub(super) pump: AtomicWaker,
}

#[derive(Default)]
struct Inputs {
    list: Vec<Input>,
    /// Nobody is left to collect.
    closed: bool,
}

impl Mailbox {
    pub(super) fn set_wanted(&self, wanted: bool) {
        if self.wanted.0.load(Relaxed) != wanted {
            self.wanted.0.store(wanted, Relaxed);
        }
    }

    /// Gives the input back if the caller should apply it.
    pub(super) fn post(&self, input: Input) -> Result<(), Input> {
        if !self.wanted.0.load(Relaxed) {
            return Err(input);
        }
        let mut inputs = self.inputs();
        if inputs.closed {
            return Err(input);
        }
        inputs.list.push(input);
        if inputs.list.len() == 1 {
            self.filled.store(true, Release);
            drop(inputs);
            self.pump.wake();
        }
        Ok(())
    }

    /// `spare` is an empty list that lends its capacity.
    pub(super) fn apply_all(&self, machine: &mut Machine, spare: &mut Vec<Input>) {
        if self.filled.load(Acquire) {
            let mut inputs = self.inputs();
            std::mem::swap(&mut inputs.list, spare);
            self.filled.store(false, Release);
            drop(inputs);
            spare.drain(..).for_each(|input| input.apply(machine));
            spare.shrink_to(1024);
        }
    }

    pub(super) fn close(&self) {
        self.inputs().closed = true;
    }

    fn inputs(&self) -> MutexGuard<'_, Inputs> {
        locked(&self.inputs)
    }
}
