//! What becomes of a locked axum handler whose client hangs up, and how to let it finish.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::post};
use lockrt::{Error, Locker, distributed_lock};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{Duration, timeout};

const PATIENCE: Duration = Duration::from_secs(60);

struct Bank {
    locks: Locker,
    charging: Notify,
    approved: Notify,
    recorded: Notify,
    request_dropped: Notify,
}

#[distributed_lock(key = "order:1", locker = bank.locks)]
async fn pay(State(bank): State<Arc<Bank>>) -> Result<(), Error> {
    bank.charging.notify_one();
    bank.approved.notified().await;
    bank.recorded.notify_one();
    Ok(())
}

/// The cure: a spawned task goes on when the future that awaits it is dropped.
async fn finish(request: Request, next: Next) -> Response {
    tokio::spawn(next.run(request))
        .await
        .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

#[tokio::test]
async fn a_disconnect_stops_the_handler_and_frees_the_lock() {
    let bank = hang_up_during(Router::new().route("/", post(pay))).await;

    let lock = bank.locks.lock("order:1").wait(PATIENCE);
    assert!(lock.acquire().await.is_ok(), "the handler still holds it");
}

#[tokio::test]
async fn a_spawned_handler_keeps_the_lock_and_finishes() {
    let app = Router::new().route("/", post(pay));
    let bank = hang_up_during(app.layer(middleware::from_fn(finish))).await;

    let attempt = bank.locks.lock("order:1").acquire().await;
    assert!(matches!(attempt, Err(Error::Busy { .. })));
    bank.approved.notify_one();
    timeout(PATIENCE, bank.recorded.notified()).await.unwrap();
}

/// Starts a payment, closes the connection, and returns once the server has reacted.
async fn hang_up_during(app: Router<Arc<Bank>>) -> Arc<Bank> {
    let bank = Arc::new(Bank {
        locks: Locker::in_memory(),
        charging: Notify::new(),
        approved: Notify::new(),
        recorded: Notify::new(),
        request_dropped: Notify::new(),
    });
    let app = app
        .layer(middleware::from_fn_with_state(bank.clone(), watch))
        .with_state(bank.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());

    let mut client = TcpStream::connect(address).await.unwrap();
    let request = b"POST / HTTP/1.1\r\nhost: test\r\n\r\n";
    client.write_all(request).await.unwrap();
    timeout(PATIENCE, bank.charging.notified()).await.unwrap();
    drop(client);
    let dropped = bank.request_dropped.notified();
    timeout(PATIENCE, dropped).await.unwrap();
    bank
}

async fn watch(State(bank): State<Arc<Bank>>, request: Request, next: Next) -> Response {
    struct Watch(Arc<Bank>);
    impl Drop for Watch {
        fn drop(&mut self) {
            self.0.request_dropped.notify_one();
        }
    }
    let _watch = Watch(bank);
    next.run(request).await
}
