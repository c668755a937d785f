//! Runs a test once for each of many seeds, and names the seed that fails.
//!
//! - `LOCKRT_SIM_RUNS=1000000` sets the number of seeds for each test.
//! - `LOCKRT_SIM_FIRST=n` starts at seed `n` instead of 0.
//! - `LOCKRT_SIM_SEED=n` replays one seed, and prints every step of it.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, atomic::AtomicU64, atomic::Ordering::Relaxed};
use std::thread;
use std::time::Duration;

/// How often each thing of note has happened.
pub(crate) type Counts = BTreeMap<&'static str, u64>;

/// A seed takes milliseconds, so one that outlasts this many seconds is in an endless loop.
const STUCK_SECONDS: u32 = 30;

pub(crate) static REPLAY: LazyLock<Option<u64>> = LazyLock::new(|| variable("LOCKRT_SIM_SEED"));

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    let number = text.replace('_', "").parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// A run of at least `usual_runs` seeds must also count each of `expected`.
pub(crate) fn check(usual_runs: u64, expected: &[&str], test: fn(u64, &mut Counts)) {
    let (first, runs) = match *REPLAY {
        Some(seed) => (seed, 1),
        None => (
            variable("LOCKRT_SIM_FIRST").unwrap_or(0),
            variable("LOCKRT_SIM_RUNS").unwrap_or(usual_runs),
        ),
    };
    let name = thread::current().name().unwrap_or("simulation").to_owned();
    let (current, (sender, outcome)) = (Arc::new(AtomicU64::new(first)), mpsc::channel());
    let progress = current.clone();
    thread::spawn(move || {
        let mut counts = Counts::new();
        for seed in (0..runs).map(|run| first.wrapping_add(run)) {
            progress.store(seed, Relaxed);
            test(seed, &mut counts);
        }
        sender.send(counts)
    });

    let (mut watched, mut seconds) = (first, 0);
    let counts = loop {
        let outcome = outcome.recv_timeout(Duration::from_secs(1));
        let seed = current.load(Relaxed);
        seconds = if seed == watched { seconds + 1 } else { 0 };
        watched = seed;
        let fate = match outcome {
            Ok(counts) => break counts,
            Err(RecvTimeoutError::Timeout) if seconds < STUCK_SECONDS => continue,
            Err(RecvTimeoutError::Timeout) => "never ends",
            Err(RecvTimeoutError::Disconnected) => "fails",
        };
        panic!(
            "seed {seed} {fate}; replay it with\n  \
             LOCKRT_SIM_SEED={seed} cargo test -p lockrt --all-features --lib {name} -- --nocapture"
        );
    };
    println!("{name}: {runs} seeds from {first} passed: {counts:?}");
    for event in expected.iter().filter(|_| runs >= usual_runs) {
        assert!(counts.contains_key(event), "no seed led to: {event}");
    }
}

/// Makes a few random edits, some of which insert one of `fragments`.
pub(crate) fn mutate(rng: &mut fastrand::Rng, bytes: &mut Vec<u8>, fragments: &[&str]) {
    for _ in 0..rng.u8(1..=3) {
        let from = rng.usize(..=bytes.len());
        let to = bytes.len().min(from + rng.usize(..8));
        let replacement = match rng.u8(..5) {
            0 => Vec::new(),
            1 => vec![rng.u8(..)],
            2 => bytes[rng.usize(..=from)..to].to_vec(),
            _ => fragments[rng.usize(..fragments.len())].into(),
        };
        bytes.splice(from..to, replacement);
    }
}

pub(crate) fn pick<T: Copy>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
