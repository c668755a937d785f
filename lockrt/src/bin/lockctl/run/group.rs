//! A command and its descendants, as a process group of their own.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::signals::catch;
use super::terminal::Terminal;
use crate::exit::{FAILED, Stop};

/// Reads a group's id, and kills that group if its input ends without a second line, which is when
/// lockctl itself has been killed.
const WATCHDOG: &str = r#"read -r group && { read -r _ || kill -s KILL -- "-$group"; }"#;

pub(super) struct Group {
    /// The group's id, and that of the command's own process.
    leader: Pid,
    status: u8,
    child_changed: tokio::signal::unix::Signal,
    terminal: Option<Terminal>,
    /// The group is stopped until it is given the terminal.
    needs_terminal: bool,
    /// `None` where there is no shell.
    watchdog: Option<Child>,
}

/// The status that a shell reports for a process that a signal has ended.
pub(super) fn status_after(signal: Signal) -> u8 {
    128 + signal as u8
}

impl Group {
    pub(super) fn start(command: &[OsString]) -> Result<Self, Stop> {
        let child_changed = catch(Signal::SIGCHLD)?;
        // Orphans become our children, so that the end of the last one can be awaited.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).process_group(0);
        watchdog
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let watchdog = watchdog.spawn().ok();

        let spawned = Command::new(&command[0])
            .args(&command[1..])
            .process_group(0)
            .spawn();
        let child = spawned.map_err(|error| {
            let status = if error.kind() == io::ErrorKind::NotFound {
                127
            } else {
                126
            };
            Stop::new(status, format!("cannot run {:?}: {error}", command[0]))
        })?;
        let mut group = Self {
            leader: Pid::from_raw(child.id().cast_signed()),
            status: FAILED,
            child_changed,
            terminal: Terminal::open(),
            needs_terminal: Terminal::is_all_ours(),
            watchdog,
        };
        group.tell_watchdog(&child.id().to_string());
        Ok(group)
    }

    pub(super) fn signal(&self, signal: Signal) {
        // A stopped process acts on a signal only once it is continued.
        let _ = killpg(self.leader, signal).and_then(|()| self.resume());
    }

    /// Gives the command's status once the whole group has ended. Safe to cancel.
    pub(super) async fn finished(&mut self) -> u8 {
        loop {
            // Descendants that have left the group are reaped too, but not waited for.
            self.reap(Pid::from_raw(-1));
            if !self.reap(Pid::from_raw(-self.leader.as_raw())) {
                self.tell_watchdog("done");
                return self.status;
            }
            let terminal = self.terminal.as_mut();
            if self.needs_terminal && terminal.is_some_and(|terminal| terminal.lend(self.leader)) {
                self.needs_terminal = false;
                let _ = self.resume();
            }
            self.child_changed.recv().await;
        }
    }

    /// Takes note of what has become of some children. Returns whether any of them is left.
    fn reap(&mut self, children: Pid) -> bool {
        loop {
            match waitpid(
                children,
                Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED),
            ) {
                Ok(WaitStatus::StillAlive) => return true,
                Ok(WaitStatus::Exited(pid, code)) if pid == self.leader => self.status = code as u8,
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == self.leader => {
                    self.status = status_after(signal);
                }
                Ok(WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU)) => {
                    self.needs_terminal = true
                }
                // lockctl cannot be suspended with it, so the shell would never get the terminal.
                Ok(WaitStatus::Stopped(_, Signal::SIGTSTP)) => drop(self.resume()),
                // EINVAL: a child was ended by a signal that nix has no name for.
                Ok(_) | Err(nix::Error::EINVAL) => {}
                Err(_) => return false,
            }
        }
    }

    fn resume(&self) -> nix::Result<()> {
        killpg(self.leader, Signal::SIGCONT)
    }

    fn tell_watchdog(&mut self, line: &str) {
        if let Some(input) = self.watchdog.as_mut().and_then(|dog| dog.stdin.as_mut()) {
            let _ = writeln!(input, "{line}");
        }
    }
}
