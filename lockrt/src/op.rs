//! The seam between deciding and doing: what can be asked of a store, and what it can answer.
//!
//! Every operation names one key, and is safe to repeat and to reorder.

use std::borrow::Borrow;
use std::sync::Arc;

use crate::Error;
use crate::time::Nanos;

#[derive(Clone, Debug)]
pub(crate) struct Op {
    /// The Redis key, prefix included.
    pub(crate) key: Arc<str>,
    pub(crate) action: Action,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// Takes the lock, claims it after a handoff, or keeps a place in its queue.
    Acquire {
        token: Token,
        kind: Kind,
        lease_ms: u64,
        waiting: Waiting,
        /// The key is probably free, so a plain `SET NX` is worth trying.
        hopeful: bool,
    },
    /// Extends a hold. Never creates one.
    Renew {
        token: Token,
        lease_ms: u64,
    },
    /// Ends a hold or leaves the queue. With `linger_ms`, the key stays taken that much longer.
    Release {
        token: Token,
        linger_ms: u64,
    },
    /// Asks whether the token still holds the lock.
    Check {
        token: Token,
    },
    /// Draws a number of at least `floor` from a fencing counter.
    Draw {
        floor: u64,
    },
    /// Reads a string, or at least its first `limit` bytes, and the time that it has left.
    Fetch {
        limit: Option<usize>,
    },
    /// Stores a result, unless the key holds one that does not start with `replaces`.
    /// Without `replaces`, it is stored in any case.
    #[cfg(feature = "single-flight")]
    Put {
        replaces: Option<Arc<[u8]>>,
        value: Arc<[u8]>,
        life_ms: u64,
    },

    /// Ends every hold of a lock, leaving each lease to run out or be given back.
    Revoke,
    Ping,
}

/// One entry of one locker in a lock's value. A token is never used again once its release is sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Token {
    pub(crate) serial: u64,
    /// When the hold began. For operators only.
    pub(crate) since: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Write,
    Read,
    Permit(u16),
}

impl Kind {
    pub(crate) fn permits(self) -> u16 {
        match self {
            Self::Write | Self::Read => 1,
            Self::Permit(permits) => permits,
        }
    }

    /// Why a caller of this kind cannot use a key that others use with `theirs` permits.
    pub(crate) fn disagreement(self, theirs: u16) -> String {
        format!(
            "this call has permits = {}, but the key is in use with permits = {theirs}; \
             give every caller of a key the same number",
            self.permits()
        )
    }
}

/// What a refused [`Action::Acquire`] leaves behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waiting {
    /// Nothing.
    No,
    /// A place in the queue. A handoff to that place repeats the stamp: the time of sending, in ms.
    Queue { stamp: u64 },
    /// No place, but a writer keeps new readers out until its next try.
    Poll,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Granted,
    /// In the queue. The present hold lapses in `lapse_ms` unless it is renewed.
    Queued {
        lapse_ms: u64,
    },
    /// Refused. `holder` tells one holder from another.
    Busy {
        lapse_ms: u64,
        holder: u64,
    },
    /// The servers of a quorum voted for different callers, and perhaps nobody won.
    Split,
    /// The token held the lock when it was renewed, checked or released.
    Held {
        waiters: bool,
    },
    /// The token or the key was not there, or a result was not the expected one.
    Gone,
    Number(u64),
    /// `life_ms` is `None` for a key without expiry.
    Value {
        bytes: Vec<u8>,
        life_ms: Option<u64>,
    },
    Done,
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    pub(crate) cause: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// The operation had no effect.
    Down,
    /// The operation may have had its effect, or may yet.
    Doubt,
    /// No effect, and the set-up is to blame.
    Config,
    /// No effect, and the request is to blame.
    Invalid,
}

impl FailureKind {
    pub(crate) fn because(self, cause: impl Into<Arc<str>>) -> Failure {
        let cause = cause.into();
        Failure { kind: self, cause }
    }

    /// Whether trying again can help.
    pub(crate) fn is_passing(self) -> bool {
        matches!(self, Self::Down | Self::Doubt)
    }
}

impl Failure {
    /// Of several servers' failures, the one to report: a fault in the set-up before a passing one,
    /// and a doubt before a certainty.
    pub(crate) fn worst<F: Borrow<Self>>(failures: impl IntoIterator<Item = F>) -> Option<F> {
        failures.into_iter().max_by_key(|failure| {
            let kind = failure.borrow().kind;
            (!kind.is_passing(), kind == FailureKind::Doubt)
        })
    }

    pub(crate) fn to_error(&self, key: &str) -> Error {
        let (key, cause) = (key.to_owned(), self.cause.to_string());
        match self.kind {
            FailureKind::Down | FailureKind::Doubt => Error::Unavailable { key, cause },
            FailureKind::Config => Error::Config { cause },
            FailureKind::Invalid => Error::InvalidRequest { key, cause },
        }
    }
}
