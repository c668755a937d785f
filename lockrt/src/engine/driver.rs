//! The thread that owns a locker's connections and timers.
//!
//! It outlives every caller's runtime, and renews leases while those runtimes are blocked.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Instant;

use tokio::runtime;
use tokio::sync::{oneshot, watch};

use super::tasks::Tasks;
use super::{Backing, Engine};
use crate::Error;
use crate::backend::{self, Job, Recipient, Settings, Topology};
use crate::machine::Machine;
use crate::op::{Failure, Op, Reply};
use crate::time::NEVER;

/// With this many operations under way, callers leave their inputs to the driver.
const BUSY: usize = 4;

pub(crate) struct Driver {
    pub(crate) tasks: Tasks,
    /// Set before the engine is handed out.
    topology: OnceLock<std::sync::Weak<dyn Topology>>,
    /// A lone request is sent by its caller. Several are left to the driver, which batches them.
    requests: AtomicUsize,
    /// Its sender is dropped when the thread ends.
    running: watch::Receiver<()>,
}

/// Counts a request for as long as it is awaited.
struct Request<'a>(&'a AtomicUsize);

impl Drop for Request<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Driver {
    /// `None` once the driver has stopped.
    pub(crate) fn topology(&self) -> Option<Arc<dyn Topology>> {
        self.topology.get()?.upgrade()
    }

    pub(super) async fn request(&self, op: Op) -> Option<Reply> {
        let (sender, reply) = oneshot::channel();
        let (topology, jobs) = (
            self.topology()?,
            vec![Job::new(op, Recipient::Request(sender))],
        );
        let request = Request(&self.requests);
        if request.0.fetch_add(1, Relaxed) == 0 {
            self.tasks.poll_after(move || topology.submit(jobs));
        } else {
            topology.submit(jobs);
            drop(topology);
        }
        reply.await.ok()
    }

    pub(super) async fn stopped(&self) {
        let _ = self.running.clone().changed().await;
    }
}

impl Engine {
    /// Starts a driver, which connects in the background and stops when the machine has been
    /// closed and is idle.
    pub(crate) fn on_redis(settings: Settings) -> Result<Arc<Self>, Error> {
        let cannot_start =
            |error| Error::config(format!("cannot start the driver thread: {error}"));
        let (started, engine) = std::sync::mpsc::channel();
        let drive = move || {
            let (stopping, running) = watch::channel(());
            let mut builder = runtime::Builder::new_current_thread();
            // All the work is one task, and sockets must be read even if it never runs out.
            match builder.enable_all().event_interval(2).build() {
                Ok(runtime) => {
                    runtime.block_on(async {
                        let (engine, topology) = Self::assemble(settings, running);
                        let _ = started.send(Ok(engine.clone()));
                        engine.run(topology).await;
                    });
                    // A name lookup that hangs must not hold up a shutdown.
                    runtime.shutdown_background();
                }
                Err(error) => drop(started.send(Err(error))),
            }
            drop(stopping);
        };
        std::thread::Builder::new()
            .name("lockrt".into())
            .spawn(drive)
            .map_err(cannot_start)?;
        engine
            .recv()
            .map_err(std::io::Error::other)
            .and_then(|engine| engine)
            .map_err(cannot_start)
    }

    fn assemble(
        settings: Settings,
        running: watch::Receiver<()>,
    ) -> (Arc<Self>, Arc<dyn Topology>) {
        let driver = Driver {
            tasks: Tasks::new(runtime::Handle::current()),
            topology: OnceLock::new(),
            requests: AtomicUsize::new(0),
            running,
        };
        let (prefix, store) = (settings.prefix.clone(), settings.target.store());
        let engine = Self::new(
            prefix,
            settings.timeout,
            store,
            Instant::now(),
            Backing::Redis(driver),
        );
        let topology = backend::start(settings, engine.clone());
        if let Some(driver) = engine.driver() {
            driver.topology.get_or_init(|| Arc::downgrade(&topology));
        }
        (engine, topology)
    }

    /// Runs a task that needs the driver's sockets and timers, whatever runtime awaits it.
    pub(crate) async fn on_driver<T, F>(
        &self,
        task: impl FnOnce(Arc<dyn Topology>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
        T: Send + 'static,
    {
        let closed = || Error::Closed { key: String::new() };
        let driver = self
            .driver()
            .ok_or_else(|| Error::config("this needs a locker on Redis, not one in memory"))?;
        let task = driver
            .tasks
            .runtime
            .spawn(task(driver.topology().ok_or_else(closed)?));
        task.await
            .map_err(|_| closed())?
            .map_err(|failure| failure.to_error(""))
    }

    async fn run(self: Arc<Self>, topology: Arc<dyn Topology>) {
        let Some(Driver { tasks, .. }) = self.driver() else {
            return;
        };
        let (finish, finished) = oneshot::channel::<()>();
        let (pumped, driven) = (self.clone(), self.clone());
        let relaying = self.clone();
        tasks.spawn(async move { relaying.relay.0.back_up().await });
        tasks.spawn(async move {
            pumped.pump(&*topology).await;
            pumped.mailbox.close();
            pumped.step(|_| ());
            drop(finish);
        });
        // Waking a task of the runtime from its own thread takes no system call; waking `block_on` does.
        tokio::spawn(async move {
            if let Some(driver) = driven.driver() {
                driver.tasks.drive().await;
            }
        });
        let _ = finished.await;
        tasks.stop();
        self.relay.0.pass_on();
    }

    /// Sends the machine's operations and runs its timers.
    async fn pump(&self, topology: &dyn Topology) {
        let mut sleep = pin!(tokio::time::sleep(std::time::Duration::ZERO));
        poll_fn(|cx| {
            self.mailbox.pump.register(cx.waker());
            let mut state = self.lock();
            let jobs = take_jobs(&mut state.machine);
            let notices = state.machine.take_notices();
            let finished = state.machine.is_closed() && state.machine.is_idle();
            // A timer that fires early costs less than one that is moved for every call.
            let next = state.machine.next_timer();
            let rearm = next < state.armed || sleep.is_elapsed();
            if rearm {
                state.armed = next;
            }
            let (armed, more) = (state.armed, state.machine.has_ops());
            self.spin.0.set_lone(state.machine.has_lone_call());
            self.mailbox
                .set_wanted(state.machine.ops_in_flight() >= BUSY);
            drop(state);

            if !jobs.is_empty() {
                topology.submit(jobs);
            }
            self.deliver(notices);
            if let Some(at) = self.instant(armed).filter(|_| rearm) {
                sleep.as_mut().reset(at);
            }
            if (armed != NEVER && sleep.as_mut().poll(cx).is_ready()) || more {
                cx.waker().wake_by_ref();
            }
            if finished {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }
}

/// Half of the calls at most, so that the server works on one half while callers work on the other.
fn take_jobs(machine: &mut Machine) -> Vec<Job> {
    let share = (machine.call_count() / 2).clamp(4, 512);
    let mut jobs = Vec::with_capacity(share.min(machine.ops_waiting()));
    let ops = std::iter::from_fn(|| machine.poll_op()).take(share);
    jobs.extend(ops.map(|(seat, op)| Job::new(op, Recipient::Seat(seat))));
    jobs
}
