//! The command line.

use std::time::Duration;

use clap::{Args, Parser, Subcommand};

/// Shows who holds lockrt's locks, breaks them, and runs commands under them.
#[derive(Parser)]
#[command(name = "lockctl", version)]
pub(crate) struct Arguments {
    /// The server, in any form that lockrt takes
    #[arg(long, global = true, env = "LOCKRT_URL", hide_env_values = true)]
    pub(crate) url: Option<String>,
    /// The prefix that the application's locker has
    #[arg(
        long,
        global = true,
        env = "LOCKRT_PREFIX",
        default_value = "",
        hide_default_value = true
    )]
    pub(crate) prefix: String,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the locks that are held or waited for
    List(Listing),
    /// Show one lock, or say what else is at its key
    Show {
        /// The lock's name, without the prefix
        key: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the locks again and again
    Watch {
        #[command(flatten)]
        listing: Listing,
        /// The pause between two lists
        #[arg(long, value_name = "D", default_value = "1s", value_parser = pause)]
        interval: Duration,
    },
    /// Break a lock: its holders stop, and then the next waiter enters
    Release {
        /// The lock's name, without the prefix
        key: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Run a command while holding a lock
    ///
    /// Exits with the command's status, or with 75 if the lock is busy and 76 if it was lost.
    #[cfg(unix)]
    Run(Job),
    /// Check the servers' settings and the user's rights
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub(crate) struct Listing {
    /// A Redis glob, such as 'order:*'
    #[arg(default_value = "*")]
    pub(crate) pattern: String,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[cfg(unix)]
#[derive(Args)]
pub(crate) struct Job {
    /// How long to queue for the lock, or "forever"
    #[arg(long, value_name = "D", default_value = "0s", value_parser = patience)]
    pub(crate) wait: Duration,
    /// How long the lock outlives a crash of this machine
    #[arg(long, value_name = "D", default_value = "10s", value_parser = duration)]
    pub(crate) ttl: Duration,
    /// Keep the lock taken this long after the start, even if the command ends sooner
    #[arg(long, value_name = "D", default_value = "0s", value_parser = duration)]
    pub(crate) min_hold: Duration,
    /// The exit status for a busy lock; 0 also silences the message
    #[arg(long, value_name = "N", default_value_t = crate::exit::BUSY)]
    pub(crate) busy_status: u8,
    /// The lock's name, without the prefix
    pub(crate) key: String,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<std::ffi::OsString>,
}

/// Too short to spell the one duration, `u64::MAX` seconds and a second, on which humantime panics.
const MAX_DURATION_BYTES: usize = 22;

/// A bare number counts seconds, as it does for `flock` and `sleep`.
fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) if text.len() > MAX_DURATION_BYTES => None,
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.ok_or_else(|| "write a duration such as 500ms, 30s or 1h30m".into())
}

#[cfg(unix)]
fn patience(text: &str) -> Result<Duration, String> {
    match text {
        "forever" => Ok(Duration::MAX),
        _ => duration(text),
    }
}

fn pause(text: &str) -> Result<Duration, String> {
    let pause = Some(duration(text)?).filter(|pause| pause.as_millis() >= 10);
    pause.ok_or_else(|| "the interval must be at least 10ms".into())
}
