//! Those who want to be told of something.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

type Listener<T> = Box<dyn Fn(&T) + Send>;

/// Listeners run on the teller's thread, so all they do is post a message.
pub struct Audience<T>(Arc<Mutex<Listeners<T>>>);

struct Listeners<T> {
    next_id: u64,
    by_id: HashMap<u64, Listener<T>>,
}

/// Leaves the audience when dropped.
pub struct Listening<T> {
    audience: Audience<T>,
    id: u64,
}

impl<T> Audience<T> {
    pub fn listen(&self, listener: impl Fn(&T) + Send + 'static) -> Listening<T> {
        let mut listeners = self.0.lock();
        let id = listeners.next_id;
        listeners.next_id += 1;
        listeners.by_id.insert(id, Box::new(listener));
        Listening { audience: self.clone(), id }
    }

    pub fn len(&self) -> usize {
        self.0.lock().by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().by_id.is_empty()
    }

    /// `news` is not called when nobody listens.
    pub fn tell(&self, news: impl FnOnce() -> T) {
        let listeners = self.0.lock();
        if !listeners.by_id.is_empty() {
            let news = news();
            listeners.by_id.values().for_each(|listener| listener(&news));
        }
    }
}

impl<T> Default for Audience<T> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Listeners { next_id: 0, by_id: HashMap::new() })))
    }
}

impl<T> Clone for Audience<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Drop for Listening<T> {
    fn drop(&mut self) {
        self.audience.0.lock().by_id.remove(&self.id);
    }
}
