//! The servers that a workload runs on, and readings of what they spend.

use std::any::Any;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use redis::{AsyncConnectionConfig, InfoDict, aio::MultiplexedConnection};
use serde::{Deserialize, Serialize};
use testbed::{Cluster, Direction, Links, Node, Quorum, Replicated, Sentinel};

use crate::contenders::client;
use crate::workload::Topology;

const FAR_EACH_WAY: Duration = Duration::from_micros(500);

pub struct Stage {
    pub topology: Topology,
    pub address: Address,
    /// One for each data server, primaries first.
    meters: Vec<Meter>,
    _servers: Box<dyn Any>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    /// What lockrt connects to.
    pub url: String,
    /// What the peers connect to.
    pub primaries: Vec<String>,
}

impl Stage {
    pub async fn start(topology: Topology) -> Result<Self> {
        // The test bed's deployments share no trait, only these methods.
        macro_rules! stage {
            ($servers:expr) => {{
                let servers = $servers;
                let (address, meters) = survey(servers.url(), servers.nodes()).await?;
                Self {
                    topology,
                    address,
                    meters,
                    _servers: Box::new(servers),
                }
            }};
        }
        Ok(match topology {
            Topology::Near => stage!(Replicated::start(0, Links::Direct)?),
            Topology::Far => {
                let server = Replicated::start(0, Links::Relayed)?;
                server
                    .primary()
                    .relay()
                    .delay(Direction::Both, FAR_EACH_WAY);
                stage!(server)
            }
            Topology::Replicated => stage!(Replicated::start(1, Links::Direct)?),
            Topology::Sentinel => stage!(Sentinel::start(3, 1, Links::Direct)?),
            Topology::Cluster => stage!(Cluster::start(3, 0, Links::Direct)?),
            Topology::Quorum => stage!(Quorum::start(3, Links::Direct)?),
        })
    }

    /// Removes what the last run left, whose expiry would be charged to the next.
    pub async fn flush(&self) -> Result<()> {
        for primary in &self.meters[..self.address.primaries.len()] {
            primary.query::<()>(&["FLUSHALL"]).await?;
        }
        Ok(())
    }

    /// The sum over all data servers.
    pub async fn usage(&self) -> Result<Usage> {
        let mut total = Usage::default();
        for meter in &self.meters {
            total = total.combine(meter.usage().await?, |sum, more| sum + more);
        }
        Ok(total)
    }
}

async fn survey(url: String, nodes: &[Node]) -> Result<(Address, Vec<Meter>)> {
    let (primaries, replicas): (Vec<&Node>, Vec<&Node>) =
        nodes.iter().partition(|node| node.is_primary());
    let mut meters = Vec::new();
    for node in primaries.iter().chain(&replicas) {
        meters.push(Meter::connect(&node.url()).await?);
    }
    let primaries = primaries.into_iter().map(Node::public_url).collect();
    Ok((Address { url, primaries }, meters))
}

/// A sentence on the server, the machine and the measured round trips, to stand above the tables.
pub async fn describe() -> Result<String> {
    let stage = Stage::start(Topology::Far).await?;
    let direct = &stage.meters[0];
    let info: InfoDict = direct.query(&["INFO", "server"]).await?;
    let server = match info.get::<String>("valkey_version") {
        Some(version) => format!("Valkey {version}"),
        None => format!(
            "Redis {}",
            info.get::<String>("redis_version").unwrap_or_default()
        ),
    };
    Ok(format!(
        "{server}, {} cores ({}, {}). A round trip takes {:.0?}, or {:.2?} when \"far\".",
        std::thread::available_parallelism()?,
        std::env::consts::OS,
        std::env::consts::ARCH,
        direct.round_trip().await?,
        Meter::connect(&stage.address.url)
            .await?
            .round_trip()
            .await?,
    ))
}

/// A direct connection to one server, for readings.
pub struct Meter(MultiplexedConnection);

/// A server's running totals.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// In seconds, user and system.
    pub cpu: f64,
    pub reads: f64,
    pub commands: f64,
}

impl Meter {
    pub async fn connect(url: &str) -> Result<Self> {
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(testbed::PATIENCE));
        Ok(Self(
            client(url)?
                .get_multiplexed_async_connection_with_config(&config)
                .await?,
        ))
    }

    pub async fn usage(&self) -> Result<Usage> {
        let info: InfoDict = self.query(&["INFO"]).await?;
        let field = |name: &str| {
            info.get::<f64>(name)
                .with_context(|| format!("INFO has no {name}"))
        };
        Ok(Usage {
            cpu: field("used_cpu_user")? + field("used_cpu_sys")?,
            reads: field("total_reads_processed")?,
            commands: field("total_commands_processed")?,
        })
    }

    pub async fn keys(&self) -> Result<u64> {
        self.query(&["DBSIZE"]).await
    }

    /// The median of a hundred pings.
    async fn round_trip(&self) -> Result<Duration> {
        let mut times = [Duration::ZERO; 100];
        for time in &mut times {
            let sent = Instant::now();
            self.query::<()>(&["PING"]).await?;
            *time = sent.elapsed();
        }
        times.sort();
        Ok(times[times.len() / 2])
    }

    async fn query<T: redis::FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        Ok(redis::Cmd::new()
            .arg(words)
            .query_async(&mut self.0.clone())
            .await?)
    }
}

impl Usage {
    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, |later, earlier| later - earlier)
    }

    fn combine(self, other: Self, with: fn(f64, f64) -> f64) -> Self {
        Self {
            cpu: with(self.cpu, other.cpu),
            reads: with(self.reads, other.reads),
            commands: with(self.commands, other.commands),
        }
    }
}
