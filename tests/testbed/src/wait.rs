//! Bounded waits for a condition.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// How long any wait lasts before it fails: far beyond what a loaded machine needs.
pub const PATIENCE: Duration = Duration::from_secs(40);
const INTERVAL: Duration = Duration::from_millis(5);

/// Blocks until `probe` gives a value. `what` completes "timed out waiting until".
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return Ok(found);
        }
        thread::sleep(next_pause(what, start.elapsed())?);
    }
}

/// Blocks until `condition` holds.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    wait_for(what, || condition().then_some(()))
}

/// Waits on Tokio's clock until `condition` holds.
pub async fn wait_until_async(what: &str, mut condition: impl AsyncFnMut() -> bool) -> Result<()> {
    let start = tokio::time::Instant::now();
    while !condition().await {
        tokio::time::sleep(next_pause(what, start.elapsed())?).await;
    }
    Ok(())
}

/// Long waits probe less often, to leave the processor to whatever they wait for.
fn next_pause(what: &str, elapsed: Duration) -> Result<Duration> {
    ensure!(elapsed < PATIENCE, "timed out waiting until {what}");
    Ok((elapsed / 20).clamp(INTERVAL, INTERVAL * 10))
}
