//! Serves a cached figure, and rebuilds it with one query when it expires under load.

use axum::{Json, extract::State};
use lockrt::single_flight;
use rusqlite::OptionalExtension;

use crate::{Shop, db::Db, error::ShopError};

pub(crate) async fn show(State(shop): State<Shop>) -> Result<Json<i64>, ShopError> {
    match cached(&shop.db).await? {
        Some(cents) => Ok(Json(cents)),
        None => rebuild(&shop.db).await.map(Json),
    }
}

#[single_flight(key = "revenue")]
async fn rebuild(db: &Db) -> Result<i64, ShopError> {
    // A caller can miss the cache during one rebuild and get here after its end.
    if let Some(cents) = cached(db).await? {
        return Ok(cents);
    }
    db.write(|tx| {
        let sum = "SELECT coalesce(sum(cents), 0) FROM orders WHERE paid";
        let cents = tx.query_row(sum, [], |row| row.get(0))?;
        tx.execute("INSERT INTO slow_queries VALUES ('revenue')", [])?;
        let store = "REPLACE INTO cache VALUES ('revenue', ?, unixepoch() + 300)";
        tx.execute(store, [cents])?;
        Ok(cents)
    })
    .await
}

async fn cached(db: &Db) -> Result<Option<i64>, ShopError> {
    let fresh = "SELECT value FROM cache WHERE name = 'revenue' AND expires > unixepoch()";
    db.read(|db| db.query_row(fresh, [], |row| row.get(0)).optional())
        .await
}
