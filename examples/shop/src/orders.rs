//! Pays an order once.

use axum::extract::{Path, State};
use lockrt::distributed_lock;

use crate::{Shop, error::ShopError};

/// A caller that arrives during the payment gets 409; a later one finds the order paid.
#[distributed_lock(key = "order:<id>", ttl = "10s")]
pub(crate) async fn pay(
    State(shop): State<Shop>,
    Path(id): Path<i64>,
) -> Result<&'static str, ShopError> {
    let (cents, paid) = shop
        .db
        .read(move |db| {
            let order = "SELECT cents, paid FROM orders WHERE id = ?";
            db.query_row(order, [id], |row| row.try_into())
        })
        .await?;
    if paid {
        return Ok("already paid");
    }

    // No lock covers a crash between this call and the commit. The order's id goes along so
    // that a vendor can recognise the repeat.
    let receipt = shop.vendor.charge(id, cents).await?;
    shop.db
        .write(move |tx| {
            tx.execute("INSERT INTO charges VALUES (?, ?)", [id, receipt])?;
            tx.execute("UPDATE orders SET paid = 1 WHERE id = ?", [id])?;
            Ok("paid")
        })
        .await
}
