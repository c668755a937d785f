//! One real server process.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use redis::{Connection, FromRedisValue};
use tempfile::TempDir;

use crate::last_will::LastWill;
use crate::{PATIENCE, Port, Process, install, port, wait_for};

const CONFIG_FILE: &str = "server.conf";
const LOG_FILE: &str = "server.log";
const DATA_CONFIG: &str = r#"save ""
repl-diskless-sync yes
repl-diskless-sync-delay 0
repl-ping-replica-period 1
"#;
/// What a data server and a sentinel log once they listen.
const READY_MARKS: [&str; 2] = ["eady to accept connections", "Sentinel ID is"];
const PORT_ATTEMPTS: usize = 5;

/// A Redis or Valkey server on a free loopback port, with a temporary directory. Killed on drop.
#[derive(Debug)]
pub struct Server {
    process: Mutex<Option<Process>>,
    port: Port,
    args: Vec<String>,
    dir: TempDir,
    _remove_dir: LastWill,
}

impl Server {
    /// Starts a server that keeps nothing on disk.
    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    /// Starts a server with further arguments, such as `["--maxmemory", "2mb"]`.
    ///
    /// [`Server::command`] logs in with the value of `--requirepass`, if that is among them.
    pub fn start_with(args: &[&str]) -> Result<Self> {
        Self::start_from(DATA_CONFIG, args)
    }

    /// Starts a server or sentinel with `config` as its whole configuration file.
    pub fn start_from(config: &str, args: &[&str]) -> Result<Self> {
        let dir = TempDir::with_prefix("lockrt-server-")?;
        fs::write(dir.path().join(CONFIG_FILE), config)?;
        let mut server = Self {
            process: Mutex::new(None),
            port: Port::reserve()?,
            args: args.iter().map(ToString::to_string).collect(),
            _remove_dir: LastWill::new(r#"sleep 1; rm -rf "$1""#, dir.path())?,
            dir,
        };
        for _ in 1..PORT_ATTEMPTS {
            match server.launch() {
                Err(_) if server.log().contains("already in use") => server.port = Port::reserve()?,
                outcome => return outcome.map(|()| server),
            }
        }
        server.launch().map(|()| server)
    }

    /// Readiness is read from the log, so that a stranger who took the port is never contacted.
    fn launch(&self) -> Result<()> {
        let log = File::create(self.dir().join(LOG_FILE))?;
        let mut process = Process::spawn(
            Command::new(std::path::absolute(install::server_binary()?)?)
                .arg(self.dir().join(CONFIG_FILE))
                .args(&self.args)
                .args(["--bind", "127.0.0.1", "--port", &self.port().to_string()])
                .args(["--logfile", LOG_FILE])
                .current_dir(self.dir())
                .stderr(log),
        )?;
        let ready = wait_for("the server listens", || {
            let log = self.log();
            let ready = READY_MARKS.iter().any(|mark| log.contains(mark));
            (ready || process.exit_status().is_some()).then_some(ready)
        });
        ensure!(
            ready.unwrap_or(false),
            "the server did not start:\n{}",
            self.log()
        );
        *self.process() = Some(process);
        Ok(())
    }

    /// The port, which stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        port::address(self.port())
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        port::url(self.port())
    }

    /// The server's working directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// What the server has logged since its last start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir().join(LOG_FILE)).unwrap_or_default()
    }

    /// Opens a blocking connection. A server that is killed or frozen is an immediate error.
    pub fn connect(&self) -> Result<Connection> {
        ensure!(
            self.is_running(),
            "the server on port {} is killed or frozen",
            self.port()
        );
        let mut connection =
            redis::Client::open(self.url())?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        if let Some(option) = self.args.windows(2).find(|pair| pair[0] == "--requirepass") {
            redis::cmd("AUTH").arg(&option[1]).exec(&mut connection)?;
        }
        Ok(connection)
    }

    /// Runs one command on a new connection and converts its reply.
    pub fn command<T: FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        let reply = redis::Cmd::new().arg(words).query(&mut self.connect()?);
        reply.with_context(|| format!("{words:?} failed on port {}", self.port()))
    }

    /// Runs one command for its effect.
    pub fn run(&self, words: &[&str]) -> Result<()> {
        self.command(words)
    }

    /// One field of `INFO`, such as `role` or `used_cpu_user`.
    pub fn info(&self, field: &str) -> Result<String> {
        let info: redis::InfoDict = self.command(&["INFO", "everything"])?;
        info.get(field)
            .with_context(|| format!("INFO has no field {field}"))
    }

    /// Adds a line to the configuration file, for the next restart.
    pub fn append_config(&self, line: &str) -> Result<()> {
        let mut file = File::options()
            .append(true)
            .open(self.dir().join(CONFIG_FILE))?;
        Ok(writeln!(file, "{line}")?)
    }

    /// Whether the server is neither killed nor frozen.
    pub fn is_running(&self) -> bool {
        self.process()
            .as_mut()
            .is_some_and(|process| !process.is_frozen() && process.exit_status().is_none())
    }

    /// Sends SIGKILL. The port stays reserved for a restart.
    pub fn kill(&self) {
        *self.process() = None;
    }

    /// Kills the server if need be, and starts it without its keys. It keeps its configuration.
    pub fn restart_empty(&self) -> Result<()> {
        self.kill();
        for entry in fs::read_dir(self.dir())? {
            let entry = entry?;
            let name = entry.file_name();
            if name == "appendonlydir" {
                fs::remove_dir_all(entry.path())?;
            } else if name == "dump.rdb" || name == "appendonly.aof" {
                fs::remove_file(entry.path())?;
            }
        }
        self.launch()
    }

    /// Starts the server again from its last snapshot. A running server saves one first.
    pub fn restart_with_data(&self) -> Result<()> {
        if self.is_running() {
            self.run(&["SAVE"])?;
        }
        self.kill();
        self.launch()
    }

    /// Sends SIGSTOP: connections stay open and nothing answers.
    pub fn freeze(&self) -> Result<()> {
        self.process()
            .as_ref()
            .context("the server is killed")?
            .freeze()
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.process()
            .as_ref()
            .context("the server is killed")?
            .thaw()
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
