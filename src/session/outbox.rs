//! The queue from a session's actor to its writer, counted in bytes.
//!
//! Only the session puts messages in. Updates bring their share of the send window along. Large
//! replies wait for room, and too many of those that cannot wait close the session.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::VecDeque,
    sync::Arc,
};

use bytes::Bytes;
use tokio::sync::Notify;

use super::{
    budget::{Charge, ReplyBudget},
    close::Close,
};
use crate::common::{
    json::{JsonSlice, SplicedText},
    limits::{MIB, WAITING_REPLY_BYTES},
    send_window::{Room, SendWindow},
};

/// With more of its replies unsent, a session counts as behind.
const BEHIND_BYTES: usize = MIB;

/// What a queued reply takes beside its text, so that a flood of small ones is bounded too.
pub(super) const REPLY_OVERHEAD_BYTES: usize = 128;

pub(super) enum Outgoing {
    Reply(SplicedText),
    Update(SplicedText, Option<Room>),
    /// One message for each value, with the same text around it.
    Updates {
        before: Arc<[u8]>,
        values: JsonSlice,
        after: &'static str,
        room: Option<Room>,
    },
    /// Pings, pongs and the close, which the actor's context has framed. They count as replies.
    Frames(Bytes),
}

pub struct Outbox {
    pub window: Arc<SendWindow>,
    queue: RefCell<VecDeque<Outgoing>>,
    /// Only an outbox that has no socket needs one. A writer runs in its session's own task.
    pushed: Option<Box<Notify>>,
    unsent_replies: Cell<usize>,
    charge: Charge,
    has_caught_up: Notify,
    closing: OnceCell<Box<Close>>,
    pub(super) is_ping_wanted: Cell<bool>,
    pub(super) gathers_updates: Cell<bool>,
}

/// The other end of an outbox that has no socket.
#[cfg(feature = "nats")]
pub struct OutboxReader {
    pub outbox: std::rc::Rc<Outbox>,
}

#[cfg(feature = "nats")]
impl OutboxReader {
    pub fn new(budget: &ReplyBudget) -> Self {
        Self { outbox: Outbox { pushed: Some(Box::default()), ..Outbox::new(budget) }.into() }
    }

    /// The next messages, a line each. Nothing is lost when the future is dropped.
    pub async fn next_lines(&mut self) -> Vec<u8> {
        let line = |text: &SplicedText| [&text.before[..], &text.value, &text.after, b"\n"].concat();
        while let Some(pushed) = &self.outbox.pushed
            && self.outbox.queue.borrow().is_empty()
        {
            pushed.notified().await;
        }
        match self.outbox.pop() {
            Some(Outgoing::Reply(text)) => {
                self.outbox.release_replies(text.bytes() + REPLY_OVERHEAD_BYTES);
                line(&text)
            }
            Some(Outgoing::Update(text, _)) => line(&text),
            Some(Outgoing::Updates { before, values, after, .. }) => values
                .iter()
                .flat_map(|value| [&before[..], value.bytes(), after.as_bytes(), b"\n"].concat())
                .collect(),
            Some(Outgoing::Frames(_)) | None => Vec::new(),
        }
    }
}

impl Outbox {
    pub(super) fn new(budget: &ReplyBudget) -> Self {
        Self {
            window: SendWindow::new(),
            queue: RefCell::default(),
            pushed: None,
            unsent_replies: Cell::new(0),
            charge: budget.charge(),
            has_caught_up: Notify::new(),
            closing: OnceCell::new(),
            is_ping_wanted: Cell::new(false),
            gathers_updates: Cell::new(false),
        }
    }

    /// Queues a reply, a request or a notification that has not waited for room in the window.
    pub fn send(&self, text: impl Into<SplicedText>) {
        if !self.is_closed() {
            let text = text.into();
            self.set_unsent_replies(self.unsent_replies() + text.bytes() + REPLY_OVERHEAD_BYTES);
            self.push(Outgoing::Reply(text));
        }
    }

    pub fn send_update(&self, text: SplicedText, room: Option<Room>) {
        if !self.is_closed() {
            self.push(Outgoing::Update(text, room));
        }
    }

    /// Queues one message for each value. They are framed only when the socket can take them.
    pub fn send_updates(
        &self,
        before: Arc<[u8]>,
        values: JsonSlice,
        after: &'static str,
        room: Option<Room>,
    ) {
        if !self.is_closed() && !values.is_empty() {
            self.push(Outgoing::Updates { before, values, after, room });
        }
    }

    pub(super) fn send_frames(&self, frames: Bytes) {
        self.set_unsent_replies(self.unsent_replies() + frames.len() + REPLY_OVERHEAD_BYTES);
        self.push(Outgoing::Frames(frames));
    }

    fn push(&self, outgoing: Outgoing) {
        self.queue.borrow_mut().push_back(outgoing);
        if let Some(pushed) = &self.pushed {
            pushed.notify_one();
        }
    }

    pub(super) fn pop(&self) -> Option<Outgoing> {
        let mut queue = self.queue.borrow_mut();
        let first = queue.pop_front();
        if queue.is_empty() {
            // An idle session keeps no memory for this.
            *queue = VecDeque::new();
        }
        first
    }

    /// Puts back the updates of which a chunk has taken only some.
    pub(super) fn put_back(&self, rest: Outgoing) {
        self.queue.borrow_mut().push_front(rest);
    }

    /// Ends the session after what is queued. Only the first reason counts.
    pub fn close(&self, close: Close) {
        let _ = self.closing.set(Box::new(close));
    }

    /// From now on, updates that follow each other closely are written together.
    pub fn gather_updates(&self) {
        self.gathers_updates.set(true);
    }

    /// The ping is sent at the end of the session's turn.
    pub fn ping(&self) {
        self.is_ping_wanted.set(true);
    }

    pub fn closing(&self) -> Option<&Close> {
        self.closing.get().map(|close| &**close)
    }

    pub fn is_closed(&self) -> bool {
        self.closing.get().is_some()
    }

    pub fn unsent_replies(&self) -> usize {
        self.unsent_replies.get()
    }

    /// While this holds, the session gets a turn whenever its socket has taken something.
    pub fn is_behind(&self) -> bool {
        self.unsent_replies() > BEHIND_BYTES
    }

    pub fn has_many_replies(&self) -> bool {
        self.unsent_replies() >= WAITING_REPLY_BYTES
    }

    pub fn has_room_for_reply(&self, bytes: usize) -> bool {
        !self.has_many_replies() && self.charge.budget.has_room(bytes)
    }

    pub async fn room_for_reply(&self, bytes: usize) {
        while !self.has_room_for_reply(bytes) {
            if self.has_many_replies() {
                self.has_caught_up.notified().await;
            } else {
                self.charge.budget.room(bytes).await;
            }
        }
    }

    /// Its share of what all connections together may leave unsent.
    pub(super) fn charge(&self) -> &Charge {
        &self.charge
    }

    /// Notes that so many bytes of replies were written or dropped.
    pub(super) fn release_replies(&self, bytes: usize) {
        let had_many = self.has_many_replies();
        self.set_unsent_replies(self.unsent_replies() - bytes);
        if had_many && !self.has_many_replies() {
            self.has_caught_up.notify_waiters();
        }
    }

    fn set_unsent_replies(&self, bytes: usize) {
        self.unsent_replies.set(bytes);
        self.charge.set(bytes);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_reply_waits_while_many_are_unsent_and_goes_on_when_they_are_written() {
        let budget = ReplyBudget::new(usize::MAX / 2);
        let outbox = Outbox::new(&budget);
        outbox.send(" ".repeat(WAITING_REPLY_BYTES - REPLY_OVERHEAD_BYTES));
        let mut waiting = Box::pin(outbox.room_for_reply(1));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert_eq!(budget.usage().0, WAITING_REPLY_BYTES);

        outbox.release_replies(WAITING_REPLY_BYTES);
        assert!(waiting.now_or_never().is_some());
        assert_eq!(budget.usage().0, 0);
    }

    #[test]
    fn the_first_close_counts_and_nothing_follows_it() {
        let outbox = Outbox::new(&ReplyBudget::new(0));
        outbox.close(Close::SHUTDOWN);
        outbox.close(Close::FAILED);
        outbox.send(String::from("late"));
        assert_eq!(outbox.closing(), Some(&Close::SHUTDOWN));
        assert!(outbox.pop().is_none());
    }
}
