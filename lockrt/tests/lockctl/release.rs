//! `release`.

use std::io::Read;

use lockrt::Error;

use super::*;

#[tokio::test]
async fn the_holder_is_told_before_the_waiter_enters() -> Result<()> {
    let (_server, ctl) = single_server()?;
    let held = hold(ctl.locker("old").await?.lock("k")).await?;
    let (lease, next) = (held.clone(), ctl.locker("new").await?.lock("k"));
    let waiter = tokio::spawn(next.wait(PATIENCE).run(async move { lease.is_held() }));
    ctl.await_waiters("k", 1).await?;

    ctl.answer(&["release", "k"], "y\n")?
        .ended(0, "is released");
    assert!(!waiter.await??, "the old holder still relied on the lock");
    assert!(matches!(held.release().await, Err(Error::Lost { .. })));
    Ok(())
}

#[test]
fn a_holder_that_cannot_be_told_keeps_others_out_for_its_lease() -> Result<()> {
    let (server, ctl) = single_server()?;
    server.run(&["SET", "k", "lockrt:1 ab.1 1 2 host app", "EX", "600"])?;
    ctl.run(&["release", "--yes", "k"])?.ended(0, "is released");
    assert_eq!(ctl.json(&["show", "k"])?["holders"][0]["state"], "revoked");
    ctl.run(&["run", "k", "--", "true"])?.ended(75, "busy");
    Ok(())
}

#[tokio::test]
async fn nothing_is_broken_without_a_yes_about_that_holder() -> Result<()> {
    let (_server, ctl) = single_server()?;
    let locker = ctl.locker("shop").await?;
    let first = hold(locker.lock("k")).await?;
    for answer in ["", "\n", "no\n"] {
        ctl.answer(&["release", "k"], answer)?
            .ended(1, "not confirmed");
    }

    let mut command = ctl.command(&["release", "k"]);
    let mut asking = command
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    asking.stderr.as_mut().unwrap().read_exact(&mut [0])?;
    first.release().await?;
    let second = hold(locker.lock("k")).await?;
    asking.stdin.take().unwrap().write_all(b"y\n")?;
    assert_eq!(asking.wait()?.code(), Some(1));
    Ok(second.release().await?)
}

#[tokio::test]
async fn keys_that_are_no_locks_are_refused() -> Result<()> {
    let (server, ctl) = single_server()?;
    let (keys, locker) = (add_other_keys(&server)?, ctl.locker("admin").await?);
    let before = contents(&server)?;
    for key in keys {
        ctl.run(&["release", "--yes", key])?
            .ended(65, "not a lockrt lock");
        assert!(matches!(
            locker.revoke(key).await,
            Err(Error::InvalidRequest { .. })
        ));
    }
    ctl.run(&["release", "absent"])?.ended(0, "is free");
    assert_eq!(contents(&server)?, before);
    Ok(())
}
