//! What an in-memory locker keeps besides its locks, which live in the machine alone.

#[cfg(feature = "single-flight")]
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
#[cfg(feature = "single-flight")]
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

#[cfg(feature = "single-flight")]
use crate::engine::locked;
use crate::op::{Action, Op, Reply};
use crate::time::Nanos;

#[derive(Default)]
pub(super) struct Memory {
    /// Signalled when the machine's next timer moves closer, or it has finished.
    pub(super) stirred: Notify,
    fence: AtomicU64,
    #[cfg(feature = "single-flight")]
    results: Mutex<HashMap<Arc<str>, Expiring>>,
}

#[cfg(feature = "single-flight")]
type Expiring = (Arc<[u8]>, Nanos);

impl Memory {
    pub(super) fn execute(&self, op: &Op, now: Nanos) -> Reply {
        match op.action {
            Action::Draw { .. } => Reply::Number(self.fence.fetch_add(1, Ordering::SeqCst) + 1),
            Action::Ping => Reply::Done,
            _ => self.execute_on_results(op, now),
        }
    }

    #[cfg(not(feature = "single-flight"))]
    fn execute_on_results(&self, _: &Op, _: Nanos) -> Reply {
        Reply::Gone
    }

    #[cfg(feature = "single-flight")]
    fn execute_on_results(&self, op: &Op, now: Nanos) -> Reply {
        use crate::time::{MILLI, millis};

        let mut results = locked(&self.results);
        if results.len() == results.capacity() {
            results.retain(|_, (_, expiry)| *expiry > now);
        }
        let current = results.get(&op.key).filter(|(_, expiry)| *expiry > now);
        match (&op.action, current) {
            (Action::Fetch { .. }, Some((bytes, expiry))) => Reply::Value {
                bytes: bytes.to_vec(),
                life_ms: Some(millis(expiry - now)),
            },
            (Action::Put { value, life_ms, .. }, _) => {
                results.insert(op.key.clone(), (value.clone(), now + life_ms * MILLI));
                Reply::Done
            }
            _ => Reply::Gone,
        }
    }
}
