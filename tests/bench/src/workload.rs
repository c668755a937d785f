//! What a workload is: who calls, on which keys, with which lock, and what counts as fast enough.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::contenders::Contender;

/// One row of the catalogue.
#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub load: Load,
    /// What lockrt is compared with.
    pub beside: &'static [Contender],
    pub targets: &'static [Target],
}

/// All that a worker process needs to know about a workload.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Load {
    pub topology: Topology,
    pub processes: u64,
    /// Tasks in each process.
    pub tasks: u64,
    pub current_thread: bool,
    pub keys: Keys,
    pub kind: Kind,
    pub body: Body,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Topology {
    Near,
    /// One server behind a relay that adds a millisecond of round trip.
    Far,
    Replicated,
    Sentinel,
    Cluster,
    Quorum,
}

/// How each call chooses its keys.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Keys {
    /// This many keys that no call has used before.
    Fresh(u64),
    /// One key, at random among this many.
    OneOf(u64),
    /// Two different keys, at random among this many.
    TwoOf(u64),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Plain,
    /// Calls alternate at random between a `ttl` of 10 s and one of 5 s.
    MixedTtl,
    ReadWrite {
        percent_reads: u8,
    },
    Permits(u32),
    MinHold,
    Fence,
    Guard,
    /// The body is in a second locked function with the same key.
    Reentry,
    /// Every task has a locker of its own, as if it were a process.
    OwnLocker,
    FlightHit {
        bytes: usize,
    },
    FlightMiss {
        bytes: usize,
    },
}

/// What a call does while it holds the lock.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Body {
    Empty,
    Yield,
    Sleep,
}

/// A bound on lockrt's figures. Ratios are to the best other contender of that column.
#[derive(Clone, Copy)]
pub enum Target {
    RateTimes(f64),
    P99DividedBy(f64),
    CpuTimes(f64),
    RoundTrips(f64),
}

impl Keys {
    /// How many keys the calls compete for; zero if they never meet.
    pub fn shared(self) -> u64 {
        match self {
            Self::Fresh(_) => 0,
            Self::OneOf(pool) | Self::TwoOf(pool) => pool,
        }
    }
}

impl Kind {
    /// How many callers other than readers may hold one key at once.
    pub fn holders(self) -> u32 {
        match self {
            Self::Permits(permits) => permits,
            _ => 1,
        }
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} × {}", self.processes, self.tasks)?;
        if self.current_thread {
            f.write_str(" on a current-thread runtime")?;
        }
        match self.keys {
            Keys::Fresh(1) => f.write_str(", distinct keys"),
            Keys::Fresh(count) => write!(f, ", {count} distinct keys a call"),
            Keys::OneOf(1) => f.write_str(", one key"),
            Keys::OneOf(pool) => write!(f, ", one of {pool} keys"),
            Keys::TwoOf(pool) => write!(f, ", two of {pool} keys"),
        }?;
        match self.kind {
            Kind::Plain => Ok(()),
            Kind::MixedTtl => f.write_str(", `ttl` 5 s or 10 s"),
            Kind::ReadWrite { percent_reads } => write!(f, ", {percent_reads}% readers"),
            Kind::Permits(permits) => write!(f, ", {permits} permits"),
            Kind::MinHold => f.write_str(", `min_hold` 1 s"),
            Kind::Fence => f.write_str(", `fence()`"),
            Kind::Reentry => f.write_str(", entered twice"),
            Kind::Guard => f.write_str(", guard API"),
            Kind::OwnLocker => f.write_str(", a locker per task"),
            Kind::FlightHit { bytes } => write!(f, ", hits of {bytes} bytes"),
            Kind::FlightMiss { bytes } => write!(f, ", misses of {bytes} bytes"),
        }?;
        f.write_str(match self.body {
            Body::Empty => ", empty body",
            Body::Yield => ", a yield",
            Body::Sleep => ", a 1 ms sleep",
        })?;
        f.write_str(match self.topology {
            Topology::Near => "",
            Topology::Far => ", far",
            Topology::Replicated => ", one replica",
            Topology::Sentinel => ", Sentinel",
            Topology::Cluster => ", Cluster",
            Topology::Quorum => ", quorum",
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RateTimes(times) => write!(f, "rate {times}×"),
            Self::P99DividedBy(divisor) => write!(f, "p99 1/{divisor}"),
            Self::CpuTimes(times) => write!(f, "CPU within {times}×"),
            Self::RoundTrips(trips) => write!(f, "{trips} round trips"),
        }
    }
}
