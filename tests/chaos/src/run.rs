//! One topology's run: a fault, the recovery, a moment of calm, and again.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use checker::{Expected, Fault, Hold, Nanos, Write, now};
use fastrand::Rng;
use testbed::Server;

use crate::crew::{Crew, WORKERS};
use crate::deployment::{Deployment, Topology};
use crate::faults::{self, Scene};
use crate::store;
use crate::worker::LONG_KEY;

/// The history of one topology.
pub(crate) struct Record {
    pub(crate) topology: Topology,
    pub(crate) began: Nanos,
    pub(crate) ended: Nanos,
    /// In order of their start.
    pub(crate) holds: Vec<Hold>,
    pub(crate) grants_by_kind: BTreeMap<String, usize>,
    pub(crate) writes: Vec<Write>,
    pub(crate) faults: Vec<Fault>,
    /// Errors that no fault explains, and whatever ended the run early.
    pub(crate) errors: Vec<String>,
}

/// Every worker and every key.
pub(crate) fn everyone(topology: Topology) -> Expected<'static> {
    Expected {
        workers: (0..WORKERS).collect(),
        keys: topology.keys().collect(),
    }
}

/// Those whose grants mark a recovery. The long key is held for seconds even without a fault.
pub(crate) fn the_quick(topology: Topology) -> Expected<'static> {
    let mut expected = everyone(topology);
    expected.keys.remove(LONG_KEY);
    expected
}

pub(crate) fn run(topology: Topology, seed: u64, duration: Duration, dir: &Path) -> Result<Record> {
    fs::create_dir_all(dir)?;
    let mut rng = Rng::with_seed(seed ^ ((topology as u64) << 56));
    let (deployment, store) = (Deployment::start(topology)?, Server::start()?);
    let began = now();
    let mut crew = Crew::start(&deployment, store.url(), dir, rng.fork())?;
    let mut faults = Vec::new();
    let outcome = torment(&deployment, &mut crew, rng, duration, &mut faults);
    let outcome = outcome.and_then(|()| crew.dismiss());
    let ended = now();

    crew.workers.clear();
    let mut journals = crew.journals;
    journals.catch_up()?;
    journals
        .errors
        .extend(outcome.err().map(|error| format!("{error:#}")));
    journals.holds.sort_by_key(|hold| hold.start);
    let log = store::log(&store)?;
    fs::write(dir.join("store.log"), log.join("\n"))?;
    let mut lines = String::new();
    for fault in &faults {
        writeln!(lines, "{} {} {}", fault.began, fault.healed, fault.name)?;
    }
    fs::write(dir.join("faults.log"), lines)?;
    for node in deployment.nodes() {
        fs::write(
            dir.join(format!("server-{}.log", node.public_port())),
            node.log(),
        )?;
    }
    Ok(Record {
        topology,
        began,
        ended,
        holds: journals.holds,
        grants_by_kind: journals.grants_by_kind,
        writes: log
            .iter()
            .map(|entry| store::parse(entry))
            .collect::<Result<_>>()?,
        faults,
        errors: journals.errors,
    })
}

fn torment(
    deployment: &Deployment,
    crew: &mut Crew,
    mut rng: Rng,
    duration: Duration,
    faults: &mut Vec<Fault>,
) -> Result<()> {
    let topology = deployment.topology;
    crew.await_grants(the_quick(topology), now())?;
    let start = Instant::now();
    let mut order = rng.fork();
    for recipe in std::iter::repeat_with(|| faults::round(topology, &mut order)).flatten() {
        let mut scene = Scene {
            deployment,
            crew,
            rng: rng.fork(),
            wipe: None,
        };
        scene.pause(300..900);
        let (name, began) = (recipe.name, now());
        let inflicted = (recipe.inflict)(&mut scene);
        let (healed, wipe) = (now(), scene.wipe);
        faults.push(Fault {
            name,
            began,
            healed,
            wipe,
        });
        inflicted
            .and_then(|()| crew.await_grants(the_quick(topology), healed))
            .and_then(|()| deployment.await_whole())
            .with_context(|| format!("\"{name}\""))?;
        if start.elapsed() >= duration {
            break;
        }
    }
    crew.await_grants(everyone(topology), now())
}
