//! The benchmark: lockrt beside its peers, in separate processes, on servers that it starts itself.
//!
//! `catalogue` lists the workloads. For each, `trial` starts `worker` processes on a `stage`, checks
//! their `history` for overlaps and reduces it to `results`, which `tables` and `chart` show.

mod call;
mod catalogue;
mod chart;
mod child;
mod contenders;
mod history;
mod options;
mod results;
mod scale;
mod stage;
mod tables;
mod trial;
mod worker;
mod workload;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;

use crate::catalogue::{GROUPS, Group};
use crate::child::{Child, Job};
use crate::contenders::Contender;
use crate::options::{Options, SCALE_GROUP};
use crate::results::Outcome;
use crate::scale::{Finding, PROBES, Probe};
use crate::stage::Stage;
use crate::workload::Topology;

fn main() -> ExitCode {
    match start(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn start(options: Options) -> Result<()> {
    if options.child {
        return child::serve();
    }
    tokio::runtime::Runtime::new()?.block_on(async {
        let mut bench = Bench {
            options,
            stage: None,
            rows: 0,
            failures: Vec::new(),
        };
        // Returning drops the servers and workers, which ends them.
        tokio::select! {
            result = bench.run() => result,
            _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        }
    })
}

struct Bench {
    options: Options,
    stage: Option<Stage>,
    rows: usize,
    failures: Vec<String>,
}

impl Bench {
    async fn run(&mut self) -> Result<()> {
        let began = Instant::now();
        let mut chart = self.options.chart.clone();
        if let Some(path) = &chart {
            let folder = std::path::absolute(path)?.with_file_name("");
            ensure!(
                folder.is_dir(),
                "--chart: there is no folder {}",
                folder.display()
            );
        }
        println!("{}", stage::describe().await?);

        for group in GROUPS {
            let outcomes = self.measure(group).await?;
            if let Some(path) = chart.take_if(|_| !outcomes.is_empty()) {
                chart::draw(&path, &outcomes)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        self.probe().await?;

        eprintln!("finished in {:.0?}", began.elapsed());
        ensure!(
            self.rows > 0,
            "none of those contenders runs those workloads"
        );
        ensure!(
            self.failures.is_empty(),
            "failed:\n{}",
            self.failures.join("\n")
        );
        ensure!(
            chart.is_none(),
            "no chart was written, because the group `scale` has none"
        );
        Ok(())
    }

    async fn measure(&mut self, group: &Group) -> Result<Vec<Outcome>> {
        let rounds = self.options.rounds.get();
        let length = Duration::from_secs_f64(self.options.seconds.unwrap_or(group.seconds));
        let mut outcomes = Vec::new();
        for workload in group.workloads {
            let contenders = self.options.contenders_of(workload);
            if self.options.selects(group.name, workload.name) && !contenders.is_empty() {
                let stage = self.stage(workload.load.topology).await?;
                let outcome = trial::measure(stage, *workload, &contenders, rounds, length).await;
                outcomes.extend(self.record(outcome));
            }
        }
        if !outcomes.is_empty() {
            let method = format!("Medians of {rounds} × {length:?}; no holders overlapped.");
            tables::print_group(group.title, &method, &outcomes);
        }
        Ok(outcomes)
    }

    async fn probe(&mut self) -> Result<()> {
        let mut findings = Vec::new();
        for (name, probe) in PROBES {
            if self.options.selects(SCALE_GROUP, name) && self.options.includes(Contender::Lockrt) {
                eprintln!("{name}");
                let finding = self.find(probe).await.context(name);
                findings.extend(self.record(finding));
            }
        }
        if !findings.is_empty() {
            tables::print_findings(&findings);
        }
        Ok(())
    }

    async fn find(&mut self, probe: Probe) -> Result<Finding> {
        let scale = self.options.scale;
        let stage = self.stage(Topology::Near).await?;
        stage.flush().await?;
        let url = stage.address.url.clone();
        let mut child = Child::start(&Job::Probe(scale::Order { probe, url, scale })).await?;
        let finding = child.receive().await?;
        child.end().await?;
        Ok(finding)
    }

    /// One failed row fails the run, but only at its end, so that the other figures are not lost.
    fn record<T>(&mut self, result: Result<T>) -> Option<T> {
        self.rows += 1;
        if let Err(error) = &result {
            eprintln!("FAILED {error:#}");
            self.failures.push(format!("{error:#}"));
        }
        result.ok()
    }

    /// Only one topology runs at a time, since idle servers would still take CPU.
    async fn stage(&mut self, topology: Topology) -> Result<&Stage> {
        let stage = match self.stage.take().filter(|stage| stage.topology == topology) {
            Some(stage) => stage,
            None => Stage::start(topology).await?,
        };
        Ok(self.stage.insert(stage))
    }
}
