//! Counting who is inside a locked section.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::{Duration, sleep};

#[derive(Default)]
pub(crate) struct Gauge {
    inside: AtomicUsize,
    peak: AtomicUsize,
    visits: AtomicUsize,
}

impl Gauge {
    /// Stays inside across an await, which gives anyone else the chance to overlap.
    pub(crate) async fn visit(&self) {
        self.visits.fetch_add(1, SeqCst);
        self.peak
            .fetch_max(self.inside.fetch_add(1, SeqCst) + 1, SeqCst);
        sleep(Duration::from_millis(1)).await;
        self.inside.fetch_sub(1, SeqCst);
    }

    pub(crate) fn inside(&self) -> usize {
        self.inside.load(SeqCst)
    }

    /// The most that were ever inside together.
    pub(crate) fn peak(&self) -> usize {
        self.peak.load(SeqCst)
    }

    pub(crate) fn visits(&self) -> usize {
        self.visits.load(SeqCst)
    }
}
