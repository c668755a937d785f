//! Sells limited stock without overselling.

use axum::extract::{Path, State};
use lockrt::distributed_lock;
use rusqlite::Connection;

use crate::{Shop, error::ShopError};

/// Buyers queue for the item, first come first served.
#[distributed_lock(key = "stock:<item>", wait = "30s", lease = lease)]
pub(crate) async fn buy(
    State(shop): State<Shop>,
    Path(item): Path<String>,
) -> Result<&'static str, ShopError> {
    let wanted = item.clone();
    let remaining: i64 = shop
        .db
        .read(|db| {
            let stock = "SELECT remaining FROM stock WHERE item = ?";
            db.query_row(stock, [wanted], |row| row.get(0))
        })
        .await?;
    if remaining == 0 {
        return Err(ShopError::Refused("sold out"));
    }

    let fence = lease.fence().await?.cast_signed();
    shop.db
        .write(move |tx| record_sale(tx, &item, remaining - 1, fence))
        .await?;
    Ok("sold")
}

/// A write that is already on its way cannot be cancelled when the lock is lost. The fencing
/// token lets the database refuse it once a later holder has written.
fn record_sale(db: &Connection, item: &str, remaining: i64, fence: i64) -> Result<(), ShopError> {
    let update = "UPDATE stock SET remaining = ?2, fence = ?3 WHERE item = ?1 AND fence <= ?3";
    if db.execute(update, (item, remaining, fence))? == 0 {
        return Err(ShopError::Overtaken);
    }
    db.execute("INSERT INTO sales VALUES (?)", [item])?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_from_an_earlier_holder_is_refused() {
        let db = crate::open_database(":memory:".as_ref()).unwrap();
        db.execute_batch("INSERT INTO stock (item, remaining) VALUES ('lamp', 5)")
            .unwrap();

        record_sale(&db, "lamp", 4, 11).unwrap();
        record_sale(&db, "lamp", 3, 12).unwrap();
        let late = record_sale(&db, "lamp", 4, 10);

        assert!(matches!(late, Err(ShopError::Overtaken)));
        let totals = "SELECT remaining, (SELECT count(*) FROM sales) FROM stock";
        assert_eq!(db.query_row(totals, [], |row| row.try_into()), Ok((3, 2)));
    }
}
