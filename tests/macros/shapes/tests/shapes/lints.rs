//! The user's own warnings survive: an `expect` that nothing fulfils is an error here.

#![deny(unfulfilled_lint_expectations)]

use lockrt::{Locker, distributed_lock};

use crate::support::{Outcome, held, locks};

#[distributed_lock(key = "k")]
#[expect(dead_code)]
async fn never_called() -> Outcome {
    todo!()
}

#[distributed_lock(key = "k:<id>")]
#[expect(unused_variables)]
async fn unused_parameter(id: u8, unused: u8) -> Outcome {
    held().await;
    Ok(())
}

#[distributed_lock(key = "k")]
#[expect(unused_mut)]
async fn needless_mut(mut number: u8) -> Outcome<u8> {
    held().await;
    Ok(number)
}

#[distributed_lock(key = "k")]
#[expect(clippy::cast_possible_truncation)]
async fn truncates(number: u16) -> Outcome<u8> {
    held().await;
    Ok(number as u8)
}

#[rustfmt::skip]
#[distributed_lock(key = "k:<id>", on_busy = Ok(fallback))]
#[forbid(unsafe_code, unused_variables, unused_mut, unreachable_code, clippy::let_unit_value)]
async fn one_line(id: u8, fallback: u8) -> Outcome<u8> { Ok(1) }

#[distributed_lock(key = "k")]
async fn allowed(#[allow(unused_variables)] unused: u8, _ignored: u8) -> Outcome {
    held().await;
    Ok(())
}

#[distributed_lock(key = "k")]
#[tracing::instrument]
#[deny(unused_variables)]
async fn only_recorded(id: u8) -> Outcome {
    held().await;
    Ok(())
}

#[tokio::test]
async fn functions_with_lint_attributes_run() -> Outcome {
    locks("k:1", unused_parameter(1, 2)).await?;
    locks("k", needless_mut(1)).await?;
    locks("k", truncates(1)).await?;
    locks("k", allowed(1, 2)).await?;
    locks("k", only_recorded(1)).await?;
    assert_eq!(Locker::in_memory().scope(one_line(1, 2)).await?, 1);
    Ok(())
}
