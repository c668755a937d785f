//! Every workload that is measured as a rate, with its peers and targets.

use crate::contenders::Contender::{self, *};
use crate::workload::{
    Body, Keys, Kind, Kind::*, Load, Target, Target::*, Topology, Topology::*, Workload,
};

/// Workloads that share a table.
pub struct Group {
    pub name: &'static str,
    pub title: &'static str,
    /// The default length of one run.
    pub seconds: f64,
    pub workloads: &'static [Workload],
}

const PEERS: &[Contender] = &[Rslock, Rlock, Distkit, HandWritten, Notify];
const LARGE: usize = 32 * 1024;

#[rustfmt::skip]
pub const GROUPS: &[Group] = &[
    Group { name: "plain", title: "The plain lock", seconds: 2.0, workloads: &[
        row("solo",        spread(1),                 PEERS, &[RateTimes(0.9), RoundTrips(2.0)]),
        row("spread-16",   spread(16),                PEERS, &[RateTimes(1.0)]),
        row("spread-256",  spread(256),               PEERS, &[RateTimes(2.0)]),
        row("hot",         HOT,                       PEERS, &[RateTimes(15.0), P99DividedBy(20.0)]),
        row("hot-far",     HOT.on(Far),               PEERS, &[RateTimes(20.0), P99DividedBy(20.0)]),
        row("hot-work",    HOT.on(Far).sleeping(),    PEERS, &[RateTimes(1.7), P99DividedBy(3.0)]),
        row("handoff-far", HOT.on(Far).callers(6, 1), PEERS, &[RateTimes(1.1), P99DividedBy(3.0)]),
    ] },
    Group { name: "kinds", title: "Other kinds of lock", seconds: 1.0, workloads: &[
        row("read-all",          HOT.kind(ReadWrite { percent_reads: 100 }),       &[Rlock, Distkit], &[RateTimes(2.0)]),
        row("read-90",           HOT.kind(ReadWrite { percent_reads: 90 }),        &[Rlock, Distkit], &[RateTimes(2.0)]),
        row("keys-same",         HOT.keys(Keys::TwoOf(2)),                         &[Rlock], &[RateTimes(2.0)]),
        row("keys-pairs",        HOT.keys(Keys::TwoOf(8)),                         &[Rlock], &[RateTimes(2.0)]),
        row("keys-100",          spread(16).keys(Keys::Fresh(100)),                &[Rlock], &[]),
        row("permits-5",         HOT.kind(Permits(5)).sleeping(),                  &[PlainLock], &[]),
        row("permits-100",       HOT.kind(Permits(100)).sleeping().callers(4, 64), &[PlainLock], &[]),
        row("min-hold-solo",     spread(1).kind(MinHold),                          &[PlainLock], &[]),
        row("min-hold-spread",   spread(256).kind(MinHold),                        &[PlainLock], &[]),
        row("fence-solo",        spread(1).kind(Fence),                            &[PlainLock], &[]),
        row("fence-spread",      spread(256).kind(Fence),                          &[PlainLock], &[]),
        row("fence-hot",         HOT.kind(Fence),                                  &[PlainLock], &[]),
        row("reentry-solo",      spread(1).kind(Reentry),                          &[PlainLock], &[]),
        row("reentry-spread",    spread(256).kind(Reentry),                        &[PlainLock], &[]),
        row("guard-solo",        spread(1).kind(Guard),                            &[PlainLock], &[]),
        row("guard-spread",      spread(256).kind(Guard),                          &[PlainLock], &[]),
        row("flight-hit-small",  spread(16).kind(FlightHit { bytes: 100 }),        &[PlainLock], &[]),
        row("flight-hit-large",  spread(16).kind(FlightHit { bytes: LARGE }),      &[PlainLock], &[]),
        row("flight-miss-small", spread(16).kind(FlightMiss { bytes: 100 }),       &[PlainLock], &[]),
        row("flight-miss-large", spread(16).kind(FlightMiss { bytes: LARGE }),     &[PlainLock], &[]),
    ] },
    Group { name: "topologies", title: "Topologies", seconds: 1.0, workloads: &[
        row("cluster-spread",  spread(256).on(Cluster),    &[Rslock], &[RateTimes(2.0)]),
        row("cluster-hot",     HOT.on(Cluster),            &[Rslock], &[RateTimes(10.0)]),
        row("quorum-spread",   spread(256).on(Quorum),     &[Rslock], &[RateTimes(2.0)]),
        row("quorum-hot",      HOT.on(Quorum),             &[Rslock], &[RateTimes(10.0)]),
        row("sentinel-spread", spread(256).on(Sentinel),   &[Rslock], &[]),
        row("sentinel-hot",    HOT.on(Sentinel),           &[Rslock], &[]),
        row("replica-solo",    spread(1).on(Replicated),   &[NoAck], &[]),
        row("replica-spread",  spread(256).on(Replicated), &[NoAck], &[]),
        row("replica-hot",     HOT.on(Replicated),         &[NoAck], &[]),
    ] },
    Group { name: "shapes", title: "Other shapes of load", seconds: 1.0, workloads: &[
        row("warm",              HOT.keys(Keys::OneOf(8)),           PEERS, &[]),
        row("mixed-ttl",         HOT.kind(MixedTtl),                 &[HandWritten, Notify], &[]),
        row("one-thread-solo",   spread(1).current_thread(),         &[HandWritten], &[]),
        row("one-thread-spread", spread(256).current_thread(),       &[HandWritten], &[]),
        row("one-thread-hot",    HOT.current_thread(),               &[HandWritten, Notify], &[]),
        row("lockers-200",       HOT.kind(OwnLocker).callers(4, 50), &[FewerLockers], &[CpuTimes(3.0)]),
    ] },
];

const HOT: Load = Load {
    topology: Near,
    processes: 4,
    tasks: 16,
    current_thread: false,
    keys: Keys::OneOf(1),
    kind: Plain,
    body: Body::Yield,
};

const fn spread(tasks: u64) -> Load {
    Load {
        body: Body::Empty,
        ..HOT.callers(1, tasks).keys(Keys::Fresh(1))
    }
}

const fn row(
    name: &'static str,
    load: Load,
    beside: &'static [Contender],
    targets: &'static [Target],
) -> Workload {
    Workload {
        name,
        load,
        beside,
        targets,
    }
}

#[rustfmt::skip]
impl Load {
    const fn callers(self, processes: u64, tasks: u64) -> Self { Self { processes, tasks, ..self } }
    const fn on(self, topology: Topology) -> Self { Self { topology, ..self } }
    const fn keys(self, keys: Keys) -> Self { Self { keys, ..self } }
    const fn kind(self, kind: Kind) -> Self { Self { kind, ..self } }
    const fn sleeping(self) -> Self { Self { body: Body::Sleep, ..self } }
    const fn current_thread(self) -> Self { Self { current_thread: true, ..self } }
}
