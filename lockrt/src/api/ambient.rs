//! The locker that an attribute uses when it names none.

use std::sync::OnceLock;

use crate::{Error, Locker};

static GLOBAL: OnceLock<Locker> = OnceLock::new();

tokio::task_local! {
    pub(super) static SCOPED: Locker;
}

/// Makes `locker` the one that the attributes use. Call it once, in `main`.
///
/// # Errors
///
/// [`Error::Config`] if it has been called before. Tests that each want a locker of their own use
/// [`Locker::scope`].
///
/// ```
/// use lockrt::Locker;
///
/// assert!(lockrt::init(Locker::in_memory()).is_ok());
/// assert!(lockrt::init(Locker::in_memory()).is_err());
/// ```
pub fn init(locker: Locker) -> Result<(), Error> {
    let twice = "lockrt::init was called twice; in tests, use Locker::scope instead";
    GLOBAL.set(locker).map_err(|_| Error::config(twice))
}

pub(super) fn current() -> Option<Locker> {
    SCOPED
        .try_with(Locker::clone)
        .ok()
        .or_else(|| GLOBAL.get().cloned())
}

pub(super) fn missing() -> Error {
    Error::config(
        "there is no locker; call lockrt::init first, or use Locker::scope or `locker = …`",
    )
}
