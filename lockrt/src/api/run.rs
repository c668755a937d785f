//! Running a body under a lock: re-entry, stopping it at a loss, and releasing after it.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::request::Checked;
use crate::engine::{Alarm, Engine};
use crate::machine::Ticket;
use crate::op::Kind;
use crate::time::NEVER;
use crate::{Error, Guard, Lease, LockRequest, OnLost, telemetry};

thread_local! {
    /// The holds whose bodies this thread is polling right now, outermost first. That is the call
    /// chain, so a sibling or a spawned task is never mistaken for a nested call.
    static CHAIN: RefCell<Vec<Link>> = const { RefCell::new(Vec::new()) };
}

struct Link {
    /// The address of the engine, which tells lockers apart.
    engine: usize,
    /// A body that drives an executor of its own polls other tasks too.
    task: Option<tokio::task::Id>,
    ticket: Arc<Ticket>,
}

/// Keeps a hold on the chain, also through a panic.
struct OnChain;

impl OnChain {
    fn push(lease: &Lease) -> Self {
        let (engine, task) = (Arc::as_ptr(lease.engine()).addr(), tokio::task::try_id());
        let _ = CHAIN.try_with(|chain| {
            chain.borrow_mut().push(Link {
                engine,
                task,
                ticket: lease.ticket.clone(),
            })
        });
        Self
    }
}

impl Drop for OnChain {
    fn drop(&mut self) {
        let _ = CHAIN.try_with(|chain| chain.borrow_mut().pop());
    }
}

/// For each key, the innermost hold on the chain that has it. Empty if none has any.
fn enclosing_holds(engine: &Arc<Engine>, keys: &[Arc<str>]) -> Vec<Option<Arc<Ticket>>> {
    let search = |chain: &RefCell<Vec<Link>>| {
        let chain = chain.borrow();
        if chain.is_empty() {
            return Vec::new();
        }
        let (engine, task) = (Arc::as_ptr(engine).addr(), tokio::task::try_id());
        let holder = |key| {
            let mut links = chain
                .iter()
                .rev()
                .filter(|link| link.engine == engine && link.task == task);
            links
                .find(|link| link.ticket.keys.binary_search(key).is_ok())
                .map(|link| link.ticket.clone())
        };
        keys.iter().map(holder).collect()
    };
    CHAIN.try_with(search).unwrap_or_default()
}

fn check_re_entry(request: &Checked, outer: &[Option<Arc<Ticket>>]) -> Result<(), Error> {
    let kind = request.ask.terms.kind;
    for (key, outer) in request.keys.iter().zip(outer) {
        let key = request.locker.engine().shown(key);
        match outer.as_ref().map(|outer| outer.kind) {
            Some(outer) if outer.permits() != kind.permits() => {
                return Err(Error::invalid(key, kind.disagreement(outer.permits())));
            }
            Some(Kind::Read) if kind == Kind::Write => {
                return Err(Error::Deadlock {
                    key: key.to_owned(),
                });
            }
            _ => {}
        }
    }
    Ok(())
}

/// Takes a lock for a body, or re-enters it if the call chain has it already.
///
/// # Errors
///
/// As for [`LockRequest::acquire`].
pub async fn enter(request: LockRequest) -> Result<Entered, Error> {
    let on_lost = request.on_lost;
    let request = request.check()?;
    let outer = enclosing_holds(request.locker.engine(), &request.keys);
    check_re_entry(&request, &outer)?;
    let guard = Guard::acquire(request, &outer).await?;
    Ok(Entered { guard, on_lost })
}

/// A lock that is waiting for its body.
#[derive(Debug)]
pub struct Entered {
    guard: Guard,
    on_lost: OnLost,
}

impl Entered {
    /// The lease to show to the body.
    #[must_use]
    pub fn lease(&self) -> Lease {
        self.guard.clone()
    }

    /// Polls `body` while the lock is held, then drops it, then releases the lock.
    pub fn run<F: Future>(self, body: F) -> Running<F> {
        let stage = Stage::Running { body };
        Running {
            stage,
            guard: self.guard,
            on_lost: self.on_lost,
            started: false,
            alarm: Alarm::default(),
        }
    }
}

pin_project! {
    /// The future of [`Entered::run`].
    pub struct Running<F: Future> {
        // Declared before the guard, so that a cancelled body is dropped before the release.
        #[pin]
        stage: Stage<F>,
        guard: Guard,
        on_lost: OnLost,
        started: bool,
        alarm: Alarm,
    }
}

pin_project! {
    #[project = StageProjection]
    enum Stage<F: Future> {
        Running { #[pin] body: F },
        Releasing { outcome: Option<Result<F::Output, Error>> },
    }
}

impl<F: Future> Future for Running<F> {
    type Output = Result<F::Output, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let StageProjection::Running { body } = this.stage.as_mut().project() {
            let guard = &*this.guard;
            // No body starts without the lock, whatever it may do after a loss.
            let cancels = *this.on_lost == OnLost::Cancel || !*this.started;
            *this.started = true;
            let outcome = if cancels && !guard.is_held() {
                Err(guard.loss())
            } else if let Poll::Ready(value) = poll_body(body, guard, cx) {
                if !guard.is_held() {
                    telemetry::finished_without_lock(guard.key());
                }
                Ok(value)
            } else {
                guard.ticket.waker.register(cx.waker());
                match guard.ticket.deadline() {
                    // The loss came before the waker was in place.
                    0 if *this.on_lost == OnLost::Cancel => cx.waker().wake_by_ref(),
                    0 | NEVER => {}
                    _ => guard.engine().poll_alarm(this.alarm, cx),
                }
                return Poll::Pending;
            };
            this.stage.set(Stage::Releasing {
                outcome: Some(outcome),
            });
        }
        ready!(this.guard.poll_release(cx));
        match this.stage.project() {
            StageProjection::Releasing { outcome } => {
                outcome.take().map_or(Poll::Pending, Poll::Ready)
            }
            StageProjection::Running { .. } => Poll::Pending,
        }
    }
}

fn poll_body<F: Future>(body: Pin<&mut F>, guard: &Guard, cx: &mut Context<'_>) -> Poll<F::Output> {
    let (_in_span, _on_chain) = (guard.span.enter(), OnChain::push(guard));
    body.poll(cx)
}
