//! A job that every replica schedules and one of them runs.

use std::time::{Duration, SystemTime};

use lockrt::distributed_lock;

use crate::{Shop, db::Db, error::ShopError};

impl Shop {
    /// Writes a sales report at the start of each period, for as long as it is polled.
    pub async fn report_on_schedule(self) {
        let every = self.report_every.get();
        loop {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let period = now.as_secs() / every + 1;
            tokio::time::sleep(Duration::from_secs(period * every) - now).await;
            if let Err(error) = self.locking(report(&self.db, period)).await {
                tracing::warn!(?error, period, "no sales report");
            }
        }
    }
}

/// The job is over in milliseconds, before a replica with a slower clock even starts it.
/// `min_hold` keeps the period's key taken for that latecomer.
#[distributed_lock(key = "report:<period>", min_hold = "1m", on_busy = Ok(()))]
async fn report(db: &Db, period: u64) -> Result<(), ShopError> {
    db.write(move |tx| {
        let insert = "INSERT INTO reports SELECT ?, count(*) FROM sales";
        tx.execute(insert, [period.cast_signed()])?;
        Ok(())
    })
    .await
}
