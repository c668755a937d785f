//! Cancelling a future at a chosen await point.

use std::future::poll_fn;
use std::task::Poll;

/// Drives `future` for `steps` steps and drops it, or gives its value if it ends before that.
///
/// Each wait is two steps: the future suspends, and it is woken. Counting up from zero therefore
/// cancels it at every await point, both before and after what it waits for has happened.
pub(crate) async fn cancel_at<T>(steps: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = Box::pin(future);
    let mut taken = 0;
    poll_fn(|context| {
        if taken == steps {
            return Poll::Ready(None);
        }
        if let Poll::Ready(value) = future.as_mut().poll(context) {
            return Poll::Ready(Some(value));
        }
        taken += 2;
        if taken > steps {
            Poll::Ready(None)
        } else {
            Poll::Pending
        }
    })
    .await
}
