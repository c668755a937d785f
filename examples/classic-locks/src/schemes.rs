//! The classic locks. Each is broken: do not copy them.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use redis::{Connection, FromRedisValue};

pub(crate) const KEY: &str = "the-lock";
const COMPARE_AND_DELETE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Scheme {
    NoExpiry,
    ExpireLater,
    ConstantValue,
    GetThenDel,
    NoRenewal,
    TimestampDel,
    TimestampGetset,
    Counter,
    Lockrt,
}

impl Scheme {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::NoExpiry => "SETNX and DEL",
            Self::ExpireLater => "SETNX, then EXPIRE",
            Self::ConstantValue => "SET NX PX, constant value",
            Self::GetThenDel => "token, GET then DEL",
            Self::NoRenewal => "token and Lua, no renewal",
            Self::TimestampDel => "timestamp, DEL to take",
            Self::TimestampGetset => "timestamp, GETSET to take",
            Self::Counter => "INCR and EXPIRE",
            Self::Lockrt => "lockrt",
        }
    }

    /// Part of the command that frees the lock.
    pub(crate) fn releasing_command(self) -> &'static str {
        match self {
            Self::NoRenewal | Self::Lockrt => "EVAL",
            _ => "DEL",
        }
    }

    /// Part of the command that takes the lock over from a dead holder.
    pub(crate) fn taking_command(self) -> &'static str {
        match self {
            Self::TimestampDel => "DEL",
            Self::TimestampGetset => "GETSET",
            Self::Counter => "INCR",
            _ => "NX",
        }
    }
}

pub(crate) struct Classic {
    pub(crate) scheme: Scheme,
    pub(crate) connection: Connection,
    pub(crate) token: String,
    pub(crate) ttl: Duration,
    pub(crate) clock_ahead: Duration,
}

impl Classic {
    pub(crate) fn try_lock(&mut self) -> Result<bool> {
        let (seconds, millis) = (
            self.ttl.as_secs().to_string(),
            self.ttl.as_millis().to_string(),
        );
        match self.scheme {
            Scheme::NoExpiry => self.call(&["SETNX", KEY, "1"]),
            Scheme::ExpireLater => {
                Ok(self.call(&["SETNX", KEY, "1"])? && self.call(&["EXPIRE", KEY, &seconds])?)
            }
            Scheme::ConstantValue => self.call(&["SET", KEY, "1", "NX", "PX", &millis]),
            Scheme::GetThenDel | Scheme::NoRenewal => {
                self.call(&["SET", KEY, &self.token.clone(), "NX", "PX", &millis])
            }
            Scheme::TimestampDel | Scheme::TimestampGetset => self.try_timestamp(),
            Scheme::Counter => {
                let callers: u64 = self.call(&["INCR", KEY])?;
                self.call::<()>(&["EXPIRE", KEY, &seconds])?;
                Ok(callers == 1)
            }
            Scheme::Lockrt => bail!("lockrt is not a classic scheme"),
        }
    }

    /// The value is the moment at which the lock expires, by its holder's clock.
    fn try_timestamp(&mut self) -> Result<bool> {
        let now = SystemTime::UNIX_EPOCH.elapsed()? + self.clock_ahead;
        let expiry = (now + self.ttl).as_millis().to_string();
        let has_expired =
            |value: Option<u64>| value.is_none_or(|at| Duration::from_millis(at) < now);
        if self.call(&["SETNX", KEY, &expiry])? {
            return Ok(true);
        }
        if !has_expired(self.call(&["GET", KEY])?) {
            return Ok(false);
        }
        if self.scheme == Scheme::TimestampGetset {
            return Ok(has_expired(self.call(&["GETSET", KEY, &expiry])?));
        }
        self.call::<()>(&["DEL", KEY])?;
        self.call(&["SETNX", KEY, &expiry])
    }

    pub(crate) fn unlock(&mut self) -> Result<()> {
        let token = self.token.clone();
        match self.scheme {
            Scheme::NoRenewal => self.call(&["EVAL", COMPARE_AND_DELETE, "1", KEY, &token]),
            Scheme::GetThenDel => match self.call::<Option<String>>(&["GET", KEY])? {
                Some(value) if value == token => self.call(&["DEL", KEY]),
                _ => Ok(()),
            },
            _ => self.call(&["DEL", KEY]),
        }
    }

    fn call<T: FromRedisValue>(&mut self, words: &[&str]) -> Result<T> {
        Ok(redis::Cmd::new().arg(words).query(&mut self.connection)?)
    }
}
