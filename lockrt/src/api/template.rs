//! Renders an attribute's key templates.

use std::fmt::{Display, Write};

use super::ambient;
use super::request::KeyList;
use crate::{LockRequest, Locker};

/// The keys of one call, put together piece by piece.
#[derive(Debug)]
pub struct Keys {
    locker: Option<Locker>,
    label: &'static str,
    done: KeyList,
    text: String,
    /// Where each placeholder's value begins and ends in the key.
    #[cfg(feature = "single-flight")]
    bounds: smallvec::SmallVec<[usize; 6]>,
}

impl Keys {
    /// Without a `locker`, it uses that of the enclosing scope or of `init`.
    #[must_use]
    pub fn new(locker: Option<&Locker>, label: &'static str) -> Self {
        Self {
            locker: locker.cloned().or_else(ambient::current),
            label,
            done: KeyList::new(),
            text: String::with_capacity(64),
            #[cfg(feature = "single-flight")]
            bounds: smallvec::SmallVec::new(),
        }
    }

    /// Adds a template's own text.
    pub fn text(&mut self, text: &str) {
        self.text.push_str(text);
    }

    /// Adds a placeholder's value.
    pub fn value(&mut self, value: &(impl Display + ?Sized)) {
        #[cfg(feature = "single-flight")]
        self.bounds.push(self.text.len());
        let _ = write!(self.text, "{value}");
        #[cfg(feature = "single-flight")]
        self.bounds.push(self.text.len());
    }

    /// Adds the digest of a placeholder's value.
    pub fn hashed(&mut self, value: &(impl Display + ?Sized)) {
        let digest = self.locker.as_ref().map(|locker| locker.hash(value));
        self.value(&digest.unwrap_or_default());
    }

    /// Ends one key.
    pub fn end_key(&mut self) {
        self.done.extend(
            self.locker
                .as_ref()
                .map(|locker| locker.engine().full_key(&self.text)),
        );
        self.text.clear();
    }

    /// Adds keys that are already whole.
    pub fn extend(&mut self, keys: impl IntoIterator<Item: AsRef<str>>) {
        for key in keys {
            self.text(key.as_ref());
            self.end_key();
        }
    }

    /// Asks for a lock on the keys.
    pub fn lock(self) -> LockRequest {
        LockRequest::new(self.locker, self.done).label(self.label)
    }

    /// Asks for the key's shared result.
    #[cfg(feature = "single-flight")]
    pub fn flight(self) -> crate::Flight {
        let bounds = self.bounds.clone();
        crate::Flight::new(self.lock(), &bounds)
    }
}
