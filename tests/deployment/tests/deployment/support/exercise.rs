//! A short tour of everything that a locker sends to a server.

use std::time::Duration;

use anyhow::Result;
use lockrt::{Error, Guard, Locker, Mode};
use testbed::PATIENCE;
use tokio::time::sleep;

use super::{LONG, hold, patient, persist, try_lock};

/// Short enough to outlive in a test, and long enough for a loaded machine to renew.
pub(crate) const SHORT: Duration = Duration::from_secs(4);

/// Uses every kind of lock that all topologies have, on names that start with `stem`.
pub(crate) async fn exercise(first: &Locker, second: &Locker, stem: &str) -> Result<()> {
    let key = |name: &str| format!("{stem}{name}");
    persist(async || first.ping().await).await?;
    let renewed = patient(first, &key("renewed")).ttl(SHORT).acquire().await?;
    let tour = async {
        hand_over(first, second, &key("queue")).await?;
        share_reading(first, second, &key("read")).await?;
        take_several(first, second, &[key("x"), key("y"), key("z")]).await?;
        share_result(first, second, &key("flight")).await?;
        patient(first, &key("job"))
            .min_hold(LONG)
            .run(async {})
            .await?;
        assert!(try_lock(second, &key("job")).await?.is_none());
        anyhow::Ok(())
    };
    tokio::try_join!(tour, outlive_lease(&renewed))?;
    Ok(renewed.release().await?)
}

/// Fails unless a hold with a [`SHORT`] lease is being renewed.
pub(crate) async fn outlive_lease(guard: &Guard) -> Result<()> {
    sleep(SHORT).await;
    assert!(guard.is_held(), "{} was not renewed", guard.key());
    Ok(())
}

pub(crate) async fn hand_over(first: &Locker, second: &Locker, key: &str) -> Result<()> {
    let guard = hold(first, key).await?;
    let token = fence(&guard).await?;
    assert!(
        try_lock(second, key).await?.is_none(),
        "{key} has a second holder"
    );
    let release = async {
        sleep(Duration::from_millis(100)).await;
        anyhow::Ok(guard.release().await?)
    };
    let (next, ()) = tokio::try_join!(hold(second, key), release)?;
    assert!(fence(&next).await? > token);
    Ok(next.release().await?)
}

pub(crate) async fn fence(guard: &Guard) -> Result<u64, Error> {
    persist(async || guard.fence().await).await
}

async fn share_reading(first: &Locker, second: &Locker, key: &str) -> Result<()> {
    let one = patient(first, key).mode(Mode::Read).acquire().await?;
    let other = patient(second, key).mode(Mode::Read).acquire().await?;
    one.release().await?;
    assert!(try_lock(first, key).await?.is_none());
    other.release().await?;
    Ok(hold(first, key).await?.release().await?)
}

async fn take_several(first: &Locker, second: &Locker, keys: &[String]) -> Result<()> {
    let all = first
        .lock_all(keys)
        .ttl(LONG)
        .wait(PATIENCE)
        .acquire()
        .await?;
    for key in keys {
        assert!(try_lock(second, key).await?.is_none());
    }
    Ok(all.release().await?)
}

async fn share_result(first: &Locker, second: &Locker, key: &str) -> Result<()> {
    assert_eq!(kept_result(first, key, 1).await?, 1);
    assert_eq!(kept_result(second, key, 2).await?, 1);
    persist(async || second.invalidate(key).await).await?;
    assert_eq!(kept_result(second, key, 3).await?, 3);
    Ok(())
}

/// The result that is kept for `key`, which becomes `fresh` if there is none.
pub(crate) async fn kept_result(locker: &Locker, key: &str, fresh: u32) -> Result<u32> {
    locker
        .single_flight(key)
        .keep(LONG)
        .run(async { anyhow::Ok(fresh) })
        .await?
}
