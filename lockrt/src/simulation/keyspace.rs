//! The string commands that the scripts use, with Redis's rules for expiry and errors.

use std::collections::BTreeMap;

use crate::time::{MILLI, Nanos, SECOND};

/// The wall clock at the start of every schedule.
const EPOCH: Nanos = 1_800_000_000 * SECOND;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    /// `None` stands for a value that is no string.
    pub(super) text: Option<Vec<u8>>,
    /// The last millisecond in which the key exists.
    pub(super) expiry: Option<i64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Okay,
    Nil,
    Int(i64),
    Text(Vec<u8>),
    List(Vec<Answer>),
}

#[derive(Default)]
pub(super) struct Keyspace {
    pub(super) entries: BTreeMap<Vec<u8>, Entry>,
    /// Channels and messages that have yet to be delivered.
    pub(super) published: Vec<(Vec<u8>, Vec<u8>)>,
    /// Commands that an ACL forbids.
    pub(super) denied: Vec<&'static [u8]>,
    /// How far this server's clock is ahead.
    pub(super) skew: Nanos,
    clock: Nanos,
}

impl Keyspace {
    pub(super) fn advance(&mut self, now: Nanos) {
        self.clock = EPOCH + self.skew + now;
        let now = self.millis();
        self.entries
            .retain(|_, entry| entry.expiry.is_none_or(|expiry| now <= expiry));
    }

    pub(super) fn millis(&self) -> i64 {
        (self.clock / MILLI) as i64
    }

    pub(super) fn pttl(&self, key: &[u8]) -> i64 {
        let left = |entry: &Entry| entry.expiry.map_or(-1, |expiry| expiry - self.millis());
        self.entries.get(key).map_or(-2, left)
    }

    pub(super) fn execute(&mut self, command: &[&[u8]]) -> Result<Answer, &'static str> {
        if self.denied.contains(&command[0]) {
            return Err("NOPERM this user has no permissions to run the command");
        }
        let text = |text: Option<&[u8]>| text.map_or(Answer::Nil, |text| Answer::Text(text.into()));
        Ok(match *command {
            [b"GET", key] => text(self.get(key)?),
            [b"MGET", ref keys @ ..] if !keys.is_empty() => {
                let values = keys.iter().map(|key| text(self.get(key).ok().flatten()));
                Answer::List(values.collect())
            }
            [b"GETRANGE", key, b"0", last] => {
                let value = self.get(key)?.unwrap_or_default();
                text(Some(&value[..value.len().min(integer(last)? as usize + 1)]))
            }
            [b"SET", key, value, ref options @ ..] => self.set(key, value, options)?,
            [b"DEL", ref keys @ ..] if !keys.is_empty() => {
                let removed = keys.iter().filter_map(|key| self.entries.remove(*key));
                Answer::Int(removed.count() as i64)
            }
            [b"PTTL", key] => Answer::Int(self.pttl(key)),
            [b"PEXPIRE", key, span] => self.expire(key, self.after(integer(span)?)?),
            [b"PEXPIREAT", key, moment] => self.expire(key, integer(moment)?),
            [b"TIME"] => {
                let fields = [self.clock / SECOND, self.clock % SECOND / 1000];
                Answer::List(
                    fields
                        .map(|field| Answer::Text(field.to_string().into()))
                        .into(),
                )
            }
            [b"PUBLISH", channel, message] => {
                self.published.push((channel.into(), message.into()));
                Answer::Int(1)
            }
            _ => panic!("no model of {}", command.join(&b' ').escape_ascii()),
        })
    }

    fn get(&self, key: &[u8]) -> Result<Option<&[u8]>, &'static str> {
        let wrong = "WRONGTYPE Operation against a key holding the wrong kind of value";
        let entry = self.entries.get(key);
        entry
            .map(|entry| entry.text.as_deref().ok_or(wrong))
            .transpose()
    }

    fn set(&mut self, key: &[u8], value: &[u8], options: &[&[u8]]) -> Result<Answer, &'static str> {
        let old = self.entries.get(key);
        let expiry = match *options {
            [] => None,
            [b"KEEPTTL"] => old.and_then(|old| old.expiry),
            [b"PX", span] | [b"NX", b"PX", span] => match integer(span)? {
                ..=0 => return Err(BAD_EXPIRY),
                span => Some(self.after(span)?),
            },
            _ => panic!("no model of SET with {options:?}"),
        };
        if old.is_some() && matches!(options, [b"NX", ..]) {
            return Ok(Answer::Nil);
        }
        let text = Some(value.into());
        self.entries.insert(key.into(), Entry { text, expiry });
        Ok(Answer::Okay)
    }

    fn expire(&mut self, key: &[u8], moment: i64) -> Answer {
        let now = self.millis();
        match self.entries.get_mut(key) {
            None => return Answer::Int(0),
            Some(entry) if moment > now => entry.expiry = Some(moment),
            Some(_) => drop(self.entries.remove(key)),
        }
        Answer::Int(1)
    }

    fn after(&self, span: i64) -> Result<i64, &'static str> {
        self.millis().checked_add(span).ok_or(BAD_EXPIRY)
    }
}

const BAD_EXPIRY: &str = "ERR invalid expire time";

fn integer(text: &[u8]) -> Result<i64, &'static str> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.ok_or("ERR value is not an integer or out of range")
}
