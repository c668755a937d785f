//! A keyspace behind Redis's scripting rules, with the scripts run by a real Lua 5.1.

use std::cell::RefCell;

use mlua::{Function, Lua, LuaString, Value as LuaValue, Variadic};
use redis::{Arg, Cmd, Script, Value};

use super::keyspace::{Answer, Keyspace};
use crate::backend::wire::{Step, Wire};
use crate::op::Op;

/// As in Redis, `call` raises what `pcall` returns, and globals can be neither made nor guessed.
const PRELUDE: &str = "
    local execute = ...
    KEYS, ARGV = {}, {}
    redis = { pcall = execute, error_reply = function(text) return { err = text } end }
    function redis.call(...)
      local reply = execute(...)
      if type(reply) == 'table' and reply.err then error(reply) end
      return reply
    end
    local function refuse(_, name) error('access to the global ' .. name) end
    setmetatable(_G, { __index = refuse, __newindex = refuse })
    return function(script, count, ...)
      KEYS, ARGV = { unpack({ ... }, 1, count) }, { select(count + 1, ...) }
      local ok, reply = pcall(script)
      if ok or type(reply) == 'table' then return reply end
      return { err = 'ERR ' .. tostring(reply) }
    end";

thread_local! {
    /// Scripts keep no state, so all of a thread's servers share the cost of compiling them.
    static INTERPRETER: RefCell<Interpreter> = RefCell::new(Interpreter::new().unwrap());
}

#[derive(Default)]
pub(super) struct Server {
    pub(super) keyspace: Keyspace,
    /// The scripts that `EVALSHA` finds, as indices into [`Interpreter::scripts`].
    pub(super) cached: Vec<usize>,
}

impl Server {
    /// Answers the commands that `wire` makes of a group of operations.
    pub(super) fn serve<'a>(
        &mut self,
        wire: &Wire,
        group: impl ExactSizeIterator<Item = &'a Op> + Clone,
        step: Step,
    ) -> Vec<Value> {
        let mut answers = Vec::new();
        wire.encode(group, step, &mut String::new(), |command| {
            answers.push(self.execute(&command));
        });
        answers
    }

    fn execute(&mut self, command: &Cmd) -> Value {
        let word = |argument| match argument {
            Arg::Simple(word) => word,
            _ => panic!("no model of cursors"),
        };
        let words: Vec<&[u8]> = command.args_iter().map(word).collect();
        let (verb @ (b"EVAL" | b"EVALSHA"), [script, count, arguments @ ..]) =
            (words[0], &words[1..])
        else {
            return self.keyspace.execute(&words).map_or_else(error, to_client);
        };
        INTERPRETER.with_borrow_mut(|interpreter| {
            if verb == b"EVAL" {
                self.cached.push(interpreter.load(script));
            }
            let mut cached = self.cached.iter().map(|&index| &interpreter.scripts[index]);
            let Some(script) =
                cached.find(|known| known.hash == *script || known.source == *script)
            else {
                return error("NOSCRIPT No matching script. Please use EVAL.");
            };
            let reply = interpreter.run(script, count, arguments, &mut self.keyspace);
            from_script(reply.unwrap())
        })
    }
}

struct Interpreter {
    lua: Lua,
    runner: Function,
    scripts: Vec<Compiled>,
}

struct Compiled {
    source: Vec<u8>,
    hash: Vec<u8>,
    function: Function,
}

impl Interpreter {
    fn new() -> mlua::Result<Self> {
        let lua = Lua::new();
        let execute = lua.create_function(|lua, command: Variadic<LuaString>| {
            let words: Vec<_> = command.iter().map(LuaString::as_bytes).collect();
            let words: Vec<&[u8]> = words.iter().map(|word| &**word).collect();
            let answer = lua.app_data_mut::<Keyspace>().unwrap().execute(&words);
            match answer {
                Ok(answer) => to_script(lua, answer),
                Err(text) => lua.create_table_from([("err", text)]).map(LuaValue::Table),
            }
        })?;
        let runner = lua.load(PRELUDE).call(execute)?;
        let scripts = Vec::new();
        Ok(Self {
            lua,
            runner,
            scripts,
        })
    }

    fn load(&mut self, source: &[u8]) -> usize {
        let known = self.scripts.iter().position(|known| known.source == source);
        known.unwrap_or_else(|| {
            self.scripts.push(Compiled {
                source: source.into(),
                hash: Script::new(str::from_utf8(source).unwrap())
                    .get_hash()
                    .into(),
                function: self
                    .lua
                    .load(source)
                    .set_name("=script")
                    .into_function()
                    .unwrap(),
            });
            self.scripts.len() - 1
        })
    }

    fn run(
        &self,
        script: &Compiled,
        key_count: &[u8],
        arguments: &[&[u8]],
        keyspace: &mut Keyspace,
    ) -> mlua::Result<LuaValue> {
        let words = std::iter::once(&key_count).chain(arguments);
        let words: mlua::Result<Variadic<_>> =
            words.map(|word| self.lua.create_string(word)).collect();
        self.lua.set_app_data(std::mem::take(keyspace));
        let reply = self.runner.call((&script.function, words?));
        *keyspace = self.lua.remove_app_data().unwrap();
        reply
    }
}

fn to_script(lua: &Lua, answer: Answer) -> mlua::Result<LuaValue> {
    Ok(match answer {
        Answer::Okay => LuaValue::Table(lua.create_table_from([("ok", "OK")])?),
        Answer::Nil => LuaValue::Boolean(false),
        Answer::Int(number) => LuaValue::Number(number as f64),
        Answer::Text(text) => LuaValue::String(lua.create_string(text)?),
        Answer::List(items) => {
            let items = items.into_iter().map(|item| to_script(lua, item));
            LuaValue::Table(lua.create_sequence_from(items.collect::<mlua::Result<Vec<_>>>()?)?)
        }
    })
}

/// Numbers lose their fractions, and a list ends at its first `nil`.
fn from_script(reply: LuaValue) -> Value {
    match reply {
        LuaValue::Boolean(true) => Value::Int(1),
        LuaValue::Integer(number) => Value::Int(number),
        LuaValue::Number(number) => Value::Int(number as i64),
        LuaValue::String(text) => Value::BulkString(text.as_bytes().to_vec()),
        LuaValue::Table(table) => match table.raw_get::<Option<String>>("err").unwrap() {
            Some(text) => error(&text),
            None if table.contains_key("ok").unwrap() => Value::Okay,
            None => {
                let items = table
                    .sequence_values()
                    .map(|item| from_script(item.unwrap()));
                Value::Array(items.collect())
            }
        },
        _ => Value::Nil,
    }
}

fn to_client(answer: Answer) -> Value {
    match answer {
        Answer::Okay => Value::Okay,
        Answer::Nil => Value::Nil,
        Answer::Int(number) => Value::Int(number),
        Answer::Text(text) => Value::BulkString(text),
        Answer::List(items) => Value::Array(items.into_iter().map(to_client).collect()),
    }
}

fn error(text: &str) -> Value {
    let line = format!("-{}\r\n", text.replace(['\r', '\n'], " "));
    redis::parse_redis_value(line.as_bytes()).unwrap()
}
