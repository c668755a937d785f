//! The tests' end of a `worker` child process.

use std::fs;
use std::process::Command;

use anyhow::{Context, ensure};
use tempfile::NamedTempFile;
use testbed::Process;

use super::*;

pub(crate) struct Worker {
    pub(crate) process: Process,
    log: NamedTempFile,
}

impl Worker {
    /// Returns once the worker has connected.
    pub(crate) fn start(url: &str, prefix: &str) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_worker"));
        command
            .args([url, prefix])
            .env("NO_COLOR", "1")
            .stderr(log.reopen()?);
        let worker = Self {
            process: Process::spawn(&mut command)?,
            log,
        };
        worker.expect(&[Report::Ready])?;
        Ok(worker)
    }

    pub(crate) fn order(&mut self, order: &Order) -> Result<()> {
        self.process.send(&serde_json::to_string(order)?)
    }

    /// Returns once the worker is inside the locked body.
    pub(crate) fn enter(&mut self, hold: Hold) -> Result<()> {
        self.order(&Order::Hold(hold))?;
        self.expect(&[Report::Entered])
    }

    /// Lets the locked body finish, and returns once its call has succeeded.
    pub(crate) fn leave(&mut self) -> Result<()> {
        self.order(&Order::Finish)?;
        self.expect(&[Report::Wrote, Report::Ended])
    }

    pub(crate) fn report(&self) -> Result<Report> {
        let line = self.process.read_line().with_context(|| self.log())?;
        Ok(serde_json::from_str(&line)?)
    }

    /// Checks the next reports.
    pub(crate) fn expect(&self, reports: &[Report]) -> Result<()> {
        for expected in reports {
            let found = self.report()?;
            ensure!(
                found == *expected,
                "expected {expected:?}, got {found:?}\n{}",
                self.log()
            );
        }
        Ok(())
    }

    /// The worker's `tracing` events so far, from DEBUG up.
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap_or_default()
    }

    /// How many events have all of `words`. The level is one of an event's words.
    pub(crate) fn logged(&self, words: &[&str]) -> usize {
        self.log()
            .lines()
            .filter(|line| words.iter().all(|word| line.contains(word)))
            .count()
    }

    pub(crate) fn await_logged(&self, words: &[&str]) -> Result<()> {
        wait_until(&format!("{words:?} is logged"), || self.logged(words) > 0)
            .with_context(|| self.log())
    }
}
