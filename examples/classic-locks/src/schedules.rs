//! The orders of events that break the classic locks. Each runs unchanged with any scheme.

use std::fmt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use checker::check_exclusion;
use testbed::{Trap, wait_until};

use crate::schemes::KEY;
use crate::stage::{Contender, Stage};

/// The lease that a schedule lets run out.
const LEASE: Duration = Duration::from_secs(2);
/// A lease that outlasts the schedule, so that its holder is plainly in the right.
const AMPLE: Duration = Duration::from_secs(600);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Holds,
    TwoHolders,
    LockedForEver,
    ExpiryPushedOut,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Holds => "holds",
            Self::TwoHolders => "BROKEN: two holders at once",
            Self::LockedForEver => "BROKEN: locked, and never expires",
            Self::ExpiryPushedOut => "BROKEN: locked while callers keep trying",
        })
    }
}

pub(crate) fn crash_while_holding(stage: &Stage) -> Result<Outcome> {
    let mut first = stage.contender(LEASE)?;
    first.enter()?;
    first.process.kill();
    judge_recovery(stage)
}

/// The crash comes after the first command has taken effect, and before its reply.
pub(crate) fn crash_while_taking(stage: &Stage) -> Result<Outcome> {
    let mut first = stage.contender(LEASE)?;
    first.stall("try", KEY, Trap::HoldReply)?;
    wait_until("the server has the key", || {
        let writes = stage.server.info("rdb_changes_since_last_save");
        writes.is_ok_and(|writes| writes != "0")
    })?;
    first.process.kill();
    judge_recovery(stage)
}

/// The first holder is frozen past its lease, and releases when the lock has a new holder.
pub(crate) fn late_holder(stage: &Stage) -> Result<Outcome> {
    let (mut late, mut second) = (stage.contender(LEASE)?, stage.contender(AMPLE)?);
    late.enter()?;
    late.process.freeze()?;
    second.enter()?;
    late.process.thaw()?;
    late.leave()?;
    judge_intrusion(second, stage.contender(AMPLE)?)
}

/// The first holder leaves in time, but the command that deletes arrives after its lease.
pub(crate) fn delayed_release(stage: &Stage) -> Result<Outcome> {
    let (mut late, mut second) = (stage.contender(LEASE)?, stage.contender(AMPLE)?);
    late.enter()?;
    late.stall("leave", stage.scheme.releasing_command(), Trap::HoldRequest)?;
    second.enter()?;
    late.link.heal()?;
    late.has_left()?;
    judge_intrusion(second, stage.contender(AMPLE)?)
}

pub(crate) fn slow_body(stage: &Stage) -> Result<Outcome> {
    let mut slow = stage.contender(LEASE)?;
    slow.enter()?;
    sleep(LEASE * 3 / 2);
    judge_intrusion(slow, stage.contender(AMPLE)?)
}

/// Two callers go for a dead holder's lock. The decisive command of one arrives a lease late.
pub(crate) fn racing_takers(stage: &Stage) -> Result<Outcome> {
    let mut dead = stage.contender(LEASE)?;
    let (mut loser, mut winner) = (stage.contender(LEASE)?, stage.contender(AMPLE)?);
    dead.enter()?;
    dead.process.kill();
    sleep(LEASE * 11 / 10);
    loser.stall("try", stage.scheme.taking_command(), Trap::HoldRequest)?;
    winner.enter()?;
    sleep(LEASE);
    loser.link.heal()?;
    if loser.has_entered()? {
        return judge_overlap(winner, loser);
    }
    judge_intrusion(winner, loser)
}

pub(crate) fn skewed_clock(stage: &Stage) -> Result<Outcome> {
    let mut holder = stage.contender(AMPLE)?;
    holder.enter()?;
    judge_intrusion(holder, stage.contender_with_clock_ahead(AMPLE, AMPLE * 2)?)
}

/// After a crash, a caller that keeps trying must get in. It is given three leases.
fn judge_recovery(stage: &Stage) -> Result<Outcome> {
    let mut next = stage.contender(LEASE)?;
    let start = Instant::now();
    while start.elapsed() < LEASE * 3 {
        if next.try_enter()? {
            return Ok(Outcome::Holds);
        }
        sleep(LEASE / 20);
    }
    Ok(match stage.server.command(&["PTTL", KEY])? {
        -1_i64 => Outcome::LockedForEver,
        _ => Outcome::ExpiryPushedOut,
    })
}

/// `intruder` tries while `holder` is in. A lock that refuses it must admit it afterwards.
fn judge_intrusion(mut holder: Contender, mut intruder: Contender) -> Result<Outcome> {
    if intruder.try_enter()? {
        return judge_overlap(holder, intruder);
    }
    holder.leave()?;
    intruder.enter()?;
    Ok(Outcome::Holds)
}

/// Both have entered. The chaos runs' checker decides whether their bodies ran at once.
fn judge_overlap(mut first: Contender, mut second: Contender) -> Result<Outcome> {
    let found = check_exclusion(&[first.leave()?, second.leave()?], &[]);
    anyhow::ensure!(
        !found.violations.is_empty(),
        "the first holder was stopped early, so the schedule shows nothing"
    );
    Ok(Outcome::TwoHolders)
}
