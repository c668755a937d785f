//! Reads locks on every primary, and joins what the servers say into one view.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;

use super::server::{Server, States, primaries};
use super::{Holder, KeyState, Lock};
use crate::backend::Topology;
use crate::backend::majority::majority_of;
use crate::machine::Store;
use crate::op::Failure;

#[derive(Clone, Copy)]
enum Question<'a> {
    Named(&'a str),
    Matching(&'a str),
}

pub(super) async fn one_key(
    topology: Arc<dyn Topology>,
    name: String,
) -> Result<KeyState, Failure> {
    let mut states = survey(&*topology, Question::Named(&name)).await?;
    Ok(states.remove(&name).unwrap_or(KeyState::Free))
}

pub(super) async fn matching(
    topology: Arc<dyn Topology>,
    pattern: String,
) -> Result<Vec<Lock>, Failure> {
    let states = survey(&*topology, Question::Matching(&pattern)).await?;
    Ok(states.values().filter_map(lock_of).cloned().collect())
}

async fn survey(topology: &dyn Topology, question: Question<'_>) -> Result<States, Failure> {
    let (context, addresses) = (topology.context(), primaries(topology).await?);
    let asked = addresses.iter().map(|address| async move {
        let mut server = Server::open(context, address).await?;
        match question {
            Question::Named(name) => server.read(&[[server.prefix, name].concat()]).await,
            Question::Matching(pattern) => server.scan(pattern).await,
        }
    });
    let answers = join_all(asked.collect::<Vec<_>>()).await;

    // A server that is silent may have any lock, so it counts towards each majority.
    let silent = answers.iter().filter(|answer| answer.is_err()).count();
    let (may_be_silent, needed) = if context.settings.target.store() == Store::Voting {
        let majority = majority_of(addresses.len());
        (
            addresses.len() - majority,
            majority.saturating_sub(silent).max(1),
        )
    } else {
        (0, 1)
    };
    let mut views = BTreeMap::<String, Vec<KeyState>>::new();
    for answer in answers {
        match answer {
            Ok(states) => {
                for (name, state) in states {
                    views.entry(name).or_default().push(state);
                }
            }
            Err(failure) if silent > may_be_silent => return Err(failure),
            Err(_) => {}
        }
    }
    let join = |(name, views): (String, Vec<KeyState>)| (name, agree(&views, needed));
    Ok(views.into_iter().map(join).collect())
}

/// What at least `needed` servers say about one key.
fn agree(views: &[KeyState], needed: usize) -> KeyState {
    let locks: Vec<&Lock> = views.iter().filter_map(lock_of).collect();
    if locks.len() < needed {
        let mut others = views
            .iter()
            .filter(|view| matches!(view, KeyState::Foreign { .. } | KeyState::Data));
        return others.nth(needed - 1).cloned().unwrap_or(KeyState::Free);
    }
    let mut copies = BTreeMap::<&str, Vec<&Holder>>::new();
    for holder in locks.iter().flat_map(|lock| &lock.holders) {
        copies.entry(&holder.id).or_default().push(holder);
    }
    // A hold lasts until the server that completes its majority lets it lapse.
    let deciding = |mut copies: Vec<&Holder>| {
        copies.sort_by_key(|holder| Reverse(holder.lease_left));
        copies.get(needed - 1).map(|&holder| holder.clone())
    };
    let queues = locks.iter().map(|lock| &lock.waiters);
    let lock = Lock {
        key: locks[0].key.clone(),
        holders: copies.into_values().filter_map(deciding).collect(),
        waiters: queues
            .max_by_key(|queue| queue.len())
            .cloned()
            .unwrap_or_default(),
    };
    lock.into_state()
}

fn lock_of(state: &KeyState) -> Option<&Lock> {
    match state {
        KeyState::Locked(lock) => Some(lock),
        _ => None,
    }
}
