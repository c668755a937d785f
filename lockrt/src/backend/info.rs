//! The parts of a server's `INFO` that matter to locks.

use super::address::Address;

/// Empty where `INFO` is denied.
#[derive(Default)]
pub(crate) struct Info(pub(crate) String);

pub(crate) struct Replica {
    pub(crate) address: Address,
    /// Seconds since its last acknowledgement, which it sends every second.
    pub(crate) lag: u64,
    /// It has acknowledged nothing yet, as while it loads its first copy of the data.
    pub(crate) is_new: bool,
}

impl Info {
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    pub(crate) fn is_replica(&self) -> bool {
        matches!(self.get("role"), Some("slave" | "replica"))
    }

    /// The replication id, which a primary's copies share.
    pub(crate) fn lineage(&self) -> Option<&str> {
        self.get("master_replid")
    }

    /// `standalone`, `sentinel` or `cluster`.
    pub(crate) fn mode(&self) -> Option<&str> {
        self.get("redis_mode").or_else(|| self.get("server_mode"))
    }

    /// The eviction policy, if it can drop a lock.
    pub(crate) fn evicting_policy(&self) -> Option<&str> {
        let limited = self.get("maxmemory") != Some("0");
        self.get("maxmemory_policy")
            .filter(|&policy| limited && policy != "noeviction")
    }

    /// `None` if the server does not tell.
    pub(crate) fn online_replicas(&self) -> Option<Vec<Replica>> {
        self.get("role")?;
        let replica = |line: &str| {
            let (_, fields) = line.strip_prefix("slave")?.split_once(':')?;
            let field = |name| {
                fields
                    .split(',')
                    .find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
            };
            let address = Address::tcp(field("ip")?, field("port")?.parse().ok()?);
            let lag = field("lag").and_then(|lag| lag.parse().ok()).unwrap_or(0);
            let is_new =
                field("offset") == Some("0") && self.get("master_repl_offset") != Some("0");
            (field("state")? == "online").then_some(Replica {
                address,
                lag,
                is_new,
            })
        };
        Some(self.0.lines().filter_map(replica).collect())
    }
}
