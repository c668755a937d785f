//! Operations as Redis commands, and the server's answers as replies.

mod decode;
mod encode;

use std::time::{Duration, SystemTime};

pub(crate) use self::decode::{Outcome, decode, is_denial};
pub(crate) use self::encode::{LOCK, can_join};
use crate::Error;

/// How an operation has to be sent, given what became of its earlier tries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Step {
    /// Not as a plain command, and not together with others.
    pub(crate) alone: bool,
    /// The server does not know the script.
    pub(crate) with_source: bool,
    /// The key is on its way to this cluster node.
    pub(crate) asking: bool,
    pub(crate) redirects: u8,
}

/// One locker's name on the wire.
pub(crate) struct Wire {
    /// Random, and different for every locker.
    id: String,
    /// `<pid> <host> <service>`
    details: String,
    channel_prefix: String,
    /// The wall clock at the locker's start, for operators only.
    epoch_ms: u64,
}

impl Wire {
    pub(crate) fn for_this_process(prefix: &str, service: Option<String>) -> Result<Self, Error> {
        let id = getrandom::u64()
            .map_err(|error| Error::config(format!("no source of randomness: {error}")))?;
        let program = || {
            Some(
                std::env::current_exe()
                    .ok()?
                    .file_stem()?
                    .to_string_lossy()
                    .into_owned(),
            )
        };
        let service = service.or_else(program).unwrap_or_default();
        let host = hostname::get().unwrap_or_default();
        let details = format!(
            "{} {} {}",
            std::process::id(),
            word(&host.to_string_lossy()),
            word(&service)
        );
        Ok(Self::new(
            id,
            details,
            prefix,
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        ))
    }

    pub(crate) fn new(id: u64, details: String, prefix: &str, epoch: Duration) -> Self {
        let (id, channel_prefix) = (format!("{id:016x}"), format!("{prefix}lockrt:"));
        Self {
            id,
            details,
            channel_prefix,
            epoch_ms: epoch.as_millis() as u64,
        }
    }

    pub(crate) fn channel(&self) -> String {
        [&*self.channel_prefix, &self.id].concat()
    }

    /// Reads an announcement as a key, a token's serial and, for a handoff, a stamp.
    pub(crate) fn parse_hint<'a>(&self, message: &'a [u8]) -> Option<(&'a str, u64, Option<u64>)> {
        let message = std::str::from_utf8(message).ok()?;
        let mut fields = message
            .strip_prefix(&self.id)?
            .strip_prefix('.')?
            .splitn(3, ' ');
        let (serial, stamp) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok());
        Some((fields.next()?, serial, stamp))
    }
}

/// A name as one short field of a lock's value.
fn word(name: &str) -> String {
    let tame = |c: char| {
        if c.is_whitespace() || c.is_control() {
            '_'
        } else {
            c
        }
    };
    let word: String = name.trim().chars().take(64).map(tame).collect();
    if word.is_empty() { "-".into() } else { word }
}
