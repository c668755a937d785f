//! A fresh server, and contender processes that each reach it through a relay of their own.

use std::env;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use checker::Hold;
use clap::ValueEnum;
use testbed::{Process, Relay, Server, Trap, wait_for, wait_until};

use crate::schemes::{KEY, Scheme};

pub(crate) struct Stage {
    pub(crate) scheme: Scheme,
    pub(crate) server: Server,
}

impl Stage {
    pub(crate) fn new(scheme: Scheme) -> Result<Self> {
        let server = Server::start()?;
        Ok(Self { scheme, server })
    }

    pub(crate) fn contender(&self, ttl: Duration) -> Result<Contender> {
        self.contender_with_clock_ahead(ttl, Duration::ZERO)
    }

    pub(crate) fn contender_with_clock_ahead(
        &self,
        ttl: Duration,
        ahead: Duration,
    ) -> Result<Contender> {
        let link = Relay::start(self.server.port())?;
        let scheme = self.scheme.to_possible_value().context("a hidden scheme")?;
        let process = Process::spawn(
            Command::new(env::current_exe()?)
                .args(["contender", scheme.get_name(), &link.url()])
                .args([ttl, ahead].map(|span| span.as_secs().to_string())),
        )?;
        ensure!(
            process.read_line()? == "ready",
            "the contender did not connect"
        );
        Ok(Contender { process, link })
    }
}

pub(crate) struct Contender {
    pub(crate) process: Process,
    pub(crate) link: Relay,
}

impl Contender {
    pub(crate) fn try_enter(&mut self) -> Result<bool> {
        self.process.send("try")?;
        self.has_entered()
    }

    /// Tries until it is in.
    pub(crate) fn enter(&mut self) -> Result<()> {
        wait_for("the contender enters", || {
            self.try_enter()
                .map(|entered| entered.then_some(()))
                .transpose()
        })?
    }

    pub(crate) fn leave(&mut self) -> Result<Hold> {
        self.process.send("leave")?;
        self.has_left()
    }

    /// Gives `order`, and returns once the relay has caught the request that contains `bait`.
    pub(crate) fn stall(&mut self, order: &str, bait: &str, trap: Trap) -> Result<()> {
        self.link.trap(bait, trap);
        self.process.send(order)?;
        wait_until("the command is sent", || !self.link.trap_is_set())
    }

    /// The answer to a `try`.
    pub(crate) fn has_entered(&self) -> Result<bool> {
        match self.process.read_line()?.as_str() {
            "in" => Ok(true),
            "busy" => Ok(false),
            other => bail!("the contender said {other:?}"),
        }
    }

    /// The answer to a `leave`.
    pub(crate) fn has_left(&self) -> Result<Hold> {
        let line = self.process.read_line()?;
        let ["out", start, end] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("the contender said {line:?}");
        };
        Ok(Hold {
            keys: vec![KEY.into()],
            start: start.parse()?,
            resumed: end.parse()?,
            end: end.parse()?,
            ..Hold::default()
        })
    }
}
