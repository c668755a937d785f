use std::fmt;

/// Why a lock was not taken, or not kept.
///
/// `key` is the lock's name without the locker's prefix. It is empty for a call that concerns no
/// lock, such as [`Locker::ping`](crate::Locker::ping). No variant ever contains a password.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lockrt::Error> {
/// use lockrt::{Error, Locker};
///
/// let locker = Locker::in_memory();
/// let _held = locker.lock("report").acquire().await?;
/// let second = locker.lock("report").acquire().await;
/// assert!(matches!(second, Err(Error::Busy { .. })));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// Someone else has the lock, or had it until the wait ran out. The body did not run.
    Busy {
        /// The lock that is taken.
        key: String,
    },
    /// The hold ended early. Work that the body had already done is not rolled back.
    Lost {
        /// The lock that was lost.
        key: String,
        /// What ended the hold.
        cause: String,
    },
    /// Redis could not be reached, or could not give a safe answer in time.
    Unavailable {
        /// The lock that the call was about.
        key: String,
        /// What went wrong.
        cause: String,
    },
    /// The caller asked to write while it holds the same key for reading, and would wait for itself.
    Deadlock {
        /// The lock that is held for reading.
        key: String,
    },
    /// The call breaks a limit, or its key holds data and is no lock. Trying again will not help.
    InvalidRequest {
        /// The key that the call named.
        key: String,
        /// What is wrong with the call.
        cause: String,
    },
    /// The locker is set up wrongly: its URL, credentials or rights, or a missing [`init`](crate::init).
    Config {
        /// What is wrong, and the remedy.
        cause: String,
    },
    /// The locker has been shut down.
    Closed {
        /// The lock that the call was about.
        key: String,
    },
}

impl Error {
    pub(crate) fn config(cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self::Config { cause }
    }

    pub(crate) fn invalid(key: &str, cause: impl Into<String>) -> Self {
        let (key, cause) = (key.to_owned(), cause.into());
        Self::InvalidRequest { key, cause }
    }

    pub(crate) fn lost(key: &str, cause: &str) -> Self {
        let (key, cause) = (key.to_owned(), cause.to_owned());
        Self::Lost { key, cause }
    }
}

impl fmt::Display for Error {
    // Keys are users' text, so they are printed escaped.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy { key } => write!(f, "lock {key:?} is busy"),
            Self::Lost { key, cause } => write!(f, "lock {key:?} was lost: {cause}"),
            Self::Unavailable { key, cause } if key.is_empty() => {
                write!(f, "Redis is unavailable: {cause}")
            }
            Self::Unavailable { key, cause } => {
                write!(f, "Redis is unavailable for lock {key:?}: {cause}")
            }
            Self::Deadlock { key } => write!(
                f,
                "lock {key:?} is asked for writing inside a read of it; take the write lock first"
            ),
            Self::InvalidRequest { key, cause } => {
                write!(f, "invalid request for lock {key:?}: {cause}")
            }
            Self::Config { cause } => write!(f, "lockrt is misconfigured: {cause}"),
            Self::Closed { .. } => f.write_str("the locker has been shut down"),
        }
    }
}

impl std::error::Error for Error {}
