//! Actors that work in batches.

use std::{
    pin::Pin,
    task::{self, Poll},
    time::Instant,
};

use actix::{Actor, ActorFuture, AsyncContext};

/// An actor whose handlers only take note, and whose work is done once the mailbox is drained.
/// That is what turns whatever has piled up into one batch.
pub trait Pumped: Actor<Context: AsyncContext<Self>> {
    /// Runs whenever the actor is woken, after its messages.
    fn pump(&mut self, ctx: &mut Self::Context, task: &mut task::Context<'_>);

    /// To be called from `started`. From then on the actor runs until it stops itself.
    fn start_pump(ctx: &mut Self::Context) {
        ctx.spawn(Pump);
    }
}

struct Pump;

impl<A: Pumped> ActorFuture<A> for Pump {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut A,
        ctx: &mut A::Context,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        actor.pump(ctx, task);
        Poll::Pending
    }
}

/// A timer for a pump. It costs nothing until it is first needed.
#[derive(Default)]
pub struct Alarm(Option<Pin<Box<tokio::time::Sleep>>>);

impl Alarm {
    /// Whether `deadline` has passed. If not, the task is woken when it has.
    pub fn is_due(&mut self, deadline: Instant, task: &mut task::Context<'_>) -> bool {
        if deadline <= Instant::now() {
            return true;
        }
        let deadline = deadline.into();
        let sleep = self.0.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        sleep.as_mut().poll(task).is_ready()
    }
}
