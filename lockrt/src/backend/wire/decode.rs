//! What the server's answers and errors mean.

use std::hash::{DefaultHasher, Hash, Hasher};

use redis::{ServerError, Value};

use super::Step;
use super::encode::is_plain_set;
use crate::op::{Action, FailureKind, Reply};

pub(crate) enum Outcome {
    Reply(Reply),
    Again(Step),
    /// The key lives on another cluster node: `<slot> <host>:<port>`.
    Elsewhere {
        detail: String,
        for_good: bool,
    },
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
        (Action::Fetch { .. }, [Value::Nil, _] | [_, Value::Int(-2)]) => Reply::Gone,
        (Action::Fetch { .. }, [Value::BulkString(bytes), Value::Int(life_ms)]) => Reply::Value {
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
        (Action::Put { .. }, [Value::Int(_)]) => Reply::Done,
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
