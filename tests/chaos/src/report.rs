//! What a run prints.

use std::collections::BTreeMap;

use checker::{Nanos, SECOND};

use crate::faults::RECIPES;
use crate::timeline;
use crate::verdict::Verdict;

const PROBLEMS_SHOWN: usize = 10;

pub(crate) fn print(verdicts: &[Verdict]) {
    for verdict in verdicts {
        println!("\n{}", timeline::excerpt(verdict));
    }
    print_faults(verdicts);
    print_kinds(verdicts);
    println!(
        "\n{:9}{:>9}{:>11}{:>8}{:>12}{:>9}{:>15}{:>9}{:>17}{:>9}",
        "topology",
        "grants",
        "handovers",
        "faults",
        "violations",
        "excused",
        "fenced writes",
        "refused",
        "recovery: median",
        "longest"
    );
    for verdict in verdicts {
        print_totals(
            verdict.record.topology.name(),
            std::slice::from_ref(verdict),
        );
    }
    print_totals("all", verdicts);
    println!();
    verdicts.iter().for_each(print_problems);
}

fn print_faults(verdicts: &[Verdict]) {
    println!(
        "\n{:34}{:>6}{:>17}{:>9}",
        "fault", "count", "recovery: median", "longest"
    );
    for recipe in RECIPES {
        let all = verdicts
            .iter()
            .flat_map(|one| one.record.faults.iter().zip(&one.recoveries));
        let times: Vec<_> = all
            .filter_map(|(fault, &time)| (fault.name == recipe.name).then_some(time))
            .collect();
        if !times.is_empty() {
            println!(
                "{} {:32}{:>6}{}",
                recipe.letter,
                recipe.name,
                times.len(),
                recovery(times)
            );
        }
    }
}

fn print_kinds(verdicts: &[Verdict]) {
    let mut kinds = BTreeMap::<&str, usize>::new();
    for (kind, grants) in verdicts.iter().flat_map(|one| &one.record.grants_by_kind) {
        *kinds.entry(kind).or_default() += grants;
    }
    println!("\ngrants by kind");
    for row in Vec::from_iter(kinds).chunks(4) {
        let cells: Vec<_> = row
            .iter()
            .map(|(kind, grants)| format!("{kind:14}{grants:>8}"))
            .collect();
        println!("{}", cells.join("    "));
    }
}

fn print_totals(name: &str, verdicts: &[Verdict]) {
    let sum = |count: fn(&Verdict) -> usize| verdicts.iter().map(count).sum::<usize>();
    println!(
        "{name:9}{:>9}{:>11}{:>8}{:>12}{:>9}{:>15}{:>9}{}",
        sum(|one| one.record.holds.len()),
        sum(|one| one.handovers),
        sum(|one| one.record.faults.len()),
        sum(|one| one.violations.len()),
        sum(|one| one.excused),
        sum(|one| one.record.writes.len()),
        sum(|one| one
            .record
            .writes
            .iter()
            .filter(|write| !write.accepted)
            .count()),
        recovery(
            verdicts
                .iter()
                .flat_map(|one| one.recoveries.clone())
                .collect()
        ),
    );
}

/// The median and the longest. `None` is a recovery that never came.
fn recovery(mut times: Vec<Option<Nanos>>) -> String {
    times.sort_by_key(|time| time.unwrap_or(Nanos::MAX));
    let show = |time: Option<&Option<Nanos>>| match time {
        Some(&Some(time)) => format!("{:.2} s", seconds(time)),
        Some(None) => "never".into(),
        None => "-".into(),
    };
    format!(
        "{:>17}{:>9}",
        show(times.get(times.len() / 2)),
        show(times.last())
    )
}

fn print_problems(
    Verdict {
        record, violations, ..
    }: &Verdict,
) {
    let name = record.topology.name();
    for violation in violations.iter().take(PROBLEMS_SHOWN) {
        let (at, rule) = (violation.at, violation.rule);
        let offset = seconds(at - record.began);
        println!(
            "{name}: {rule:?} at {offset:.3} s (clock {at}): {}",
            violation.detail
        );
    }
    for error in record.errors.iter().rev().take(PROBLEMS_SHOWN) {
        println!("{name}: error: {error}");
    }
}

fn seconds(span: Nanos) -> f64 {
    span as f64 / SECOND as f64
}
