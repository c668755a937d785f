//! Records when a body really ran, without asking lockrt.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use checker::{Hold, MILLI, Nanos, now};

use crate::journal;

/// How often a long body shows that it still runs.
const STEP: Duration = Duration::from_millis(10);

thread_local! {
    static WOKE: Cell<Nanos> = const { Cell::new(0) };
}

/// Reads the clock before each poll of `task`, and so before lockrt decides to resume a body in it.
pub(super) async fn note_wakeups(task: impl Future<Output = ()>) {
    let mut task = pin!(task);
    poll_fn(|context| {
        WOKE.set(now());
        task.as_mut().poll(context)
    })
    .await;
}

/// Lives in a locked body, and writes the end of the hold to the journal when it is dropped.
pub(super) struct Witness<'a> {
    journal: &'a journal::Writer,
    pub(super) hold: Hold,
}

impl<'a> Witness<'a> {
    pub(super) fn enter(journal: &'a journal::Writer, kind: &str, mut hold: Hold) -> Self {
        hold.start = now();
        let mut witness = Self { journal, hold };
        witness.step();
        journal.enter(kind, &witness.hold);
        witness
    }

    /// Notes that the body is running now.
    pub(super) fn step(&mut self) {
        (self.hold.resumed, self.hold.end) = (WOKE.get(), now());
    }

    /// Runs for `millis`, with one await at least, or until `may_go_on` says no.
    pub(super) async fn work(&mut self, millis: u64, may_go_on: impl Fn() -> bool) {
        let until = now() + millis * MILLI;
        loop {
            match until.saturating_sub(now()) {
                0 => tokio::task::yield_now().await,
                left => tokio::time::sleep(STEP.min(Duration::from_nanos(left))).await,
            }
            if !may_go_on() {
                return;
            }
            self.step();
            if self.hold.end >= until {
                return;
            }
        }
    }
}

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        self.journal.leave(&self.hold);
    }
}
