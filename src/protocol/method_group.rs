//! What every group of methods has: a table of them, and the work that they have in flight.

use std::rc::Rc;

use futures_util::{FutureExt, future::LocalBoxFuture, stream::FuturesUnordered};
use serde::Deserialize;

use super::peer::{Peer, Reply};
use crate::{
    common::{failure::ActionError, limits::NAME_BYTES},
    supervise::Wake,
    wire::jsonrpc::{Params, RequestId},
};

/// An error is sent as the reply. Otherwise replying is up to the method.
pub type Handled = Result<(), ActionError>;

/// A request or a notification from the peer.
pub struct RpcCall<'a> {
    pub peer: &'a Rc<Peer>,
    /// A notification has none.
    pub id: Option<RequestId>,
    pub method: &'a str,
    pub params: Params<'a>,
    /// The size of the message, which the work that it starts may keep alive.
    pub bytes: usize,
}

impl<'a> RpcCall<'a> {
    pub fn params<T: Deserialize<'a>>(&self) -> Result<T, ActionError> {
        self.params.parse()
    }

    /// Take this once the call can no longer be refused on the spot.
    pub fn reply(&self) -> Reply {
        Reply::new(self.peer, self.id.clone(), self.bytes)
    }

    pub fn acknowledge(&self) -> Handled {
        self.reply().ok(&());
        Ok(())
    }
}

/// Refuses an id or a name that a client chose and the server would keep, if it is too long.
pub fn check_length(field: &str, text: &str) -> Handled {
    if text.len() > NAME_BYTES {
        return Err(ActionError::invalid_params(format!("{field} is over the limit of {NAME_BYTES} bytes")));
    }
    Ok(())
}

type MethodFn<G> = fn(&mut G, &RpcCall<'_>) -> Handled;

pub struct Method<G> {
    pub name: &'static str,
    takes_requests: bool,
    takes_notifications: bool,
    run: MethodFn<G>,
}

impl<G> Method<G> {
    /// Sent without an id, it is ignored.
    pub const fn request(name: &'static str, run: MethodFn<G>) -> Self {
        Self { name, takes_requests: true, takes_notifications: false, run }
    }

    pub const fn notification(name: &'static str, run: MethodFn<G>) -> Self {
        Self { name, takes_requests: false, takes_notifications: true, run }
    }

    pub const fn either(name: &'static str, run: MethodFn<G>) -> Self {
        Self { name, takes_requests: true, takes_notifications: true, run }
    }
}

/// Methods that belong together, with the state that they keep for one session.
pub trait MethodGroup: Sized + 'static {
    const METHODS: &'static [Method<Self>];

    fn in_flight(&mut self) -> &mut InFlight<Self>;

    /// `None` if the method is not one of this group's.
    fn call(&mut self, call: &RpcCall<'_>) -> Option<Handled> {
        let method = Self::METHODS.iter().find(|method| method.name == call.method)?;
        let is_taken = if call.id.is_some() { method.takes_requests } else { method.takes_notifications };
        is_taken.then(|| (method.run)(self, call))
    }

    /// Finishes the calls whose work is done.
    fn finish_calls(&mut self, wake: &mut Wake<'_>) {
        while let Some(rest) = self.in_flight().next_finished(wake) {
            rest(self);
        }
    }
}

/// The rest of a call, to run once its work is done.
type RestOfCall<G> = Box<dyn FnOnce(&mut G)>;

/// Work that runs beside the messages that follow. It is dropped if the session ends first.
pub struct InFlight<G>(Option<Box<FuturesUnordered<LocalBoxFuture<'static, RestOfCall<G>>>>>);

impl<G> Default for InFlight<G> {
    fn default() -> Self {
        Self(None)
    }
}

impl<G: 'static> InFlight<G> {
    pub fn after<T: 'static>(
        &mut self,
        work: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut G, T) + 'static,
    ) {
        let rest = move |output| Box::new(move |group: &mut G| then(group, output)) as RestOfCall<G>;
        self.0.get_or_insert_default().push(work.map(rest).boxed_local());
    }

    pub fn run(&mut self, work: impl Future<Output = ()> + 'static) {
        let mut work = Box::pin(work);
        // Most answers are at hand, and then keep their place in the order of the requests.
        if work.as_mut().now_or_never().is_none() {
            self.after(work, |_, ()| {});
        }
    }

    fn next_finished(&mut self, wake: &mut Wake<'_>) -> Option<RestOfCall<G>> {
        let work = self.0.as_mut()?;
        if work.is_empty() {
            // An idle session keeps no memory for this.
            self.0 = None;
            return None;
        }
        wake.item(work)
    }
}
