//! No holder runs beside one that it excludes.

use std::collections::HashMap;

use crate::{Access, Fault, Hold, MILLI, Nanos, Rule, SECOND, Violation};

/// A recorded body needs microseconds from one await to the next. If it took this long, a signal
/// or the scheduler had stopped its process.
const FROZEN: Nanos = 50 * MILLI;
/// After a restart nothing may be granted for this long, whoever is cut off.
const QUIET_AFTER_RESTART: Nanos = 2 * SECOND;

/// The result of [`check_exclusion`].
#[derive(Debug)]
pub struct Exclusion {
    /// Grants that came while the lock was not free.
    pub violations: Vec<Violation>,
    /// How many more there were that no lease can prevent.
    pub excused: usize,
}

/// Finds overlaps and excess permits. `holds` must be in order of their start.
pub fn check_exclusion(holds: &[Hold], faults: &[Fault]) -> Exclusion {
    let wipes: Vec<_> = faults.iter().filter(|fault| fault.wipe.is_some()).collect();
    let violations = conflicts(holds, |hold| protected_until(hold, &wipes));
    let excused = conflicts(holds, |hold| hold.end).len() - violations.len();
    Exclusion {
        violations,
        excused,
    }
}

/// The end of the part of a hold that a lease can protect. These are the only two excuses.
fn protected_until(hold: &Hold, wipes: &[&Fault]) -> Nanos {
    // Only the stretch up to the next await is excused. A body that is resumed after the freeze
    // has a later `resumed`, and answers for all the time before it.
    let frozen = hold.end.saturating_sub(hold.resumed) >= FROZEN;
    let end = if frozen { hold.resumed } else { hold.end };
    let unseen_restart = |fault: &&Fault| {
        let wipe = fault.wipe?;
        let within_lease = hold.start < fault.healed && end <= wipe.at + hold.ttl;
        (wipe.cut_off == hold.worker && within_lease).then_some(wipe.at + QUIET_AFTER_RESTART)
    };
    wipes
        .iter()
        .filter_map(unseen_restart)
        .fold(end, Nanos::min)
}

fn conflicts(holds: &[Hold], end_of: impl Fn(&Hold) -> Nanos) -> Vec<Violation> {
    let mut running: HashMap<&str, Vec<(&Hold, Nanos)>> = HashMap::new();
    let mut found = Vec::new();
    for hold in holds {
        let end = end_of(hold).max(hold.kept_until);
        if end < hold.start {
            continue;
        }
        for key in &hold.keys {
            let others = running.entry(key).or_default();
            others.retain(|&(_, end)| end > hold.start);
            found.extend(conflict(key, hold, others));
            others.push((hold, end));
        }
    }
    found
}

fn conflict(key: &str, hold: &Hold, others: &[(&Hold, Nanos)]) -> Option<Violation> {
    let excludes = |other: &Hold| hold.access == Access::Exclusive || other.access != hold.access;
    let rival = others.iter().find(|(other, _)| excludes(other));
    let (rule, circumstance) = match (rival, hold.access) {
        (Some((other, end)), _) => (
            Rule::Overlap,
            format!(
                "{} µs before worker {} left the hold it began at {}",
                (end - hold.start) / 1000,
                other.worker,
                other.start
            ),
        ),
        (None, Access::Permit(permits)) if others.len() >= permits => (
            Rule::ExcessPermits,
            format!("as holder {} of {permits}", others.len() + 1),
        ),
        _ => return None,
    };
    Some(Violation {
        rule,
        at: hold.start,
        detail: format!("worker {} entered {key} {circumstance}", hold.worker),
    })
}
