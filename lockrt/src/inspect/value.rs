//! Reads a lock's value as `lock.lua` does. docs/format.md describes it.

use std::time::{Duration, SystemTime};

use super::{Holder, HolderState, KeyState, Lock, LockKind, Process};

/// `lockrt:1`, and the space or line break after it.
pub(super) const MARK_BYTES: usize = 9;

/// Whether a value that starts with these bytes can be a lock of this version.
pub(super) fn is_marked(start: &[u8]) -> bool {
    start.starts_with(b"lockrt:1 ") || start.starts_with(b"lockrt:1\n")
}

/// What a string means to a caller of the lock `name`. `life_ms` is its PTTL, if it expires.
pub(super) fn read(name: &str, value: &[u8], life_ms: Option<u64>) -> KeyState {
    let foreign = KeyState::Foreign {
        expires_in: life_ms.map(Duration::from_millis),
    };
    let Some(life_ms) = life_ms else {
        let version = value.strip_prefix(b"lockrt:").and_then(<[u8]>::first);
        let is_later = version.is_some_and(u8::is_ascii_digit) && !is_marked(value);
        return if is_later { foreign } else { KeyState::Data };
    };
    let mut lock = Lock {
        key: name.to_owned(),
        holders: Vec::new(),
        waiters: Vec::new(),
    };
    let parsed =
        std::str::from_utf8(value)
            .ok()
            .and_then(|text| match text.strip_prefix("lockrt:1\n") {
                Some(lines) => read_long(&mut lock, lines, life_ms),
                None => read_short(&mut lock, text.strip_prefix("lockrt:1 ")?, life_ms),
            });
    parsed.map_or(foreign, |()| lock.into_state())
}

impl Lock {
    /// A key can outlive all its entries by a moment.
    pub(super) fn into_state(self) -> KeyState {
        if self.holders.is_empty() && self.waiters.is_empty() {
            KeyState::Free
        } else {
            KeyState::Locked(self)
        }
    }
}

fn read_short(lock: &mut Lock, owner: &str, life_ms: u64) -> Option<()> {
    let (id, details) = owner.split_once(' ')?;
    lock.holders.push(Holder {
        id: id.to_owned(),
        kind: LockKind::Write,
        state: HolderState::Held,
        lease_left: Duration::from_millis(life_ms),
        process: process(details),
    });
    Some(())
}

fn read_long(lock: &mut Lock, lines: &str, life_ms: u64) -> Option<()> {
    let mut lines = lines.split_terminator('\n');
    let now = i128::from(lines.next()?.parse::<u64>().ok()?) - i128::from(life_ms);
    let mut in_queue = false;
    for line in lines {
        if line.is_empty() {
            in_queue = true;
            continue;
        }
        let mut fields = line.splitn(5, ' ');
        let (id, kind) = (fields.next()?, kind(fields.next()?)?);
        let ends = i128::from(fields.next()?.parse::<u64>().ok()?);
        let Ok(left_ms) = u64::try_from(ends - now) else {
            continue;
        };
        let state = match fields.next()? {
            _ if in_queue => {
                lock.waiters.push(kind);
                continue;
            }
            // A barrier stands for a writer that polls.
            "b" => {
                lock.waiters.push(LockKind::Write);
                continue;
            }
            "o" => HolderState::Offered,
            "h" => HolderState::Held,
            "m" => HolderState::Kept,
            "x" => HolderState::Revoked,
            _ => return None,
        };
        lock.holders.push(Holder {
            id: id.to_owned(),
            kind,
            state,
            lease_left: Duration::from_millis(left_ms),
            process: process(fields.next()?),
        });
    }
    Some(())
}

fn kind(field: &str) -> Option<LockKind> {
    match field {
        "w" => Some(LockKind::Write),
        "r" => Some(LockKind::Read),
        permits => permits.parse().ok().map(LockKind::Permits),
    }
}

/// Fields after the fourth are left to later releases.
fn process(details: &str) -> Option<Process> {
    let mut fields = details.split(' ');
    let since = Duration::from_millis(fields.next()?.parse().ok()?);
    Some(Process {
        since: SystemTime::UNIX_EPOCH.checked_add(since)?,
        pid: fields.next()?.parse().ok()?,
        host: fields.next()?.to_owned(),
        service: fields.next()?.to_owned(),
    })
}

#[cfg(test)]
mod tests;
