//! A server that is asked a question now and then, over a connection that is opened on demand.

use std::sync::Mutex;

use redis::FromRedisValue;
use tokio::sync::oneshot;

use super::Context;
use super::address::Address;
use super::dial::{Account, Connection, DialError};
use crate::engine::locked;

pub(crate) struct Peer {
    pub(crate) address: Address,
    account: Account,
    idle: Mutex<Option<Connection>>,
}

impl Peer {
    pub(crate) fn new(address: Address, account: Account) -> Self {
        Self {
            address,
            account,
            idle: Mutex::new(None),
        }
    }

    pub(crate) async fn ask<T: FromRedisValue>(
        &self,
        context: &Context,
        command: &redis::Cmd,
    ) -> Result<T, DialError> {
        let idle = locked(&self.idle).take();
        let still_open = |mut idle: Connection| {
            (idle.closed.try_recv() == Err(oneshot::error::TryRecvError::Empty)).then_some(idle)
        };
        let mut connection = match idle.and_then(still_open) {
            Some(connection) => connection,
            None => context.connect(&self.address, &self.account).await?,
        };
        let answer = command
            .query_async(&mut connection.commands)
            .await
            .map_err(|error| context.settings.dialer.first_failure(&self.address, &error))?;
        *locked(&self.idle) = Some(connection);
        Ok(answer)
    }
}
