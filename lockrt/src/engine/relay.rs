//! Wakes many callers by waking one, who wakes the rest.
//!
//! A wake-up from outside a runtime takes a lock and often a system call, and a worker that shares
//! the driver's core interrupts it for each one. From inside, it is a push onto a local queue.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::locked;
use crate::machine::Ticket;

/// Fewer callers than this are woken faster one by one.
pub(super) const WORTHWHILE: usize = 12;
/// The first caller may be on a blocked runtime, so the driver steps in after this long.
const PATIENCE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Relay {
    tickets: Mutex<Vec<Arc<Ticket>>>,
    filled: AtomicBool,
    started: Notify,
}

impl Relay {
    pub(super) fn wake(&self, tickets: Vec<Arc<Ticket>>) {
        let mut tickets = tickets.into_iter();
        // A caller without a waker is running, and will see its news by itself.
        let first = tickets.find_map(|ticket| ticket.waker.take());
        if tickets.len() > 0 {
            let mut waiting = locked(&self.tickets);
            waiting.extend(tickets);
            self.filled.store(true, Release);
            drop(waiting);
            self.started.notify_one();
        }
        if let Some(first) = first {
            first.wake();
        }
    }

    pub(super) fn pass_on(&self) {
        if self.filled.load(Acquire) {
            let mut waiting = locked(&self.tickets);
            self.filled.store(false, Release);
            let tickets = std::mem::take(&mut *waiting);
            drop(waiting);
            tickets.iter().for_each(|ticket| ticket.waker.wake());
        }
    }

    /// The driver's part.
    pub(super) async fn back_up(&self) {
        loop {
            self.started.notified().await;
            tokio::time::sleep(PATIENCE).await;
            self.pass_on();
        }
    }
}
