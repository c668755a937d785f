//! What a request may ask for. The attributes check the same at compile time where they can.

use std::time::Duration;

pub(super) const MAX_KEY_BYTES: usize = 4096;
pub(super) const MAX_KEYS: usize = 1000;
pub(super) const MAX_PERMITS: u32 = 1000;
pub(super) const MIN_TTL: Duration = Duration::from_millis(50);
pub(super) const MAX_LEASE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub(crate) fn check_key(key: &str) -> Result<(), crate::Error> {
    let cause = if key.is_empty() {
        "the key is empty".to_owned()
    } else if key.len() > MAX_KEY_BYTES {
        format!(
            "the key has {} bytes and the limit is 4 KiB; hash its long parts",
            key.len()
        )
    } else if key.starts_with("lockrt:") {
        "keys that start with \"lockrt:\" are reserved".to_owned()
    } else {
        return Ok(());
    };
    let shown: String = key.chars().take(80).collect();
    Err(crate::Error::invalid(&shown, cause))
}
