//! Checks of the servers' settings, each with its remedy.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::rights;
use super::server::{Server, primaries};
use crate::backend::address::Address;
use crate::backend::info::Info;
use crate::backend::url::Target;
use crate::backend::{Context, Topology};
use crate::op::Failure;

const PINGS: usize = 5;
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(50);
/// A replica acknowledges every second.
const SLOW_REPLICA_SECONDS: u64 = 3;

/// The outcome of one check of one server, from [`Locker::diagnose`](crate::Locker::diagnose).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The server's address.
    pub server: String,
    /// `connection`, `round trip`, `version`, `eviction`, `persistence`, `replicas` or `rights`.
    pub check: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// What was found.
    pub detail: String,
    /// What to do about it. `None` if all is well.
    pub remedy: Option<String>,
}

/// How much a [`Finding`] matters, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing to do.
    Ok,
    /// Locks work, but more slowly, with fewer features, or with a risk when a server fails.
    Warning,
    /// Locks fail, or can be lost while every server is up.
    Problem,
}

/// One server's findings so far.
pub(super) struct Report {
    server: String,
    findings: Vec<Finding>,
}

impl Report {
    pub(super) fn ok(&mut self, check: &'static str, detail: &str) {
        self.add(check, Severity::Ok, detail, "");
    }

    pub(super) fn add(
        &mut self,
        check: &'static str,
        severity: Severity,
        detail: &str,
        remedy: &str,
    ) {
        self.findings.push(Finding {
            server: self.server.clone(),
            check,
            severity,
            detail: detail.to_owned(),
            remedy: (severity > Severity::Ok).then(|| remedy.to_owned()),
        });
    }
}

pub(super) async fn examine(topology: Arc<dyn Topology>) -> Result<Vec<Finding>, Failure> {
    let (context, addresses) = (topology.context(), primaries(&*topology).await?);
    let refusal = topology.ready().await.err();
    let visits = addresses.iter().map(|address| async move {
        let mut report = Report {
            server: address.to_string(),
            findings: Vec::new(),
        };
        if let Err(failure) = examine_server(context, address, &mut report).await {
            let remedy = "start the server, or correct its address and password in the URL";
            report.add("connection", Severity::Problem, &failure.cause, remedy);
        }
        report.findings
    });
    let findings = join_all(visits.collect::<Vec<_>>()).await.concat();
    // The locker may refuse a set of servers each of which is sound, such as one listed twice.
    let explained = findings
        .iter()
        .any(|finding| finding.severity == Severity::Problem);
    refusal.filter(|_| !explained).map_or(Ok(findings), Err)
}

async fn examine_server(
    context: &Context,
    address: &Address,
    report: &mut Report,
) -> Result<(), Failure> {
    let mut server = Server::open(context, address).await?;
    round_trip(&mut server, report).await?;
    let info = server.ask(&redis::cmd("INFO")).await?.ok();
    let info = info
        .and_then(|info| redis::from_redis_value(info).ok())
        .map(Info);
    // Without INFO there is nothing to go by, which the check of rights reports.
    if let Some(info) = &info {
        version(info, report);
        eviction(info, report);
        persistence(info, report);
        replicas(info, &context.settings.target, report);
    }
    rights::check(server, &info.unwrap_or_default(), report).await
}

async fn round_trip(server: &mut Server<'_>, report: &mut Report) -> Result<(), Failure> {
    let mut times = [Duration::ZERO; PINGS];
    for time in &mut times {
        let began = Instant::now();
        // A refusal takes a round trip too.
        let _ = server.ask(&redis::cmd("PING")).await?;
        *time = began.elapsed();
    }
    times.sort_unstable();
    let median = times[PINGS / 2];
    let severity = warning_if(median > SLOW_ROUND_TRIP);
    let remedy =
        "each lock costs two round trips; move closer to the server, or keep ttl above 20 of them";
    report.add("round trip", severity, &format!("{median:.1?}"), remedy);
    Ok(())
}

fn version(info: &Info, report: &mut Report) {
    let redis = info.get("redis_version").unwrap_or("of unknown version");
    let numbers: Vec<u32> = redis
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect();
    let severity = match numbers[..] {
        [major, minor, ..] if (major, minor) >= (6, 2) => Severity::Ok,
        [_, _, ..] => Severity::Problem,
        _ => Severity::Warning,
    };
    let detail = match info.get("valkey_version") {
        Some(valkey) => format!("Valkey {valkey}"),
        None => format!("Redis {redis}"),
    };
    report.add(
        "version",
        severity,
        &detail,
        "use Redis 6.2 or later, or Valkey",
    );
}

fn eviction(info: &Info, report: &mut Report) {
    if let Some(policy) = info.evicting_policy() {
        let detail = format!("{policy} can evict a held lock when memory is full");
        let remedy = "set maxmemory-policy to noeviction, or keep locks on a server of their own";
        report.add("eviction", Severity::Problem, &detail, remedy);
    } else {
        report.ok("eviction", "keys are never evicted");
    }
}

fn persistence(info: &Info, report: &mut Report) {
    if info.get("aof_enabled") == Some("1") {
        report.ok("persistence", "the append-only file is on");
    } else {
        let detail = "no append-only file, so a restart forgets held locks";
        let remedy = "set appendonly yes and appendfsync always, or have your store check fence()";
        report.add("persistence", Severity::Warning, detail, remedy);
    }
}

fn replicas(info: &Info, target: &Target, report: &mut Report) {
    if info.is_replica() {
        let remedy = "name the primary in the URL";
        return report.add(
            "replicas",
            Severity::Problem,
            "the server is itself a replica",
            remedy,
        );
    }
    let online = info.online_replicas().unwrap_or_default();
    if let Some(slow) = online
        .iter()
        .find(|replica| replica.lag >= SLOW_REPLICA_SECONDS)
    {
        let detail = format!(
            "{} has acknowledged nothing for {}s",
            slow.address, slow.lag
        );
        let remedy = "repair or stop that replica; grants wait for every online one";
        return report.add("replicas", Severity::Problem, &detail, remedy);
    }
    let fails_over = !matches!(target, Target::Server(_) | Target::Quorum(_));
    let severity = warning_if(fails_over && online.is_empty());
    let remedy = "add a replica, or there is nothing to fail over to";
    report.add(
        "replicas",
        severity,
        &format!("{} online", online.len()),
        remedy,
    );
}

fn warning_if(condition: bool) -> Severity {
    if condition {
        Severity::Warning
    } else {
        Severity::Ok
    }
}
