//! Finds the primary through its sentinels, and takes their word on whether it still is one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::Context;
use super::address::Address;
use super::authority::Authority;
use super::dial::Account;
use super::majority::{collect_good, majority_of};
use super::peer::Peer;
use super::shortfall::Shortfall;
use super::standalone::Single;
use crate::Credentials;
use crate::engine::locked;
use crate::op::{Failure, FailureKind};
use crate::telemetry::log;

/// A sentinel pings its primary once a second. A new connection waits this long for news of that.
const PING_ROUND: Duration = Duration::from_millis(1500);
const PING_POLL: Duration = Duration::from_millis(100);

pub(super) fn start(
    context: Arc<Context>,
    addresses: Vec<Address>,
    name: String,
    credentials: Option<Credentials>,
) -> Arc<Single> {
    let peer = |address| Peer::new(address, Account::Sentinel(credentials.clone()));
    let peers = addresses.into_iter().map(peer).collect();
    Single::start(
        context,
        Arc::new(Sentinels {
            peers,
            name,
            last_view: Mutex::default(),
            unlisted_warning: Once::new(),
        }),
    )
}

struct Sentinels {
    peers: Vec<Peer>,
    name: String,
    /// The view that was last acted on.
    last_view: Mutex<Option<View>>,
    unlisted_warning: Once,
}

/// What one sentinel believes.
#[derive(Clone)]
struct View {
    primary: Address,
    /// Grows with each failover.
    epoch: u64,
    /// The sentinel can reach the primary.
    up: bool,
    /// The sentinel is leading a failover.
    replacing: bool,
    /// The time since the primary last answered the sentinel.
    silence: Duration,
    /// Dead ones included.
    replicas: usize,
    other_sentinels: usize,
}

impl Sentinels {
    async fn views(&self, context: &Context) -> Result<Vec<View>, Failure> {
        let questions: Vec<_> = self
            .peers
            .iter()
            .map(|peer| self.view(context, peer))
            .collect();
        let (views, failures) = collect_good(questions, majority_of(self.peers.len())).await;
        match Failure::worst(failures) {
            Some(failure) if views.is_empty() => Err(failure),
            _ => Ok(views),
        }
    }

    /// The views in which `primary` is up. Fails if any sentinel is replacing it, or knows a later one.
    async fn backers(&self, context: &Context, primary: &Address) -> Result<Vec<View>, Failure> {
        let mut views = self.views(context).await?;
        if views
            .iter()
            .any(|view| view.other_sentinels >= self.peers.len())
        {
            self.unlisted_warning.call_once(|| {
                log!(warn, server = %primary, "the URL does not list every sentinel, so a failover can go unseen");
            });
        }
        let newest = |views: &[View]| views.iter().map(|view| view.epoch).max();
        let newest_of_all = newest(&views);
        views.retain(|view| view.primary == *primary);
        if newest(&views) < newest_of_all || views.iter().any(|view| view.replacing) {
            return Err(FailureKind::Down
                .because(format!("the sentinels are replacing the primary {primary}")));
        }
        views.retain(|view| view.up);
        Ok(views)
    }

    async fn view(&self, context: &Context, peer: &Peer) -> Result<View, Failure> {
        let answer = peer
            .ask(
                context,
                redis::cmd("SENTINEL").arg("MASTER").arg(&self.name),
            )
            .await;
        let fields: HashMap<String, String> = answer.map_err(|error| {
            let Failure { kind, cause } = error.failure;
            let mistake = if cause.contains("No such master") {
                format!("is a sentinel that knows no primary named {:?}", self.name)
            } else if cause.contains("NOAUTH") {
                "wants authentication; set sentinel_password or sentinel_credentials".into()
            } else if cause.contains("unknown command") {
                "is not a sentinel; list the sentinels, or start the URL with redis://".into()
            } else {
                return kind.because(format!("no answer from a sentinel: {cause}"));
            };
            FailureKind::Config.because(format!("{} {mistake}", peer.address))
        })?;
        let view = || {
            let mut flags = fields.get("flags")?.split(',');
            Some(View {
                primary: Address::tcp(fields.get("ip")?, fields.get("port")?.parse().ok()?),
                epoch: fields.get("config-epoch")?.parse().ok()?,
                up: !flags.clone().any(|flag| flag.ends_with("_down")),
                replacing: flags.any(|flag| flag.contains("failover")),
                silence: Duration::from_millis(fields.get("last-ok-ping-reply")?.parse().ok()?),
                replicas: fields.get("num-slaves")?.parse().ok()?,
                other_sentinels: fields.get("num-other-sentinels")?.parse().ok()?,
            })
        };
        let view = view().ok_or_else(|| {
            FailureKind::Down.because(format!("the sentinel {} named no primary", peer.address))
        })?;
        Ok(if view.replacing {
            self.look_ahead(context, peer, view).await
        } else {
            view
        })
    }

    /// A sentinel that leads a failover reports on the old primary until every replica has caught
    /// up with the new one, which can take minutes. This other question is answered at once.
    async fn look_ahead(&self, context: &Context, peer: &Peer, view: View) -> View {
        let mut question = redis::cmd("SENTINEL");
        question.arg("GET-MASTER-ADDR-BY-NAME").arg(&self.name);
        let answer = peer.ask::<(String, u16)>(context, &question).await;
        match answer.map(|(host, port)| Address::tcp(&host, port)) {
            Ok(primary) if primary != view.primary => View {
                primary,
                up: true,
                replacing: false,
                silence: Duration::ZERO,
                ..view
            },
            _ => view,
        }
    }
}

impl Authority for Sentinels {
    fn locate<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<Address, Failure>> {
        Box::pin(async move {
            let views = self.views(context).await;
            let mut last_view = locked(&self.last_view);
            let heard = views.as_deref().unwrap_or_default();
            // A minority may be behind the times. A majority may have been set up afresh.
            let remembered = last_view
                .iter()
                .filter(|_| heard.len() < majority_of(self.peers.len()));
            // The sentinel that leads a failover raises the epoch before it changes the address.
            let newest = remembered
                .chain(heard)
                .max_by_key(|view| (view.epoch, !view.replacing));
            *last_view = newest.cloned();
            let primary = last_view.as_ref().map(|view| view.primary.clone());
            primary.ok_or_else(|| {
                views
                    .err()
                    .unwrap_or_else(|| FailureKind::Down.because("no sentinel answered"))
            })
        })
    }

    fn confirm<'a>(
        &'a self,
        context: &'a Context,
        primary: &'a Address,
        shortfall: &'a Shortfall,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move {
            let (began, needed) = (Instant::now(), majority_of(self.peers.len()));
            let connecting = shortfall.lasted.is_zero();
            loop {
                let lasted = shortfall.lasted + began.elapsed();
                let backers = self.backers(context, primary).await?;
                // Whatever took a replica away may have cut the primary off from the sentinels too,
                // and they say so only after `down-after-milliseconds`.
                let sure = |view: &&View| {
                    view.silence < lasted || (connecting && view.replicas <= shortfall.remaining)
                };
                let confirming = backers.iter().filter(sure).count();
                if confirming >= needed {
                    return Ok(());
                }
                if !connecting || backers.len() < needed || lasted >= PING_ROUND {
                    return Err(FailureKind::Down.because(format!(
                        "only {confirming} of {} sentinels confirm that {primary} is the primary",
                        self.peers.len()
                    )));
                }
                sleep(PING_POLL).await;
            }
        })
    }
}
