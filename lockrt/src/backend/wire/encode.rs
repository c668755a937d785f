//! The command for each operation.

use std::sync::LazyLock;

use redis::{Cmd, Script};

use super::{Step, Wire};
use crate::op::{Action, Kind, Op, Token, Waiting};
use crate::time::MILLI;

/// Keeps one script well under a millisecond.
const MAX_KEYS_PER_SCRIPT: usize = 128;

pub(crate) struct Lua {
    pub(crate) source: &'static str,
    pub(in crate::backend) script: Script,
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

pub(crate) static LOCK: LazyLock<Lua> = lua!("../lua/lock.lua");
static FENCE: LazyLock<Lua> = lua!("../lua/fence.lua");
#[cfg(feature = "single-flight")]
static RESULT: LazyLock<Lua> = lua!("../lua/result.lua");

impl Wire {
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
            Action::Fetch { limit } => {
                emit(match limit {
                    Some(limit) => with(command("GETRANGE"), &|get| {
                        get.arg(&**key).arg(0).arg(limit - 1)
                    }),
                    None => with(command("GET"), &|get| get.arg(&**key)),
                });
                with(command("PTTL"), &|pttl| pttl.arg(&**key))
            }
            #[cfg(feature = "single-flight")]
            Action::Put {
                ref replaces,
                ref value,
                life_ms,
            } => with(script(&RESULT), &|script| {
                script.arg(&**value).arg(life_ms).arg(replaces.as_deref())
            }),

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

pub(super) fn is_plain_set(action: &Action, step: Step) -> bool {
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
