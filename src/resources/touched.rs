//! The names of resources that have changed, for those who want no values: the journal and news.

use std::sync::Arc;

use indexmap::IndexSet;
use parking_lot::Mutex;

use crate::common::listeners::{ListenerGuard, Listeners};

/// An inbox that holds each name once. A busy publisher would flood a mailbox.
pub struct TouchedNames {
    names: Arc<Mutex<IndexSet<Arc<str>>>>,
    _listening: ListenerGuard<Arc<str>>,
}

impl TouchedNames {
    /// `wake_owner` is called whenever the inbox stops being empty.
    pub fn listen(touches: &Listeners<Arc<str>>, wake_owner: impl Fn() + Send + Sync + 'static) -> Self {
        let names = Arc::<Mutex<IndexSet<_>>>::default();
        let inbox = names.clone();
        let listening = touches.listen(move |name: &Arc<str>| {
            let mut names = inbox.lock();
            if names.insert(name.clone()) && names.len() == 1 {
                wake_owner();
            }
        });
        Self { names, _listening: listening }
    }

    pub fn take(&self) -> IndexSet<Arc<str>> {
        std::mem::take(&mut self.names.lock())
    }
}
