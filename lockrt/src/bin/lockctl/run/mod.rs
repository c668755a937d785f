//! `lockctl run`: a command that lives no longer than its lock.

mod group;
mod signals;
mod terminal;

use std::path::Path;
use std::time::{Duration, Instant};

use lockrt::{Builder, Error, Guard, Locker};
use nix::sys::signal::Signal;
use tokio::time::{sleep, timeout};

use self::group::{Group, status_after};
use self::signals::Signals;
use crate::arguments::Job;
use crate::exit::Stop;
use crate::output::complain;

/// Nothing signals that lockctl has been brought to the foreground.
const RECHECK: Duration = Duration::from_millis(200);
/// The lease of a lock that has been handed over and not yet claimed.
const OFFER_LEASE: Duration = Duration::from_secs(1);

pub(crate) async fn run(builder: Builder, job: &Job) -> Result<(), Stop> {
    let program = Path::new(&job.command[0]).file_name().unwrap_or_default();
    let builder = builder.service(format!("lockctl:{}", program.display()));
    // A wait rides out an outage, even one at the start.
    let locker = if job.wait.is_zero() {
        builder.connect().await?
    } else {
        builder.connect_lazy()?
    };
    let outcome = run_locked(&locker, job).await;
    // A release that Redis does not answer is left to the lease.
    let _ = timeout(Duration::from_secs(2), locker.shutdown()).await;
    outcome
}

async fn run_locked(locker: &Locker, job: &Job) -> Result<(), Stop> {
    let mut signals = Signals::listen()?;
    let guard = tokio::select! {
        biased;
        signal = signals.next() => return Err(Stop::silent(status_after(signal))),
        guard = acquire(locker, job) => guard?,
    };
    let ending = supervise(&guard, job, signals).await;
    let released = guard.release().await;
    match (ending?, released) {
        (Ending::Stopped, released) => {
            let (key, cause) = (job.key.clone(), "the hold has ended".into());
            let loss = released
                .err()
                .filter(|error| matches!(error, Error::Lost { .. }));
            Err(loss.unwrap_or(Error::Lost { key, cause }).into())
        }
        (Ending::Exited(status), released) => {
            if let Err(error) = released {
                complain(&error.to_string());
            }
            Err(Stop::silent(status))
        }
    }
}

async fn acquire(locker: &Locker, job: &Job) -> Result<Guard, Stop> {
    let request = locker.lock(&job.key).ttl(job.ttl).min_hold(job.min_hold);
    match request.wait(job.wait).acquire().await {
        Err(Error::Busy { .. }) if job.busy_status == 0 => Err(Stop::silent(0)),
        Err(busy @ Error::Busy { .. }) => Err(Stop::new(job.busy_status, busy)),
        outcome => Ok(outcome?),
    }
}

enum Ending {
    Exited(u8),
    /// By lockctl, because the lock was lost.
    Stopped,
}

async fn supervise(guard: &Guard, job: &Job, mut signals: Signals) -> Result<Ending, Stop> {
    let began = Instant::now();
    signals::refuse_suspension()?;
    if !guard.is_held() {
        return Ok(Ending::Stopped);
    }
    let mut group = Group::start(&job.command)?;
    loop {
        tokio::select! {
            biased;
            status = group.finished() => return Ok(Ending::Exited(status)),
            () = guard.lost() => break,
            signal = signals.next() => group.signal(signal),
            () = sleep(RECHECK) => {}
        }
    }
    let lease = if began.elapsed() < OFFER_LEASE {
        job.ttl.min(OFFER_LEASE)
    } else {
        job.ttl
    };
    // Others stay out for a tenth of the lease after a loss, and for a second at most.
    let grace = (lease / 20).min(Duration::from_millis(500));
    group.signal(Signal::SIGTERM);
    let _ = timeout(grace, group.finished()).await;
    // Also after a prompt end: only Linux lets us know of orphans.
    group.signal(Signal::SIGKILL);
    let _ = timeout(Duration::from_secs(5), group.finished()).await;
    Ok(Ending::Stopped)
}
