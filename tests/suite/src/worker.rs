//! A lockrt user that the tests can kill and pause: `worker URL PREFIX`.
//!
//! Orders come on standard input, reports go to standard output, and the log to standard error.

use std::alloc::System;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, fs, io, process};

use anyhow::{Context, Result};
use futures_util::future::{join, try_join_all};
use lockrt::{Error, Lease, Locker, Mode, distributed_lock, single_flight};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use suite::{ANSWER_TIMEOUT, Hold, Order, Report};
use tokio::sync::Notify;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;
static FINISH: Notify = Notify::const_new();

#[tokio::main(worker_threads = 1)]
async fn main() -> Result<()> {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_writer(io::stderr)
        .init();
    let argument = |index| env::args().nth(index).context("usage: worker URL PREFIX");
    let builder = Locker::builder(argument(1)?).prefix(argument(2)?);
    let locker = builder
        .timeout(ANSWER_TIMEOUT)
        .connect_timeout(ANSWER_TIMEOUT)
        .connect()
        .await?;
    lockrt::init(locker.clone())?;
    report(&Report::Ready);
    for line in io::stdin().lines() {
        let (order, locker) = (serde_json::from_str(&line?)?, locker.clone());
        tokio::spawn(async move {
            if let Err(error) = obey(order, &locker).await {
                report(&match error.downcast_ref() {
                    Some(Error::Busy { .. }) => Report::Busy,
                    Some(Error::Lost { .. }) => Report::Lost,
                    _ => Report::Failed(format!("{error:#}")),
                });
            }
        });
    }
    Ok(())
}

fn report(report: &Report) {
    println!("{}", serde_json::json!(report));
}

async fn obey(order: Order, locker: &Locker) -> Result<()> {
    match order {
        Order::Hold(options) => {
            hold(options, locker).await?;
            report(&Report::Ended);
        }
        Order::Share { callers, ttl } => share(callers, ttl, locker).await?,
        Order::Finish => FINISH.notify_one(),
        Order::Increment { file, times } => {
            for _ in 0..times {
                increment(&file).await?;
            }
            report(&Report::Ended);
        }
        Order::Churn(names) => {
            try_join_all((0..CHURN_TASKS).map(|_| churn(names / CHURN_TASKS, locker))).await?;
            let heap = HEAP.stats();
            report(&Report::HeapBytes(
                heap.bytes_allocated - heap.bytes_deallocated,
            ));
        }
    }
    Ok(())
}

async fn hold(options: Hold, locker: &Locker) -> Result<(), Error> {
    let mut request = locker.lock(options.key).ttl(options.ttl).wait(options.wait);
    if let Some(min_hold) = options.min_hold {
        request = request.min_hold(min_hold);
    }
    if let Some(permits) = options.permits {
        request = request.permits(permits);
    }
    if options.read {
        request = request.mode(Mode::Read);
    }
    let body = |lease: Lease| async move {
        report(&Report::Entered);
        if options.fenced {
            report(&Report::Fence(lease.fence().await?));
        }
        FINISH.notified().await;
        report(&Report::Wrote);
        Ok(())
    };
    request.run_with(body).await?
}

async fn share(callers: usize, ttl: Duration, locker: &Locker) -> Result<()> {
    let calls = try_join_all((0..callers).map(|_| async {
        report(&Report::Shared(runner_id(ttl).await?));
        anyhow::Ok(())
    }));
    let under_way = async { locker.ping().await.map(|()| report(&Report::Calling)) };
    let (calls, under_way) = join(calls, under_way).await;
    calls?;
    Ok(under_way?)
}

#[single_flight(key = "runner", ttl = ttl, wait = "forever")]
async fn runner_id(ttl: Duration) -> Result<u32> {
    report(&Report::Running);
    FINISH.notified().await;
    Ok(process::id())
}

#[distributed_lock(key = "counter", wait = "forever")]
async fn increment(file: &Path) -> Result<()> {
    let count: u64 = fs::read_to_string(file)?.parse()?;
    tokio::time::sleep(Duration::from_millis(1)).await;
    Ok(fs::write(file, (count + 1).to_string())?)
}

const CHURN_TASKS: usize = 20;

async fn churn(names: usize, locker: &Locker) -> Result<(), Error> {
    static NEXT_NAME: AtomicUsize = AtomicUsize::new(0);
    for _ in 0..names {
        let name = NEXT_NAME.fetch_add(1, Ordering::Relaxed);
        // The long lease shows up anything that is only forgotten when a timer fires.
        let request = locker
            .lock(format!("name:{name}"))
            .ttl(Duration::from_secs(3600));
        request
            .run_with(|lease: Lease| async move { lease.fence().await })
            .await??;
    }
    Ok(())
}
