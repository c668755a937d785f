//! The `lockctl` program, and through it the look-ups, against real servers.
#![cfg(unix)]

mod doctor;
mod look;
mod release;
mod run;
mod topologies;

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use lockrt::{Guard, LockRequest, Locker};
use serde_json::Value;
use testbed::{PATIENCE, Server, wait_until_async};

/// A lease that no test outlasts, so that nothing happens because it ran out or was renewed.
const LONG: Duration = Duration::from_secs(600);

/// lockctl, pointed at a deployment.
struct Ctl(String);

struct Ran {
    status: Option<i32>,
    out: String,
    err: String,
}

impl Ctl {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.wrapper(env!("CARGO_BIN_EXE_lockctl"));
        command.args(arguments);
        command
    }

    /// A program that finds lockctl in `$LOCKCTL`.
    fn wrapper(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env("LOCKRT_URL", &self.0)
            .env_remove("LOCKRT_PREFIX");
        command.env("LOCKCTL", env!("CARGO_BIN_EXE_lockctl"));
        command
    }

    fn run(&self, arguments: &[&str]) -> Result<Ran> {
        self.answer(arguments, "")
    }

    fn answer(&self, arguments: &[&str], input: &str) -> Result<Ran> {
        let mut command = self.command(arguments);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn()?;
        child.stdin.take().unwrap().write_all(input.as_bytes())?;
        let output = child.wait_with_output()?;
        Ok(Ran {
            status: output.status.code(),
            out: String::from_utf8(output.stdout)?,
            err: String::from_utf8(output.stderr)?,
        })
    }

    fn json(&self, arguments: &[&str]) -> Result<Value> {
        let ran = self.run(&[arguments, &["--json"]].concat())?;
        ensure!(!ran.out.is_empty(), "{arguments:?}: {}", ran.err);
        Ok(serde_json::from_str(&ran.out)?)
    }

    fn keys(&self, arguments: &[&str]) -> Result<Vec<String>> {
        let locks = self.json(&[&["list"], arguments].concat())?;
        let keys = locks.as_array().unwrap().iter();
        Ok(keys
            .map(|lock| lock["key"].as_str().unwrap().into())
            .collect())
    }

    async fn await_waiters(&self, key: &str, count: usize) -> Result<()> {
        let waiters = || {
            self.json(&["show", key]).unwrap()["waiters"]
                .as_array()
                .unwrap()
                .len()
        };
        wait_until_async("the waiters show", async || waiters() == count).await
    }

    async fn locker(&self, service: &str) -> Result<Locker> {
        Ok(Locker::builder(&self.0).service(service).connect().await?)
    }
}

impl Ran {
    #[track_caller]
    fn ended(&self, status: i32, saying: &str) {
        let said = format!("{}{}", self.out, self.err);
        assert_eq!(self.status, Some(status), "{said}");
        assert!(said.contains(saying), "{said}");
    }
}

fn single_server() -> Result<(Server, Ctl)> {
    let server = Server::start()?;
    let ctl = Ctl(server.url());
    Ok((server, ctl))
}

async fn hold(request: LockRequest) -> Result<Guard> {
    Ok(request.ttl(LONG).wait(PATIENCE).acquire().await?)
}

/// Every key with its serialized value and whether it expires.
fn contents(server: &Server) -> Result<Vec<(String, Vec<u8>, bool)>> {
    let mut keys: Vec<String> = server.command(&["KEYS", "*"])?;
    keys.sort();
    let entry = |key: String| {
        let expires = server.command::<i64>(&["PTTL", &key])? >= 0;
        let value = server.command(&["DUMP", &key])?;
        Ok((key, value, expires))
    };
    keys.into_iter().map(entry).collect()
}

/// Keys that are no locks of ours, whatever they look like.
fn add_other_keys(server: &Server) -> Result<[&'static str; 6]> {
    server.run(&["SET", "plain", "data"])?;
    server.run(&["SET", "cached", "data", "EX", "600"])?;
    server.run(&["HSET", "hash", "field", "1"])?;
    server.run(&["SET", "lookalike", "lockrt:1 ab.1 1 2 host app"])?;
    server.run(&["SET", "later", "lockrt:2 anything", "EX", "600"])?;
    server.run(&["SET", "tenth", "lockrt:10 anything", "EX", "600"])?;
    Ok(["plain", "cached", "hash", "lookalike", "later", "tenth"])
}
