//! What the code from the attributes calls. Not public API: it changes in any release.
//!
//! Each requirement on a user's type is a trait of its own, so that its compile error can name the
//! remedy.

use std::fmt::Display;

pub use crate::api::run::{Entered, enter};
pub use crate::api::template::Keys;
pub use crate::{Error, Lease, Locker, Mode, OnLost};

/// A return type that can carry a lock error. Going by trait, not by name, covers every alias.
#[diagnostic::on_unimplemented(
    message = "a lock error cannot be returned as `{Self}`",
    label = "this must be a `Result` whose error implements `From<lockrt::Error>`",
    note = "implement `From<lockrt::Error>` for the error type, or add `on_error = |error| ...` to the attribute to say what to return"
)]
pub trait FromLockError {
    /// The value that the function returns for `error`.
    fn from_lock_error(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Error>> FromLockError for Result<T, E> {
    fn from_lock_error(error: Error) -> Self {
        Err(error.into())
    }
}

/// Calls `on_error`. Passing a closure through here tells it its parameter and return types.
pub fn convert_with<Output>(on_error: impl FnOnce(Error) -> Output, error: Error) -> Output {
    on_error(error)
}

/// The value of a placeholder.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a key, because it does not implement `Display`",
    label = "a placeholder in this template has that type",
    note = "implement `Display`, or name a field or a call that has it, as in `<order.id>` or `<user.id()>`"
)]
pub trait KeyValue {
    /// Appends the value to the current key.
    fn write(&self, keys: &mut Keys);
    /// Appends the value's digest to the current key.
    fn write_hashed(&self, keys: &mut Keys);
}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> KeyValue for T {
    fn write(&self, keys: &mut Keys) {
        keys.value(self);
    }

    fn write_hashed(&self, keys: &mut Keys) {
        keys.hashed(self);
    }
}

/// The value of a `keys` expression.
#[diagnostic::on_unimplemented(
    message = "`keys` needs strings, and `{Self}` does not yield them",
    label = "this must yield items that implement `AsRef<str>`",
    note = "turn each item into a key, as in `keys = ids.iter().map(|id| format!(\"acct:{{id}}\"))`"
)]
pub trait KeyList {
    /// Adds each string as a key.
    fn write(self, keys: &mut Keys);
}

#[diagnostic::do_not_recommend]
impl<T: IntoIterator<Item: AsRef<str>>> KeyList for T {
    fn write(self, keys: &mut Keys) {
        keys.extend(self);
    }
}

/// A return type whose `Ok` value can be sent to other processes.
#[cfg(feature = "single-flight")]
#[diagnostic::on_unimplemented(
    message = "`#[single_flight]` cannot share a `{Self}`",
    label = "this must be a `Result<T, E>` with `T: Serialize + DeserializeOwned`",
    note = "return a `Result` of an owned value, and derive `serde::Serialize` and `serde::Deserialize` for it"
)]
pub trait SharedResult {
    /// Always `Flight`. For a type that is no `Result` it is unknown, which spares the user a type
    /// mismatch inside `Flight::run`.
    type Flight;
    /// Returns `flight` as it is.
    fn checked(flight: crate::Flight) -> Self::Flight;
}

#[cfg(feature = "single-flight")]
#[diagnostic::do_not_recommend]
impl<T: serde::Serialize + serde::de::DeserializeOwned, E> SharedResult for Result<T, E> {
    type Flight = crate::Flight;

    fn checked(flight: crate::Flight) -> crate::Flight {
        flight
    }
}
