//! Work goes on after every fault.

use std::collections::BTreeSet;

use crate::{Fault, Hold, Nanos, Rule, SECOND, Violation};

/// Several times the longest lease, so that only a lock that is stuck exceeds it.
pub const PROGRESS_LIMIT: Nanos = 30 * SECOND;

/// The workers and keys that must each get a grant.
#[derive(Clone, Debug)]
pub struct Expected<'a> {
    /// The workers' numbers.
    pub workers: BTreeSet<usize>,
    /// The keys.
    pub keys: BTreeSet<&'a str>,
}

impl Expected<'_> {
    /// How long after `since` the last of them got its grant, or else those that got none within
    /// [`PROGRESS_LIMIT`]. `holds` must be in order of their start.
    pub fn served_after(&self, holds: &[Hold], since: Nanos) -> Result<Nanos, Self> {
        let mut unserved = self.clone();
        let later = &holds[holds.partition_point(|hold| hold.start < since)..];
        for hold in later
            .iter()
            .take_while(|hold| hold.start - since <= PROGRESS_LIMIT)
        {
            unserved.serve(hold);
            if unserved.is_empty() {
                return Ok(hold.start - since);
            }
        }
        Err(unserved)
    }

    /// Strikes off the worker and the keys of `hold`.
    pub fn serve(&mut self, hold: &Hold) {
        self.workers.remove(&hold.worker);
        for key in &hold.keys {
            self.keys.remove(key.as_str());
        }
    }

    /// Whether all have been served.
    pub fn is_empty(&self) -> bool {
        self.workers.is_empty() && self.keys.is_empty()
    }
}

/// Finds the faults after which someone got no grant. `holds` must be in order of their start.
pub fn check_progress(holds: &[Hold], faults: &[Fault], expected: &Expected) -> Vec<Violation> {
    let judge = |fault: &Fault| {
        let Expected { workers, keys } = expected.served_after(holds, fault.healed).err()?;
        Some(Violation {
            rule: Rule::NoProgress,
            at: fault.healed,
            detail: format!(
                "after \"{}\" there was no grant to workers {workers:?} or of keys {keys:?}",
                fault.name
            ),
        })
    };
    faults.iter().filter_map(judge).collect()
}
