//! Exit statuses. lockctl's own are from the range of `sysexits.h`, which commands seldom use.

use std::process::ExitCode;

use lockrt::Error;

use crate::output;

pub(crate) const FAILED: u8 = 1;
pub(crate) const USAGE: u8 = 2;
pub(crate) const INVALID: u8 = 65;
const UNAVAILABLE: u8 = 69;
pub(crate) const BUSY: u8 = 75;
const LOST: u8 = 76;
const CONFIG: u8 = 78;

/// Why the program ends before its command's normal end.
pub(crate) struct Stop {
    status: u8,
    message: Option<String>,
}

impl Stop {
    pub(crate) fn new(status: u8, message: impl ToString) -> Self {
        let message = Some(message.to_string());
        Self { status, message }
    }

    pub(crate) fn silent(status: u8) -> Self {
        let message = None;
        Self { status, message }
    }

    pub(crate) fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            output::complain(&message);
        }
        self.status.into()
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Busy { .. } => BUSY,
            Error::Lost { .. } => LOST,
            Error::Unavailable { .. } => UNAVAILABLE,
            Error::InvalidRequest { .. } => INVALID,
            Error::Config { .. } => CONFIG,
            _ => FAILED,
        };
        Self::new(status, error)
    }
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            // The reader has seen enough, as `head` does.
            std::io::ErrorKind::BrokenPipe => Self::silent(0),
            _ => Self::new(FAILED, error),
        }
    }
}
