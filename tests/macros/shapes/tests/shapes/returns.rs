//! Return types, and the ways out of a body.

use std::convert::Infallible;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use lockrt::{Error, distributed_lock};

use crate::support::{Outcome, held, locks, while_taken};

#[derive(Debug, PartialEq)]
enum AppError {
    Lock,
    Parse,
}

impl From<Error> for AppError {
    fn from(_: Error) -> Self {
        Self::Lock
    }
}

impl From<std::num::ParseIntError> for AppError {
    fn from(_: std::num::ParseIntError) -> Self {
        Self::Parse
    }
}

type Api<T> = Result<T, AppError>;

#[tokio::test]
async fn an_alias_with_question_mark_and_early_return() {
    #[distributed_lock(key = "k")]
    async fn parse(text: &str) -> Api<u8> {
        held().await;
        if text.is_empty() {
            return Ok(0);
        }
        Ok(text.parse::<u8>()? + 1)
    }
    assert_eq!(locks("k", parse("")).await, Ok(0));
    assert_eq!(locks("k", parse("1")).await, Ok(2));
    assert_eq!(locks("k", parse("x")).await, Err(AppError::Parse));
    assert_eq!(while_taken("k", parse("1")).await, Err(AppError::Lock));
}

#[tokio::test]
async fn anyhow_results() {
    #[distributed_lock(key = "k")]
    async fn fail() -> anyhow::Result<()> {
        held().await;
        anyhow::bail!("from the body")
    }
    assert_eq!(
        locks("k", fail()).await.unwrap_err().to_string(),
        "from the body"
    );
    assert!(while_taken("k", fail()).await.unwrap_err().is::<Error>());
}

#[tokio::test]
async fn values_coerce_to_the_declared_type() {
    #[distributed_lock(key = "k", on_busy = Ok(Box::new("busy")))]
    async fn boxed(
        early: bool,
    ) -> Result<Box<dyn Display>, Box<dyn std::error::Error + Send + Sync>> {
        held().await;
        if early {
            return Ok(Box::new(1));
        }
        Ok(Box::new('z'))
    }
    assert_eq!(locks("k", boxed(true)).await.unwrap().to_string(), "1");
    assert_eq!(locks("k", boxed(false)).await.unwrap().to_string(), "z");
    assert_eq!(
        while_taken("k", boxed(false)).await.unwrap().to_string(),
        "busy"
    );
}

#[tokio::test]
async fn impl_trait_at_any_depth() -> Outcome {
    #[distributed_lock(key = "k")]
    async fn nested(step: u8, shown: &u8) -> Outcome<(impl Fn(u8) -> u8, &(impl Display + Sync))> {
        held().await;
        Ok((move |number| number + step, shown))
    }
    #[distributed_lock(key = "k", on_error = |_| "refused")]
    async fn bare() -> impl Display {
        held().await;
        "done"
    }
    let (add, shown) = locks("k", nested(2, &9)).await?;
    assert_eq!((add(1), shown.to_string()), (3, "9".into()));
    assert_eq!(locks("k", bare()).await.to_string(), "done");
    assert_eq!(while_taken("k", bare()).await.to_string(), "refused");
    Ok(())
}

#[tokio::test]
async fn a_borrow_of_a_parameter() {
    #[distributed_lock(key = "k")]
    async fn first(items: &mut [u8]) -> Outcome<&mut u8> {
        held().await;
        Ok(&mut items[0])
    }
    let mut items = [1, 2];
    *locks("k", first(&mut items)).await.unwrap() = 9;
    assert_eq!(items, [9, 2]);
}

#[tokio::test]
async fn foreign_errors_and_plain_values_go_through_on_error() {
    fn to_io<T>(error: Error) -> std::io::Result<T> {
        Err(std::io::Error::other(error))
    }
    #[distributed_lock(key = "k", on_error = to_io)]
    async fn io() -> std::io::Result<u8> {
        held().await;
        Ok(1)
    }
    #[distributed_lock(key = "k:<id>", on_error = |error| format!("{id}: {}", error.to_string().contains("k:1")))]
    async fn plain(id: u8) -> String {
        held().await;
        "done".into()
    }
    assert_eq!(locks("k", io()).await.unwrap(), 1);
    assert!(
        while_taken("k", io())
            .await
            .unwrap_err()
            .downcast::<Error>()
            .is_ok()
    );
    assert_eq!(locks("k:1", plain(1)).await, "done");
    assert_eq!(while_taken("k:1", plain(1)).await, "1: true");
}

#[tokio::test]
async fn no_return_type() {
    #[distributed_lock(key = "k", on_busy = (), on_error = |error| panic!("{error}"))]
    async fn count(runs: &mut u8) {
        held().await;
        *runs += 1;
    }
    let mut runs = 0;
    locks("k", count(&mut runs)).await;
    while_taken("k", count(&mut runs)).await;
    assert_eq!(runs, 1);
}

#[tokio::test]
async fn an_empty_body_still_takes_the_lock() {
    #[distributed_lock(key = "k", on_error = |_| refused.set(true))]
    async fn nothing(refused: &std::cell::Cell<bool>) {}
    let refused = std::cell::Cell::new(false);
    while_taken("k", nothing(&refused)).await;
    assert!(refused.get());
}

#[tokio::test]
async fn diverging_bodies() {
    #[distributed_lock(key = "k", on_busy = unreachable!())]
    async fn endless() -> Api<Infallible> {
        loop {
            held().await;
            "x".parse::<u8>()?;
        }
    }
    #[distributed_lock(key = "k", on_error = |error| panic!("{error}"))]
    async fn never() -> ! {
        held().await;
        panic!("from the body")
    }
    assert_eq!(locks("k", endless()).await, Err(AppError::Parse));
    let panic = locks("k", AssertUnwindSafe(never()).catch_unwind())
        .await
        .unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"from the body"));
}
