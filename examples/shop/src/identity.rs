//! Checks an identity with a vendor that bills every call.

use axum::{Json, extract::State};
use lockrt::single_flight;
use serde::{Deserialize, Serialize};

use crate::{Shop, error::ShopError, vendor::Vendor};

#[derive(Deserialize, Serialize)]
pub(crate) struct Person {
    phone: String,
    id_number: String,
    name: String,
}

/// Shared through Redis, so it holds nothing personal.
#[derive(Deserialize, Serialize)]
pub(crate) struct Verdict {
    matches: bool,
    reference: u64,
}

pub(crate) async fn check(
    State(shop): State<Shop>,
    Json(person): Json<Person>,
) -> Result<Json<Verdict>, ShopError> {
    ask(&shop.vendor, &person).await.map(Json)
}

#[single_flight(
    key = "idcheck:<person.phone:hash>:<person.id_number:hash>:<person.name:hash>",
    keep = "5m"
)]
async fn ask(vendor: &Vendor, person: &Person) -> Result<Verdict, ShopError> {
    Ok(vendor.check(person).await?)
}
