//! Judges a recorded history of lock holders. It is a package of its own so that it cannot share
//! code with the lock that it judges.

mod exclusion;
mod fencing;
mod history;
mod progress;
#[cfg(test)]
mod tests;

pub use exclusion::{Exclusion, check_exclusion};
pub use fencing::check_fencing;
pub use history::{Access, Fault, Hold, MILLI, Nanos, SECOND, Wipe, Write, now};
pub use progress::{Expected, PROGRESS_LIMIT, check_progress};

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which promise it is.
    pub rule: Rule,
    /// When it was broken.
    pub at: Nanos,
    /// Who broke it, and how.
    pub detail: String,
}

/// The ways in which a history can be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// An exclusive holder ran beside another holder.
    Overlap,
    /// More holders ran than there are permits.
    ExcessPermits,
    /// The store accepted a write after one from a later holder.
    StaleWrite,
    /// A later holder's fencing token was not larger.
    TokenOrder,
    /// A worker or a key got no grant in time after a fault.
    NoProgress,
}
