//! Moves store credit between two accounts.

use axum::{Json, extract::State};
use lockrt::distributed_lock;
use serde::Deserialize;

use crate::{Shop, error::ShopError};

#[derive(Deserialize)]
pub(crate) struct Transfer {
    from: i64,
    to: i64,
    cents: u32,
}

/// Takes both accounts or neither, so transfers in opposite directions cannot deadlock.
#[distributed_lock(keys = ["account:<from>", "account:<to>"], wait = "30s")]
pub(crate) async fn transfer(
    State(shop): State<Shop>,
    Json(Transfer { from, to, cents }): Json<Transfer>,
) -> Result<&'static str, ShopError> {
    if from == to {
        return Err(ShopError::Refused("the accounts must differ"));
    }
    let cents = i64::from(cents);
    let source = balance(&shop, from).await?;
    let target = balance(&shop, to).await?;
    if source < cents {
        return Err(ShopError::Refused("not enough credit"));
    }

    shop.db
        .write(move |tx| {
            let update = "UPDATE accounts SET cents = ?2 WHERE id = ?1";
            tx.execute(update, [from, source - cents])?;
            tx.execute(update, [to, target + cents])?;
            tx.execute("INSERT INTO transfers VALUES (?, ?, ?)", [from, to, cents])?;
            Ok("transferred")
        })
        .await
}

async fn balance(shop: &Shop, account: i64) -> Result<i64, ShopError> {
    let query = "SELECT cents FROM accounts WHERE id = ?";
    shop.db
        .read(move |db| db.query_row(query, [account], |row| row.get(0)))
        .await
}
