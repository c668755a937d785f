//! Operations as Redis commands, and the server's answers as replies.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use redis::{Cmd, Script, ServerError, Value};

use crate::Error;
use crate::op::{Action, FailureKind, Kind, Op, Reply, Token, Waiting};
use crate::time::MILLI;

/// Keeps one script well under a millisecond.
const MAX_KEYS_PER_SCRIPT: usize = 128;

pub(crate) struct Lua {
    pub(crate) source: &'static str,
    pub(super) script: Script,
}

macro_rules! lua {
    ($file:literal) => {
        LazyLock::new(|| {
            let source = include_str!($file);
            Lua {
                source,
                script: Script::new(source),
            }
        })
    };
}

pub(crate) static LOCK: LazyLock<Lua> = lua!("lua/lock.lua");
static FENCE: LazyLock<Lua> = lua!("lua/fence.lua");
#[cfg(feature = "single-flight")]
static RESULT: LazyLock<Lua> = lua!("lua/result.lua");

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

pub(crate) enum Outcome {
    Reply(Reply),
    Again(Step),
    /// The key lives on another cluster node: `<slot> <host>:<port>`.
    Elsewhere {
        detail: String,
        for_good: bool,
    },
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

    /// The value of an uncontended lock, built in `buffer`.
    fn owner<'a>(&self, token: Token, buffer: &'a mut String) -> &'a str {
        let (mut serial, mut since) = (itoa::Buffer::new(), itoa::Buffer::new());
        let since = since.format(self.epoch_ms + token.since / MILLI);
        buffer.clear();
        buffer.extend([
            "lockrt:1 ",
            &self.id,
            ".",
            serial.format(token.serial),
            " ",
            since,
            " ",
            &self.details,
        ]);
        buffer
    }

    /// Appends the commands for a group: one operation, or several that [`can_join`] the first.
    pub(crate) fn encode<'a>(
        &self,
        group: impl ExactSizeIterator<Item = &'a Op> + Clone,
        step: Step,
        buffer: &mut String,
        mut emit: impl FnMut(Cmd),
    ) {
        let Some(Op { key, action }) = group.clone().next() else {
            return;
        };
        let count = group.len();
        let command = |name: &str| {
            let mut command = Cmd::with_capacity(
                8 + 2 * count,
                96 + count * (key.len() + 64 + self.details.len()),
            );
            command.arg(name);
            command
        };
        let script = |lua: &Lua| {
            let mut script = command(if step.with_source { "EVAL" } else { "EVALSHA" });
            script
                .arg(if step.with_source {
                    lua.source
                } else {
                    lua.script.get_hash()
                })
                .arg(count);
            for op in group.clone() {
                script.arg(&*op.key);
            }
            script
        };
        let mut lock_script = |verb: &str, lease_ms: u64| {
            let mut script = script(&LOCK);
            script.arg(verb).arg(&self.channel_prefix).arg(lease_ms);
            for token in group.clone().filter_map(token_of) {
                script.arg(self.owner(token, buffer));
            }
            script
        };
        let with = |mut command: Cmd, arguments: &dyn Fn(&mut Cmd) -> &mut Cmd| {
            arguments(&mut command);
            command
        };
        let last = match *action {
            Action::Acquire {
                token, lease_ms, ..
            } if is_plain_set(action, step) => {
                let owner = self.owner(token, buffer);
                let mut set = Cmd::with_capacity(6, 17 + key.len() + owner.len());
                set.arg("SET")
                    .arg(&**key)
                    .arg(owner)
                    .arg("NX")
                    .arg("PX")
                    .arg(lease_ms);
                set
            }
            Action::Acquire {
                kind,
                lease_ms,
                waiting,
                ..
            } => {
                let mut script = lock_script("acquire", lease_ms);
                match kind {
                    Kind::Write => script.arg("w"),
                    Kind::Read => script.arg("r"),
                    Kind::Permit(permits) => script.arg(permits),
                };
                match waiting {
                    Waiting::No => script.arg(""),
                    Waiting::Poll => script.arg("poll"),
                    Waiting::Queue { stamp } => script.arg(stamp),
                };
                script
            }
            Action::Renew { lease_ms, .. } => lock_script("renew", lease_ms),
            Action::Release { linger_ms: 0, .. } => lock_script("release", 0),
            Action::Release { linger_ms, .. } => lock_script("linger", linger_ms),
            Action::Check { .. } => lock_script("check", 0),
            Action::Revoke => lock_script("revoke", 0),
            Action::Draw { floor } => with(script(&FENCE), &|script| script.arg(floor)),
            Action::Fetch => {
                emit(with(command("GET"), &|get| get.arg(&**key)));
                with(command("PTTL"), &|pttl| pttl.arg(&**key))
            }
            #[cfg(feature = "single-flight")]
            Action::Put {
                ref replaces,
                ref value,
                life_ms,
            } => with(script(&RESULT), &|script| {
                script.arg(&**replaces).arg(&**value).arg(life_ms)
            }),
            #[cfg(feature = "single-flight")]
            Action::Delete => with(command("DEL"), &|del| del.arg(&**key)),
            Action::Ping => command("PING"),
        };
        emit(last);
    }
}

/// Whether `next` can share a script with a group of `size` that starts with `first`.
pub(crate) fn can_join(first: &Op, size: usize, next: &Op) -> bool {
    size < MAX_KEYS_PER_SCRIPT
        && match (&first.action, &next.action) {
            (Action::Release { linger_ms: 0, .. }, Action::Release { linger_ms: 0, .. }) => true,
            (
                Action::Renew {
                    lease_ms: first, ..
                },
                Action::Renew { lease_ms: next, .. },
            ) => first == next,
            _ => false,
        }
}

/// What the answers to a group's commands mean for the operation at `index` of its `size`.
pub(crate) fn decode(
    action: &Action,
    step: Step,
    (index, size): (usize, usize),
    answers: &mut [Value],
) -> Outcome {
    let alone = Outcome::Again(Step {
        alone: true,
        ..step
    });
    if let Some(Value::ServerError(error)) = answers
        .iter()
        .find(|value| matches!(value, Value::ServerError(_)))
    {
        // One key may be to blame for a whole group.
        return if size > 1 && error.code() != "NOSCRIPT" {
            alone
        } else {
            decode_error(error, step)
        };
    }
    Outcome::Reply(match (action, answers) {
        (Action::Acquire { .. }, [Value::Okay]) => Reply::Granted,
        (Action::Acquire { .. }, [Value::Nil]) if is_plain_set(action, step) => return alone,
        (Action::Acquire { .. } | Action::Revoke, [Value::Array(fields)]) => {
            decode_verdict(action, fields)
        }
        (Action::Draw { .. }, &mut [Value::Int(number)]) => Reply::Number(number.unsigned_abs()),
        (Action::Fetch, [Value::Nil, _] | [_, Value::Int(-2)]) => Reply::Gone,
        (Action::Fetch, [Value::BulkString(bytes), Value::Int(life_ms)]) => Reply::Value {
            bytes: std::mem::take(bytes),
            life_ms: u64::try_from(*life_ms).ok(),
        },
        (_, [Value::BulkString(letters)]) => match letters.get(index) {
            Some(b'y') => Reply::Held { waiters: false },
            Some(b'w') => Reply::Held { waiters: true },
            Some(b'n') => Reply::Gone,
            Some(b'a') if size > 1 => return alone,
            _ => unexpected(),
        },
        #[cfg(feature = "single-flight")]
        (Action::Put { .. }, [Value::Int(0)]) => Reply::Gone,
        #[cfg(feature = "single-flight")]
        (Action::Put { .. } | Action::Delete, [Value::Int(_)]) => Reply::Done,
        (Action::Ping, _) => Reply::Done,
        _ => unexpected(),
    })
}

fn decode_verdict(action: &Action, fields: &[Value]) -> Reply {
    let text = |index| match fields.get(index) {
        Some(Value::BulkString(text)) => text.as_slice(),
        _ => &[],
    };
    let number = match fields.get(1) {
        Some(&Value::Int(number)) => number.max(0).unsigned_abs(),
        _ => 0,
    };
    let invalid = |cause: &str| Reply::Failed(FailureKind::Invalid.because(cause));
    match (action, text(0)) {
        (Action::Revoke, b"revoked") => Reply::Number(number),
        (Action::Revoke, b"free") => Reply::Gone,
        (Action::Revoke, _) => {
            invalid("the key is not a lock of this version of lockrt, and was left alone")
        }
        (_, b"granted") => Reply::Granted,
        (_, b"queued") => Reply::Queued { lapse_ms: number },
        (_, b"busy" | b"foreign") => {
            let mut holder = DefaultHasher::new();
            text(2).hash(&mut holder);
            Reply::Busy {
                lapse_ms: number,
                holder: holder.finish(),
            }
        }
        (_, b"data") => invalid(HOLDS_DATA),
        (Action::Acquire { kind, .. }, b"permits") => invalid(&kind.disagreement(number as u16)),
        _ => unexpected(),
    }
}

const HOLDS_DATA: &str = "the key holds data (another type, or a string without expiry) and was left \
                          alone; choose another key, or give the locker a prefix";

fn decode_error(error: &ServerError, step: Step) -> Outcome {
    let (code, detail) = (error.code(), error.details().unwrap_or(""));
    let kind = match code {
        "NOSCRIPT" if !step.with_source => {
            return Outcome::Again(Step {
                with_source: true,
                ..step
            });
        }
        "MOVED" | "ASK" => {
            return Outcome::Elsewhere {
                detail: detail.to_owned(),
                for_good: code == "MOVED",
            };
        }
        _ if code == "WRONGTYPE" || detail.contains("WRONGTYPE") => {
            return Outcome::Reply(Reply::Failed(FailureKind::Invalid.because(HOLDS_DATA)));
        }
        _ if code != "NOAUTH" && is_denial(code, detail) => FailureKind::Config,
        _ => FailureKind::Down,
    };
    // An unknown command is quoted with its arguments.
    let detail = detail
        .split(", with args")
        .next()
        .unwrap_or(detail)
        .escape_debug();
    Outcome::Reply(Reply::Failed(
        kind.because(format!("Redis answered: {code} {detail}")),
    ))
}

/// Whether an error says that a command is forbidden or absent, directly or from inside a script.
pub(crate) fn is_denial(code: &str, detail: &str) -> bool {
    let phrases = [
        "unknown command",
        "Unknown Redis command",
        "Unknown command",
        "can't run this command",
        "can't access",
        "ACL failure",
        "no permissions",
    ];
    matches!(code, "NOPERM" | "NOAUTH") || phrases.iter().any(|phrase| detail.contains(phrase))
}

fn unexpected() -> Reply {
    Reply::Failed(
        FailureKind::Doubt.because("Redis gave an answer that lockrt does not understand"),
    )
}

fn is_plain_set(action: &Action, step: Step) -> bool {
    matches!(
        action,
        Action::Acquire {
            kind: Kind::Write,
            hopeful: true,
            ..
        }
    ) && !step.alone
}

fn token_of(op: &Op) -> Option<Token> {
    match op.action {
        Action::Acquire { token, .. }
        | Action::Renew { token, .. }
        | Action::Release { token, .. }
        | Action::Check { token } => Some(token),
        _ => None,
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
