//! Child processes.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;

use crate::last_will::LastWill;
use crate::{PATIENCE, wait_for};

/// A child process that talks in lines on its standard input and output. Killed on drop.
#[derive(Debug)]
pub struct Process {
    child: Child,
    lines: Receiver<String>,
    frozen: Cell<bool>,
    /// Present until the child is reaped, after which its id may belong to another process.
    will: Option<LastWill>,
}

impl Process {
    /// Starts `command` with its input and output piped. Standard error stays as `command` has it.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child =
            spawned.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let output = BufReader::new(child.stdout.take().context("the output is not piped")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        let mut process = Self {
            child,
            lines,
            frozen: Cell::new(false),
            will: None,
        };
        process.will = Some(LastWill::new(r#"kill -9 "$1""#, process.id().to_string())?);
        Ok(process)
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes one line to the child's input.
    pub fn send(&mut self, line: &str) -> Result<()> {
        let input = self.child.stdin.as_mut().context("the input is closed")?;
        input
            .write_all(format!("{line}\n").as_bytes())
            .context("the child does not take input")
    }

    /// Closes the child's input.
    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    /// Blocks for the next line of output.
    pub fn read_line(&self) -> Result<String> {
        self.lines
            .recv_timeout(PATIENCE)
            .with_context(|| format!("no output from process {}", self.id()))
    }

    /// The next line of output, if one has arrived.
    pub fn try_read_line(&self) -> Option<String> {
        self.lines.try_recv().ok()
    }

    /// Sends SIGSTOP.
    pub fn freeze(&self) -> Result<()> {
        self.frozen.set(true);
        self.signal(Signal::SIGSTOP)
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.frozen.set(false);
        self.signal(Signal::SIGCONT)
    }

    /// Whether the child is between [`Process::freeze`] and [`Process::thaw`].
    pub fn is_frozen(&self) -> bool {
        self.frozen.get()
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) -> Result<()> {
        self.signal(Signal::SIGTERM)
    }

    /// Sends SIGKILL and waits for the end. Output written before it can still be read.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.will = None;
        let _ = self.child.wait();
    }

    /// The exit status, if the child has ended.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().ok()??;
        self.will = None;
        Some(status)
    }

    /// Blocks until the child ends by itself.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        wait_for("the child process ends", || self.exit_status())
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        ensure!(self.will.is_some(), "process {} has ended", self.id());
        Ok(signal::kill(Pid::from_raw(self.id().try_into()?), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
