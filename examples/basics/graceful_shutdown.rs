//! On Ctrl-C or SIGTERM the holder finishes, the waiters leave, and the lock is freed.

use std::time::Duration;

use lockrt::{Error, Locker, distributed_lock};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

#[distributed_lock(key = "export", wait = "forever")]
async fn export(worker: u32) -> Result<(), Error> {
    println!("worker {worker} starts an export");
    tokio::time::sleep(Duration::from_secs(2)).await;
    println!("worker {worker} has finished it");
    Ok(())
}

async fn work(worker: u32) {
    loop {
        match export(worker).await {
            Ok(()) => {}
            Err(Error::Closed { .. }) => return println!("worker {worker} stops"),
            Err(error) => return eprintln!("worker {worker} failed: {error}"),
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::var("LOCKRT_URL").unwrap_or("redis://127.0.0.1:6379".into());
    let locker = Locker::connect(url).await?;
    lockrt::init(locker.clone())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let workers: JoinSet<()> = (1..=3).map(work).collect();

    tokio::select! {
        _ = tokio::signal::ctrl_c() => {}
        _ = terminate.recv() => {}
    }
    // Past the limit, a holder's lock is left to expire after its `ttl`.
    tokio::time::timeout(Duration::from_secs(20), locker.shutdown()).await?;
    workers.join_all().await;
    Ok(())
}
