//! The values that the application's `subscribe` callback emits to one subscriber.

use std::sync::Arc;

use super::{
    backlog::Backlog,
    callbacks::{CallbackSignals, StartedCallback},
    inbox::Inbox,
};
use crate::supervise::Wake;

pub struct OwnSource {
    inbox: Arc<Inbox>,
    /// The number of the value that comes next.
    expected: u64,
    /// `None` once its cleanup has been asked for.
    callback: Option<StartedCallback>,
    signals: CallbackSignals,
    state: CallbackState,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CallbackState {
    Running,
    Returned,
    Failed,
}

impl OwnSource {
    pub fn new(inbox: Arc<Inbox>, callback: StartedCallback, signals: CallbackSignals) -> Box<Self> {
        Box::new(Self {
            inbox,
            expected: 0,
            callback: Some(callback),
            signals,
            state: CallbackState::Running,
        })
    }

    pub fn state(&mut self, wake: &mut Wake<'_>) -> CallbackState {
        if self.state == CallbackState::Running
            && let Some(outcome) = wake.output(&mut self.signals.succeeded)
        {
            self.state = if outcome.is_ok() { CallbackState::Returned } else { CallbackState::Failed };
        }
        self.state
    }

    pub fn has_emitted(&self) -> bool {
        self.inbox.next() > 0
    }

    /// Moves what was emitted into the backlog. Returns how many values were lost before that.
    pub fn collect(&mut self, backlog: &mut Backlog, wake: &Wake<'_>) -> u64 {
        match self.inbox.has_values(wake).then(|| self.inbox.take()).flatten() {
            Some(batch) => backlog.push(batch, &mut self.expected),
            None => 0,
        }
    }

    /// Asks for the cleanup. True once that has run, after which this must be dropped.
    pub fn clean_up(&mut self, wake: &mut Wake<'_>) -> bool {
        self.inbox.close();
        self.callback = None;
        wake.output(&mut self.signals.cleaned_up).is_some()
    }
}

impl Drop for OwnSource {
    fn drop(&mut self) {
        self.inbox.close();
    }
}
