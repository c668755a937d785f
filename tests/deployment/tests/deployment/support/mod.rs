//! A loaded machine can make any call `Unavailable`, so these helpers ask again where that is not
//! what a test is about.

pub(crate) mod exercise;
pub(crate) mod log;
pub(crate) mod manual;
pub(crate) mod taker;

use std::fmt::Debug;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lockrt::{Builder, Error, Guard, LockRequest, Locker};
use testbed::{PATIENCE, Server, wait_until};
use tokio::task::JoinHandle;

/// A lease or time-out that outlasts every test.
pub(crate) const LONG: Duration = Duration::from_secs(300);
/// Longer than it takes to give up a replica that is known to be dead.
pub(crate) const BEYOND_A_DEAD_REPLICA: Duration = Duration::from_secs(6);
/// Shorter than it takes to give up a replica that might be promoted.
pub(crate) const BRIEFLY: Duration = Duration::from_secs(25);

/// The first outcome other than `Unavailable`.
pub(crate) async fn persist<T>(attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(Error::Unavailable { .. }) if began.elapsed() < PATIENCE => {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            outcome => return outcome,
        }
    }
}

pub(crate) async fn connect(url: &str) -> Result<Locker, Error> {
    build(|| Locker::builder(url)).await
}

pub(crate) async fn build(builder: impl Fn() -> Builder) -> Result<Locker, Error> {
    persist(async || builder().connect().await).await
}

/// Two lockers, which are to each other as two processes are.
pub(crate) async fn pair(builder: impl Fn() -> Builder) -> Result<(Locker, Locker), Error> {
    tokio::try_join!(build(&builder), build(&builder))
}

pub(crate) fn with_login(url: &str, login: &str) -> String {
    url.replacen("://", &format!("://{login}@"), 1)
}

/// Adds a user who may do all but `denied`, such as `-info`, and gives its login.
pub(crate) fn add_user(server: &Server, name: &str, denied: &[&str]) -> Result<String> {
    server.run(
        &[
            &["ACL", "SETUSER", name, "on", ">pw", "~*", "&*", "+@all"],
            denied,
        ]
        .concat(),
    )?;
    Ok(format!("{name}:pw"))
}

pub(crate) fn patient(locker: &Locker, key: &str) -> LockRequest {
    locker.lock(key).ttl(LONG).wait(PATIENCE)
}

pub(crate) async fn hold(locker: &Locker, key: &str) -> Result<Guard> {
    Ok(patient(locker, key).acquire().await?)
}

/// `None` if the lock is busy.
pub(crate) async fn try_lock(locker: &Locker, key: &str) -> Result<Option<Guard>> {
    match persist(async || locker.lock(key).ttl(LONG).acquire().await).await {
        Err(Error::Busy { .. }) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

/// Starts a wait for the lock that `server` has at `prefix` + `key`, and sees it into the queue.
pub(crate) fn enqueue(
    locker: &Locker,
    server: &Server,
    prefix: &str,
    key: &str,
) -> Result<JoinHandle<Result<Guard, Error>>> {
    let request = locker.lock(key).ttl(LONG).wait(2 * PATIENCE);
    let waiter = tokio::spawn(async { request.acquire().await });
    wait_until("the waiter is in the queue", || {
        let value: String = server
            .command(&["GET", &format!("{prefix}{key}")])
            .unwrap_or_default();
        value
            .split_once("\n\n")
            .is_some_and(|(_, queue)| !queue.is_empty())
    })?;
    Ok(waiter)
}

pub(crate) async fn await_loss(guard: &Guard) -> Result<()> {
    tokio::time::timeout(PATIENCE, guard.lost())
        .await
        .map(drop)
        .context("the holder was not told of its loss")
}

/// Puts a server's fencing counters a day ahead of the clock, so that only a counter that is
/// carried along can keep tokens growing. Gives their value.
pub(crate) fn advance_counters(server: &Server) -> Result<u64> {
    let counters: Vec<String> = server.command(&["KEYS", "*lockrt:fence*"])?;
    let advance = |counter: &String| server.command(&["INCRBY", counter, "86400000000"]);
    let values: Vec<u64> = counters.iter().map(advance).collect::<Result<_>>()?;
    values
        .into_iter()
        .min()
        .context("the server has no fencing counter")
}

#[track_caller]
pub(crate) fn assert_config(outcome: Result<impl Debug, Error>, words: &str) {
    assert!(
        matches!(&outcome, Err(Error::Config { cause }) if cause.contains(words)),
        "expected Config with {words:?}, got {outcome:?}"
    );
}

#[track_caller]
pub(crate) fn assert_unavailable(outcome: Result<impl Debug, Error>) {
    assert!(
        matches!(outcome, Err(Error::Unavailable { .. })),
        "expected Unavailable, got {outcome:?}"
    );
}

/// Waits until `attempt` is `Unavailable` for a cause that contains `words`. It must never succeed.
pub(crate) async fn await_unavailable<T: Debug>(
    words: &str,
    attempt: impl AsyncFn() -> Result<T, Error>,
) -> Result<()> {
    let mut last = String::new();
    let named = async || match attempt().await {
        Err(Error::Unavailable { cause, .. }) => {
            last = cause;
            last.contains(words)
        }
        outcome => panic!("expected Unavailable, got {outcome:?}"),
    };
    let outcome = testbed::wait_until_async(&format!("the cause has {words:?}"), named).await;
    outcome.context(last)
}
