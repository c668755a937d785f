use std::cell::Cell;

use lockrt::{Error, Locker};

pub type Outcome<T = ()> = Result<T, Error>;

struct Probe {
    locker: Locker,
    key: String,
    body_ran: Cell<bool>,
}

tokio::task_local! {
    static PROBE: Probe;
}

/// Awaits `call` on a new locker. Its body must call [`held`], and `key` must be free afterwards.
pub async fn locks<T>(key: &str, call: impl Future<Output = T>) -> T {
    let locker = Locker::in_memory();
    let probe = Probe {
        locker: locker.clone(),
        key: key.to_owned(),
        body_ran: Cell::new(false),
    };
    let checked = async {
        let output = locker.scope(call).await;
        assert!(
            PROBE.with(|probe| probe.body_ran.get()),
            "the body did not run"
        );
        assert!(
            !is_taken(&locker, key).await,
            "{key} is taken after the call"
        );
        output
    };
    PROBE.scope(probe, checked).await
}

/// Asserts, from inside a body, that the key given to [`locks`] is taken.
pub async fn held() {
    let (locker, key) = PROBE.with(|probe| {
        probe.body_ran.set(true);
        (probe.locker.clone(), probe.key.clone())
    });
    assert!(is_taken(&locker, &key).await, "{key} is free in the body");
}

/// Awaits `call` while another holder has `key`. [`held`] panics if the body runs.
pub async fn while_taken<T>(key: &str, call: impl Future<Output = T>) -> T {
    let locker = Locker::in_memory();
    let _guard = locker.lock(key).acquire().await.unwrap();
    locker.scope(call).await
}

/// Asks with a guard, which never re-enters the caller's own hold.
pub async fn is_taken(locker: &Locker, key: &str) -> bool {
    match locker.lock(key).acquire().await {
        Ok(guard) => {
            guard.release().await.unwrap();
            false
        }
        Err(Error::Busy { .. }) => true,
        Err(error) => panic!("{error}"),
    }
}

#[track_caller]
pub fn assert_busy<T: std::fmt::Debug>(outcome: &Outcome<T>) {
    assert!(matches!(outcome, Err(Error::Busy { .. })), "{outcome:?}");
}
