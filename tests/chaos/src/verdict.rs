//! Hands one topology's history to the checker.

use std::collections::HashMap;

use checker::{Hold, Nanos, Violation, check_exclusion, check_fencing, check_progress};

use crate::run::{Record, everyone, the_quick};
use crate::worker::Kind;

pub(crate) struct Verdict {
    pub(crate) record: Record,
    /// In order of time.
    pub(crate) violations: Vec<Violation>,
    pub(crate) excused: usize,
    /// For each fault, the time from its repair until work had resumed everywhere.
    pub(crate) recoveries: Vec<Option<Nanos>>,
    pub(crate) handovers: usize,
}

impl Verdict {
    pub(crate) fn of(mut record: Record) -> Self {
        let (topology, holds, faults) = (record.topology, &record.holds, &record.faults);
        let exclusion = check_exclusion(holds, faults);
        let mut violations = exclusion.violations;
        violations.extend(check_fencing(&record.writes));
        violations.extend(check_progress(holds, faults, &everyone(topology)));
        violations.sort_by_key(|violation| violation.at);
        for kind in Kind::on(topology) {
            if !record.grants_by_kind.contains_key(kind.name) {
                record
                    .errors
                    .push(format!("too few grants: none of the kind {}", kind.name));
            }
        }
        let quick = the_quick(topology);
        let recoveries = faults
            .iter()
            .map(|fault| quick.served_after(holds, fault.healed).ok());
        Self {
            violations,
            excused: exclusion.excused,
            recoveries: recoveries.collect(),
            handovers: handovers(holds),
            record,
        }
    }

    pub(crate) fn problems(&self) -> usize {
        self.violations.len() + self.record.errors.len()
    }
}

/// Counts the grants whose key was last granted to another process.
fn handovers(holds: &[Hold]) -> usize {
    let mut last = HashMap::new();
    let moved = holds.iter().filter(|hold| {
        last.insert(&hold.keys[0], hold.worker)
            .is_some_and(|worker| worker != hold.worker)
    });
    moved.count()
}
