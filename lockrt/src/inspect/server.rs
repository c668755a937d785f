//! A connection to one primary for the length of a look-up, apart from those that locks depend on.

use std::collections::BTreeMap;

use redis::{Cmd, Pipeline, RedisError, Value};

use super::KeyState;
use super::value::{self, MARK_BYTES};
use crate::backend::address::Address;
use crate::backend::dial::{Account, Connection, failure_of, is_denial};
use crate::backend::{Context, Topology};
use crate::op::{Failure, FailureKind};

/// Keeps each round trip to about a millisecond of the server's time.
const KEYS_PER_STEP: usize = 1000;
/// Room for tens of thousands of holders and waiters.
const MAX_VALUE_BYTES: usize = 4 << 20;

pub(super) type Answer = Result<Value, RedisError>;
/// By the locks' names.
pub(super) type States = BTreeMap<String, KeyState>;

pub(super) struct Server<'a> {
    pub(super) prefix: &'a str,
    address: &'a Address,
    connection: Connection,
}

/// Never empty.
pub(super) async fn primaries(topology: &dyn Topology) -> Result<Vec<Address>, Failure> {
    let ready = topology.ready().await;
    let mut primaries = topology.primaries();
    if primaries.is_empty() {
        ready?;
        return Err(FailureKind::Down.because("no primary is connected"));
    }
    primaries.sort_by_cached_key(Address::to_string);
    Ok(primaries)
}

impl<'a> Server<'a> {
    pub(super) async fn open(context: &'a Context, address: &'a Address) -> Result<Self, Failure> {
        Ok(Self {
            prefix: &context.settings.prefix,
            address,
            connection: context.connect(address, &Account::Data).await?,
        })
    }

    pub(super) async fn ask(&mut self, command: &Cmd) -> Result<Answer, Failure> {
        let answer = self.connection.commands.send_packed_command(command).await;
        let answer = answer.map_err(|error| failure_of(self.address, &error))?;
        Ok(answer.extract_error())
    }

    async fn ask_all(&mut self, commands: &Pipeline) -> Result<Vec<Answer>, Failure> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let link = &mut self.connection.commands;
        let answers = link.send_packed_commands(commands, 0, commands.len()).await;
        let answers = answers.map_err(|error| failure_of(self.address, &error))?;
        Ok(answers.into_iter().map(Value::extract_error).collect())
    }

    /// What is at the keys that match `pattern` and carry a lock's mark.
    pub(super) async fn scan(&mut self, pattern: &str) -> Result<States, Failure> {
        let (glob, mut states, mut cursor) = (glob(self.prefix, pattern), States::new(), 0);
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(&glob);
            scan.arg("COUNT")
                .arg(KEYS_PER_STEP)
                .arg("TYPE")
                .arg("string");
            let page = scan.query_async(&mut self.connection.commands).await;
            let (next, keys): (u64, Vec<Vec<u8>>) =
                page.map_err(|error| failure_of(self.address, &error))?;
            let keys = keys.into_iter().flat_map(String::from_utf8).collect();
            let marked = self.keep_marked(keys).await?;
            states.extend(self.read(&marked).await?);
            if next == 0 {
                return Ok(states);
            }
            cursor = next;
        }
    }

    async fn keep_marked(&mut self, mut keys: Vec<String>) -> Result<Vec<String>, Failure> {
        let starts = self.ask_about(&keys, |key| [start_of(key, MARK_BYTES)]);
        let mut starts = starts.await?.into_iter();
        keys.retain(
            |_| matches!(starts.next(), Some(Value::BulkString(start)) if value::is_marked(&start)),
        );
        Ok(keys)
    }

    /// What is at `keys`, which have the prefix.
    pub(super) async fn read(&mut self, keys: &[String]) -> Result<States, Failure> {
        let question = |key: &str| [start_of(key, MAX_VALUE_BYTES), life_of(key)];
        let answers = self.ask_about(keys, question).await?;
        let state = |(key, answers): (&String, &[Value])| {
            let name = key.strip_prefix(self.prefix).unwrap_or(key);
            let state = match answers {
                [_, Value::Int(-2) | Value::Nil] => KeyState::Free,
                // The key came into being between the two questions.
                [Value::BulkString(bytes), Value::Int(0..)] if bytes.is_empty() => KeyState::Free,
                [Value::BulkString(bytes), Value::Int(life_ms)] => {
                    value::read(name, bytes, u64::try_from(*life_ms).ok())
                }
                _ => KeyState::Data,
            };
            (name.to_owned(), state)
        };
        Ok(keys.iter().zip(answers.chunks(2)).map(state).collect())
    }

    /// Sends each key's commands. The answer is `Nil` where the key, not the server, is to blame.
    async fn ask_about<C: IntoIterator<Item = Cmd>>(
        &mut self,
        keys: &[String],
        question: impl Fn(&str) -> C,
    ) -> Result<Vec<Value>, Failure> {
        let pipeline = |asking: bool| {
            let mut pipeline = Pipeline::with_capacity(keys.len());
            for command in keys.iter().flat_map(|key| question(key)) {
                if asking {
                    pipeline.cmd("ASKING");
                }
                pipeline.add_command(command);
            }
            pipeline
        };
        let mut answers = self.ask_all(&pipeline(false)).await?;
        let is_moved =
            |answer: &Answer| matches!(answer, Err(error) if error.code() == Some("MOVED"));
        if answers.iter().any(is_moved) {
            // A node that is importing a slot shows its keys only on request.
            let all = self.ask_all(&pipeline(true)).await?;
            answers = all.into_iter().skip(1).step_by(2).collect();
        }
        let forgive = |error: RedisError| match error.code() {
            Some("MOVED" | "ASK" | "WRONGTYPE") => Ok(Value::Nil),
            _ if is_denial(&error) && !denies_command(&error) => Ok(Value::Nil),
            _ => Err(failure_of(self.address, &error)),
        };
        answers
            .into_iter()
            .map(|answer| answer.or_else(forgive))
            .collect()
    }
}

/// Whether a denial is about the command itself, and not about a key or a channel.
pub(super) fn denies_command(error: &RedisError) -> bool {
    let detail = error.detail().unwrap_or("");
    is_denial(error) && !detail.contains("to access")
}

fn start_of(key: &str, bytes: usize) -> Cmd {
    let mut command = redis::cmd("GETRANGE");
    command.arg(key).arg(0).arg(bytes - 1);
    command
}

fn life_of(key: &str) -> Cmd {
    let mut command = redis::cmd("PTTL");
    command.arg(key);
    command
}

/// The prefix is literal text, whatever it contains.
pub(super) fn glob(prefix: &str, pattern: &str) -> String {
    let mut glob = String::new();
    for c in prefix.chars() {
        if "*?[]\\".contains(c) {
            glob.push('\\');
        }
        glob.push(c);
    }
    glob + pattern
}
