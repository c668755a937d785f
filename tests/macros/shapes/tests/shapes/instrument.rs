//! `#[tracing::instrument]` in either order. The lower attribute is the outer one at run time.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use lockrt::distributed_lock;
use tracing::instrument;
use tracing::instrument::WithSubscriber;

use crate::support::{Outcome, assert_busy, held, locks, while_taken};

#[derive(Clone, Default)]
struct Buffer(Arc<Mutex<Vec<u8>>>);

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Checks that `call` locks "order:1", and tells whether its span reported being refused.
async fn span_covers_lock_errors(call: impl AsyncFn(u8) -> Outcome) -> bool {
    let buffer = Buffer::default();
    let writer = buffer.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_writer(move || writer.clone())
        .finish();
    let calls = async {
        locks("order:1", call(1)).await.unwrap();
        assert_busy(&while_taken("order:1", call(1)).await);
    };
    calls.with_subscriber(subscriber).await;
    let log = String::from_utf8(buffer.0.lock().unwrap().clone()).unwrap();
    assert!(log.contains("INFO pay{id=1}"), "{log}");
    log.contains("ERROR pay{id=1}")
}

#[distributed_lock(key = "order:<id>")]
#[instrument(name = "pay", err, ret)]
async fn lock_above(id: u8) -> Outcome {
    held().await;
    Ok(())
}

#[instrument(name = "pay", err, ret)]
#[distributed_lock(key = "order:<id>")]
async fn lock_below(id: u8) -> Outcome {
    held().await;
    Ok(())
}

struct Orders(&'static str);

#[async_trait]
trait Pay {
    async fn lock_above(&self, id: u8) -> Outcome;
    async fn lock_below(&self, id: u8) -> Outcome;
}

#[async_trait]
impl Pay for Orders {
    #[distributed_lock(key = "<self.0>:<id>")]
    #[instrument(name = "pay", skip(self), err, ret)]
    async fn lock_above(&self, id: u8) -> Outcome {
        held().await;
        Ok(())
    }

    #[instrument(name = "pay", skip(self), err, ret)]
    #[distributed_lock(key = "<self.0>:<id>")]
    async fn lock_below(&self, id: u8) -> Outcome {
        held().await;
        Ok(())
    }
}

#[tokio::test]
async fn the_span_covers_lock_errors_when_the_lock_attribute_is_above() {
    assert!(span_covers_lock_errors(lock_above).await);
    assert!(!span_covers_lock_errors(lock_below).await);
}

#[tokio::test]
async fn under_async_trait_it_covers_them_in_either_order() {
    let orders = Orders("order");
    assert!(span_covers_lock_errors(async |id| orders.lock_above(id).await).await);
    assert!(span_covers_lock_errors(async |id| orders.lock_below(id).await).await);
}
