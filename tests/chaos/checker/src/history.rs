//! What a run records.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// A span of time, or a reading of [`now`].
pub type Nanos = u64;
/// One millisecond.
pub const MILLI: Nanos = 1_000_000;
/// One second.
pub const SECOND: Nanos = 1_000 * MILLI;

/// The machine's monotonic clock, whose readings can be compared between processes.
pub fn now() -> Nanos {
    let reading = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("POSIX has a monotonic clock");
    Duration::from(reading).as_nanos() as Nanos
}

/// Whom a holder tolerates beside itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// Nobody.
    #[default]
    Exclusive,
    /// Other readers.
    Read,
    /// Other permit holders, up to this many in all.
    Permit(usize),
}

/// One run of a locked body, as the body itself saw it.
#[derive(Clone, Debug, Default)]
pub struct Hold {
    /// The process that ran it.
    pub worker: usize,
    /// The locks that it had.
    pub keys: Vec<String>,
    /// How it had them.
    pub access: Access,
    /// Its lease.
    pub ttl: Nanos,
    /// When the body first ran.
    pub start: Nanos,
    /// When its task last woke from an await and went on to run the body.
    pub resumed: Nanos,
    /// When the body last ran.
    pub end: Nanos,
    /// Until when the keys were promised to stay taken, however early the body ended.
    pub kept_until: Nanos,
}

/// A write that reached the fenced store.
#[derive(Clone, Debug)]
pub struct Write {
    /// The lock that guards the written record.
    pub key: String,
    /// The writer's fencing token.
    pub token: u64,
    /// The [`Hold::start`] of the writer, which orders writers without trusting their tokens.
    pub hold_start: Nanos,
    /// Whether the store took it.
    pub accepted: bool,
}

/// Something that the run broke and then repaired.
#[derive(Clone, Debug)]
pub struct Fault {
    /// What was done.
    pub name: &'static str,
    /// A moment just before it.
    pub began: Nanos,
    /// When the repair was complete.
    pub healed: Nanos,
    /// Present if a server lost its data while a worker could not reach it.
    pub wipe: Option<Wipe>,
}

/// A restart without data, unseen by one worker.
#[derive(Clone, Copy, Debug)]
pub struct Wipe {
    /// The worker whose links were already down.
    pub cut_off: usize,
    /// A moment just before the server went down.
    pub at: Nanos,
}
