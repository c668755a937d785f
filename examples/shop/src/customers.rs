//! Queries, then inserts or updates, without making a second row.

use axum::extract::State;
use axum::{Json, http::StatusCode};
use lockrt::distributed_lock;
use serde::Deserialize;

use crate::{Shop, error::ShopError};

#[derive(Deserialize)]
pub(crate) struct Customer {
    email: String,
    name: String,
}

/// A caller that finds the same customer being saved gets 409.
#[distributed_lock(key = "customer:<customer.email:hash>")]
pub(crate) async fn save(
    State(shop): State<Shop>,
    Json(customer): Json<Customer>,
) -> Result<StatusCode, ShopError> {
    let email = customer.email.clone();
    let known = shop
        .db
        .read(|db| {
            db.prepare("SELECT 1 FROM customers WHERE email = ?")?
                .exists([email])
        })
        .await?;

    let (statement, status) = if known {
        let update = "UPDATE customers SET name = ?2 WHERE email = ?1";
        (update, StatusCode::OK)
    } else {
        ("INSERT INTO customers VALUES (?1, ?2)", StatusCode::CREATED)
    };
    shop.db
        .write(move |tx| {
            tx.execute(statement, [customer.email, customer.name])?;
            Ok(status)
        })
        .await
}
