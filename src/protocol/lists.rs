//! A session's following of the list of resources, or of actions.

use std::{sync::Arc, task};

use crate::{
    delivery::{Audience, ListChange, Listening, Outbox},
    limits::MIB,
};

/// For a session this far behind, the newest list replaces those that it has not been sent.
const BEHIND_BYTES: usize = MIB;

pub type Change<D> = Arc<ListChange<D>>;

pub struct ListFollower<D> {
    listening: Option<Listening<Change<D>>>,
    unsent: Option<Change<D>>,
    /// A gateway is told nothing before its welcome.
    pub is_held: bool,
}

impl<D> Default for ListFollower<D> {
    fn default() -> Self {
        Self { listening: None, unsent: None, is_held: false }
    }
}

impl<D> ListFollower<D> {
    pub fn is_following(&self) -> bool {
        self.listening.is_some()
    }

    pub fn follow(&mut self, changes: &Audience<Change<D>>, forward: impl Fn(Change<D>) + Send + 'static) {
        self.listening.get_or_insert_with(|| changes.listen(move |change| forward(change.clone())));
    }

    pub fn hear(&mut self, change: Change<D>) {
        self.unsent = Some(change);
    }

    /// The list to send now, if there is one.
    pub fn take_due(&mut self, outbox: &Outbox) -> Option<Change<D>> {
        self.unsent.take_if(|_| !self.is_held && !outbox.is_behind_by(BEHIND_BYTES))
    }

    pub fn wake_when_due(&self, outbox: &Outbox, task: &task::Context<'_>) {
        if self.unsent.is_some() && !self.is_held {
            outbox.wake_when_drained(task);
        }
    }
}
