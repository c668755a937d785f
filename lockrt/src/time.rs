//! Time as plain numbers, so that decisions can be made without a clock.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// A span of time, or a moment counted from the locker's start on a monotonic clock.
pub(crate) type Nanos = u64;

pub(crate) const MILLI: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000 * MILLI;
pub(crate) const NEVER: Nanos = Nanos::MAX;

pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}

/// Rounds up, so that Redis never keeps a lease for less than the client counts on.
pub(crate) fn millis(span: Nanos) -> u64 {
    span.div_ceil(MILLI)
}

/// The pause before try number `attempt + 1`: it doubles from `first` up to `limit`, and jitter
/// then adds up to as much again.
pub(crate) fn backoff(first: Nanos, limit: Nanos, attempt: u32, seed: u64) -> Nanos {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_nanos(first.min(limit)))
        .with_max_delay(Duration::from_nanos(limit))
        .with_jitter()
        .with_jitter_seed(seed)
        .without_max_times()
        .build()
        .nth(attempt.min(32) as usize)
        .map_or(limit, nanos)
}
