//! Checks that a server is fit to hold locks: once on connecting, and then with every heartbeat.

use std::time::Duration;

use redis::Value;
use redis::aio::MultiplexedConnection;
use tokio::time::sleep;

use super::address::Address;
use super::dial::{failure_of, is_denial};
use super::info::Info;
use super::link::{Link, Standing};
use super::replicas::Replicas;
use super::wire;
use crate::op::{Failure, FailureKind};

pub(super) const HEARTBEAT: Duration = Duration::from_millis(500);
/// A locker that holds nothing skips all but one in this many heartbeats.
const IDLE_HEARTBEATS: u32 = 4;

impl Link {
    /// Checks that locks can be released here before any is taken, which also loads the script.
    pub(super) async fn greet(
        &self,
        address: &Address,
        commands: &mut MultiplexedConnection,
    ) -> Result<Info, Failure> {
        let mut greeting = redis::pipe();
        greeting
            .cmd("INFO")
            .cmd("EVAL")
            .arg(wire::LOCK.source)
            .arg(0)
            .cmd("EVALSHA")
            .arg(wire::LOCK.script.get_hash())
            .arg(0)
            .cmd("PEXPIRE")
            .arg(format!("{}lockrt:probe", self.context.settings.prefix))
            .arg(1);
        let answers = commands
            .send_packed_commands(&greeting, 0, greeting.len())
            .await;
        let mut answers = answers
            .map_err(|error| self.context.settings.dialer.first_failure(address, &error))?
            .into_iter()
            .map(Value::extract_error);
        let info = match answers.next() {
            Some(Ok(value)) => Info(redis::from_redis_value(value).unwrap_or_default()),
            Some(Err(error)) if !is_denial(&error) => return Err(failure_of(address, &error)),
            _ => Info::default(),
        };
        self.authority.vet(address, &info)?;
        ensure_primary(address, &info)?;
        // A cluster node that has just started refuses every key for a while. Until that is over,
        // holders cannot find out what it has lost, so their time to do so must not start.
        if let Some(Err(error)) = answers.next_back()
            && error.code() == Some("CLUSTERDOWN")
            && !error.to_string().contains("slot not served")
        {
            return Err(failure_of(address, &error));
        }
        for error in answers.filter_map(Result::err) {
            let cause = match error.code() {
                Some("NOAUTH") => "wants authentication; put the password in the URL",
                _ if is_denial(&error) => {
                    "denies scripts, which every release needs; allow +eval +evalsha"
                }
                // Some hosted servers refuse a script without keys, and no other.
                Some("ERR" | "NOSCRIPT") => continue,
                _ => return Err(failure_of(address, &error)),
            };
            return Err(FailureKind::Config.because(format!("{address} {cause}")));
        }
        Ok(info)
    }

    pub(super) async fn keep_alive(
        &self,
        address: &Address,
        mut commands: MultiplexedConnection,
    ) -> Failure {
        loop {
            sleep(HEARTBEAT * IDLE_HEARTBEATS).await;
            if let Err(failure) = ping(address, &mut commands).await {
                return failure;
            }
        }
    }

    /// Finds out in time that the server has died, been demoted, or gained or lost a replica.
    pub(super) async fn watch_server(
        &self,
        address: &Address,
        mut connections: [MultiplexedConnection; 2],
        has_info: bool,
        replicas: &mut Replicas,
    ) -> Failure {
        let mut beat = 0;
        loop {
            sleep(HEARTBEAT).await;
            beat = (beat + 1) % IDLE_HEARTBEATS;
            if beat != 0
                && replicas.required() == 0
                && !self.context.engine.step(|machine| machine.holds_any())
            {
                continue;
            }
            let checked = async {
                let (mut info, [_, commands]) = (Info::default(), &mut connections);
                if has_info {
                    let answer = redis::cmd("INFO")
                        .arg("replication")
                        .query_async(commands)
                        .await;
                    info.0 = answer.map_err(|error| failure_of(address, &error))?;
                    ensure_primary(address, &info)?;
                } else {
                    ping(address, commands).await?;
                }
                if self.context.settings.replica_ack {
                    replicas
                        .on_heartbeat(self, address, &info, &mut connections)
                        .await?;
                }
                Ok(())
            };
            if let Err(failure) = checked.await {
                return failure;
            }
            self.standing.send_modify(|standing| {
                if let Standing::Up {
                    replicas: required, ..
                } = standing
                {
                    *required = replicas.required();
                }
            });
        }
    }

    pub(super) async fn watch_authority(&self, address: &Address) -> Failure {
        loop {
            sleep(HEARTBEAT).await;
            match self.authority.locate(&self.context).await {
                Ok(primary) if primary != *address => {
                    return FailureKind::Down
                        .because(format!("the primary has moved to {primary}"));
                }
                _ => {}
            }
        }
    }
}

/// A denial is an answer too.
async fn ping(address: &Address, commands: &mut MultiplexedConnection) -> Result<(), Failure> {
    match redis::cmd("PING").exec_async(commands).await {
        Err(error) if error.code().is_none_or(|code| code == "NOAUTH") => {
            Err(failure_of(address, &error))
        }
        _ => Ok(()),
    }
}

fn ensure_primary(address: &Address, info: &Info) -> Result<(), Failure> {
    if info.is_replica() {
        return Err(FailureKind::Down.because(format!(
            "{address} is a read-only replica, and locks need the primary"
        )));
    }
    Ok(())
}

/// Where `INFO` is denied, this is the only sign of a demotion. Redis 6.2 wraps a script's error.
pub(super) fn is_read_only(answer: &Value) -> bool {
    matches!(answer, Value::ServerError(error) if error.code() == "READONLY"
        || error.details().is_some_and(|details| details.contains("-READONLY")))
}
