//! `cargo xtask chaos`: worker processes take locks while the run breaks things, and a checker
//! judges what they recorded. docs/chaos.md describes it.

mod crew;
mod deployment;
mod faults;
mod journal;
mod report;
mod run;
mod store;
mod timeline;
mod verdict;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;

use crate::deployment::Topology;
use crate::verdict::Verdict;

/// The default minimums, for each topology. A heavily loaded machine still reaches them.
const GRANTS_PER_SECOND: u64 = 20;
const SECONDS_PER_FAULT: u64 = 15;

/// Checks lockrt's guarantees while workers, links and servers fail. The topologies run side by side.
#[derive(Parser)]
#[command(bin_name = "cargo xtask chaos")]
struct Options {
    /// Chooses the faults and the workers' calls [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// How long faults keep coming
    #[arg(long, default_value = "170s", value_parser = humantime::parse_duration)]
    #[arg(default_value_if("short", "true", "30s"))]
    duration: Duration,
    /// The same as --duration 30s
    #[arg(long, conflicts_with = "duration")]
    short: bool,
    /// The topologies to run
    #[arg(long, alias = "topology", value_delimiter = ',')]
    #[arg(default_value = "single,sentinel,cluster,quorum")]
    topologies: Vec<Topology>,
    /// Fail with fewer grants in all [default: 20 a second for each topology]
    #[arg(long)]
    min_grants: Option<u64>,
    /// Fail with fewer faults in all [default: one in 15 seconds for each topology]
    #[arg(long)]
    min_faults: Option<u64>,
    /// Where the timeline goes, and the history of a failed run
    #[arg(long, default_value = "target/chaos")]
    out: PathBuf,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(clap::Subcommand)]
enum Role {
    #[command(hide = true)]
    Worker(worker::Options),
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    let outcome = match options.role.take() {
        Some(Role::Worker(options)) => worker::run(options),
        None => supervise(options),
    };
    let failed = outcome.inspect_err(|error| eprintln!("error: {error:#}"));
    failed.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn supervise(mut options: Options) -> Result<()> {
    options.topologies.sort();
    options.topologies.dedup();
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let dir = options.out.join(seed.to_string());
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let duration = options.duration;
    println!(
        "Seed {seed}, {} of faults",
        humantime::format_duration(duration)
    );

    let verdicts = thread::scope(|scope| {
        let start = |&topology: &Topology| {
            let dir = dir.join(topology.name());
            scope.spawn(move || {
                let record = run::run(topology, seed, duration, &dir);
                record.map(Verdict::of).context(topology.name())
            })
        };
        let runs: Vec<_> = options.topologies.iter().map(start).collect();
        runs.into_iter()
            .map(|run| run.join().map_err(|_| anyhow!("a run panicked"))?)
            .collect::<Result<Vec<_>>>()
    })?;

    report::print(&verdicts);
    let timeline = dir.join("timeline.txt");
    fs::write(&timeline, timeline::whole(&verdicts))?;
    println!("The whole timeline is in {}", timeline.display());
    judge(&options, &verdicts)
        .with_context(|| format!("seed {seed} failed; its history is in {}", dir.display()))?;
    for topology in &options.topologies {
        fs::remove_dir_all(dir.join(topology.name()))?;
    }
    println!("Passed");
    Ok(())
}

fn judge(options: &Options, verdicts: &[Verdict]) -> Result<()> {
    let problems: usize = verdicts.iter().map(Verdict::problems).sum();
    ensure!(problems == 0, "{problems} violations or errors");
    let seconds = options.duration.as_secs() * verdicts.len() as u64;
    let grants: usize = verdicts.iter().map(|one| one.record.holds.len()).sum();
    let faults: usize = verdicts.iter().map(|one| one.record.faults.len()).sum();
    let min_grants = options.min_grants.unwrap_or(seconds * GRANTS_PER_SECOND);
    let min_faults = options.min_faults.unwrap_or(seconds / SECONDS_PER_FAULT);
    for (what, count, min) in [
        ("grants", grants, min_grants),
        ("faults", faults, min_faults),
    ] {
        ensure!(
            count as u64 >= min,
            "too few {what}: {count}, and {min} are required"
        );
    }
    Ok(())
}
