//! Look-ups as people read them.

use std::time::Duration;

use lockrt::inspect::{Finding, Holder, HolderState, KeyState, Lock, LockKind, Process, Severity};

use crate::output::table;

pub(crate) fn locks(locks: &[Lock]) -> String {
    let header = [
        "KEY", "KIND", "STATE", "SERVICE", "HOST", "PID", "HELD", "LEASE", "WAITERS",
    ];
    let rows = locks.iter().flat_map(|lock| {
        let holders = lock.holders.iter().map(Some);
        let vacancy = lock.holders.is_empty().then_some(None);
        holders.chain(vacancy).map(|holder| row(lock, holder))
    });
    table(header, rows)
}

fn row(lock: &Lock, holder: Option<&Holder>) -> [String; 9] {
    let process = holder.and_then(|holder| holder.process.as_ref());
    let cells = [
        Some(lock.key.clone()),
        holder.map(|holder| kind(holder.kind)),
        holder.map(|holder| state(holder.state).into()),
        process.map(|process| process.service.clone()),
        process.map(|process| process.host.clone()),
        process.map(|process| process.pid.to_string()),
        process.map(|process| span(held_for(process))),
        holder.map(|holder| span(holder.lease_left)),
        Some(lock.waiters.len().to_string()),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into()))
}

pub(crate) fn key(key: &str, state: &KeyState) -> String {
    let what = match state {
        KeyState::Locked(lock) => {
            let mut text = locks(std::slice::from_ref(lock));
            if !lock.waiters.is_empty() {
                let kinds: Vec<_> = lock.waiters.iter().copied().map(kind).collect();
                text += &format!("waiting, in order: {}\n", kinds.join(", "));
            }
            return text;
        }
        KeyState::Free => "is free".into(),
        KeyState::Foreign { expires_in } => format!(
            "is not a lock that this lockctl knows; callers wait for it to go{}",
            expires_in.map_or(String::new(), |left| format!(
                ", and it expires in {}",
                span(left)
            ))
        ),
        _ => "is not a lock: it holds data, so callers get InvalidRequest".into(),
    };
    format!("{key:?} {what}\n")
}

pub(crate) fn findings(findings: &[Finding]) -> String {
    let rows = findings.iter().flat_map(|finding| {
        let found = [
            &finding.server,
            finding.check,
            severity(finding.severity),
            &finding.detail,
        ];
        let remedy = finding
            .remedy
            .as_deref()
            .map(|remedy| ["", "", "remedy", remedy]);
        [found].into_iter().chain(remedy)
    });
    let header = ["SERVER", "CHECK", "RESULT", "DETAIL"];
    table(header, rows.map(|row| row.map(String::from)))
}

/// Zero if the holder's clock is ahead of ours by more than that.
pub(crate) fn held_for(process: &Process) -> Duration {
    process.since.elapsed().unwrap_or_default()
}

pub(crate) fn span(span: Duration) -> String {
    match span.as_secs() {
        ..60 => format!("{:.1}s", span.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds))
            .to_string()
            .replace(' ', ""),
    }
}

pub(crate) fn kind(kind: LockKind) -> String {
    match kind {
        LockKind::Write => "write".into(),
        LockKind::Read => "read".into(),
        LockKind::Permits(permits) => format!("permits={permits}"),
        _ => "unknown".into(),
    }
}

pub(crate) fn state(state: HolderState) -> &'static str {
    match state {
        HolderState::Offered => "offered",
        HolderState::Held => "held",
        HolderState::Kept => "kept",
        HolderState::Revoked => "revoked",
        _ => "unknown",
    }
}

pub(crate) fn severity(severity: Severity) -> &'static str {
    match severity {
        Severity::Ok => "ok",
        Severity::Warning => "warning",
        Severity::Problem => "problem",
    }
}
