//! What every family of methods has: a table of them, and the work that they have in flight.

use std::{
    rc::Rc,
    task::{self, Poll},
};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use serde::Deserialize;

use super::{
    peer::{Peer, Reply},
    rpc::{Id, Params},
};
use crate::failure::ActionError;

/// A refusal is sent as the reply; otherwise replying is up to the method.
pub type Handled = Result<(), ActionError>;

/// A request or a notification from the peer.
pub struct Call<'a> {
    pub peer: &'a Rc<Peer>,
    pub id: Id,
    pub method: &'a str,
    pub params: Params<'a>,
    /// The size of the message, which work that it starts may keep alive.
    pub bytes: usize,
}

impl<'a> Call<'a> {
    pub fn params<T: Deserialize<'a>>(&self) -> Result<T, ActionError> {
        self.params.parse()
    }

    /// To be taken once the call can no longer be refused on the spot.
    pub fn reply(&self) -> Reply {
        Reply::new(self.peer, self.id.clone(), self.bytes)
    }

    pub fn acknowledge(&self) -> Handled {
        self.reply().ok(&());
        Ok(())
    }
}

type Run<F> = fn(&mut F, &Call<'_>) -> Handled;

pub struct Method<F> {
    pub name: &'static str,
    takes_requests: bool,
    takes_notifications: bool,
    run: Run<F>,
}

impl<F> Method<F> {
    /// Sent without an id, it is ignored.
    pub const fn request(name: &'static str, run: Run<F>) -> Self {
        Self { name, takes_requests: true, takes_notifications: false, run }
    }

    pub const fn notification(name: &'static str, run: Run<F>) -> Self {
        Self { name, takes_requests: false, takes_notifications: true, run }
    }

    pub const fn either(name: &'static str, run: Run<F>) -> Self {
        Self { name, takes_requests: true, takes_notifications: true, run }
    }
}

/// Methods that belong together, with the state that they keep for one session.
pub trait Family: Sized + 'static {
    const METHODS: &'static [Method<Self>];

    fn in_flight(&mut self) -> &mut InFlight<Self>;

    /// `None` if the method is not one of this family's.
    fn call(&mut self, call: &Call<'_>) -> Option<Handled> {
        let method = Self::METHODS.iter().find(|method| method.name == call.method)?;
        let is_taken =
            if call.id.is_notification() { method.takes_notifications } else { method.takes_requests };
        is_taken.then(|| (method.run)(self, call))
    }

    /// Finishes the calls whose work is done.
    fn poll(&mut self, task: &mut task::Context<'_>) {
        while let Some(then) = self.in_flight().next(task) {
            then(self);
        }
    }
}

/// The rest of a call, to run once its work is done.
type Then<F> = Box<dyn FnOnce(&mut F)>;

/// Work that runs beside the messages that follow. It is dropped if the session ends first.
pub struct InFlight<F>(Option<Box<FuturesUnordered<LocalBoxFuture<'static, Then<F>>>>>);

impl<F> Default for InFlight<F> {
    fn default() -> Self {
        Self(None)
    }
}

impl<F: 'static> InFlight<F> {
    pub fn after<T: 'static>(
        &mut self,
        work: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut F, T) + 'static,
    ) {
        let then = move |done| Box::new(move |family: &mut F| then(family, done)) as Then<F>;
        self.0.get_or_insert_default().push(work.map(then).boxed_local());
    }

    pub fn run(&mut self, work: impl Future<Output = ()> + 'static) {
        let mut work = Box::pin(work);
        // Most answers are at hand, and then keep their place in the order of the requests.
        if work.as_mut().now_or_never().is_none() {
            self.after(work, |_, ()| {});
        }
    }

    fn next(&mut self, task: &mut task::Context<'_>) -> Option<Then<F>> {
        let Poll::Ready(then) = self.0.as_mut()?.poll_next_unpin(task) else { return None };
        // An idle session keeps nothing.
        self.0.take_if(|_| then.is_none());
        then
    }
}
