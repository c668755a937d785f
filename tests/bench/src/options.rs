//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::catalogue::GROUPS;
use crate::contenders::Contender;
use crate::scale::PROBES;
use crate::workload::Workload;

pub const SCALE_GROUP: &str = "scale";

/// Measures lockrt beside other Redis locks. Tables go to standard output, progress to standard error.
///
/// Overlapping holders or a failed call make the exit status non-zero; a missed target does not.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", after_help = names())]
pub struct Options {
    /// Workloads or groups to run; a final * matches any ending [default: all]
    #[arg(value_name = "WORKLOAD", value_delimiter = ',', value_parser = known)]
    filters: Vec<String>,
    /// Run only these, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Runs of each contender, of which the median is reported
    #[arg(long, default_value = "3")]
    pub rounds: NonZeroUsize,
    /// Length of one run [default: 2 in the group `plain`, else 1]
    #[arg(long, value_parser = positive)]
    pub seconds: Option<f64>,
    /// Multiplies the counts and durations in the group `scale`
    #[arg(long, default_value = "1", value_parser = positive)]
    pub scale: f64,
    /// Write an SVG chart of the first group that ran
    #[arg(long, value_name = "PATH")]
    pub chart: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub child: bool,
}

impl Options {
    pub fn selects(&self, group: &str, name: &str) -> bool {
        self.filters.is_empty()
            || self
                .filters
                .iter()
                .any(|filter| matches(filter, group, name))
    }

    pub fn includes(&self, contender: Contender) -> bool {
        self.contenders.is_empty() || self.contenders.contains(&contender)
    }

    pub fn contenders_of(&self, workload: &Workload) -> Vec<Contender> {
        let all = [Contender::Lockrt].iter().chain(workload.beside).copied();
        all.filter(|&contender| self.includes(contender)).collect()
    }
}

fn matches(filter: &str, group: &str, name: &str) -> bool {
    match filter.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => filter == name || filter == group,
    }
}

fn groups() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    GROUPS
        .iter()
        .map(|group| {
            (
                group.name,
                group
                    .workloads
                    .iter()
                    .map(|workload| workload.name)
                    .collect(),
            )
        })
        .chain([(SCALE_GROUP, PROBES.map(|(name, _)| name).to_vec())])
}

fn names() -> String {
    let lines = groups().map(|(group, names)| format!("\n  {group}: {}", names.join(" ")));
    format!("Groups and their workloads:{}", lines.collect::<String>())
}

fn known(filter: &str) -> Result<String> {
    let found =
        groups().any(|(group, names)| names.iter().any(|name| matches(filter, group, name)));
    ensure!(found, "no workload or group has that name\n\n{}", names());
    Ok(filter.to_owned())
}

fn positive(text: &str) -> Result<f64> {
    let number = text.parse()?;
    ensure!(
        (0.001..=600.0).contains(&number),
        "expected a number from 0.001 to 600"
    );
    Ok(number)
}
