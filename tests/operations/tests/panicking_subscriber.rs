//! A log subscriber can panic, as `fmt` does when its output is a closed pipe. This test has a
//! process to itself, because the driver's thread logs to the global subscriber.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use lockrt::Locker;
use testbed::{PATIENCE, Server};
use tokio::time::timeout;

static PANICS: AtomicUsize = AtomicUsize::new(0);

fn broken_output() -> std::io::Sink {
    PANICS.fetch_add(1, SeqCst);
    panic!("the log's output is broken");
}

#[tokio::test]
async fn a_panicking_subscriber_does_not_stop_the_locker() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(broken_output).init();
    let server = Server::start()?;
    let locker = Locker::builder(server.url()).connect_lazy()?;
    let lock = || {
        locker
            .lock("key")
            .ttl(Duration::from_secs(300))
            .wait(PATIENCE)
    };

    let guard = lock().acquire().await?;
    server.restart_empty()?;
    timeout(PATIENCE, guard.lost()).await?;
    drop(guard);
    lock().run(async {}).await?;
    timeout(PATIENCE, locker.shutdown()).await?;
    assert!(
        PANICS.load(SeqCst) >= 2,
        "the reconnect and the loss are logged"
    );
    Ok(())
}
