//! Asking several servers at once without waiting for the slowest.

use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, timeout_at};

/// The grace for a question about the deployment. It is rare, may need a new connection, and the
/// one server that knows of a failover may be the slowest.
const INQUIRY_GRACE: Duration = Duration::from_millis(250);

pub(crate) fn majority_of(count: usize) -> usize {
    count / 2 + 1
}

/// What the answers so far are worth.
pub(crate) enum Tally {
    Decisive,
    /// They will do, but the rest are worth a short wait.
    Enough,
    TooFew,
}

/// Collects answers until `tally` is content or everyone has answered. Stragglers get `grace`,
/// beyond twice the time that the others took.
pub(super) async fn collect<T>(
    questions: impl IntoIterator<Item = impl Future<Output = T>>,
    grace: Duration,
    tally: impl Fn(&[T]) -> Tally,
) -> Vec<T> {
    let mut pending: FuturesUnordered<_> = questions.into_iter().collect();
    let (began, mut deadline) = (Instant::now(), None);
    let mut answers = Vec::with_capacity(pending.len());
    loop {
        let answer = match deadline {
            Some(deadline) => timeout_at(deadline, pending.next()).await.ok().flatten(),
            None => pending.next().await,
        };
        let Some(answer) = answer else { return answers };
        answers.push(answer);
        match tally(&answers) {
            Tally::Decisive => return answers,
            Tally::Enough => {
                deadline = deadline.or_else(|| Some(began + 3 * began.elapsed() + grace))
            }
            Tally::TooFew => {}
        }
    }
}

/// Collects results until `needed` of them are good, and the stragglers have had their moment.
pub(super) async fn collect_good<T, E>(
    questions: impl IntoIterator<Item = impl Future<Output = Result<T, E>>>,
    needed: usize,
) -> (Vec<T>, Vec<E>) {
    let tally = |answers: &[Result<T, E>]| {
        if answers.iter().flatten().count() >= needed {
            Tally::Enough
        } else {
            Tally::TooFew
        }
    };
    let (mut good, mut bad) = (Vec::new(), Vec::new());
    for answer in collect(questions, INQUIRY_GRACE, tally).await {
        match answer {
            Ok(value) => good.push(value),
            Err(error) => bad.push(error),
        }
    }
    (good, bad)
}
