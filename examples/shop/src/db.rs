//! SQLite behind an async interface.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::error::ShopError;

/// SQLite answers in microseconds. This stands in for the way to a database server.
const ROUND_TRIP: Duration = Duration::from_millis(2);

/// Opens the shop's database, and creates the tables that are missing.
pub fn open_database(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(30))?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")?;
    connection.execute_batch(include_str!("schema.sql"))?;
    Ok(connection)
}

#[derive(Clone)]
pub(crate) struct Db(Arc<Mutex<Connection>>);

impl Db {
    pub(crate) fn open(path: &Path) -> anyhow::Result<Self> {
        let connection =
            open_database(path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, ShopError> {
        self.call(|connection| Ok(query(connection)?)).await
    }

    /// Commits before it returns, so the next holder of the caller's lock reads the change.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Transaction) -> Result<T, ShopError> + Send + 'static,
    ) -> Result<T, ShopError> {
        self.call(|connection| {
            let tx = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = change(&tx)?;
            tx.commit()?;
            Ok(value)
        })
        .await
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, ShopError> + Send + 'static,
    ) -> Result<T, ShopError> {
        tokio::time::sleep(ROUND_TRIP).await;
        let shared = Arc::clone(&self.0);
        tokio::task::spawn_blocking(move || {
            // A panic rolls its transaction back, which leaves the connection usable.
            work(&mut shared.lock().unwrap_or_else(PoisonError::into_inner))
        })
        .await
        .map_err(|error| ShopError::Internal(error.into()))?
    }
}
