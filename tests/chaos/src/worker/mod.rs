//! A worker process: tasks that call locked functions until its input closes.

mod calls;
mod witness;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{io, thread};

use anyhow::Result;
use fastrand::Rng;
use lockrt::{Error, Locker};
use tokio::sync::oneshot;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::sleep;

pub(crate) use self::calls::{Kind, LONG_KEY};
use crate::deployment::Topology;
use crate::journal;
use crate::store::Store;

/// Asks a worker to stop before its next fenced write, say so, and wait for another line.
pub(crate) const STALL: &str = "stall";

#[derive(clap::Args)]
pub(crate) struct Options {
    topology: Topology,
    url: String,
    store_url: String,
    journal: PathBuf,
    seed: u64,
}

/// What a worker's tasks share.
struct Worker {
    journal: journal::Writer,
    store: RefCell<Store>,
    orders: Receiver<String>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(options: Options) -> Result<()> {
    let (sender, orders) = mpsc::channel();
    let (input_open, input_closed) = oneshot::channel::<()>();
    thread::spawn(move || {
        let mut lines = io::stdin().lines().map_while(Result::ok);
        let _ = lines.try_for_each(|line| sender.send(line));
        drop(input_open);
    });
    let worker = Rc::new(Worker {
        journal: journal::Writer::open(&options.journal)?,
        store: Store::connect(&options.store_url)?.into(),
        orders,
    });
    let locker = Locker::builder(&options.url).connect_lazy()?;
    lockrt::init(locker.clone())?;

    let mut rng = Rng::with_seed(options.seed);
    let work = async {
        let mut tasks = JoinSet::new();
        for kind in Kind::on(options.topology) {
            for _ in 0..kind.tasks {
                let task = keep_calling(worker.clone(), kind, rng.fork());
                tasks.spawn_local(witness::note_wakeups(task));
            }
        }
        tokio::select! {
            _ = input_closed => tasks.shutdown().await,
            Some(panicked) = tasks.join_next() => panicked?,
        }
        anyhow::Ok(())
    };
    LocalSet::new().run_until(work).await?;
    locker.shutdown().await;
    Ok(())
}

async fn keep_calling(worker: Rc<Worker>, kind: &'static Kind, mut rng: Rng) {
    loop {
        let call = calls::Call::new(&worker, kind, rng.fork());
        if let Err(error) = (kind.call)(call).await {
            match error.downcast_ref() {
                Some(Error::Busy { .. } | Error::Lost { .. } | Error::Unavailable { .. }) => {}
                _ => worker.journal.error(&format!("{}: {error:#}", kind.name)),
            }
        }
        // Tasks wake together on multiples of the pause, which makes contention at little cost.
        let pause = kind.pause_ms * checker::MILLI;
        sleep(Duration::from_nanos(pause - checker::now() % pause)).await;
    }
}
