//! The rows about memory and idle cost. Each runs in a fresh process, so that its memory is its own.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use lockrt::{Locker, distributed_lock};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::call::{TTL, key};
use crate::contenders::ours::plain;
use crate::results::count;
use crate::stage::Meter;
use crate::workload::Body;

pub const PROBES: [(&str, Probe); 4] = [
    ("held-locks", Probe::HeldLocks),
    ("many-names", Probe::ManyNames),
    ("idle-waiters", Probe::IdleWaiters),
    ("future-size", Probe::FutureSize),
];

const CALLERS: usize = 256;
const KIB: f64 = 1024.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Probe {
    HeldLocks,
    ManyNames,
    IdleWaiters,
    FutureSize,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub probe: Probe,
    pub url: String,
    /// Multiplies every count and duration.
    pub scale: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub what: String,
    pub measured: String,
    pub target: String,
    pub met: Option<bool>,
}

#[tokio::main]
pub async fn run(order: &Order) -> Result<Finding> {
    let locker = Locker::connect(&order.url).await?;
    lockrt::init(locker.clone())?;
    let meter = Meter::connect(&order.url).await?;
    let number = |full: f64| (full * order.scale).ceil() as u64;
    let seconds = |full: f64| Duration::from_secs_f64(full * order.scale);

    let probe = async {
        match order.probe {
            Probe::HeldLocks => held_locks(&locker, &meter, number(100_000.0), seconds(60.0)).await,
            Probe::ManyNames => many_names(&meter, number(1_000_000.0)).await,
            Probe::IdleWaiters => {
                idle_waiters(&order.url, &meter, number(10_000.0), seconds(5.0)).await
            }
            Probe::FutureSize => Ok(future_size()),
        }
    };
    let limit = seconds(60.0) + Duration::from_secs(120);
    let finding = timeout(limit, probe).await.context("it did not finish")??;
    // The targets are stated for the full size.
    Ok(Finding {
        met: finding.met.filter(|_| order.scale == 1.0),
        ..finding
    })
}

async fn held_locks(locker: &Locker, meter: &Meter, locks: u64, hold: Duration) -> Result<Finding> {
    let memory_before = resident_bytes()?;
    let guards: Vec<_> = stream::iter(0..locks)
        .map(|number| locker.lock(key(number)).ttl(TTL).acquire())
        .buffer_unordered(CALLERS)
        .try_collect()
        .await?;

    let (before, began) = (meter.usage().await?, Instant::now());
    let mut peak = resident_bytes()?;
    while began.elapsed() < hold {
        sleep(Duration::from_millis(100)).await;
        peak = peak.max(resident_bytes()?);
    }
    let cores = meter.usage().await?.since(before).cpu / began.elapsed().as_secs_f64();
    let bytes_each = (peak - memory_before) / locks as f64;

    let releases = stream::iter(guards)
        .map(|guard| guard.release())
        .buffer_unordered(CALLERS);
    let lost = releases
        .filter(|release| std::future::ready(release.is_err()))
        .count()
        .await;
    Ok(Finding {
        what: format!(
            "{} guards with a 10 s `ttl`, held at once for {hold:?}",
            count(locks as f64)
        ),
        measured: format!(
            "{lost} lost, {bytes_each:.0} bytes of resident memory each, {cores:.3} of a core in Redis"
        ),
        target: "none lost, under 1 KiB each, under 0.1 of a core".into(),
        met: Some(lost == 0 && bytes_each < KIB && cores < 0.1),
    })
}

async fn many_names(meter: &Meter, names: u64) -> Result<Finding> {
    // Buffers and the allocator's arenas reach their working size before the first reading.
    let warm_up = names / 10;
    lock_each(0..warm_up).await?;
    let (memory_before, keys_before) = (resident_bytes()?, meter.keys().await?);
    lock_each(warm_up..warm_up + names).await?;
    let (memory, keys) = (resident_bytes()?, meter.keys().await?);
    Ok(Finding {
        what: format!(
            "{} names, locked one after another by {CALLERS} tasks",
            count(names as f64)
        ),
        measured: format!(
            "resident memory from {} to {} KiB, Redis keys from {keys_before} to {keys}",
            count(memory_before / KIB),
            count(memory / KIB),
        ),
        target: "both end where they began (memory: within 1 MiB)".into(),
        met: Some(keys == keys_before && memory - memory_before < KIB * KIB),
    })
}

async fn lock_each(numbers: std::ops::Range<u64>) -> Result<()> {
    let callers = (0..CALLERS).map(|caller| {
        let numbers = numbers.clone().skip(caller).step_by(CALLERS);
        tokio::spawn(async move {
            for number in numbers {
                plain(number, Body::Empty).await?;
            }
            anyhow::Ok(())
        })
    });
    try_join_all(callers).await?.into_iter().collect()
}

async fn idle_waiters(url: &str, meter: &Meter, waiters: u64, watch: Duration) -> Result<Finding> {
    // Behind a holder of their own locker, the waiters would need no place in Redis.
    let holder = Locker::connect(url).await?;
    let guard = holder.lock(key(0)).acquire().await?;
    let tasks: Vec<_> = (0..waiters)
        .map(|_| tokio::spawn(plain(0, Body::Empty)))
        .collect();
    sleep(watch / 5).await;

    let (before, began) = (meter.usage().await?, Instant::now());
    sleep(watch).await;
    let own_reading = 1.0;
    let commands = meter.usage().await?.since(before).commands - own_reading;
    let per_second = commands / began.elapsed().as_secs_f64();

    ensure!(
        !tasks.iter().any(|task| task.is_finished()),
        "a waiter returned while the lock was held"
    );
    guard.release().await?;
    for served in try_join_all(tasks).await? {
        served?;
    }
    Ok(Finding {
        what: format!(
            "{} idle waiters on one key in one process",
            count(waiters as f64)
        ),
        measured: format!(
            "{per_second:.1} Redis commands a second, with the holder's and those inside scripts"
        ),
        target: "under 20".into(),
        met: Some(per_second < 20.0),
    })
}

fn future_size() -> Finding {
    async fn bare(id: u64) -> Result<u64, lockrt::Error> {
        let buffer = [0_u8; 4096];
        tokio::task::yield_now().await;
        black_box(&buffer);
        Ok(id)
    }

    #[distributed_lock(key = "bench-<id>", wait = "5s")]
    async fn annotated(id: u64) -> Result<u64, lockrt::Error> {
        bare(id).await
    }

    let body = size_of_val(&bare(0));
    let added = size_of_val(&annotated(0)) - body;
    Finding {
        what: "an annotated function's future".into(),
        measured: format!("the body's {} bytes plus {added}", count(body as f64)),
        target: "plus under 1 KiB".into(),
        met: Some((added as f64) < KIB),
    }
}

fn resident_bytes() -> Result<f64> {
    let stats =
        memory_stats::memory_stats().context("this system does not report resident memory")?;
    Ok(stats.physical_mem as f64)
}
