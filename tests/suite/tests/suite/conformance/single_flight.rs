//! One run of a body for all concurrent callers.

use lockrt::single_flight;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Quote {
    cents: u64,
    note: Option<String>,
}

fn quote(cents: u64) -> Quote {
    Quote { cents, note: None }
}

#[single_flight(key = "quote", ttl = LONG, locker = locker)]
async fn shared(locker: Locker, body: impl Future<Output = Result<Quote>>) -> Result<Quote> {
    body.await
}

#[single_flight(key = "quote:<item>", keep = "10m", locker = locker)]
async fn kept(locker: &Locker, item: &str, cents: u64) -> Result<Quote, Error> {
    Ok(quote(cents))
}

/// A call that is inside the body, and stays there until it is sent its result.
struct Runner {
    call: JoinHandle<Result<Quote>>,
    result: oneshot::Sender<Result<Quote>>,
}

async fn runner(locker: &Locker) -> Result<Runner> {
    let ((entered, inside), (result, told)) = (oneshot::channel(), oneshot::channel());
    let call = tokio::spawn(shared(locker.clone(), async {
        let _ = entered.send(());
        told.await.expect("told to panic")
    }));
    inside.await?;
    Ok(Runner { call, result })
}

/// Six waiting calls, in both lockers. Each would give a different value if it ran the body.
async fn followers(bed: &Bed) -> Result<Vec<JoinHandle<Result<Quote>>>> {
    let follow = |locker: &Locker, cents| shared(locker.clone(), async move { Ok(quote(cents)) });
    let mut calls = vec![bed.enqueue(follow(&bed.theirs, 100)).await?];
    for (locker, cents) in [&bed.ours, &bed.theirs].into_iter().cycle().zip(101..106) {
        calls.push(begin(follow(locker, cents)).await);
    }
    try_join!(bed.ours.ping(), bed.theirs.ping())?;
    Ok(calls)
}

/// The value that all the calls agree on.
async fn common_value(calls: Vec<JoinHandle<Result<Quote>>>) -> Result<u64> {
    let quotes: Vec<_> = try_join_all(calls)
        .await?
        .into_iter()
        .collect::<Result<_>>()?;
    assert!(quotes.iter().all(|quote| *quote == quotes[0]), "{quotes:?}");
    Ok(quotes[0].cents)
}

#[test]
fn concurrent_callers_get_the_runners_value_and_later_ones_do_not() {
    everywhere(async |bed| {
        let runner = runner(&bed.ours).await?;
        let mut calls = followers(bed).await?;
        calls.push(runner.call);
        let _ = runner.result.send(Ok(quote(7)));
        assert_eq!(common_value(calls).await?, 7);
        for (locker, cents) in [(&bed.ours, 8), (&bed.theirs, 9)] {
            assert_eq!(
                shared(locker.clone(), async { Ok(quote(cents)) }).await?,
                quote(cents)
            );
        }
        Ok(())
    });
}

#[test]
fn an_error_is_not_shared_and_one_waiter_takes_over() {
    everywhere(async |bed| {
        let runner = runner(&bed.ours).await?;
        let calls = followers(bed).await?;
        let _ = runner.result.send(Err(anyhow::anyhow!("vendor down")));
        assert_eq!(runner.call.await?.unwrap_err().to_string(), "vendor down");
        assert!(common_value(calls).await? >= 100);
        Ok(())
    });
}

#[test]
fn one_waiter_takes_over_from_a_runner_that_panics() {
    everywhere(async |bed| {
        let runner = runner(&bed.ours).await?;
        let calls = followers(bed).await?;
        drop(runner.result);
        assert!(runner.call.await.unwrap_err().is_panic());
        assert!(common_value(calls).await? >= 100);
        Ok(())
    });
}

#[test]
fn one_waiter_takes_over_from_a_cancelled_runner() {
    everywhere(async |bed| {
        let runner = runner(&bed.ours).await?;
        let calls = followers(bed).await?;
        abort(runner.call).await;
        assert!(common_value(calls).await? >= 100);
        Ok(())
    });
}

#[test]
fn a_call_that_is_cancelled_at_any_await_blocks_nobody() {
    everywhere(async |bed| {
        for steps in 0.. {
            let body = || async {
                sleep(Duration::from_millis(1)).await;
                Ok(quote(1))
            };
            let outcome = cancel_at(steps, shared(bed.ours.clone(), body())).await;
            assert_eq!(shared(bed.theirs.clone(), body()).await?, quote(1));
            if outcome.transpose()?.is_some() {
                break;
            }
        }
        Ok(())
    });
}

#[test]
fn a_wait_that_runs_out_is_busy() {
    #[single_flight(key = "quote", wait = "100ms", on_error = Err, locker = locker)]
    async fn impatient(locker: &Locker) -> Result<Quote, Error> {
        Ok(quote(1))
    }

    everywhere(async |bed| {
        let _runner = runner(&bed.ours).await?;
        assert_fails!(impatient(&bed.ours).await, Busy);
        assert_fails!(impatient(&bed.theirs).await, Busy);
        Ok(())
    });
}

#[test]
fn a_kept_value_is_served_until_it_is_invalidated() {
    everywhere(async |bed| {
        assert_eq!(kept(&bed.ours, "tea", 1).await?, quote(1));
        assert_eq!(kept(&bed.theirs, "tea", 2).await?, quote(1));
        assert_eq!(kept(&bed.theirs, "rye", 3).await?, quote(3));
        bed.theirs.invalidate("quote:tea").await?;
        assert_eq!(kept(&bed.ours, "tea", 4).await?, quote(4));
        assert_eq!(kept(&bed.ours, "rye", 5).await?, quote(3));
        Ok(())
    });
}

async fn keep<T>(locker: &Locker, key: &str, period: Duration, value: T) -> Result<T, Error>
where
    T: Serialize + serde::de::DeserializeOwned,
{
    locker
        .single_flight(key)
        .ttl(LONG)
        .keep(period)
        .run(async { Ok(value) })
        .await?
}

#[test]
fn a_kept_value_is_not_served_beyond_its_time() {
    everywhere(async |bed| {
        assert_eq!(keep(&bed.ours, "k", MOMENT, 1).await?, 1);
        sleep(MOMENT * 2).await;
        assert_eq!(keep(&bed.theirs, "k", MOMENT, 2).await?, 2);
        Ok(())
    });
}

#[test]
fn kept_values_do_not_all_expire_together() {
    wherever(&[Redis], async |bed| {
        let mut seconds_left = Vec::new();
        for key in (0..20).map(|index| format!("k{index}")) {
            keep(&bed.ours, &key, Duration::from_secs(100_000), 1).await?;
        }
        for key in bed
            .stored_keys()?
            .iter()
            .filter(|key| key.contains("lockrt:result:"))
        {
            seconds_left.extend(bed.redis::<i64>("TTL", key, &[])?);
        }
        seconds_left.sort_unstable();
        let (first, last) = (seconds_left[0], seconds_left[seconds_left.len() - 1]);
        assert!(
            first > 89_000 && last <= 100_000 && last - first > 1000,
            "{seconds_left:?}"
        );
        Ok(())
    });
}

#[test]
fn a_value_reaches_only_callers_with_the_same_placeholder_values() {
    #[single_flight(key = "pair:<left>:<right>", keep = "10m", locker = locker)]
    async fn left_of(locker: &Locker, left: &str, right: &str) -> Result<String, Error> {
        Ok(left.to_owned())
    }

    everywhere(async |bed| {
        let both = || async {
            try_join!(
                left_of(&bed.ours, "a:b", "c"),
                left_of(&bed.ours, "a", "b:c")
            )
        };
        for _ in 0..2 {
            assert_eq!(both().await?, ("a:b".to_owned(), "a".to_owned()));
        }
        Ok(())
    });
}

#[test]
fn a_stored_value_that_no_longer_decodes_is_a_miss() {
    everywhere(async |bed| {
        keep(&bed.ours, "k", LONG, "the old format".to_owned()).await?;
        assert_eq!(keep(&bed.theirs, "k", LONG, quote(1)).await?, quote(1));
        assert_eq!(keep(&bed.ours, "k", LONG, quote(2)).await?, quote(1));
        Ok(())
    });
}

#[test]
fn a_runner_that_lost_its_lock_cannot_overwrite_a_newer_value() {
    wherever(&[Redis], async |bed| {
        let overtaken = async {
            bed.await_stored("k")?;
            bed.erase("k")?;
            // A task, because a call made from inside the body would count as part of it.
            let theirs = bed.theirs.clone();
            tokio::spawn(async move { keep(&theirs, "k", LONG, 2).await }).await??;
            anyhow::Ok(1)
        };
        assert_eq!(
            bed.ours
                .single_flight("k")
                .ttl(LONG)
                .keep(LONG)
                .run(overtaken)
                .await??,
            1
        );
        assert_eq!(keep(&bed.ours, "k", LONG, 3).await?, 2);
        Ok(())
    });
}

#[test]
fn an_oversized_value_or_keep_is_an_invalid_request() {
    everywhere(async |bed| {
        assert_fails!(
            keep(&bed.ours, "k", Duration::from_secs(31 * 24 * 3600), 1).await,
            InvalidRequest
        );
        assert_fails!(
            keep(&bed.ours, "k", LONG, "x".repeat((16 << 20) + 1)).await,
            InvalidRequest
        );
        assert_eq!(keep(&bed.theirs, "k", LONG, 2).await?, 2);
        Ok(())
    });
}
