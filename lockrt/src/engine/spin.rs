//! A short spin for a lone caller whose Redis is on the same machine.
//!
//! Putting a thread to sleep and waking it takes about as long as such a round trip. Where answers
//! take longer, the spin fails and is tried less and less often.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

const LIMIT: Duration = Duration::from_micros(100);
const MAX_SKIPS: u32 = 1024;

#[derive(Default)]
pub(super) struct Spin {
    /// The locker has one call, and that call awaits the store.
    lone: AtomicBool,
    /// Chances to let pass before the next spin.
    skips: AtomicU32,
    /// What `skips` is set to after a failure.
    penalty: AtomicU32,
}

impl Spin {
    pub(super) fn set_lone(&self, lone: bool) {
        if self.lone.load(Relaxed) != lone {
            self.lone.store(lone, Relaxed);
        }
    }

    /// Whether this is a moment to spin. Asking uses up a skip.
    pub(super) fn is_due(&self) -> bool {
        let skip = |skips: u32| skips.checked_sub(1);
        self.lone.load(Relaxed) && self.skips.fetch_update(Relaxed, Relaxed, skip).is_err()
    }

    pub(super) fn until(&self, done: impl Fn() -> bool) {
        let began = Instant::now();
        while !done() && self.lone.load(Relaxed) {
            if began.elapsed() > LIMIT {
                let penalty = self.penalty.load(Relaxed);
                self.skips.store(penalty, Relaxed);
                return self
                    .penalty
                    .store((2 * penalty + 1).min(MAX_SKIPS), Relaxed);
            }
            // The driver or Redis may be waiting for this very core.
            std::thread::yield_now();
        }
        self.penalty.store(self.penalty.load(Relaxed) / 2, Relaxed);
    }
}
