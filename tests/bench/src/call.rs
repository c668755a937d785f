//! One call of a locked function: its keys, its body, and the clock that times it.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::workload::{Body, Keys, Kind, Load};

pub const TTL: Duration = Duration::from_secs(10);
pub const SHORT_TTL: Duration = Duration::from_secs(5);

pub struct Call {
    pub names: Names,
    pub access: Access,
    pub ttl: Duration,
    pub body: Body,
}

/// The numbers of the keys that a call takes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Names {
    One(u64),
    Two(u64, u64),
    Run { first: u64, count: u64 },
}

/// The peers' read-write locks are types apart from their mutexes, hence two ways to be exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Access {
    Mutex,
    Read,
    Write,
}

/// When a body began and ended, by [`now`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub entered: u64,
    pub left: u64,
}

/// Nanoseconds on the system's monotonic clock. Unlike an `Instant`, they compare across processes.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub async fn sleep_until(time: u64) {
    tokio::time::sleep(Duration::from_nanos(time.saturating_sub(now()))).await;
}

/// The text of a key. It has no colon, because distkit refuses those.
pub fn key(number: u64) -> String {
    format!("bench-{number}")
}

impl Call {
    /// Draws a task's next call; `task` is unique among all processes.
    pub fn draw(load: &Load, task: u64, sequence: u64, random: &mut fastrand::Rng) -> Self {
        let own_keys = task << 32;
        let names = match (load.keys, load.kind) {
            (_, Kind::FlightHit { .. }) => Names::One(own_keys),
            (Keys::Fresh(1), _) => Names::One(own_keys + sequence),
            (Keys::Fresh(count), _) => Names::Run {
                first: own_keys + sequence * count,
                count,
            },
            (Keys::OneOf(pool), _) => Names::One(random.u64(..pool)),
            (Keys::TwoOf(pool), _) => {
                let first = random.u64(..pool);
                Names::Two(first, (first + random.u64(1..pool)) % pool)
            }
        };
        let access = match load.kind {
            Kind::ReadWrite { percent_reads } if random.u8(..100) < percent_reads => Access::Read,
            Kind::ReadWrite { .. } => Access::Write,
            _ => Access::Mutex,
        };
        let ttl = if load.kind == Kind::MixedTtl && random.bool() {
            SHORT_TTL
        } else {
            TTL
        };
        Self {
            names,
            access,
            ttl,
            body: load.body,
        }
    }
}

impl Names {
    pub fn first(self) -> u64 {
        let (Self::One(first) | Self::Two(first, _) | Self::Run { first, .. }) = self;
        first
    }

    pub fn all(self) -> impl Iterator<Item = u64> {
        let rest = match self {
            Self::One(_) => 0..0,
            Self::Two(_, second) => second..second + 1,
            Self::Run { first, count } => first + 1..first + count,
        };
        std::iter::once(self.first()).chain(rest)
    }
}

impl Body {
    pub async fn run(self) -> Span {
        let entered = now();
        match self {
            Self::Empty => {}
            Self::Yield => tokio::task::yield_now().await,
            Self::Sleep => tokio::time::sleep(Duration::from_millis(1)).await,
        }
        Span {
            entered,
            left: now(),
        }
    }
}
