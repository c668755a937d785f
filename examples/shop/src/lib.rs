//! A small shop that runs as several processes on one database.
//!
//! Each feature reads, decides and then writes, so each races unless something keeps the
//! replicas apart:
//!
//! | module | race | cure |
//! | --- | --- | --- |
//! | `orders` | an order is charged twice | a lock that fails fast |
//! | `stock` | more is sold than exists | `wait`, and a fenced write |
//! | `customers` | a row is inserted twice | a lock that fails fast, on a hashed key |
//! | `accounts` | a transfer overwrites another | `keys` |
//! | `revenue` | everyone rebuilds an expired cache entry | `single_flight` |
//! | `identity` | the vendor bills equal requests again | `single_flight` with `keep` |
//! | `reports` | a scheduled job runs on every replica | `min_hold` |

mod accounts;
mod customers;
mod db;
mod error;
mod identity;
mod orders;
mod reports;
mod revenue;
mod stock;
mod vendor;

use std::num::NonZeroU64;
use std::path::PathBuf;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use lockrt::Locker;

pub use crate::db::open_database;
use crate::{db::Db, vendor::Vendor};

/// The settings of one replica.
#[derive(clap::Args)]
pub struct Config {
    /// The SQLite file that all replicas share.
    #[arg(long, default_value = "shop.db")]
    pub database: PathBuf,
    /// The URL of the vendor that charges cards and checks identities.
    #[arg(long)]
    pub vendor: String,
    /// Seconds between sales reports.
    #[arg(long, default_value = "60")]
    pub report_every: NonZeroU64,
    /// Make the locks exclude nobody, to see what they prevent.
    #[arg(long)]
    pub no_locks: bool,
}

/// One replica. It takes its locks from the locker given to [`lockrt::init`].
#[derive(Clone)]
pub struct Shop {
    db: Db,
    vendor: Vendor,
    report_every: NonZeroU64,
    no_locks: bool,
}

impl Shop {
    /// Opens the database, and creates it if it is missing.
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        Ok(Self {
            db: Db::open(&config.database)?,
            vendor: Vendor::new(&config.vendor)?,
            report_every: config.report_every,
            no_locks: config.no_locks,
        })
    }

    /// The HTTP interface.
    pub fn router(&self) -> Router {
        Router::new()
            .route("/orders/{id}/pay", post(orders::pay))
            .route("/items/{item}/buy", post(stock::buy))
            .route("/customers", put(customers::save))
            .route("/transfers", post(accounts::transfer))
            .route("/revenue", get(revenue::show))
            .route("/identity-checks", post(identity::check))
            .layer(middleware::from_fn_with_state(self.clone(), finish))
            .with_state(self.clone())
    }

    /// With `--no-locks`, gives `work` a locker of its own, whose locks nobody else can see.
    async fn locking<T>(&self, work: impl Future<Output = T>) -> T {
        if self.no_locks {
            Locker::in_memory().scope(work).await
        } else {
            work.await
        }
    }
}

/// Runs each request as a task. The server drops a handler whose client hangs up, which would
/// free the lock between charging a card and recording the charge.
async fn finish(State(shop): State<Shop>, request: Request, next: Next) -> Response {
    tokio::spawn(async move { shop.locking(next.run(request)).await })
        .await
        .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
