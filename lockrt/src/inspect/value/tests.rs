//! Seeded properties of the parser.

use std::fmt::Write;

use fastrand::Rng;

use super::*;
use crate::seeds::{self, mutate, pick};

fn any_kind(rng: &mut Rng) -> (&'static str, LockKind) {
    let (write, read) = (LockKind::Write, LockKind::Read);
    pick(
        rng,
        &[("w", write), ("r", read), ("5", LockKind::Permits(5))],
    )
}

fn any_process(rng: &mut Rng) -> (String, Option<Process>) {
    if rng.u8(..5) == 0 {
        return (String::new(), None);
    }
    let words = ["-", "web-1", "b", "店", "lockrt:1", "7"];
    let (host, service) = (pick(rng, &words), pick(rng, &words));
    let (since_ms, pid) = (rng.u64(..1 << 42), rng.u32(..));
    let process = Process {
        service: service.into(),
        host: host.into(),
        pid,
        since: SystemTime::UNIX_EPOCH + Duration::from_millis(since_ms),
    };
    let more = pick(rng, &["", " later fields"]);
    let details = format!("{since_ms} {pid} {host} {service}{more}");
    (details, Some(process))
}

/// A well-formed value, its PTTL, and what it says.
fn any_lock(rng: &mut Rng) -> (String, u64, KeyState) {
    let (now, life_ms) = (rng.u64(..5000), rng.u64(..5000));
    let (mut holders, mut waiters) = (Vec::new(), Vec::new());
    let mut text = format!("lockrt:1\n{}\n", now + life_ms);
    let is_short = rng.u8(..4) == 0;
    for serial in 0..if is_short { 1 } else { rng.u8(..4) } {
        let (id, (details, process)) = (format!("ab.{serial}"), any_process(rng));
        let states = [
            ("h", HolderState::Held),
            ("o", HolderState::Offered),
            ("m", HolderState::Kept),
            ("x", HolderState::Revoked),
        ];
        let (kind, state, ends) = if is_short {
            text = format!("lockrt:1 {id} {details}");
            (LockKind::Write, HolderState::Held, now + life_ms)
        } else {
            let (kind, state, ends) = (any_kind(rng), pick(rng, &states), rng.u64(..10_000));
            writeln!(text, "{id} {} {ends} {} {details}", kind.0, state.0).unwrap();
            (kind.1, state.1, ends)
        };
        holders.extend(ends.checked_sub(now).map(|left_ms| Holder {
            id,
            kind,
            state,
            lease_left: Duration::from_millis(left_ms),
            process,
        }));
    }
    if !is_short {
        if rng.u8(..4) == 0 {
            writeln!(text, "- r {} b ", now + 250).unwrap();
            waiters.push(LockKind::Write);
        }
        text.push('\n');
        for serial in 0..rng.u8(..4) {
            let ((field, kind), ends) = (any_kind(rng), rng.u64(..10_000));
            writeln!(text, "cd.{serial} {field} {ends} {}", rng.u32(..)).unwrap();
            waiters.extend((ends >= now).then_some(kind));
        }
    }
    let key = "k".to_owned();
    let lock = Lock {
        key,
        holders,
        waiters,
    };
    (text, life_ms, lock.into_state())
}

#[test]
fn a_value_reads_as_its_live_entries() {
    seeds::check(2000, &[], |seed, _| {
        let rng = &mut Rng::with_seed(seed);
        let (text, life_ms, expected) = any_lock(rng);
        let read = |life_ms| read("k", text.as_bytes(), life_ms);
        assert_eq!(read(Some(life_ms)), expected, "{text:?}");
        assert_eq!(read(None), KeyState::Data, "{text:?}");
    });
}

#[test]
fn a_damaged_value_is_a_lock_only_behind_the_mark() {
    const SCRAPS: [&str; 5] = [" ", "\n", "-1", "2", "18446744073709551615"];
    seeds::check(2000, &[], |seed, _| {
        let rng = &mut Rng::with_seed(seed);
        let (text, life_ms, _) = any_lock(rng);
        let mut bytes = text.into_bytes();
        mutate(rng, &mut bytes, &SCRAPS);
        match read("k", &bytes, Some(pick(rng, &[life_ms, 0, u64::MAX]))) {
            KeyState::Locked(_) | KeyState::Free => assert!(is_marked(&bytes)),
            KeyState::Foreign { expires_in } => assert!(expires_in.is_some()),
            KeyState::Data => panic!("a string that expires is never data"),
        }
    });
}
