//! A process that takes the lock when told to, with one scheme or another.
//!
//! It answers `try` with `busy` or `in`, and `leave` with `out START END` once it has released.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;
use std::{io, thread};

use anyhow::Result;
use checker::{Nanos, now};
use lockrt::{Error, Locker};
use testbed::PATIENCE;

use crate::schemes::{Classic, KEY, Scheme};

#[derive(clap::Args)]
pub(crate) struct Options {
    scheme: Scheme,
    url: String,
    ttl_seconds: u64,
    clock_ahead_seconds: u64,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(options: &Options) -> Result<()> {
    let (sender, orders) = mpsc::channel();
    thread::spawn(move || {
        io::stdin()
            .lines()
            .try_for_each(|line| sender.send(line.is_ok()))
    });
    let mut lock = Lock::connect(options).await?;
    println!("ready");
    while orders.recv().is_ok() {
        let mut span = None;
        let finished = lock.run(body(&orders, &mut span)).await?;
        let Some((start, end)) = span else {
            println!("busy");
            continue;
        };
        if !finished {
            // The lock stopped the body, so the order to leave is still to be read.
            orders.recv()?;
        }
        println!("out {start} {end}");
    }
    Ok(())
}

/// Works until the next order, and keeps in `span` when it first and last ran.
async fn body(orders: &Receiver<bool>, span: &mut Option<(Nanos, Nanos)>) {
    let (_, end) = span.insert((now(), now()));
    println!("in");
    loop {
        let order = orders.try_recv();
        *end = now();
        if order != Err(TryRecvError::Empty) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

enum Lock {
    Classic(Box<Classic>),
    Lockrt(Locker, Duration),
}

impl Lock {
    async fn connect(options: &Options) -> Result<Self> {
        let ttl = Duration::from_secs(options.ttl_seconds);
        if options.scheme == Scheme::Lockrt {
            // A time-out would drop the connection, and with it the command that a schedule delays.
            let builder = Locker::builder(&options.url)
                .timeout(PATIENCE)
                .connect_timeout(PATIENCE);
            return Ok(Self::Lockrt(builder.connect().await?, ttl));
        }
        Ok(Self::Classic(Box::new(Classic {
            scheme: options.scheme,
            connection: redis::Client::open(options.url.as_str())?.get_connection()?,
            token: fastrand::u128(..).to_string(),
            ttl,
            clock_ahead: Duration::from_secs(options.clock_ahead_seconds),
        })))
    }

    /// Runs `body` under the lock if that is free, and tells whether it ran to its end.
    async fn run(&mut self, body: impl Future<Output = ()>) -> Result<bool> {
        match self {
            Self::Classic(lock) => {
                let taken = lock.try_lock()?;
                if taken {
                    body.await;
                    lock.unlock()?;
                }
                Ok(taken)
            }
            Self::Lockrt(locker, ttl) => match locker.lock(KEY).ttl(*ttl).run(body).await {
                Ok(()) => Ok(true),
                Err(Error::Busy { .. } | Error::Lost { .. }) => Ok(false),
                Err(error) => Err(error.into()),
            },
        }
    }
}
