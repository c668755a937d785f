//! Several lockers' real decisions, wire format and Lua scripts, on a virtual clock.
//!
//! A seed decides everything about a schedule: the workload, the delays and the faults.

mod callers;
mod faults;
mod history;
mod keyspace;
mod lock_values;
mod network;
mod plan;
mod progress;

mod server;

mod world;

use self::world::World;
use crate::machine::Store;
use crate::seeds;

/// What must happen with every store, or else the checks have been given too little to check.
const ALWAYS: [&str; 8] = [
    "grant",
    "shared grant",
    "several keys",
    "re-entry",
    "min_hold",
    "busy",
    "cancelled",
    "lost",
];
const ON_REDIS: [&str; 10] = [
    "fence",
    "unavailable",
    "grouped",
    "lost request",
    "lost reply",
    "late request",
    "crash",
    "pause",
    "revoked",
    "foreign hold",
];

#[test]
fn lockers_on_one_server() {
    let expected = [&ALWAYS[..], &ON_REDIS, &["handoff"]].concat();
    seeds::check(3000, &expected, |seed, counts| {
        World::new(Store::Queueing, seed, counts).run();
    });
}

#[test]
fn lockers_on_a_quorum() {
    let expected = [&ALWAYS[..], &ON_REDIS, &["split vote"]].concat();
    seeds::check(500, &expected, |seed, counts| {
        World::new(Store::Voting, seed, counts).run();
    });
}

#[test]
fn a_locker_in_memory() {
    seeds::check(1500, &ALWAYS, |seed, counts| {
        World::new(Store::Local, seed, counts).run();
    });
}
