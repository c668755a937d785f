//! The locked functions: one for each kind of lock.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use checker::{Access, Hold, MILLI, Nanos, SECOND, now};
use fastrand::Rng;
use lockrt::{Lease, distributed_lock, single_flight};
use tokio::time::timeout;

use super::witness::Witness;
use super::{STALL, Worker};
use crate::deployment::Topology;

/// The one key whose lease outlasts the quiet time after a restart.
pub(crate) const LONG_KEY: &str = "long";
const HOT: &[&str] = &["hot:0", "hot:1"];
/// On a slow machine a hot key is never free, so callers that do not queue need another.
const MIXED: &[&str] = &["hot:0", "warm"];
const ACCOUNTS: &[&str] = &["acct:0", "acct:1", "acct:2"];

type Calling<'a> = Pin<Box<dyn Future<Output = Result<()>> + 'a>>;

/// One way to use the attribute, and how hard a worker uses it.
pub(crate) struct Kind {
    pub(crate) name: &'static str,
    pub(crate) keys: &'static [&'static str],
    pub(super) tasks: usize,
    pub(super) pause_ms: u64,
    pub(super) call: fn(Call<'_>) -> Calling<'_>,
}

macro_rules! kinds {
    ($($name:literal: $function:ident, $keys:expr, $tasks:literal, $pause_ms:literal;)*) => {
        &[$(Kind {
            name: $name,
            keys: $keys,
            tasks: $tasks,
            pause_ms: $pause_ms,
            call: |call| Box::pin($function(call)),
        }),*]
    };
}

static KINDS: &[Kind] = kinds! {
    "wait": queue, HOT, 96, 250;
    "fail_fast": try_once, MIXED, 1, 170;
    "retries": retry, MIXED, 1, 230;
    "cancelled": cancel, MIXED, 1, 190;
    "on_lost": finish, MIXED, 1, 250;
    "max_hold": fixed_lease, &["fixed"], 1, 400;
    "min_hold": job, &["job"], 1, 130;
    "keys": transfer, ACCOUNTS, 1, 300;
    "fence": fenced, ACCOUNTS, 1, 300;
    "read": read, &["table"], 16, 200;
    "write": write, &["table"], 1, 200;
    "permits": permit, &["pool"], 4, 300;
    "re-entry": outer, &["nest"], 1, 400;
    "single_flight": share, &["rate:0", "rate:1"], 2, 400;
    "long_lease": long, &[LONG_KEY], 1, 100;
};

impl Kind {
    /// A quorum refuses `permits`.
    pub(crate) fn on(topology: Topology) -> impl Iterator<Item = &'static Self> {
        let supported = move |kind: &&Self| topology != Topology::Quorum || kind.name != "permits";
        KINDS.iter().filter(supported)
    }
}

/// The arguments of one call.
#[derive(Clone)]
pub(super) struct Call<'a> {
    worker: &'a Worker,
    kind: &'static Kind,
    key: &'static str,
    other_key: &'static str,
    asked: Nanos,
    rng: Rng,
}

impl<'a> Call<'a> {
    pub(super) fn new(worker: &'a Worker, kind: &'static Kind, mut rng: Rng) -> Self {
        let mut key = || kind.keys[rng.usize(..kind.keys.len())];
        Self {
            worker,
            kind,
            key: key(),
            other_key: key(),
            asked: now(),
            rng,
        }
    }

    /// What the functions below ask for, unless they say otherwise.
    fn hold(&self) -> Hold {
        Hold {
            keys: vec![self.key.into()],
            ttl: SECOND,
            ..Hold::default()
        }
    }

    fn enter(&self, hold: Hold) -> Witness<'a> {
        Witness::enter(&self.worker.journal, self.kind.name, hold)
    }

    /// Most bodies are short, for many handovers. A few need renewals and are hit by faults.
    fn millis(&mut self) -> u64 {
        match self.rng.u32(..5000) {
            0 => self.rng.u64(50..500),
            1..50 => self.rng.u64(1..5),
            _ => 0,
        }
    }

    async fn work_for(&self, millis: u64, hold: Hold) -> Result<()> {
        self.enter(hold).work(millis, || true).await;
        Ok(())
    }

    async fn work(mut self, access: Access) -> Result<()> {
        let millis = self.millis();
        self.work_for(
            millis,
            Hold {
                access,
                ..self.hold()
            },
        )
        .await
    }

    async fn write_fenced(mut self, lease: &Lease, hold: Hold) -> Result<()> {
        let mut witness = self.enter(hold);
        let token = lease.fence().await?;
        witness.work(self.millis(), || true).await;
        if self
            .worker
            .orders
            .try_recv()
            .is_ok_and(|order| order == STALL)
        {
            println!("{STALL}");
            self.worker.orders.recv()?;
            witness.step();
        }
        let Hold { keys, start, .. } = &witness.hold;
        let mut store = self.worker.store.borrow_mut();
        keys.iter()
            .try_for_each(|key| store.write(key, token, *start))
    }
}

#[distributed_lock(key = "<call.key>", ttl = "1s", wait = "5s")]
async fn queue(call: Call<'_>) -> Result<()> {
    call.work(Access::Exclusive).await
}

#[distributed_lock(key = "<call.key>", ttl = "1s")]
async fn try_once(call: Call<'_>) -> Result<()> {
    call.work(Access::Exclusive).await
}

#[distributed_lock(key = "<call.key>", ttl = "1s", retries = 3, retry_delay = "10ms")]
async fn retry(call: Call<'_>) -> Result<()> {
    call.work(Access::Exclusive).await
}

/// Drops a call while it waits, runs or releases.
async fn cancel(mut call: Call<'_>) -> Result<()> {
    #[distributed_lock(key = "<call.key>", ttl = "1s", wait = "forever")]
    async fn patient(call: Call<'_>) -> Result<()> {
        call.work_for(2, call.hold()).await
    }
    let limit = Duration::from_millis(1 << call.rng.u32(..8));
    timeout(limit, patient(call)).await.unwrap_or(Ok(()))
}

/// Nothing stops this body, so it relies on `is_held`.
#[distributed_lock(key = "<call.key>", ttl = "1s", wait = "5s", on_lost = "finish", lease = lease)]
async fn finish(mut call: Call<'_>) -> Result<()> {
    let mut witness = call.enter(call.hold());
    witness.work(call.millis(), || lease.is_held()).await;
    Ok(())
}

/// Now and then the body would run past its lease.
#[distributed_lock(key = "<call.key>", ttl = "1s", max_hold = "1s", wait = "5s")]
async fn fixed_lease(mut call: Call<'_>) -> Result<()> {
    let millis = if call.rng.u32(..100) == 0 { 2000 } else { 1 };
    call.work_for(millis, call.hold()).await
}

#[distributed_lock(key = "<call.key>", ttl = "1s", min_hold = "150ms", on_busy = Ok(()))]
async fn job(call: Call<'_>) -> Result<()> {
    let kept_until = call.asked + 150 * MILLI;
    call.work_for(
        0,
        Hold {
            kept_until,
            ..call.hold()
        },
    )
    .await
}

#[distributed_lock(keys = ["<call.key>", "<call.other_key>"], ttl = "1s", wait = "5s", lease = lease)]
async fn transfer(call: Call<'_>) -> Result<()> {
    let mut hold = call.hold();
    hold.keys.push(call.other_key.into());
    hold.keys.dedup();
    call.write_fenced(lease, hold).await
}

#[distributed_lock(key = "<call.key>", ttl = "1s", wait = "5s", lease = lease)]
async fn fenced(call: Call<'_>) -> Result<()> {
    let hold = call.hold();
    call.write_fenced(lease, hold).await
}

#[distributed_lock(key = "<call.key>", ttl = "1s", wait = "5s", mode = "read")]
async fn read(call: Call<'_>) -> Result<()> {
    call.work(Access::Read).await
}

#[distributed_lock(key = "<call.key>", ttl = "1s", wait = "5s", mode = "write")]
async fn write(call: Call<'_>) -> Result<()> {
    call.work(Access::Exclusive).await
}

/// The body is long enough for all permits to be out at once.
#[distributed_lock(key = "<call.key>", ttl = "1s", wait = "5s", permits = 3)]
async fn permit(mut call: Call<'_>) -> Result<()> {
    let (access, millis) = (Access::Permit(3), call.millis() + 5);
    call.work_for(
        millis,
        Hold {
            access,
            ..call.hold()
        },
    )
    .await
}

/// The siblings re-enter, and must still exclude each other.
#[distributed_lock(key = "<call.key>", ttl = "1s", wait = "5s")]
async fn outer(call: Call<'_>) -> Result<()> {
    tokio::try_join!(queue(call.clone()), queue(call)).map(drop)
}

async fn share(call: Call<'_>) -> Result<()> {
    #[single_flight(key = "<call.key>", ttl = "1s", wait = "5s")]
    async fn compute(call: &Call<'_>) -> Result<String> {
        call.work_for(5, call.hold()).await?;
        Ok(call.key.into())
    }
    let key = compute(&call).await?;
    ensure!(key == call.key, "{} got the value of {key}", call.key);
    Ok(())
}

#[distributed_lock(key = "<call.key>", ttl = "5s", wait = "forever")]
async fn long(mut call: Call<'_>) -> Result<()> {
    let (ttl, millis) = (5 * SECOND, call.rng.u64(500..6000));
    call.work_for(millis, Hold { ttl, ..call.hold() }).await
}
