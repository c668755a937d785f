//! Draws holders and faults against time, one character to a quarter of a second.

use std::ops::Range;

use checker::{Nanos, SECOND};

use crate::crew::WORKERS;
use crate::faults::RECIPES;
use crate::verdict::Verdict;
use crate::worker::LONG_KEY;

const CELLS_PER_SECOND: usize = 4;
const CELLS_PER_LINE: usize = 100;
const CELLS_PER_TICK: usize = 20;
/// No grant, then up to 3, 15, 63 and 255, then more.
const BARS: [char; 6] = [' ', '▁', '▂', '▄', '▆', '█'];

/// One line's worth: around the first violation, or else from the start.
pub(crate) fn excerpt(verdict: &Verdict) -> String {
    let chart = Chart::of(verdict);
    let focus = verdict
        .violations
        .first()
        .map_or(0, |first| chart.cell(first.at));
    chart.draw(focus.saturating_sub(CELLS_PER_LINE / 2) / CELLS_PER_TICK * CELLS_PER_TICK)
}

pub(crate) fn whole(verdicts: &[Verdict]) -> String {
    let legend = RECIPES
        .iter()
        .map(|recipe| format!("{} {}\n", recipe.letter, recipe.name));
    let mut text: String = legend.collect();
    for chart in verdicts.iter().map(Chart::of) {
        for first in (0..chart.cells).step_by(CELLS_PER_LINE) {
            text.extend(["\n", &chart.draw(first), "\n"]);
        }
    }
    text
}

struct Chart {
    title: &'static str,
    origin: Nanos,
    cells: usize,
    rows: Vec<(String, Vec<char>)>,
}

impl Chart {
    fn of(verdict: &Verdict) -> Self {
        let record = &verdict.record;
        let mut chart = Self {
            title: record.topology.name(),
            origin: record.began,
            cells: (record.ended - record.began) as usize * CELLS_PER_SECOND / SECOND as usize + 1,
            rows: Vec::new(),
        };
        let faults = record.faults.iter().zip(&verdict.recoveries);
        let faults = faults.flat_map(|(fault, recovery)| {
            let recipe = RECIPES.iter().find(|recipe| recipe.name == fault.name);
            let recovered = recovery.map_or(record.ended, |time| fault.healed + time);
            [
                (fault.healed..recovered, '·'),
                (
                    fault.began..fault.healed,
                    recipe.map_or('?', |recipe| recipe.letter),
                ),
            ]
        });
        chart.add_spans("faults", faults);

        let mut grants = vec![vec![0_u32; chart.cells]; WORKERS];
        for hold in &record.holds {
            grants[hold.worker][chart.cell(hold.start)] += 1;
        }
        let bar = |count: &u32| count.checked_ilog(4).map_or(0, |log| log as usize + 1);
        for (worker, counts) in grants.iter().enumerate() {
            let row = counts
                .iter()
                .map(|count| BARS[bar(count).min(BARS.len() - 1)]);
            chart.rows.push((format!("worker {worker}"), row.collect()));
        }

        let long = record.holds.iter().filter(|hold| hold.keys[0] == LONG_KEY);
        let long = long.map(|hold| (hold.start..hold.end, char::from(b'0' + hold.worker as u8)));
        chart.add_spans("long lease", long);
        if !verdict.violations.is_empty() {
            let marks = verdict.violations.iter().map(|one| (one.at..one.at, '!'));
            chart.add_spans("violations", marks);
        }
        chart
    }

    fn cell(&self, time: Nanos) -> usize {
        ((time - self.origin) as usize * CELLS_PER_SECOND / SECOND as usize).min(self.cells - 1)
    }

    fn add_spans(&mut self, label: &str, spans: impl Iterator<Item = (Range<Nanos>, char)>) {
        let mut row = vec![' '; self.cells];
        for (span, mark) in spans {
            row[self.cell(span.start)..=self.cell(span.end)].fill(mark);
        }
        self.rows.push((label.into(), row));
    }

    fn draw(&self, first: usize) -> String {
        let cells = first..self.cells.min(first + CELLS_PER_LINE);
        let tick = |cell| {
            format!(
                "{:CELLS_PER_TICK$}",
                format!("|{} s", cell / CELLS_PER_SECOND)
            )
        };
        let axis: String = cells.clone().step_by(CELLS_PER_TICK).map(tick).collect();
        let line = |label: &str, text: String| format!("{label:11}{text}").trim_end().to_owned();
        let mut lines = vec![line(self.title, axis)];
        for (label, row) in &self.rows {
            lines.push(line(label, row[cells.clone()].iter().collect()));
        }
        lines.join("\n")
    }
}
