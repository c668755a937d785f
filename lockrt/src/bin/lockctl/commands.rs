//! The commands that look at locks or break them.

use std::io::{self, IsTerminal};
use std::time::Duration;

use lockrt::inspect::{KeyState, Lock, Severity};
use lockrt::{Error, Locker};

use crate::arguments::Listing;
use crate::exit::{FAILED, INVALID, Stop};
use crate::output::{complain, print, remark};
use crate::{json, text};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub(crate) async fn list(locker: &Locker, listing: &Listing) -> Result<(), Stop> {
    Ok(print(&render(locker, listing).await?)?)
}

/// Goes on through an outage, which is when it is needed.
pub(crate) async fn watch(
    locker: &Locker,
    listing: &Listing,
    interval: Duration,
) -> Result<(), Stop> {
    let (before, after) = match (listing.json, io::stdout().is_terminal()) {
        (true, _) => ("", ""),
        (false, true) => (CLEAR_SCREEN, ""),
        (false, false) => ("", "\n"),
    };
    loop {
        match render(locker, listing).await {
            Ok(frame) => print(&[before, &frame, after].concat())?,
            Err(error @ Error::Unavailable { .. }) => {
                print(before)?;
                complain(&error.to_string());
            }
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(interval).await;
    }
}

async fn render(locker: &Locker, listing: &Listing) -> Result<String, Error> {
    let format = if listing.json {
        json::locks
    } else {
        text::locks
    };
    Ok(format(&locker.list(&listing.pattern).await?))
}

pub(crate) async fn show(locker: &Locker, key: &str, as_json: bool) -> Result<(), Stop> {
    let format = if as_json { json::key } else { text::key };
    Ok(print(&format(key, &locker.inspect(key).await?))?)
}

pub(crate) async fn release(locker: &Locker, key: &str, confirmed: bool) -> Result<(), Stop> {
    let left = match locker.inspect(key).await? {
        KeyState::Free => None,
        KeyState::Locked(lock) => {
            if !confirmed {
                confirm(locker, lock).await?;
            }
            locker.revoke(key).await?
        }
        _ => {
            let refusal = format!("{key:?} is not a lockrt lock, and was left alone");
            return Err(Stop::new(INVALID, refusal));
        }
    };
    let outcome = left.map_or("is free".into(), |left| {
        format!(
            "is released; others enter once its holders have stopped, within {}",
            text::span(left)
        )
    });
    Ok(print(&format!("{key:?} {outcome}\n"))?)
}

async fn confirm(locker: &Locker, lock: Lock) -> Result<(), Stop> {
    remark(&text::locks(std::slice::from_ref(&lock)));
    remark("Break this lock? Its holders will stop in the middle of their work. [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !matches!(&*answer.trim().to_lowercase(), "y" | "yes") {
        return Err(Stop::new(
            FAILED,
            "not confirmed, so the lock stands; --yes skips the question",
        ));
    }
    // The answer was about the holders that were shown, and may have taken minutes.
    let was_shown = |id: &str| lock.holders.iter().any(|shown| shown.id == id);
    match locker.inspect(&lock.key).await? {
        KeyState::Locked(now) if !now.holders.iter().all(|holder| was_shown(&holder.id)) => {
            Err(Stop::new(
                FAILED,
                "the lock has a new holder by now, and was left alone",
            ))
        }
        _ => Ok(()),
    }
}

pub(crate) async fn doctor(locker: &Locker, as_json: bool) -> Result<(), Stop> {
    let findings = locker.diagnose().await?;
    let format = if as_json {
        json::findings
    } else {
        text::findings
    };
    let printed = print(&format(&findings));
    if findings
        .iter()
        .any(|finding| finding.severity == Severity::Problem)
    {
        return Err(Stop::silent(FAILED));
    }
    Ok(printed?)
}
