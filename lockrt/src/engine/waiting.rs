//! How callers wait for the machine. In memory, they also run its timers meanwhile.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

use super::{Backing, Engine};
use crate::machine::{Progress, Ticket};

/// Runs an in-memory machine's timers for as long as it is polled. A driver needs no such help.
#[derive(Default)]
pub(crate) struct Alarm(Option<Mutex<BoxFuture<'static, ()>>>);

impl Engine {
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
