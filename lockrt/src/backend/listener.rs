//! The locker's one subscription, on which it hears of handoffs. Without it, waiters poll.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

use super::dial::{Address, is_denial};
use super::health::HEARTBEAT;
use super::{Topology, reconnect_pause};
use crate::time::MILLI;

/// Rights can be granted later, but seldom are.
const RETRY_AFTER_DENIAL: Duration = Duration::from_secs(30);

pub(super) async fn listen(topology: Arc<dyn Topology>) {
    let _ = topology.ready().await;
    let (mut failures, mut warned) = (0, false);
    loop {
        // A cluster passes every message to every node.
        let ended = match fastrand::choice(topology.primaries()) {
            Some(address) => subscribe(&*topology, &address).await,
            None => Ended::Unreachable,
        };
        failures = if matches!(ended, Ended::Interrupted) {
            0
        } else {
            u32::saturating_add(failures, 1)
        };
        if let Ended::Denied(address, error) = ended {
            if !std::mem::replace(&mut warned, true) {
                tracing::warn!(server = %address, %error, "SUBSCRIBE is refused, so waiting falls back to polling");
            }
            sleep(RETRY_AFTER_DENIAL).await;
        }
        sleep(reconnect_pause(failures)).await;
    }
}

enum Ended {
    Unreachable,
    Denied(Address, String),
    Interrupted,
}

async fn subscribe(topology: &dyn Topology, address: &Address) -> Ended {
    let context = topology.context();
    let (settings, engine) = (&context.settings, &context.engine);
    let Ok(subscriber) = context.connect_subscriber(address).await else {
        return Ended::Unreachable;
    };
    let (mut sink, mut messages) = subscriber.split();
    match timeout(settings.timeout, sink.subscribe(settings.wire.channel())).await {
        Ok(Ok(())) => engine.step(|machine| machine.set_listening(true)),
        Ok(Err(error)) if is_denial(&error) || error.code() == Some("ERR") => {
            return Ended::Denied(address.clone(), error.to_string());
        }
        _ => return Ended::Unreachable,
    }
    let receive = async {
        while let Some(message) = messages.next().await {
            if let Some((key, serial, stamp)) =
                settings.wire.parse_hint(message.get_payload_bytes())
            {
                let stamp =
                    stamp.filter(|stamp| topology.trusts_handoff(key, stamp.saturating_mul(MILLI)));
                engine.step(|machine| machine.handle_hint(key.into(), serial, stamp));
            }
        }
    };
    let watch = async {
        while topology.primaries().contains(address) {
            sleep(4 * HEARTBEAT).await;
            match timeout(settings.timeout, sink.ping::<redis::Value>()).await {
                Ok(Ok(_)) => {}
                Ok(Err(error)) if is_denial(&error) => {}
                _ => break,
            }
        }
    };
    tokio::select! {
        biased;
        () = receive => {}
        () = watch => {}
    }
    engine.step(|machine| machine.set_listening(false));
    Ended::Interrupted
}
