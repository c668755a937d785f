//! The published Redis locks, each set up in its own favour.

use std::time::Duration;

use anyhow::Result;
use distkit::lock::{LockError, LockOptions};
use distkit::{DistkitError, DistkitRedisKey};
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::cluster::ClusterClient;
use rlock::{AcquireOptions, RenewalMode};

use super::{Lock, PIPELINE_BUFFER, client, no_delay};
use crate::call::{Access, Call, Names, Span, key};
use crate::workload::Topology;

const RETRY: Duration = Duration::from_millis(10);

/// Runs the body under a guard. The guards share no trait, only a method named `release`.
macro_rules! hold {
    ($guard:expr, $call:expr) => {{
        #[allow(unused_mut, reason = "only rlock releases through `&mut self`")]
        let mut guard = $guard;
        let span = $call.body.run().await;
        guard.release().await?;
        Ok(span)
    }};
}

pub struct Rslock(rslock::LockManager);

impl Rslock {
    pub fn new(primaries: &[String], topology: Topology) -> Result<Self> {
        let mut manager = if topology == Topology::Cluster {
            let cluster = ClusterClient::builder(primaries.to_vec()).tcp_settings(no_delay());
            rslock::LockManager::from_cluster_client(cluster.build()?)
        } else {
            let clients = primaries.iter().map(|url| client(url));
            rslock::LockManager::from_clients(clients.collect::<Result<_>>()?)
        };
        manager.set_retry(u32::MAX, RETRY);
        Ok(Self(manager))
    }
}

impl Lock for Rslock {
    async fn section(&self, call: &Call) -> Result<Span> {
        let key = key(call.names.first());
        let lock = self.0.lock(key.as_bytes(), call.ttl).await?;
        let span = call.body.run().await;
        self.0.unlock(&lock).await;
        Ok(span)
    }
}

pub struct Rlock(rlock::async_lock::RLock);

impl Rlock {
    pub async fn connect(url: &str) -> Result<Self> {
        Ok(Self(
            rlock::async_lock::RLock::with_connection_manager(connection(url).await?).await?,
        ))
    }
}

impl Lock for Rlock {
    async fn section(&self, call: &Call) -> Result<Span> {
        // Renewal would cost rlock a task per hold.
        let options = AcquireOptions::builder()
            .ttl(call.ttl)
            .retry_interval(RETRY)
            .renewal_mode(RenewalMode::Disabled)
            .build()?;
        let Names::One(number) = call.names else {
            let keys: Vec<String> = call.names.all().map(key).collect();
            return hold!(
                self.0
                    .acquire_multi_key_mutex_with_options(keys, options)
                    .await?,
                call
            );
        };
        let key = key(number);
        match call.access {
            Access::Mutex => hold!(self.0.acquire_mutex_with_options(key, options).await?, call),
            Access::Read => hold!(self.0.acquire_read_with_options(key, options).await?, call),
            Access::Write => hold!(self.0.acquire_write_with_options(key, options).await?, call),
        }
    }
}

pub struct Distkit(ConnectionManager);

impl Distkit {
    pub async fn connect(url: &str) -> Result<Self> {
        Ok(Self(connection(url).await?))
    }
}

impl Lock for Distkit {
    async fn section(&self, call: &Call) -> Result<Span> {
        let key = DistkitRedisKey::new(key(call.names.first()))?;
        let options = LockOptions::builder(key, self.0.clone())
            .ttl(call.ttl)
            .retry_interval(RETRY)
            .build();
        if call.access == Access::Mutex {
            let lock = distkit::lock::Mutex::new(options);
            return hold!(or_wait(lock.try_lock().await, lock.lock()).await?, call);
        }
        let lock = distkit::lock::RwLock::new(options);
        if call.access == Access::Read {
            hold!(or_wait(lock.try_read().await, lock.read()).await?, call)
        } else {
            hold!(or_wait(lock.try_write().await, lock.write()).await?, call)
        }
    }
}

/// distkit's waiting methods begin with a timer tick, up to a millisecond, which a first try avoids.
async fn or_wait<G>(
    tried: Result<G, DistkitError>,
    wait: impl Future<Output = Result<G, DistkitError>>,
) -> Result<G, DistkitError> {
    match tried {
        Err(DistkitError::LockError(LockError::AcquireFail)) => wait.await,
        other => other,
    }
}

async fn connection(url: &str) -> Result<ConnectionManager> {
    let config = ConnectionManagerConfig::new()
        .set_response_timeout(None)
        .set_pipeline_buffer_size(PIPELINE_BUFFER);
    Ok(client(url)?
        .get_connection_manager_with_config(config)
        .await?)
}
