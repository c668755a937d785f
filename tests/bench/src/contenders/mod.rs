//! The locks that are measured, behind one trait.

pub mod crates;
pub mod hand_written;
pub mod ours;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use redis::{Client, IntoConnectionInfo, io::tcp::TcpSettings};
use serde::{Deserialize, Serialize};

use crate::call::{Call, Span};
use crate::workload::{Kind, Load};

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Contender {
    /// lockrt with its defaults
    Lockrt,
    /// The rslock crate, retrying within 10 ms
    Rslock,
    /// The rlock crate, retrying every 10 ms, without renewal
    Rlock,
    /// The distkit crate, retrying every 10 ms
    Distkit,
    /// SET NX PX and a Lua release, retrying every millisecond
    HandWritten,
    /// The same, but woken by a message on release, with one contender per process
    Notify,
    /// lockrt's plain lock, where no peer has the feature
    PlainLock,
    /// lockrt with replica acknowledgement turned off
    NoAck,
    /// lockrt with a tenth of the lockers
    FewerLockers,
}

pub trait Lock: Send + Sync + 'static {
    /// Waits for the lock, runs the body, and returns once the release is confirmed.
    fn section(&self, call: &Call) -> impl Future<Output = Result<Span>> + Send;
}

impl Contender {
    /// The load that this contender runs in a row of `load`.
    pub fn adapt(self, load: Load) -> Load {
        match self {
            Self::PlainLock => Load {
                kind: Kind::Plain,
                ..load
            },
            Self::FewerLockers => Load {
                tasks: load.tasks / 10,
                ..load
            },
            _ => load,
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// redis-rs leaves Nagle's algorithm on, which would slow every peer.
fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

pub fn client(url: &str) -> Result<Client> {
    Ok(Client::open(
        url.into_connection_info()?.set_tcp_settings(no_delay()),
    )?)
}

/// Room for a request from every task; redis-rs's default would make most of 256 tasks queue.
const PIPELINE_BUFFER: usize = 1024;
