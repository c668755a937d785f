//! The driver's tasks, as one future that any thread may poll.
//!
//! The driver's thread polls it whenever a socket or a timer calls for that. A caller with an
//! operation for an idle connection polls it too, and so writes to the socket itself: waking a
//! thread to do that would cost a third of a round trip on loopback.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use futures_util::task::AtomicWaker;
use tokio::runtime::Handle;

use super::locked;

/// Someone is polling the tasks, and will see any wake-up.
const POLLING: u8 = 1;
const WOKEN: u8 = 2;
/// After this many passes a caller leaves the rest to the driver, and the driver reads its sockets.
const MAX_PASSES: usize = 4;

pub(crate) struct Tasks {
    pub(super) runtime: Handle,
    running: Mutex<FuturesUnordered<BoxFuture<'static, ()>>>,
    /// `None` once the tasks have been stopped.
    spawned: Mutex<Option<Vec<BoxFuture<'static, ()>>>>,
    signal: Arc<Signal>,
    waker: Waker,
}

#[derive(Default)]
struct Signal {
    state: AtomicU8,
    driver: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(WOKEN, AcqRel) & POLLING == 0 {
            self.driver.wake();
        }
    }
}

impl Tasks {
    pub(super) fn new(runtime: Handle) -> Self {
        let signal = Arc::new(Signal::default());
        let (running, spawned) = (Mutex::default(), Mutex::new(Some(Vec::new())));
        Self {
            runtime,
            running,
            spawned,
            waker: signal.clone().into(),
            signal,
        }
    }

    /// The task must not block, and ends with the driver at the latest. If it panics the others go
    /// on, so holders are still stopped at their deadlines.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(spawned) = &mut *locked(&self.spawned) {
            spawned.push(Box::pin(AssertUnwindSafe(task).catch_unwind().map(drop)));
        }
        self.waker.wake_by_ref();
    }

    /// The driver's share of the polling.
    pub(super) async fn drive(&self) {
        poll_fn(|cx| {
            self.signal.driver.register(cx.waker());
            self.poll_after(|| ());
            Poll::Pending
        })
        .await
    }

    /// Calls `wake`, and polls what that woke on this thread unless another is at it already.
    pub(super) fn poll_after(&self, wake: impl FnOnce()) {
        let state = &self.signal.state;
        let contended = state.fetch_or(POLLING, AcqRel) & POLLING != 0;
        wake();
        if contended {
            return;
        }
        let _turn = Turn(&self.signal);
        let _runtime = self.runtime.enter();
        let mut running = locked(&self.running);
        for _ in 0..MAX_PASSES {
            state.swap(POLLING, AcqRel);
            running.extend(
                locked(&self.spawned)
                    .iter_mut()
                    .flat_map(|spawned| spawned.drain(..)),
            );
            // The caller's task may be out of budget, and its scheduler about to be blocked.
            let finish_all =
                tokio::task::unconstrained(async { while running.next().await.is_some() {} });
            let _ = pin!(finish_all).poll(&mut Context::from_waker(&self.waker));
            if state.load(Acquire) & WOKEN == 0 {
                break;
            }
        }
    }

    /// Drops every task, and with them the connections.
    pub(super) fn stop(&self) {
        let spawned = locked(&self.spawned).take();
        let running = std::mem::take(&mut *locked(&self.running));
        drop((spawned, running));
    }
}

/// Ends a thread's polling, also if a waker or a log subscriber panics.
struct Turn<'a>(&'a Signal);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.0.state.fetch_and(!POLLING, Release) & WOKEN != 0 {
            self.0.driver.wake();
        }
    }
}
