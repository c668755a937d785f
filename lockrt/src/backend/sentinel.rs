//! Finds the primary through its sentinels, and takes their word on whether it still is one.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::Context;
use super::dial::{Account, Address, Peer};
use super::majority::{collect_good, majority_of};
use super::node::Authority;
use super::replicas::Shortfall;
use super::standalone::Single;
use crate::Credentials;
use crate::op::{Failure, FailureKind};

pub(super) fn start(
    context: Arc<Context>,
    addresses: Vec<Address>,
    name: String,
    credentials: Option<Credentials>,
) -> Arc<Single> {
    let peer = |address| Peer::new(address, Account::Sentinel(credentials.clone()));
    let peers = addresses.into_iter().map(peer).collect();
    Single::start(context, Arc::new(Sentinels { peers, name }))
}

struct Sentinels {
    peers: Vec<Peer>,
    name: String,
}

/// What one sentinel believes.
struct View {
    primary: Address,
    /// Grows with each failover.
    epoch: u64,
    /// The sentinel cannot reach the primary, or is replacing it.
    doubtful: bool,
}

impl Sentinels {
    async fn views(&self, context: &Context) -> Result<Vec<View>, Failure> {
        let questions: Vec<_> = self
            .peers
            .iter()
            .map(|peer| self.view(context, peer))
            .collect();
        let (views, failures) = collect_good(questions, majority_of(self.peers.len())).await;
        match failures
            .into_iter()
            .max_by_key(|failure| failure.kind == FailureKind::Config)
        {
            Some(failure) if views.is_empty() => Err(failure),
            _ => Ok(views),
        }
    }

    async fn view(&self, context: &Context, peer: &Peer) -> Result<View, Failure> {
        let answer = peer
            .ask(
                context,
                redis::cmd("SENTINEL").arg("MASTER").arg(&self.name),
            )
            .await;
        let fields: HashMap<String, String> = answer.map_err(|error| {
            if error.failure.cause.contains("No such master") {
                FailureKind::Config.because(format!(
                    "the sentinel {} knows no primary named {:?}",
                    peer.address, self.name
                ))
            } else {
                error.failure.kind.because(format!(
                    "no answer from a sentinel: {}",
                    error.failure.cause
                ))
            }
        })?;
        let view = || {
            Some(View {
                primary: Address::tcp(fields.get("ip")?, fields.get("port")?.parse().ok()?),
                epoch: fields.get("config-epoch")?.parse().ok()?,
                doubtful: fields
                    .get("flags")?
                    .split(',')
                    .any(|flag| flag.ends_with("_down") || flag.contains("failover")),
            })
        };
        view().ok_or_else(|| {
            FailureKind::Down.because(format!("the sentinel {} named no primary", peer.address))
        })
    }
}

impl Authority for Sentinels {
    fn locate<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<Address, Failure>> {
        Box::pin(async move {
            // The sentinel that leads a failover raises the epoch before it changes the address.
            let newest = self
                .views(context)
                .await?
                .into_iter()
                .max_by_key(|view| (view.epoch, !view.doubtful));
            newest
                .map(|view| view.primary)
                .ok_or_else(|| FailureKind::Down.because("no sentinel answered"))
        })
    }

    fn confirm<'a>(
        &'a self,
        context: &'a Context,
        primary: &'a Address,
        _: &'a Shortfall,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move {
            let views = self.views(context).await?;
            let cause = if views.len() < majority_of(self.peers.len()) {
                format!(
                    "only {} of {} sentinels answer, too few to confirm the primary",
                    views.len(),
                    self.peers.len()
                )
            } else if views
                .iter()
                .any(|view| view.doubtful || view.primary != *primary)
            {
                format!("the sentinels do not agree that {primary} is the primary")
            } else {
                return Ok(());
            };
            Err(FailureKind::Down.because(cause))
        })
    }
}
