//! The locker's one subscription to each primary, on which it hears of handoffs. Without it,
//! waiters poll.
//!
//! A cluster would pass a message on to any node, but its bus can hold one back for 40 ms.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::dial::is_denial;
use super::health::HEARTBEAT;
use super::{Topology, reconnect_pause};
use crate::telemetry::log;
use crate::time::MILLI;

/// Rights can be granted later, but seldom are.
const RETRY_AFTER_DENIAL: Duration = Duration::from_secs(30);

pub(super) async fn listen(topology: Arc<dyn Topology>) {
    let _ = topology.ready().await;
    let listener = Listener {
        topology: &*topology,
        subscriptions: AtomicUsize::new(0),
        warning: Once::new(),
    };
    let (mut followed, mut followers) = (HashSet::new(), FuturesUnordered::new());
    loop {
        for address in topology.primaries() {
            if followed.insert(address.clone()) {
                followers.push(listener.follow(address));
            }
        }
        tokio::select! {
            Some(address) = followers.next() => drop(followed.remove(&address)),
            () = sleep(HEARTBEAT / 2) => {}
        }
    }
}

struct Listener<'a> {
    topology: &'a dyn Topology,
    subscriptions: AtomicUsize,
    warning: Once,
}

impl Listener<'_> {
    /// Stays subscribed at `address` for as long as it is a primary.
    async fn follow(&self, address: Address) -> Address {
        let mut failures = 0_u32;
        while self.topology.primaries().contains(&address) {
            match self.subscribe(&address).await {
                Ended::Interrupted => failures = 0,
                Ended::Unreachable => failures = failures.saturating_add(1),
                Ended::Denied(error) => {
                    self.warning.call_once(|| {
                        log!(warn, server = %address, %error, "SUBSCRIBE is refused, so waiting falls back to polling");
                    });
                    sleep(RETRY_AFTER_DENIAL).await;
                }
            }
            sleep(reconnect_pause(failures)).await;
        }
        address
    }

    async fn subscribe(&self, address: &Address) -> Ended {
        let topology = self.topology;
        let context = topology.context();
        let (settings, engine) = (&context.settings, &context.engine);
        let Ok(subscriber) = context.connect_subscriber(address).await else {
            return Ended::Unreachable;
        };
        let (mut sink, mut messages) = subscriber.split();
        match timeout(settings.timeout, sink.subscribe(settings.wire.channel())).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) if is_denial(&error) || error.code() == Some("ERR") => {
                return Ended::Denied(error.to_string());
            }
            _ => return Ended::Unreachable,
        }
        self.subscriptions.fetch_add(1, Relaxed);
        engine.step(|machine| machine.set_listening(true));
        let receive = async {
            while let Some(message) = messages.next().await {
                if let Some((key, serial, stamp)) =
                    settings.wire.parse_hint(message.get_payload_bytes())
                    && let Some(trusted_from) = topology.trusts_handoffs_from(address, key)
                {
                    let stamp = stamp.filter(|stamp| stamp.saturating_mul(MILLI) >= trusted_from);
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
        let others = self.subscriptions.fetch_sub(1, Relaxed) > 1;
        engine.step(|machine| machine.set_listening(others));
        Ended::Interrupted
    }
}

enum Ended {
    Unreachable,
    Denied(String),
    Interrupted,
}
