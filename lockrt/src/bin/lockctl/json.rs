//! Look-ups as programs read them: one line of JSON each.

use std::time::Duration;

use lockrt::inspect::{Finding, Holder, KeyState, Lock};
use serde_json::{Value, json};

use crate::output::is_unprintable;
use crate::text;

pub(crate) fn locks(locks: &[Lock]) -> String {
    line(&locks.iter().map(lock).collect())
}

pub(crate) fn key(key: &str, state: &KeyState) -> String {
    let other = |state: &str| json!({ "key": key, "state": state, "holders": [], "waiters": [] });
    line(&match state {
        KeyState::Locked(found) => lock(found),
        KeyState::Free => other("free"),
        KeyState::Foreign { expires_in } => {
            let mut foreign = other("foreign");
            foreign["expires_in_ms"] = json!(expires_in.map(millis));
            foreign
        }
        _ => other("data"),
    })
}

pub(crate) fn findings(findings: &[Finding]) -> String {
    let finding = |finding: &Finding| {
        json!({
            "server": finding.server,
            "check": finding.check,
            "result": text::severity(finding.severity),
            "detail": finding.detail,
            "remedy": finding.remedy,
        })
    };
    line(&findings.iter().map(finding).collect())
}

fn lock(lock: &Lock) -> Value {
    json!({
        "key": lock.key,
        "state": "locked",
        "holders": lock.holders.iter().map(holder).collect::<Value>(),
        "waiters": lock.waiters.iter().copied().map(text::kind).collect::<Value>(),
    })
}

fn holder(holder: &Holder) -> Value {
    let process = holder.process.as_ref();
    json!({
        "id": holder.id,
        "kind": text::kind(holder.kind),
        "state": text::state(holder.state),
        "service": process.map(|process| &process.service),
        "host": process.map(|process| &process.host),
        "pid": process.map(|process| process.pid),
        "held_ms": process.map(text::held_for).map(millis),
        "lease_left_ms": millis(holder.lease_left),
    })
}

fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

/// JSON lets some control characters stand as they are, and it is often read on a terminal.
fn line(value: &Value) -> String {
    let mut line = String::new();
    for c in value.to_string().chars() {
        if is_unprintable(c) {
            let mut units = [0; 2];
            let units = c.encode_utf16(&mut units).iter();
            line.extend(units.map(|unit| format!("\\u{unit:04x}")));
        } else {
            line.push(c);
        }
    }
    line + "\n"
}
