//! What a caller can see of its call without locking the machine.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use futures_util::task::AtomicWaker;
use smallvec::SmallVec;
use tokio::sync::{Notify, OnceCell};

use super::CallId;
use crate::Error;
use crate::op::Kind;
use crate::time::Nanos;

/// Written by the machine, read by the caller.
pub(crate) struct Ticket {
    /// Sorted and distinct, prefix included.
    pub(crate) keys: SmallVec<[Arc<str>; 1]>,
    pub(crate) kind: Kind,
    pub(crate) label: &'static str,
    /// The outer hold that already has all of `keys`, and whose fencing token this one shares.
    pub(crate) within: Option<Arc<Ticket>>,
    /// Most holds never ask, and are spared the memory.
    fence: OnceLock<Box<OnceCell<u64>>>,
    /// The task that awaits the call or runs its body.
    pub(crate) waker: AtomicWaker,
    /// Signalled when the hold ends, for whatever reason.
    pub(crate) ended: Notify,
    call: AtomicUsize,
    progress: AtomicU8,
    awaited: AtomicBool,
    /// Zero before the grant and after the end of the hold.
    deadline: AtomicU64,
    /// The first thing that went wrong.
    trouble: OnceLock<Box<Error>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Progress {
    /// Granted or refused.
    Answered = 1,
    /// Released, or the caller need wait no longer for the release.
    Finished = 2,
}

impl Ticket {
    pub(crate) fn new(
        keys: SmallVec<[Arc<str>; 1]>,
        kind: Kind,
        label: &'static str,
        within: Option<Arc<Ticket>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            keys,
            kind,
            label,
            within,
            fence: OnceLock::new(),
            waker: AtomicWaker::new(),
            ended: Notify::new(),
            call: AtomicUsize::new(0),
            progress: AtomicU8::new(0),
            awaited: AtomicBool::new(false),
            deadline: AtomicU64::new(0),
            trouble: OnceLock::new(),
        })
    }

    pub(crate) fn fence(&self) -> &OnceCell<u64> {
        self.fence.get_or_init(Box::default)
    }

    pub(crate) fn has_reached(&self, progress: Progress) -> bool {
        self.progress.load(Acquire) >= progress as u8
    }

    /// The hold may be relied on until just before this moment.
    pub(crate) fn deadline(&self) -> Nanos {
        self.deadline.load(Acquire)
    }

    /// Whether other local calls were waiting for one of the keys when this one got it.
    pub(crate) fn is_awaited(&self) -> bool {
        self.awaited.load(Acquire)
    }

    pub(super) fn set_awaited(&self) {
        self.awaited.store(true, Release);
    }

    /// Ends the hold in the eyes of its leases, ahead of the machine.
    pub(crate) fn let_go(&self) {
        self.set_deadline(0);
        self.ended.notify_waiters();
    }

    /// Whether the call may have taken some keys before a store that is up refused it another.
    pub(crate) fn was_refused_part_way(&self) -> bool {
        self.keys.len() > 1
            && matches!(
                self.trouble(),
                Some(Error::Busy { .. } | Error::InvalidRequest { .. })
            )
    }

    pub(crate) fn trouble(&self) -> Option<&Error> {
        self.trouble.get().map(Box::as_ref)
    }

    pub(crate) fn call(&self) -> CallId {
        self.call.load(Acquire)
    }

    pub(super) fn set_call(&self, id: CallId) {
        self.call.store(id, Release);
    }

    pub(super) fn reach(&self, progress: Progress) {
        self.progress.store(progress as u8, Release);
    }

    pub(super) fn set_deadline(&self, deadline: Nanos) {
        self.deadline.store(deadline, Release);
    }

    /// Returns whether this was the first trouble.
    pub(super) fn report(&self, error: Error) -> bool {
        self.trouble.set(Box::new(error)).is_ok()
    }
}
