//! What the tests and their `worker` child processes say to each other, one JSON value a line.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How long the tests' lockers wait for Redis, so that a stalled machine is not taken for an outage.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Something for a worker to do. Orders run concurrently.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Runs a locked body that reports `Entered`, awaits `Finish` and reports `Wrote`. Then `Ended`.
    Hold(Hold),
    /// Makes equal `#[single_flight]` calls and reports `Calling`, then a `Shared` for each. The
    /// body reports `Running`, awaits `Finish` and returns the worker's process id.
    Share {
        /// How many calls.
        callers: usize,
        /// Their lease.
        ttl: Duration,
    },
    /// Lets one body finish.
    Finish,
    /// Adds one to the number in a file, repeatedly and under a lock. Then `Ended`.
    Increment {
        /// The file.
        file: PathBuf,
        /// How often.
        times: usize,
    },
    /// Locks and releases this many new names, and reports `HeapBytes`.
    Churn(usize),
}

/// The options of one locked call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hold {
    /// The key.
    pub key: String,
    /// The `ttl` option.
    pub ttl: Duration,
    /// The `wait` option.
    pub wait: Duration,
    /// The `min_hold` option.
    pub min_hold: Option<Duration>,
    /// The `permits` option.
    pub permits: Option<u32>,
    /// Whether the mode is `"read"`.
    pub read: bool,
    /// Whether the body draws a fencing token and reports `Fence`.
    pub fenced: bool,
}

impl Hold {
    /// A plain call that fails fast.
    pub fn new(key: &str, ttl: Duration) -> Self {
        Self {
            key: key.to_owned(),
            ttl,
            ..Self::default()
        }
    }
}

/// What a worker has seen.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// The worker has connected.
    Ready,
    /// A locked body has started.
    Entered,
    /// Its fencing token.
    Fence(u64),
    /// It has reached its last statement.
    Wrote,
    /// The call has succeeded.
    Ended,
    /// The call has failed with `Error::Busy`.
    Busy,
    /// The call has failed with `Error::Lost`.
    Lost,
    /// The order has failed otherwise.
    Failed(String),
    /// All the calls of a `Share` are under way.
    Calling,
    /// The shared body has started here.
    Running,
    /// One call's value.
    Shared(u32),
    /// The size of the worker's live allocations.
    HeapBytes(usize),
}
