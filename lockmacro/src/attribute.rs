//! What tells the two attributes apart.

use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attribute {
    Lock,
    SingleFlight,
}

impl Attribute {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Lock => "distributed_lock",
            Self::SingleFlight => "single_flight",
        }
    }

    pub(crate) fn other(self) -> Self {
        match self {
            Self::Lock => Self::SingleFlight,
            Self::SingleFlight => Self::Lock,
        }
    }

    pub(crate) fn options(self) -> &'static [&'static str] {
        match self {
            Self::Lock => &[
                "key",
                "keys",
                "ttl",
                "wait",
                "retries",
                "retry_delay",
                "max_hold",
                "min_hold",
                "mode",
                "permits",
                "lease",
                "on_busy",
                "on_error",
                "on_lost",
                "locker",
                "crate",
            ],
            Self::SingleFlight => &["key", "keep", "ttl", "wait", "on_error", "locker", "crate"],
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`#[{}]`", self.name())
    }
}
