//! Events, spans and metrics about calls. Metrics are labelled by key template, never by key.

use tracing::Span;

use crate::Error;
use crate::machine::{Notice, Ticket};
use crate::time::Nanos;

/// For events on the driver's thread. A subscriber can panic, as `fmt` does on a closed pipe, and
/// that must not end renewals.
pub(crate) fn contained(report: impl FnOnce()) {
    drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(
        report,
    )));
}

/// A `tracing` event at the given level, [`contained`].
macro_rules! log {
    ($level:ident, $($event:tt)*) => {
        $crate::telemetry::contained(|| tracing::$level!(target: "lockrt", $($event)*))
    };
}
pub(crate) use log;

pub(crate) fn wait_span(key: &str) -> Span {
    tracing::debug_span!(target: "lockrt", "lock.wait", ?key)
}

/// Returns the span that covers the hold.
pub(crate) fn granted(ticket: &Ticket, key: &str, waited: Nanos) -> Span {
    tracing::debug!(target: "lockrt", ?key, waited = ?std::time::Duration::from_nanos(waited), "lock granted");
    record("lockrt_wait_seconds", ticket, waited);
    tracing::debug_span!(target: "lockrt", "lock.hold", ?key)
}

pub(crate) fn refused(ticket: &Ticket, error: &Error, waited: Nanos) {
    tracing::debug!(target: "lockrt", label = ticket.label, %error, "lock refused");
    record("lockrt_wait_seconds", ticket, waited);
    match error {
        Error::Busy { .. } => count("lockrt_busy_total", ticket),
        Error::Unavailable { .. } => count("lockrt_unavailable_total", ticket),
        _ => {}
    }
}

pub(crate) fn released(ticket: &Ticket, held: impl FnOnce() -> Nanos) {
    if cfg!(feature = "metrics") {
        record("lockrt_hold_seconds", ticket, held());
    }
}

pub(crate) fn notice(notice: Notice, ticket: &Ticket, key: &str) {
    let error = || ticket.trouble().map(tracing::field::display);
    match notice {
        Notice::Progressed => {}
        Notice::Lost => {
            tracing::warn!(target: "lockrt", ?key, error = error(), "lock lost");
            count("lockrt_lost_total", ticket);
        }
        Notice::LostUnnoticed => {
            tracing::error!(target: "lockrt", ?key, error = error(), "lock was lost before its release");
            count("lockrt_lost_total", ticket);
        }
        Notice::RenewalFailed => {
            tracing::debug!(target: "lockrt", ?key, "renewal failed, and will be tried again");
            count("lockrt_renewal_failures_total", ticket);
        }
        Notice::Overran => count("lockrt_overruns_total", ticket),
    }
}

/// A body that ran to its end, although its hold did not last that long.
pub(crate) fn finished_without_lock(key: &str) {
    tracing::error!(target: "lockrt", ?key, "lock was lost before its release, and the body ran on");
}

#[cfg(feature = "metrics")]
fn count(name: &'static str, ticket: &Ticket) {
    metrics::counter!(name, "key" => ticket.label).increment(1);
}

#[cfg(feature = "metrics")]
fn record(name: &'static str, ticket: &Ticket, span: Nanos) {
    metrics::histogram!(name, "key" => ticket.label).record(std::time::Duration::from_nanos(span));
}

#[cfg(not(feature = "metrics"))]
fn count(_: &'static str, _: &Ticket) {}

#[cfg(not(feature = "metrics"))]
fn record(_: &'static str, _: &Ticket, _: Nanos) {}
