//! Planted histories. Times are in milliseconds.

use super::*;

fn hold(worker: usize, start: u64, end: u64) -> Hold {
    Hold {
        worker,
        keys: vec!["a".into()],
        ttl: 5 * SECOND,
        start: start * MILLI,
        resumed: end * MILLI,
        end: end * MILLI,
        ..Hold::default()
    }
}

fn with(access: Access, hold: Hold) -> Hold {
    Hold { access, ..hold }
}

fn on(keys: &[&str], hold: Hold) -> Hold {
    let keys = keys.iter().map(ToString::to_string).collect();
    Hold { keys, ..hold }
}

fn resumed_at(resumed: u64, hold: Hold) -> Hold {
    let resumed = resumed * MILLI;
    Hold { resumed, ..hold }
}

/// Lasts from 900 to 5,000, with the restart at 1,000.
fn fault(cut_off: Option<usize>) -> Fault {
    let at = SECOND;
    Fault {
        name: "restart",
        began: 900 * MILLI,
        healed: 5 * SECOND,
        wipe: cut_off.map(|cut_off| Wipe { cut_off, at }),
    }
}

fn write(hold_start: u64, token: u64, accepted: bool) -> Write {
    Write {
        key: "a".into(),
        token,
        hold_start,
        accepted,
    }
}

fn rules(violations: &[Violation]) -> Vec<Rule> {
    violations.iter().map(|violation| violation.rule).collect()
}

#[track_caller]
fn assert_exclusion(holds: &[Hold], faults: &[Fault], broken: &[Rule], excused: usize) {
    let found = check_exclusion(holds, faults);
    assert_eq!(
        (&rules(&found.violations)[..], found.excused),
        (broken, excused)
    );
}

#[test]
fn holders_in_turn_or_on_other_keys_pass() {
    let holds = [hold(0, 0, 10), on(&["b"], hold(1, 5, 15)), hold(2, 10, 20)];
    assert_exclusion(&holds, &[], &[], 0);
}

#[test]
fn an_overlap_is_caught_between_processes_and_within_one() {
    for worker in [0, 1] {
        assert_exclusion(
            &[hold(0, 0, 10), hold(worker, 9, 20)],
            &[],
            &[Rule::Overlap],
            0,
        );
    }
}

#[test]
fn a_long_hold_is_remembered_past_shorter_ones() {
    let holds = [hold(0, 0, 40), hold(1, 5, 6), hold(2, 30, 30)];
    assert_exclusion(&holds, &[], &[Rule::Overlap; 2], 0);
}

#[test]
fn one_shared_key_of_several_is_an_overlap() {
    let holds = [
        on(&["a", "c"], hold(0, 0, 10)),
        on(&["b", "c"], hold(1, 5, 15)),
    ];
    assert_exclusion(&holds, &[], &[Rule::Overlap], 0);
}

#[test]
fn readers_share_with_readers_only() {
    use Access::{Exclusive, Read};
    let pair = |first, second| [with(first, hold(0, 0, 10)), with(second, hold(1, 5, 15))];
    assert_exclusion(&pair(Read, Read), &[], &[], 0);
    assert_exclusion(&pair(Read, Exclusive), &[], &[Rule::Overlap], 0);
    assert_exclusion(&pair(Exclusive, Read), &[], &[Rule::Overlap], 0);
}

#[test]
fn one_holder_more_than_the_permits_is_caught() {
    let holds = [0, 1, 2].map(|n| with(Access::Permit(2), hold(n, n as u64, 10)));
    assert_exclusion(&holds[..2], &[], &[], 0);
    assert_exclusion(&holds, &[], &[Rule::ExcessPermits], 0);
}

#[test]
fn a_grant_within_a_minimum_hold_is_caught() {
    let job = Hold {
        kept_until: 100 * MILLI,
        ..hold(0, 0, 1)
    };
    assert_exclusion(&[job, hold(1, 99, 101)], &[], &[Rule::Overlap], 0);
}

#[test]
fn a_frozen_holder_is_excused_up_to_its_next_await() {
    let holds = [resumed_at(10, hold(0, 0, 2000)), hold(1, 1000, 3000)];
    assert_exclusion(&holds, &[], &[], 1);
}

#[test]
fn a_holder_frozen_before_its_first_step_is_excused() {
    let holds = [hold(1, 1000, 3000), resumed_at(10, hold(0, 2000, 2000))];
    assert_exclusion(&holds, &[], &[], 1);
}

#[test]
fn a_freeze_excuses_nothing_before_it_and_no_later_step() {
    for (resumed, end) in [(1001, 2000), (1999, 2000), (990, 1010)] {
        let holds = [resumed_at(resumed, hold(0, 0, end)), hold(1, 1000, 3000)];
        assert_exclusion(&holds, &[], &[Rule::Overlap], 0);
    }
}

#[test]
fn a_cut_off_holder_is_excused_across_a_restart() {
    assert_exclusion(
        &[hold(0, 0, 4000), hold(1, 3100, 4500)],
        &[fault(Some(0))],
        &[],
        1,
    );
}

#[test]
fn a_restart_excuses_nothing_else() {
    let cases = [
        ("nobody is cut off", None, hold(0, 0, 4000), 3100),
        ("another is cut off", Some(2), hold(0, 0, 4000), 3100),
        ("granted too soon", Some(0), hold(0, 0, 4000), 2900),
        ("ran past its lease", Some(0), hold(0, 0, 6100), 3100),
        ("began after the fault", Some(0), hold(0, 5100, 5500), 5200),
    ];
    for (case, cut_off, first, second) in cases {
        let found = check_exclusion(&[first, hold(1, second, 7000)], &[fault(cut_off)]);
        assert_eq!(rules(&found.violations), [Rule::Overlap], "{case}");
    }
}

#[test]
fn a_refused_late_write_passes() {
    let writes = [
        write(1, 7, true),
        write(2, 8, true),
        write(2, 8, true),
        write(1, 7, false),
    ];
    assert_eq!(check_fencing(&writes), []);
}

#[test]
fn an_accepted_late_write_is_caught() {
    let found = check_fencing(&[write(2, 8, true), write(1, 7, true)]);
    assert_eq!(rules(&found), [Rule::StaleWrite]);
}

#[test]
fn a_token_that_does_not_grow_is_caught() {
    for second in [write(2, 7, true), write(2, 6, false)] {
        let found = check_fencing(&[write(1, 7, true), second]);
        assert_eq!(rules(&found), [Rule::TokenOrder]);
    }
}

#[test]
fn every_worker_and_key_must_be_served_in_time() {
    let expected = Expected {
        workers: [0, 1].into(),
        keys: ["a", "b"].into(),
    };
    let history = |last| [on(&["b"], hold(1, 0, 1)), hold(0, 5100, 5101), last];
    let served = history(on(&["b"], hold(1, 5300, 5301)));
    assert_eq!(
        expected.served_after(&served, 5 * SECOND).ok(),
        Some(300 * MILLI)
    );
    assert_eq!(check_progress(&served, &[fault(None)], &expected), []);
    for last in [
        hold(1, 5300, 5301),
        on(&["b"], hold(0, 5300, 5301)),
        on(&["b"], hold(1, 35_001, 35_002)),
    ] {
        let found = check_progress(&history(last), &[fault(None)], &expected);
        assert_eq!(rules(&found), [Rule::NoProgress]);
    }
}
