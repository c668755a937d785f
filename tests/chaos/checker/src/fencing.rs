//! A store that checks tokens never goes back to an earlier holder. Nothing is excused here.

use std::collections::HashMap;

use crate::{Nanos, Rule, Violation, Write};

/// Finds accepted stale writes and tokens that did not grow. `writes` is in the store's order.
pub fn check_fencing(writes: &[Write]) -> Vec<Violation> {
    let mut found = stale_writes(writes);
    found.extend(misordered_tokens(writes));
    found
}

fn stale_writes(writes: &[Write]) -> Vec<Violation> {
    let mut latest: HashMap<&str, Nanos> = HashMap::new();
    let mut found = Vec::new();
    for write in writes.iter().filter(|write| write.accepted) {
        let latest = latest.entry(&write.key).or_default();
        *latest = write.hold_start.max(*latest);
        if write.hold_start < *latest {
            found.push(Violation {
                rule: Rule::StaleWrite,
                at: *latest,
                detail: format!(
                    "{} took a write from the earlier holder that began at {}",
                    write.key, write.hold_start
                ),
            });
        }
    }
    found
}

fn misordered_tokens<'a>(writes: &'a [Write]) -> Vec<Violation> {
    let mut by_holder: Vec<_> = writes.iter().collect();
    by_holder.sort_by_key(|write| write.hold_start);
    let mut previous: HashMap<&str, &Write> = HashMap::new();
    let judge = |write: &'a Write| {
        let Write { key, token, .. } = write;
        let earlier = previous.insert(key, write)?;
        (earlier.hold_start < write.hold_start && earlier.token >= *token).then(|| Violation {
            rule: Rule::TokenOrder,
            at: write.hold_start,
            detail: format!("{key} gave token {token} after {}", earlier.token),
        })
    };
    by_holder.into_iter().filter_map(judge).collect()
}
