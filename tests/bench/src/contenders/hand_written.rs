//! The two locks that people write themselves on `SET NX PX`: one polls, one is notified.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use redis::{AsyncConnectionConfig, Script, aio::MultiplexedConnection};
use tokio::time::{sleep, timeout};

use super::{Lock, PIPELINE_BUFFER, client};
use crate::call::{Call, Span, key};

pub struct HandWritten {
    connection: MultiplexedConnection,
    release: Script,
}

impl HandWritten {
    pub async fn connect(url: &str) -> Result<Self> {
        Self::with_release(url, include_str!("release.lua")).await
    }

    async fn with_release(url: &str, script: &str) -> Result<Self> {
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(PIPELINE_BUFFER);
        let connection = client(url)?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        Ok(Self {
            connection,
            release: Script::new(script),
        })
    }

    /// Runs the whole section if the key is free.
    async fn attempt(&self, call: &Call) -> Result<Option<Span>> {
        let mut connection = self.connection.clone();
        let (key, token) = (key(call.names.first()), fastrand::u64(..));
        let mut set = redis::cmd("SET");
        set.arg(&key)
            .arg(token)
            .arg("NX")
            .arg("PX")
            .arg(call.ttl.as_millis() as u64);
        if !set.query_async::<bool>(&mut connection).await? {
            return Ok(None);
        }
        let span = call.body.run().await;
        let released: bool = self
            .release
            .key(&key)
            .arg(token)
            .invoke_async(&mut connection)
            .await?;
        ensure!(released, "{key} was lost before its release");
        Ok(Some(span))
    }
}

impl Lock for HandWritten {
    async fn section(&self, call: &Call) -> Result<Span> {
        loop {
            if let Some(span) = self.attempt(call).await? {
                return Ok(span);
            }
            sleep(Duration::from_millis(1)).await;
        }
    }
}

/// Redisson's way of waiting: a release publishes, and one task of each process tries again.
///
/// It is spared Redisson's subscription per wait, and any bookkeeping for keys that are not shared.
pub struct Notify {
    lock: HandWritten,
    shared: Arc<[SharedKey]>,
}

#[derive(Default)]
struct SharedKey {
    contender: tokio::sync::Mutex<()>,
    released: tokio::sync::Notify,
}

impl Notify {
    pub async fn connect(url: &str, shared_keys: u64) -> Result<Self> {
        let shared: Arc<[SharedKey]> = (0..shared_keys).map(|_| SharedKey::default()).collect();
        let mut subscriber = client(url)?.get_async_pubsub().await?;
        for number in 0..shared_keys {
            subscriber.subscribe(key(number)).await?;
        }
        let keys = Arc::clone(&shared);
        tokio::spawn(subscriber.into_on_message().for_each(move |message| {
            let number = message.get_channel_name().rsplit('-').next();
            if let Some(number) = number.and_then(|text| text.parse::<usize>().ok()) {
                keys[number].released.notify_waiters();
            }
            async {}
        }));
        let lock = HandWritten::with_release(url, include_str!("release_and_publish.lua")).await?;
        Ok(Self { lock, shared })
    }
}

impl Lock for Notify {
    async fn section(&self, call: &Call) -> Result<Span> {
        let Some(key) = self.shared.get(call.names.first() as usize) else {
            return self.lock.section(call).await;
        };
        let _only_contender = key.contender.lock().await;
        loop {
            // Made before the attempt, so that a release during it is not missed.
            let released = key.released.notified();
            if let Some(span) = self.lock.attempt(call).await? {
                return Ok(span);
            }
            // An expiry publishes nothing, so try again after the lease in any case.
            let _ = timeout(call.ttl, released).await;
        }
    }
}
