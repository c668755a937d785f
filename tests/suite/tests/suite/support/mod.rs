//! What the tests share. Each test file imports all of it.

pub(crate) mod backend;
mod bed;
mod cancel;
mod gauge;
mod rig;
mod worker;

pub(crate) use std::future::pending;
pub(crate) use std::time::Duration;

pub(crate) use anyhow::Result;
pub(crate) use futures_util::future::{join_all, try_join_all};
pub(crate) use lockrt::{Error, Lease, Locker, Mode, distributed_lock};
pub(crate) use suite::{ANSWER_TIMEOUT, Hold, Order, Report};
pub(crate) use testbed::{PATIENCE, wait_until, wait_until_async};
pub(crate) use tokio::task::JoinHandle;
pub(crate) use tokio::time::{Instant, sleep};
pub(crate) use tokio::{join, try_join};

pub(crate) use self::bed::Bed;
pub(crate) use self::cancel::cancel_at;
pub(crate) use self::gauge::Gauge;
pub(crate) use self::rig::Rig;
pub(crate) use self::worker::Worker;

/// A lease that a test can sit out, and that a loaded machine still renews in time.
pub(crate) const SHORT: Duration = Duration::from_secs(2);
/// A lease that outlasts any test, and whose first renewal does too.
pub(crate) const LONG: Duration = Duration::from_secs(600);
/// Time in which something that must not happen has its chance.
pub(crate) const MOMENT: Duration = Duration::from_millis(100);

/// Asserts that a result is the given kind of `lockrt::Error`, and gives the error's message.
macro_rules! assert_fails {
    ($result:expr, $kind:ident) => {
        match $result {
            Err(error @ lockrt::Error::$kind { .. }) => error.to_string(),
            Err(other) => panic!("expected {}, got {other:?}", stringify!($kind)),
            Ok(_) => panic!("expected {}, got Ok", stringify!($kind)),
        }
    };
}

/// Connects with time-outs that a loaded machine meets.
pub(crate) async fn connect(url: &str, prefix: &str) -> Result<Locker, Error> {
    let builder = Locker::builder(url).prefix(prefix);
    builder
        .timeout(ANSWER_TIMEOUT)
        .connect_timeout(ANSWER_TIMEOUT)
        .connect()
        .await
}

/// Whether one attempt gets the plain lock. It is released again.
///
/// A guard never re-enters, so the answer is an outsider's even inside a locked body.
pub(crate) async fn is_free(locker: &Locker, key: &str) -> bool {
    match pass_through(locker, key, Duration::ZERO).await {
        Ok(()) => true,
        Err(Error::Busy { .. }) => false,
        Err(other) => panic!("{key:?} is neither free nor busy: {other:?}"),
    }
}

/// Waits for the plain lock, and releases it.
pub(crate) async fn await_free(locker: &Locker, key: &str) -> Result<(), Error> {
    pass_through(locker, key, PATIENCE).await
}

async fn pass_through(locker: &Locker, key: &str, wait: Duration) -> Result<(), Error> {
    locker
        .lock(key)
        .ttl(LONG)
        .wait(wait)
        .acquire()
        .await?
        .release()
        .await
}

/// Asserts that attempt after attempt finds the lock taken, for all of `period`.
pub(crate) async fn assert_stays_taken(locker: &Locker, key: &str, period: Duration) {
    let start = Instant::now();
    while start.elapsed() < period {
        sleep(MOMENT).await;
        assert!(
            !is_free(locker, key).await,
            "{key:?} was free after {:?}",
            start.elapsed()
        );
    }
}

/// Runs `future` up to its first wait, and then as a task, so that calls begin in a known order.
pub(crate) async fn begin<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    let mut future = Box::pin(future);
    match futures_util::future::poll_immediate(&mut future).await {
        Some(value) => tokio::spawn(async { value }),
        None => tokio::spawn(future),
    }
}

/// Waits until the `size` of what Redis stores has grown by a queue entry, whatever its format.
fn await_queued(before: usize, size: impl Fn() -> Result<usize>) -> Result<()> {
    // An entry holds a token, so it is longer than any change in a number's digits.
    wait_until("the waiter is in the queue", || {
        size().is_ok_and(|now| now > before + 8)
    })
}

/// Aborts a task, and waits until its future has been dropped.
pub(crate) async fn abort<T>(task: JoinHandle<T>) {
    task.abort();
    assert!(
        task.await.is_err_and(|error| error.is_cancelled()),
        "the task had already ended"
    );
}

/// Runs a test on a runtime of its own, and fails it if it hangs.
pub(crate) fn block_on(paused: bool, test: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = if paused {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .build()?
    } else {
        tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .worker_threads(2)
            .build()?
    };
    let outcome = runtime.block_on(async { tokio::time::timeout(PATIENCE * 2, test).await });
    runtime.shutdown_background();
    outcome.map_err(|_| anyhow::anyhow!("the test hangs"))?
}
