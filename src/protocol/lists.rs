//! A session's following of the list of resources, or of actions.

use std::sync::Arc;

use actix::{Message, Recipient};

use crate::{
    common::{
        list::ListChange,
        listeners::{ListenerGuard, Listeners},
    },
    session::Outbox,
};

#[derive(Message)]
#[rtype("()")]
pub struct ListChanged<D: 'static>(pub Arc<ListChange<D>>);

pub struct ListFollower<D> {
    listening: Option<ListenerGuard<Arc<ListChange<D>>>>,
    /// For a session that is behind, the newest list replaces those that it has not been sent.
    unsent: Option<Arc<ListChange<D>>>,
    /// A gateway is told nothing before its welcome.
    pub is_held: bool,
}

impl<D> Default for ListFollower<D> {
    fn default() -> Self {
        Self { listening: None, unsent: None, is_held: false }
    }
}

impl<D: Send + Sync + 'static> ListFollower<D> {
    pub fn is_following(&self) -> bool {
        self.listening.is_some()
    }

    pub fn follow(&mut self, changes: &Listeners<Arc<ListChange<D>>>, session: Recipient<ListChanged<D>>) {
        self.listening = Some(changes.listen(move |change| session.do_send(ListChanged(change.clone()))));
    }

    pub fn note(&mut self, change: Arc<ListChange<D>>) {
        self.unsent = Some(change);
    }

    /// The list to send now, if there is one.
    pub fn take_due(&mut self, outbox: &Outbox) -> Option<Arc<ListChange<D>>> {
        if self.is_held || outbox.is_behind() { None } else { self.unsent.take() }
    }
}
