//! What the workers recorded, and the search for overlapping holders in it.
//!
//! Workers share nothing while they run, so counting costs them only three clock readings a call.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::call::{Access, Names, Span};

/// One finished call.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Section {
    pub names: Names,
    pub access: Access,
    pub asked: u64,
    pub span: Span,
}

/// Counts the entries that put a reader beside a writer, or more than `holders` writers, on a key.
pub fn overlaps(history: &[Section], holders: u32) -> usize {
    let mut by_entry: Vec<&Section> = history.iter().collect();
    by_entry.sort_by_key(|section| (section.span.entered, section.span.left));

    let reads = |section: &Section| section.access == Access::Read;
    let mut inside_by_key: HashMap<u64, Vec<&Section>> = HashMap::new();
    let mut overlaps = 0;
    for section in by_entry {
        for key in section.names.all() {
            let inside = inside_by_key.entry(key).or_default();
            inside.retain(|earlier| earlier.span.left > section.span.entered);
            let mixed = inside
                .iter()
                .any(|earlier| reads(earlier) != reads(section));
            let full = !reads(section) && inside.len() >= holders as usize;
            overlaps += usize::from(mixed || full);
            inside.push(section);
        }
    }
    overlaps
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::{Access::*, Names::*};

    fn count(holders: u32, sections: &[(Names, Access, u64, u64)]) -> usize {
        let history: Vec<Section> = sections
            .iter()
            .map(|&(names, access, entered, left)| Section {
                names,
                access,
                asked: 0,
                span: Span { entered, left },
            })
            .collect();
        overlaps(&history, holders)
    }

    #[test]
    fn writers_may_touch_but_not_overlap() {
        assert_eq!(count(1, &[(One(0), Mutex, 5, 9), (One(0), Mutex, 1, 5)]), 0);
        assert_eq!(count(1, &[(One(0), Mutex, 4, 9), (One(0), Mutex, 1, 5)]), 1);
    }

    #[test]
    fn readers_overlap_only_with_writers() {
        assert_eq!(count(1, &[(One(0), Read, 1, 5), (One(0), Read, 2, 6)]), 0);
        assert_eq!(count(1, &[(One(0), Read, 1, 5), (One(0), Write, 2, 6)]), 1);
        assert_eq!(count(1, &[(One(0), Write, 1, 5), (One(0), Read, 2, 6)]), 1);
    }

    #[test]
    fn permits_bound_the_holders() {
        let three = [1, 2, 3].map(|entered| (One(0), Mutex, entered, 9));
        assert_eq!((count(3, &three), count(2, &three)), (0, 1));
    }

    #[test]
    fn every_key_of_a_call_counts() {
        assert_eq!(
            count(1, &[(Two(0, 1), Mutex, 1, 5), (Two(2, 3), Mutex, 2, 6)]),
            0
        );
        assert_eq!(
            count(1, &[(Two(0, 1), Mutex, 1, 5), (Two(2, 1), Mutex, 2, 6)]),
            1
        );
    }
}
