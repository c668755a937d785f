//! lockrt as a user writes it: an annotated function for each kind of lock.

use anyhow::{Result, bail, ensure};
use lockrt::{Locker, distributed_lock, single_flight};

use super::Lock;
use crate::call::{Access, Call, Names, Span, TTL, key};
use crate::workload::{Body, Kind};

/// Calls through the locker that was given to [`lockrt::init`].
pub struct Lockrt {
    pub kind: Kind,
    /// The task's own locker, for the kinds that name one.
    pub locker: Locker,
}

impl Lock for Lockrt {
    async fn section(&self, call: &Call) -> Result<Span> {
        let (id, body) = (call.names.first(), call.body);
        Ok(match self.kind {
            Kind::Plain => match call.names {
                Names::One(_) => plain(id, body).await?,
                Names::Two(from, to) => pair(from, to, body).await?,
                names @ Names::Run { .. } => many(names, body).await?,
            },
            Kind::ReadWrite { .. } if call.access == Access::Read => read(id, body).await?,
            Kind::MixedTtl if call.ttl != TTL => short_lease(id, body).await?,
            Kind::ReadWrite { .. } | Kind::MixedTtl => plain(id, body).await?,
            Kind::Permits(5) => one_of_5(id, body).await?,
            Kind::Permits(100) => one_of_100(id, body).await?,
            Kind::Permits(permits) => bail!("no function is annotated with {permits} permits"),
            Kind::MinHold => held_on(id, body).await?,
            Kind::Fence => fenced(id, body).await?,
            Kind::Reentry => nested(id, body).await?,
            Kind::OwnLocker => through(&self.locker, id, body).await?,
            Kind::Guard => {
                let guard = self.locker.lock(key(id)).wait_forever().acquire().await?;
                let span = body.run().await;
                guard.release().await?;
                span
            }
            Kind::FlightHit { bytes } => received(kept(id, bytes).await?, bytes).await?,
            Kind::FlightMiss { bytes } => received(shared(id, bytes).await?, bytes).await?,
        })
    }
}

type Held = Result<Span, lockrt::Error>;

#[distributed_lock(key = "bench-<id>", wait = "forever")]
pub async fn plain(id: u64, body: Body) -> Held {
    Ok(body.run().await)
}

#[distributed_lock(key = "bench-<id>", wait = "forever")]
async fn nested(id: u64, body: Body) -> Held {
    plain(id, body).await
}

#[distributed_lock(keys = ["bench-<from>", "bench-<to>"], wait = "forever")]
async fn pair(from: u64, to: u64, body: Body) -> Held {
    Ok(body.run().await)
}

#[distributed_lock(keys = names.all().map(key), wait = "forever")]
async fn many(names: Names, body: Body) -> Held {
    Ok(body.run().await)
}

#[distributed_lock(key = "bench-<id>", wait = "forever", mode = "read")]
async fn read(id: u64, body: Body) -> Held {
    Ok(body.run().await)
}

#[distributed_lock(key = "bench-<id>", wait = "forever", ttl = crate::call::SHORT_TTL)]
async fn short_lease(id: u64, body: Body) -> Held {
    Ok(body.run().await)
}

#[distributed_lock(key = "bench-<id>", wait = "forever", permits = 5)]
async fn one_of_5(id: u64, body: Body) -> Held {
    Ok(body.run().await)
}

#[distributed_lock(key = "bench-<id>", wait = "forever", permits = 100)]
async fn one_of_100(id: u64, body: Body) -> Held {
    Ok(body.run().await)
}

#[distributed_lock(key = "bench-<id>", min_hold = "1s")]
async fn held_on(id: u64, body: Body) -> Held {
    Ok(body.run().await)
}

#[distributed_lock(key = "bench-<id>", wait = "forever", lease = lease)]
async fn fenced(id: u64, body: Body) -> Held {
    lease.fence().await?;
    Ok(body.run().await)
}

#[distributed_lock(key = "bench-<id>", wait = "forever", locker = locker)]
async fn through(locker: &Locker, id: u64, body: Body) -> Held {
    Ok(body.run().await)
}

#[single_flight(key = "bench-<id>", keep = "1h")]
async fn kept(id: u64, bytes: usize) -> Result<String, lockrt::Error> {
    Ok("x".repeat(bytes))
}

#[single_flight(key = "bench-<id>")]
async fn shared(id: u64, bytes: usize) -> Result<String, lockrt::Error> {
    Ok("x".repeat(bytes))
}

/// A shared call may never run its body, so its wait ends when the value arrives.
async fn received(value: String, bytes: usize) -> Result<Span> {
    ensure!(
        value.len() == bytes,
        "received {} of {bytes} bytes",
        value.len()
    );
    Ok(Body::Empty.run().await)
}
