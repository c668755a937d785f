use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll};

use tracing::Span;

use super::request::Checked;
use crate::engine::{Input, Sender};
use crate::machine::{Progress, Ticket};
use crate::time::Nanos;
use crate::{Error, Lease, telemetry};

/// A held lock, renewed for as long as the guard lives. It derefs to [`Lease`].
///
/// Dropping it releases the lock in the background, from any thread and without blocking.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lockrt::Error> {
/// # let locker = lockrt::Locker::in_memory();
/// let guard = locker.lock("order:42").acquire().await?;
/// tokio::select! {
///     () = guard.lost() => unreachable!("stop working: the lock is gone"),
///     () = async { /* the work */ } => {}
/// }
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct Guard {
    lease: Lease,
    released: bool,
    /// `None` while the guard only stands for a wait, which dropping it cancels.
    granted_at: Option<Nanos>,
    pub(super) span: Span,
}

impl Guard {
    /// `outer` is empty, or has for each key the enclosing hold that already has it.
    pub(super) async fn acquire(
        request: Checked,
        outer: &[Option<Arc<Ticket>>],
    ) -> Result<Self, Error> {
        // An answer may need no I/O, and a loop of such calls must not starve the holder's task.
        tokio::task::consume_budget().await;
        let (mut guard, began) = Self::begin(request, outer);
        let Lease { locker, ticket } = &guard.lease;
        let engine = locker.engine();
        engine.answered(ticket).await;

        let now = engine.now();
        if now >= ticket.deadline() {
            let error = ticket.trouble().cloned().unwrap_or_else(|| guard.loss());
            telemetry::refused(ticket, &error, now.saturating_sub(began));
            if ticket.was_refused_part_way() {
                poll_fn(|cx| guard.poll_release(cx)).await;
            }
            return Err(error);
        }
        guard.span = telemetry::granted(ticket, guard.key(), now.saturating_sub(began));
        guard.granted_at = Some(now);
        Ok(guard)
    }

    fn begin(
        Checked {
            locker,
            keys,
            ask,
            label,
        }: Checked,
        outer: &[Option<Arc<Ticket>>],
    ) -> (Self, Nanos) {
        let ticket = Ticket::new(keys, ask.terms.kind, label, sole_owner(outer));
        let engine = locker.engine();
        let span = telemetry::wait_span(engine.shown(&ticket.keys[0]));
        let began = engine.now();
        if outer.is_empty() {
            engine.submit(Sender::Caller, Input::Begin(ticket.clone(), ask));
        } else {
            engine.step(|machine| machine.begin(ticket.clone(), ask, outer));
        }
        let guard = Self {
            lease: Lease { locker, ticket },
            released: false,
            granted_at: None,
            span,
        };
        (guard, began)
    }

    /// Releases the lock, and returns once it is free or passed on.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the hold had ended early. [`Error::Unavailable`] if Redis did not answer
    /// in time; the release then goes on in the background.
    ///
    /// # Cancel safety
    ///
    /// The release goes on if the future is dropped.
    pub async fn release(mut self) -> Result<(), Error> {
        poll_fn(|cx| self.poll_release(cx)).await;
        self.lease.ticket.trouble().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn poll_release(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.start_release(Sender::Caller);
        self.engine()
            .poll_progress(&self.lease.ticket, Progress::Finished, cx)
    }

    fn start_release(&mut self, sender: Sender) {
        if std::mem::replace(&mut self.released, true) {
            return;
        }
        let (engine, ticket) = (self.lease.engine(), &self.lease.ticket);
        // The task is running, so an old waker would only wake it for nothing.
        drop(ticket.waker.take());
        ticket.let_go();
        let (ticket_copy, entered) = (ticket.clone(), self.granted_at.is_some());
        engine.submit(
            sender,
            Input::Release {
                ticket: ticket_copy,
                entered,
            },
        );
        if sender == Sender::Caller {
            engine.spin_for_release(ticket);
        }
        if let Some(granted_at) = self.granted_at {
            telemetry::released(ticket, || engine.now().saturating_sub(granted_at));
        }
    }
}

/// The outermost hold that has every key, if there is one.
fn sole_owner(outer: &[Option<Arc<Ticket>>]) -> Option<Arc<Ticket>> {
    let mut owners = outer.iter().map(|hold| {
        hold.as_ref()
            .map(|hold| hold.within.as_ref().unwrap_or(hold))
    });
    let first = owners.next()??;
    owners
        .all(|owner| owner.is_some_and(|owner| Arc::ptr_eq(owner, first)))
        .then(|| first.clone())
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.start_release(Sender::Driver);
    }
}

impl Deref for Guard {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.lease
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.lease).finish()
    }
}
