//! Measured figures, their ratios, and whether they meet the targets.

use std::fmt;

use thousands::Separable;

use crate::contenders::Contender;
use crate::workload::{Target, Workload};

/// One run, or the medians of several. Times are in seconds.
#[derive(Clone, Copy)]
pub struct Figures {
    pub rate: f64,
    pub p99_wait: f64,
    pub worst_wait: f64,
    /// Per section, over all data servers.
    pub redis_cpu: f64,
    /// Socket reads per section: round trips for a lone caller, and fewer under batching.
    pub redis_reads: f64,
}

/// A column of the tables and the chart.
pub struct Column {
    pub title: &'static str,
    pub value: fn(&Figures) -> f64,
    pub format: fn(f64) -> String,
}

#[rustfmt::skip]
pub const COLUMNS: [Column; 4] = [
    Column { title: "sections/s",        value: |figures| figures.rate,       format: count },
    Column { title: "p99 wait",          value: |figures| figures.p99_wait,   format: time },
    Column { title: "worst wait",        value: |figures| figures.worst_wait, format: time },
    Column { title: "Redis CPU/section", value: |figures| figures.redis_cpu,  format: time },
];

/// The medians of every contender in one workload.
pub struct Outcome {
    pub workload: Workload,
    pub rows: Vec<(Contender, Figures)>,
}

impl Figures {
    /// Each column's own median.
    pub fn median(runs: &[Self]) -> Self {
        let median = |value: fn(&Self) -> f64| {
            let mut values: Vec<f64> = runs.iter().map(value).collect();
            values.sort_by(f64::total_cmp);
            values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
        };
        Self {
            rate: median(|run| run.rate),
            p99_wait: median(|run| run.p99_wait),
            worst_wait: median(|run| run.worst_wait),
            redis_cpu: median(|run| run.redis_cpu),
            redis_reads: median(|run| run.redis_reads),
        }
    }
}

impl Outcome {
    pub fn rate_ratio(&self) -> Option<f64> {
        self.ratio(|figures| figures.rate, f64::max)
    }

    pub fn p99_ratio(&self) -> Option<f64> {
        self.ratio(|figures| figures.p99_wait, f64::min)
    }

    pub fn cpu_ratio(&self) -> Option<f64> {
        self.ratio(|figures| figures.redis_cpu, f64::min)
    }

    /// `None` if a contender that the target needs was left out.
    pub fn meets(&self, target: Target) -> Option<bool> {
        let everyone_ran = self.rows.len() > self.workload.beside.len();
        let met = match target {
            Target::RateTimes(times) => self.rate_ratio()? >= times,
            Target::P99DividedBy(divisor) => self.p99_ratio()? <= divisor.recip(),
            Target::CpuTimes(times) => self.cpu_ratio()? <= times,
            // The allowance is for heartbeats and the harness's own readings.
            Target::RoundTrips(trips) => return Some(self.ours()?.redis_reads <= trips + 0.05),
        };
        everyone_ran.then_some(met)
    }

    fn ours(&self) -> Option<&Figures> {
        self.rows
            .iter()
            .find(|row| row.0 == Contender::Lockrt)
            .map(|row| &row.1)
    }

    fn ratio(&self, value: fn(&Figures) -> f64, better: fn(f64, f64) -> f64) -> Option<f64> {
        let others = self.rows.iter().filter(|row| row.0 != Contender::Lockrt);
        Some(value(self.ours()?) / others.map(|row| value(&row.1)).reduce(better)?)
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rate, p99, worst, cpu] = COLUMNS.map(|column| column.text(self));
        write!(
            f,
            "{rate:>9}/s  p99 {p99:>8}  worst {worst:>8}  Redis CPU {cpu:>8}"
        )
    }
}

impl Column {
    pub fn text(&self, figures: &Figures) -> String {
        (self.format)((self.value)(figures))
    }
}

/// A whole number with thousands separators.
pub fn count(value: f64) -> String {
    (value.round() as u64).separate_with_commas()
}

fn time(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{} s", three_digits(seconds)),
        1e-3.. => format!("{} ms", three_digits(seconds * 1e3)),
        _ => format!("{} µs", three_digits(seconds * 1e6)),
    }
}

pub fn three_digits(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}
