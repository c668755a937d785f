//! The worker processes of one topology, and what they have recorded.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, bail, ensure};
use checker::{Expected, Nanos, PROGRESS_LIMIT, now};
use fastrand::Rng;
use testbed::Process;

use crate::deployment::{Deployment, Topology};
use crate::journal;

pub(crate) const WORKERS: usize = 3;

pub(crate) struct Crew {
    topology: Topology,
    urls: Vec<String>,
    store_url: String,
    dir: PathBuf,
    rng: Rng,
    pub(crate) workers: Vec<Process>,
    pub(crate) journals: journal::Reader,
}

impl Crew {
    pub(crate) fn start(
        deployment: &Deployment,
        store_url: String,
        dir: &Path,
        rng: Rng,
    ) -> Result<Self> {
        let mut crew = Self {
            topology: deployment.topology,
            urls: (0..WORKERS).map(|worker| deployment.url(worker)).collect(),
            store_url,
            dir: dir.into(),
            rng,
            workers: Vec::new(),
            journals: journal::Reader::default(),
        };
        for worker in 0..WORKERS {
            crew.journals.add(&crew.journal(worker))?;
            let process = crew.spawn(worker)?;
            crew.workers.push(process);
        }
        Ok(crew)
    }

    /// Sends SIGKILL, and starts another process under the same number.
    pub(crate) fn replace(&mut self, worker: usize) -> Result<()> {
        let died = now();
        self.workers[worker].kill();
        self.journals.bury(worker, died)?;
        self.workers[worker] = self.spawn(worker)?;
        Ok(())
    }

    /// Waits until all that are `expected` have had a grant after `since`.
    pub(crate) fn await_grants(&mut self, mut expected: Expected, since: Nanos) -> Result<()> {
        let mut seen = self.journals.holds.len();
        while now() - since <= PROGRESS_LIMIT {
            thread::sleep(Duration::from_millis(50));
            self.journals.catch_up()?;
            let fresh = &self.journals.holds[seen..];
            seen += fresh.len();
            for hold in fresh.iter().filter(|hold| hold.start >= since) {
                expected.serve(hold);
            }
            if let Some(status) = self.workers.iter_mut().find_map(Process::exit_status) {
                bail!("a worker ended by itself, with {status}");
            }
            if expected.is_empty() {
                return Ok(());
            }
        }
        bail!(
            "stuck: no grant to workers {:?} or of keys {:?}",
            expected.workers,
            expected.keys
        )
    }

    /// Has every worker cancel its calls and shut its locker down.
    pub(crate) fn dismiss(&mut self) -> Result<()> {
        self.workers.iter_mut().for_each(Process::close_input);
        for worker in &mut self.workers {
            let status = worker.wait()?;
            ensure!(status.success(), "a worker ended with {status}");
        }
        Ok(())
    }

    fn spawn(&mut self, worker: usize) -> Result<Process> {
        Process::spawn(
            Command::new(env::current_exe()?)
                .args([
                    "worker",
                    self.topology.name(),
                    &self.urls[worker],
                    &self.store_url,
                ])
                .arg(self.journal(worker))
                .arg(self.rng.u64(..).to_string()),
        )
    }

    fn journal(&self, worker: usize) -> PathBuf {
        self.dir.join(format!("worker-{worker}.log"))
    }
}
