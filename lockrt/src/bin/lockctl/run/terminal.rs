//! Lends the terminal to the command: only the foreground process group may read from it.

use std::fs::File;
use std::io::{self, IsTerminal};

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

/// The controlling terminal. Dropping it takes back what was lent.
pub(super) struct Terminal {
    device: File,
    borrower: Option<Pid>,
}

impl Terminal {
    /// Call it once the command has started, which would inherit the blocked signal.
    pub(super) fn open() -> Option<Self> {
        let device = File::open("/dev/tty").ok()?;
        // Otherwise taking the terminal back, from the background, would suspend lockctl.
        SigSet::from(Signal::SIGTTOU).thread_block().ok()?;
        let borrower = None;
        Some(Self { device, borrower })
    }

    /// In a pipeline another program may need the terminal, so the command gets it only by asking.
    pub(super) fn is_all_ours() -> bool {
        io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    /// Returns whether `group` has the terminal now. lockctl cannot lend it from the background.
    pub(super) fn lend(&mut self, group: Pid) -> bool {
        if tcgetpgrp(&self.device) == Ok(getpgrp()) && tcsetpgrp(&self.device, group).is_ok() {
            self.borrower = Some(group);
        }
        tcgetpgrp(&self.device) == Ok(group)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.borrower.is_some() && tcgetpgrp(&self.device).ok() == self.borrower {
            let _ = tcsetpgrp(&self.device, getpgrp());
        }
    }
}
