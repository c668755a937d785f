//! The fenced store: a server of its own, which no fault touches.

use anyhow::{Result, bail};
use checker::{Nanos, Write};
use redis::{Connection, Script};
use testbed::Server;

pub(crate) struct Store {
    connection: Connection,
    write: Script,
}

impl Store {
    pub(crate) fn connect(url: &str) -> Result<Self> {
        Ok(Self {
            connection: redis::Client::open(url)?.get_connection()?,
            write: Script::new(include_str!("store.lua")),
        })
    }

    /// Blocks, so that a worker that thaws sends its write before lockrt can stop the body.
    pub(crate) fn write(&mut self, key: &str, token: u64, hold_start: Nanos) -> Result<()> {
        let mut write = self.write.key(key);
        Ok(write
            .arg(token)
            .arg(hold_start)
            .invoke(&mut self.connection)?)
    }
}

/// Every write that `server` has seen, in order.
pub(crate) fn log(server: &Server) -> Result<Vec<String>> {
    server.command(&["LRANGE", "log", "0", "-1"])
}

pub(crate) fn parse(entry: &str) -> Result<Write> {
    let [outcome, key, token, hold_start] = entry.split(' ').collect::<Vec<_>>()[..] else {
        bail!("bad entry in the store's log: {entry:?}");
    };
    Ok(Write {
        key: key.into(),
        token: token.parse()?,
        hold_start: hold_start.parse()?,
        accepted: outcome == "accepted",
    })
}
