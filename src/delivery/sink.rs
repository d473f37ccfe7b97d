//! Where subscriptions write.

use std::{cell::Cell, rc::Rc, task};

use super::{Outbox, Part};
use crate::json::Json;

/// Where a subscription writes. It lives on the subscription's arbiter.
pub trait Sink: Unpin + 'static {
    /// Whether more may be written now. If not, the task is woken when it may.
    fn has_room(&mut self, task: &mut task::Context<'_>) -> bool;

    /// The subscription is broken, and its reader must not be left waiting in silence.
    fn fail(&mut self);
}

/// Where a subscription to a resource writes.
pub trait ValueSink: Sink {
    fn acknowledge(&mut self);

    /// Takes `first`, which comes `skipped` values after the one before it, and as many of the next
    /// values as suit it. Returns how many of those.
    fn deliver(&mut self, first: &Json, skipped: u64, next: &[Json]) -> usize;

    /// A way to deliver without this sink, if there is one.
    fn shortcut(&self) -> Option<Shortcut> {
        None
    }

    /// No more values follow just now.
    fn end_burst(&mut self) {}

    /// The bytes held back for this reader, over all of its subscriptions.
    fn lag(&self) -> &Cell<usize>;

    /// The last call that a sink gets, unless it failed.
    fn finish(&mut self, ending: Ending);
}

/// Where a subscription's values go, and the text around each.
pub struct Shortcut {
    pub outbox: Rc<Outbox>,
    pub before: Rc<str>,
    pub after: &'static str,
}

impl Shortcut {
    pub fn prefetch(&self) {
        std::hint::black_box(self.before.bytes().step_by(32).max());
        self.outbox.prefetch();
    }

    /// As [`Outbox::offer`].
    pub fn offer(&self, values: &[Json], at_once: bool) -> bool {
        let [before, after] = [&*self.before, self.after].map(|text| Part::Copied(text.as_bytes()));
        self.outbox.offer(values.iter().map(|value| [before, Part::Shared(value.bytes()), after]), at_once)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// There is no such resource, or it is not subscribable. Nothing was acknowledged.
    Refused,
    /// The reader asked for it, or went away.
    Unsubscribed,
    /// The resource was replaced or removed, by the change to the list that has this number.
    Retired(u64),
}
