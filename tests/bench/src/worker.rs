//! A worker process: its tasks call one contender's lock in a loop, and record every call.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use lockrt::Locker;
use serde::{Deserialize, Serialize};
use tokio::runtime::Builder;

use crate::call::{Call, now};
use crate::child::{from_parent, to_parent};
use crate::contenders::crates::{Distkit, Rlock, Rslock};
use crate::contenders::hand_written::{HandWritten, Notify};
use crate::contenders::{Contender, Lock, ours::Lockrt};
use crate::history::Section;
use crate::stage::Address;
use crate::workload::{Kind, Load};

/// How long after the end of a run its last calls may take. Longer than a lease, so that a stall
/// which only an expiry ends shows as a wait.
const DRAIN: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub contender: Contender,
    pub load: Load,
    pub address: Address,
    pub process: u64,
}

/// Connects, says so, is told when to stop, and then sends the history.
pub fn run(order: &Order) -> Result<()> {
    let mut runtime = if order.load.current_thread {
        Builder::new_current_thread()
    } else {
        Builder::new_multi_thread()
    };
    runtime.enable_all().build()?.block_on(async {
        let Order { load, address, .. } = order;
        let url = &address.primaries[0];
        match order.contender {
            Contender::Rslock => {
                share(order, Rslock::new(&address.primaries, load.topology)?).await
            }
            Contender::Rlock => share(order, Rlock::connect(url).await?).await,
            Contender::Distkit => share(order, Distkit::connect(url).await?).await,
            Contender::HandWritten => share(order, HandWritten::connect(url).await?).await,
            Contender::Notify => {
                share(order, Notify::connect(url, load.keys.shared()).await?).await
            }
            Contender::Lockrt
            | Contender::PlainLock
            | Contender::NoAck
            | Contender::FewerLockers => work(order, lockers(order).await?).await,
        }
    })
}

async fn lockers(order: &Order) -> Result<Vec<Arc<Lockrt>>> {
    let connect = || {
        let builder = Locker::builder(&order.address.url);
        match order.contender {
            Contender::NoAck => builder.replica_ack(false).connect(),
            _ => builder.connect(),
        }
    };
    let kind = order.load.kind;
    let mut locker = connect().await?;
    lockrt::init(locker.clone())?;
    let mut locks = Vec::new();
    for task in 0..order.load.tasks {
        if kind == Kind::OwnLocker && task > 0 {
            locker = connect().await?;
        }
        locks.push(Arc::new(Lockrt {
            kind,
            locker: locker.clone(),
        }));
    }
    Ok(locks)
}

async fn share(order: &Order, lock: impl Lock) -> Result<()> {
    let lock = Arc::new(lock);
    work(order, vec![lock; order.load.tasks as usize]).await
}

/// Runs a task for each of `locks`, which stay connected until the history is sent.
async fn work(order: &Order, locks: Vec<Arc<impl Lock>>) -> Result<()> {
    to_parent(&())?;
    let stop: u64 = from_parent()?;

    let load = order.load;
    let tasks = locks
        .iter()
        .zip(order.process * load.tasks..)
        .map(|(lock, task)| {
            let task = tokio::spawn(call_until(stop, Arc::clone(lock), load, task));
            async { task.await? }
        });
    let limit = Duration::from_nanos(stop.saturating_sub(now())) + DRAIN;
    let histories = tokio::time::timeout(limit, try_join_all(tasks))
        .await
        .with_context(|| format!("a call still waited {DRAIN:?} after the end of the run"))??;
    to_parent(&histories.concat())
}

async fn call_until(
    stop: u64,
    lock: Arc<impl Lock>,
    load: Load,
    task: u64,
) -> Result<Vec<Section>> {
    let mut random = fastrand::Rng::with_seed(task);
    let mut history = Vec::new();
    loop {
        let call = Call::draw(&load, task, history.len() as u64, &mut random);
        let asked = now();
        if asked >= stop {
            return Ok(history);
        }
        let span = lock.section(&call).await?;
        history.push(Section {
            names: call.names,
            access: call.access,
            asked,
            span,
        });
    }
}
