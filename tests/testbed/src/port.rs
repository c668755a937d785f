//! Loopback ports that stay ours while nothing listens on them.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the range of outgoing connections, even with the cluster bus's offset added.
const CANDIDATES: Range<u16> = 10_000..20_000;
pub(crate) const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// A free loopback TCP port that no other test bed, in any process, takes while this value lives.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number marks the reservation, also across a server's restart.
    _marker: UdpSocket,
}

impl Port {
    /// Reserves a port whose cluster bus port is free too.
    pub fn reserve() -> Result<Self> {
        (0..1000)
            .find_map(|_| Self::try_reserve(fastrand::u16(CANDIDATES)))
            .context("no free loopback port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let marker = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        for port in [number, number + CLUSTER_BUS_OFFSET] {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        }
        Some(Self {
            number,
            _marker: marker,
        })
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}

pub(crate) fn address(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

pub(crate) fn url(port: u16) -> String {
    format!("redis://{}", address(port))
}
