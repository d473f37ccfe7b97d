//! Those who want to be told of something, on any thread.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::common::ids::ListenerId;

type Callback<T> = Box<dyn Fn(&T) + Send>;

/// A listener runs on the thread that tells it, so all that it does is send a message.
pub struct Listeners<T>(Arc<Mutex<HashMap<ListenerId, Callback<T>>>>);

/// Removes its listener when dropped.
pub struct ListenerGuard<T> {
    listeners: Listeners<T>,
    id: ListenerId,
}

impl<T> Listeners<T> {
    pub fn listen(&self, listener: impl Fn(&T) + Send + 'static) -> ListenerGuard<T> {
        let id = ListenerId::next();
        self.0.lock().insert(id, Box::new(listener));
        ListenerGuard { listeners: self.clone(), id }
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// `make_event` is not called when nobody listens.
    pub fn tell(&self, make_event: impl FnOnce() -> T) {
        let listeners = self.0.lock();
        if listeners.is_empty() {
            return;
        }
        let event = make_event();
        for listener in listeners.values() {
            listener(&event);
        }
    }
}

impl<T> Default for Listeners<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Listeners<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Drop for ListenerGuard<T> {
    fn drop(&mut self) {
        self.listeners.0.lock().remove(&self.id);
    }
}
