//! Actors that work in batches, and what they can wait for beside their mailbox.
//!
//! Wakers stay in this file, so that an actor's own code says only what it waits for.

use std::{
    pin::Pin,
    task::{self, Poll},
    time::Instant,
};

use actix::{Actor, ActorFuture, AsyncContext};
use futures_util::{FutureExt, Stream, StreamExt, task::AtomicWaker};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::PollSemaphore;

/// An actor whose handlers only take note, and whose work is done once the mailbox is drained.
/// That turns whatever has piled up into one batch.
pub trait OnDrained: Actor<Context: AsyncContext<Self>> {
    /// Runs whenever the actor is woken, after its messages.
    fn on_drained(&mut self, ctx: &mut Self::Context, wake: &mut Wake<'_>);

    /// Call this from `started`. From then on the actor runs until it stops itself.
    fn enable_on_drained(ctx: &mut Self::Context) {
        ctx.spawn(CallOnDrained);
    }
}

struct CallOnDrained;

impl<A: OnDrained> ActorFuture<A> for CallOnDrained {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut A,
        ctx: &mut A::Context,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        actor.on_drained(ctx, &mut Wake::new(task));
        Poll::Pending
    }
}

/// Checks on things without waiting for them. Whatever is not ready yet wakes the actor when it is.
pub struct Wake<'a>(task::Context<'a>);

impl<'a> Wake<'a> {
    pub fn new(task: &task::Context<'a>) -> Self {
        Self(task::Context::from_waker(task.waker()))
    }

    /// Asks for another turn, after the other actors of this thread have had theirs.
    pub fn again(&self) {
        self.0.waker().wake_by_ref();
    }

    /// Asks for a turn when the signal is next raised.
    pub fn on(&self, signal: &Signal) {
        signal.0.register(self.0.waker());
    }

    /// Whether the deadline has passed.
    pub fn is_due(&mut self, timer: &mut Timer, deadline: Instant) -> bool {
        if deadline <= Instant::now() {
            return true;
        }
        let deadline = deadline.into();
        let sleep = timer.0.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        self.output(sleep).is_some()
    }

    /// The future's output, if it has finished.
    pub fn output<F: Future + Unpin>(&mut self, future: &mut F) -> Option<F::Output> {
        match future.poll_unpin(&mut self.0) {
            Poll::Ready(output) => Some(output),
            Poll::Pending => None,
        }
    }

    /// The stream's next item, if one is ready.
    pub fn item<S: Stream + Unpin>(&mut self, stream: &mut S) -> Option<S::Item> {
        self.output(&mut stream.next()).flatten()
    }

    /// So many permits, if the semaphore has them.
    pub fn permits(&mut self, semaphore: &mut PollSemaphore, count: u32) -> Option<OwnedSemaphorePermit> {
        match semaphore.poll_acquire_many(&mut self.0, count) {
            Poll::Ready(permits) => permits,
            Poll::Pending => None,
        }
    }
}

/// Wakes an actor at a deadline. It costs nothing until it is first needed.
#[derive(Default)]
pub struct Timer(Option<Pin<Box<tokio::time::Sleep>>>);

/// Wakes an actor from any thread, to say that something waits in its inbox.
#[derive(Default)]
pub struct Signal(AtomicWaker);

impl Signal {
    pub fn raise(&self) {
        self.0.wake();
    }
}
