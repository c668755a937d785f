use std::future::pending;
use std::time::Duration;

use anyhow::Result;
use lockrt::Error;
use testbed::PATIENCE;

use crate::stage::Stage;

#[tokio::test]
async fn spans_cover_waiting_and_holding_and_info_is_quiet() -> Result<()> {
    let stage = Stage::enter().await?;
    let lock = || stage.locker.lock("order:42");
    let first = lock().acquire().await?;
    assert!(matches!(lock().acquire().await, Err(Error::Busy { .. })));
    let second = lock()
        .wait(PATIENCE)
        .run(async { tracing::debug!("at work") });
    let (waited, released) = tokio::join!(biased; second, first.release());
    waited.and(released)?;
    stage.locker.shutdown().await;

    let count = |parts: &[&str]| stage.logged(parts).len();
    assert_eq!(count(&[r#"lock.wait{key="order:42"}"#, "close"]), 3);
    assert_eq!(count(&[r#"lock.hold{key="order:42"}"#, "close"]), 2);
    assert_eq!(count(&[r#"lock.hold{key="order:42"}"#, "at work"]), 1);
    assert_eq!(count(&["lock granted", "waited="]), 2);
    assert_eq!(count(&["lock refused", "busy"]), 1);
    assert_eq!(stage.logged(&[]), stage.logged(&["DEBUG"]));
    Ok(())
}

#[tokio::test]
async fn a_loss_is_a_warning_with_its_cause_and_an_escaped_key() -> Result<()> {
    let stage = Stage::enter().await?;
    let lock = stage
        .locker
        .lock("a\nERROR forged")
        .max_hold(Duration::from_millis(100));
    assert!(matches!(
        lock.run(pending::<()>()).await,
        Err(Error::Lost { .. })
    ));
    stage.locker.shutdown().await;
    let warning = ["WARN", "lock lost", r#"key="a\nERROR forged""#, "max_hold"];
    assert_eq!(stage.logged(&warning).len(), 1);
    assert_eq!(
        stage.logged(&["forged"]),
        stage.logged(&[r"\nERROR forged"])
    );
    Ok(())
}

#[tokio::test]
async fn a_loss_found_at_the_release_is_an_error() -> Result<()> {
    let stage = Stage::enter().await?;
    let lock = stage.locker.lock("k").ttl(Duration::from_secs(600));
    lock.run(async { stage.server.run(&["DEL", "k"]) })
        .await??;
    stage.locker.shutdown().await;
    assert_eq!(stage.logged(&["ERROR", "lost before its release"]).len(), 1);
    Ok(())
}
