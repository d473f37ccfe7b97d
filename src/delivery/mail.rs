//! An address that takes one kind of message, and says nothing of who is behind it.

use std::sync::Arc;

pub trait Post<T>: Send + Sync {
    /// Never waits. A message to an actor that has stopped is dropped.
    fn post(&self, message: T);
}

pub type Mail<T> = Arc<dyn Post<T>>;
