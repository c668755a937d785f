//! One primary as a topology sees it: somewhere to send jobs, and news of how it stands.

use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use super::address::Address;
use super::authority::Authority;
use super::lane::Lane;
use super::link::{Link, Standing};
use super::{Context, Job};
use crate::op::{Action, Failure, FailureKind};
use crate::time::Nanos;

const INBOX: usize = 16 * 1024;

/// Dropping it ends the connections, once the jobs under way are answered.
pub(super) struct Node {
    context: Arc<Context>,
    calls: mpsc::Sender<Vec<Job>>,
    /// Renewals have a connection to themselves, so that nothing can hold them up.
    renewals: mpsc::Sender<Vec<Job>>,
    standing: watch::Receiver<Standing>,
}

impl Node {
    pub(super) fn start(context: Arc<Context>, authority: Arc<dyn Authority>) -> Self {
        let (calls, call_inbox) = mpsc::channel(INBOX);
        let (renewals, renewal_inbox) = mpsc::channel(INBOX);
        let (reporter, standing) = watch::channel(Standing::Unknown);
        let link = Link {
            context: context.clone(),
            authority,
            standing: reporter,
        };
        context.spawn(link.run([Lane::new(call_inbox), Lane::new(renewal_inbox)]));
        Self {
            context,
            calls,
            renewals,
            standing,
        }
    }

    pub(super) fn submit(&self, mut jobs: Vec<Job>) {
        let renewals: Vec<Job> = jobs
            .extract_if(.., |job| matches!(job.op.action, Action::Renew { .. }))
            .collect();
        for (lane, jobs) in [(&self.renewals, renewals), (&self.calls, jobs)] {
            if !jobs.is_empty()
                && let Err(refused) = lane.try_send(jobs)
            {
                self.context.fail(
                    refused.into_inner(),
                    &FailureKind::Down.because("the server is not keeping up"),
                );
            }
        }
    }

    pub(super) async fn ready(&self) -> Result<(), Failure> {
        let mut standing = self.standing.clone();
        let known = standing
            .wait_for(|standing| !matches!(standing, Standing::Unknown))
            .await;
        match known.as_deref() {
            Ok(Standing::Down(failure)) => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    /// `None` while there is no connection.
    pub(super) fn address(&self) -> Option<Address> {
        match &*self.standing.borrow() {
            Standing::Up { address, .. } => Some(address.clone()),
            _ => None,
        }
    }

    /// A place written before this connection was fit to grant may be on another server.
    pub(super) fn trusts_handoffs_from(&self, announcer: &Address) -> Option<Nanos> {
        match &*self.standing.borrow() {
            Standing::Up {
                address,
                grants_from,
                replicas,
            } if address == announcer => Some(if *replicas == 0 {
                *grants_from
            } else {
                crate::time::NEVER
            }),
            _ => None,
        }
    }
}
