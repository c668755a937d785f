//! What a look-up finds.

use std::time::{Duration, SystemTime};

/// What is at a key, from [`Locker::inspect`](crate::Locker::inspect).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyState {
    /// Nothing that keeps a caller out.
    Free,
    /// A lock that is held or waited for.
    Locked(Lock),
    /// Another client's lock, a later format of lockrt's, or a string that happens to expire.
    /// Callers wait until it is gone.
    Foreign {
        /// `None` if the key has no expiry.
        expires_in: Option<Duration>,
    },
    /// Another type, or a string without expiry. Callers get
    /// [`Error::InvalidRequest`](crate::Error::InvalidRequest).
    Data,
}

/// One lock, at the moment it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lock {
    /// The lock's name, without the locker's prefix.
    pub key: String,
    /// Empty between the lapse of a crashed holder and a waiter's next request.
    pub holders: Vec<Holder>,
    /// What each place in the queue waits for, first to last. Tasks of one process can share a
    /// place, and callers that poll have none.
    pub waiters: Vec<LockKind>,
}

/// One hold of a [`Lock`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Tells this hold from every other.
    pub id: String,
    /// Whom it shares the lock with.
    pub kind: LockKind,
    /// Whether it is at work.
    pub state: HolderState,
    /// When the hold lapses unless it is renewed.
    pub lease_left: Duration,
    /// `None` until an offer is claimed.
    pub process: Option<Process>,
}

/// The process behind a [`Holder`], in its own words. Escape them before you print them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Process {
    /// The name given to [`Builder::service`](crate::Builder::service), or that of the program.
    pub service: String,
    /// The host's name.
    pub host: String,
    /// The process id on that host.
    pub pid: u32,
    /// When the hold began, by that host's clock.
    pub since: SystemTime,
}

/// The way in which a lock is held or asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockKind {
    /// Alone.
    Write,
    /// Together with other readers.
    Read,
    /// As one of at most this many.
    Permits(u32),
}

/// How far a hold has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HolderState {
    /// Handed to a waiter, which has not written to the key since.
    Offered,
    /// Granted, and not released.
    Held,
    /// Released, and kept taken by `min_hold`.
    Kept,
    /// Broken. It keeps others out until its holder lets go or its lease runs out.
    Revoked,
}
