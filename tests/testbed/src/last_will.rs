//! Clean-up for the exits that run no destructors: statics, `process::exit` and signals.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

/// A shell that runs a command when this program ends. Dropping it revokes the command.
#[derive(Debug)]
pub(crate) struct LastWill(Child);

impl LastWill {
    /// `command` finds `subject` in `$1`.
    pub(crate) fn new(command: &str, subject: impl AsRef<OsStr>) -> Result<Self> {
        // Nothing is ever written to the pipe, so `read` returns when the kernel closes our end.
        // A process group of its own keeps Ctrl-C from ending the shell first.
        Command::new("/bin/sh")
            .args(["-c", &format!("read -r line; {command}"), "sh"])
            .arg(subject)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
            .context("cannot start /bin/sh")
    }
}

impl Drop for LastWill {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
