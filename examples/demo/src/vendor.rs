//! The outside service: it charges cards, and bills the shop for every identity check.

use std::future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use axum::extract::State;
use axum::{Json, Router, routing::post};
use serde_json::{Value, json};
use tokio::{sync::Notify, time::sleep};

#[derive(Default)]
pub(crate) struct Vendor {
    charges: AtomicI64,
    billed_checks: AtomicI64,
    stall: AtomicBool,
    stalled: Notify,
}

impl Vendor {
    pub(crate) fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/charges", post(charge))
            .route("/identity-checks", post(check))
            .with_state(Arc::clone(self))
    }

    pub(crate) fn billed_checks(&self) -> i64 {
        self.billed_checks.load(SeqCst)
    }

    /// Leaves the next charge unanswered and unmade. The future ends when it has arrived.
    pub(crate) fn stall_next_charge(&self) -> impl Future<Output = ()> {
        self.stall.store(true, SeqCst);
        self.stalled.notified()
    }
}

async fn charge(State(vendor): State<Arc<Vendor>>, _charge: Json<Value>) -> Json<i64> {
    if vendor.stall.swap(false, SeqCst) {
        vendor.stalled.notify_one();
        future::pending::<()>().await;
    }
    sleep(Duration::from_millis(20)).await;
    Json(vendor.charges.fetch_add(1, SeqCst) + 1)
}

async fn check(State(vendor): State<Arc<Vendor>>, Json(person): Json<Value>) -> Json<Value> {
    let reference = vendor.billed_checks.fetch_add(1, SeqCst) + 1;
    sleep(Duration::from_millis(100)).await;
    Json(json!({ "matches": person["name"] != "", "reference": reference }))
}
