//! Finds missing ACL rights by trying each command in a way that changes nothing.
//!
//! Redis checks rights before it looks for a key's node or a script, so any answer but a denial,
//! even `MOVED` or `NOSCRIPT`, shows that the right is there.

use super::Severity::{self, Problem, Warning};
use super::doctor::Report;
use super::server::{Server, denies_command, glob};
use crate::backend::dial::is_denial;
use crate::backend::info::Info;
use crate::op::Failure;

const LOCKS_FAIL: &str = "locks cannot be taken, renewed or released";
const WAITERS_POLL: &str = "waiters poll instead of being told";
const NO_CLOCK: &str = "fence() cannot read the server's clock";

/// A command, what its absence means, and how much that matters. `NAME` is a key and a channel
/// that nobody has.
const PROBES: [(&str, &str, Severity); 16] = [
    ("SET NAME 1 PX 1 XX", LOCKS_FAIL, Problem),
    ("GET NAME", LOCKS_FAIL, Problem),
    ("MGET NAME", LOCKS_FAIL, Problem),
    ("DEL NAME", LOCKS_FAIL, Problem),
    ("PTTL NAME", LOCKS_FAIL, Problem),
    ("PEXPIRE NAME 1", LOCKS_FAIL, Problem),
    ("EVAL return 0", LOCKS_FAIL, Problem),
    ("EVALSHA 0 0", LOCKS_FAIL, Problem),
    ("PING", "connections cannot be watched", Problem),
    (
        "GETRANGE NAME 0 0",
        "results are not shared, and locks cannot be listed",
        Warning,
    ),
    ("TIME", NO_CLOCK, Warning),
    (
        "INFO server",
        "settings cannot be checked, and each reconnect pauses grants for 2s",
        Warning,
    ),
    (
        "WAIT 0 1",
        "grants fail whenever the server has a replica",
        Warning,
    ),
    ("SCAN 0 COUNT 1", "locks cannot be listed", Warning),
    ("PUBLISH NAME -", WAITERS_POLL, Warning),
    // Last, because it leaves the connection fit for nothing else.
    ("SUBSCRIBE NAME", WAITERS_POLL, Warning),
];
const CLUSTER_PROBE: (&str, &str, Severity) = (
    "ASKING",
    "locks fail while their slot is being moved",
    Warning,
);

pub(super) async fn check(
    mut server: Server<'_>,
    info: &Info,
    report: &mut Report,
) -> Result<(), Failure> {
    let name = format!("{}lockrt:probe:{:032x}", server.prefix, fastrand::u128(..));
    let has_replicas = info
        .online_replicas()
        .is_some_and(|online| !online.is_empty());
    let for_cluster = (info.mode() == Some("cluster")).then_some(CLUSTER_PROBE);
    let mut missing: Vec<(&str, Severity, Vec<String>)> = Vec::new();
    for (probe, effect, severity) in for_cluster.into_iter().chain(PROBES) {
        let words = probe
            .split(' ')
            .map(|word| if word == "NAME" { &name } else { word });
        let words: Vec<&str> = words.collect();
        let answer = server.ask(redis::Cmd::new().arg(&words)).await?;
        let Some(denial) = answer.err().filter(is_denial) else {
            continue;
        };
        // `fence.lua` has this second way.
        if effect == NO_CLOCK {
            let answer = server
                .ask(redis::cmd("PEXPIREAT").arg(&name).arg(1))
                .await?;
            if !answer.is_err_and(|error| denies_command(&error)) {
                continue;
            }
        }
        let (rule, effect, severity) = if denies_command(&denial) {
            let is_fatal = words[0] == "WAIT" && has_replicas;
            let rule = format!("+{}", words[0].to_lowercase());
            (rule, effect, if is_fatal { Problem } else { severity })
        } else if effect == WAITERS_POLL {
            (
                format!("&{}", glob(server.prefix, "lockrt:*")),
                effect,
                severity,
            )
        } else {
            let effect = "lockrt's own keys are denied, so fence() and shared results fail";
            (
                format!("~{}", glob(server.prefix, "lockrt:*")),
                effect,
                Warning,
            )
        };
        match missing.iter_mut().find(|(known, ..)| *known == effect) {
            Some((.., rules)) if rules.contains(&rule) => {}
            Some((.., rules)) => rules.push(rule),
            None => missing.push((effect, severity, vec![rule])),
        }
    }
    if missing.is_empty() {
        report.ok("rights", "every command, key and channel is allowed");
    }
    for (effect, severity, rules) in missing {
        let remedy = format!("add to the user's ACL: {}", rules.join(" "));
        report.add("rights", severity, effect, &remedy);
    }
    Ok(())
}
