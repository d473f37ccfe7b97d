//! The resources' part of indexing: which have changed, and what their values are.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use actix::Addr;
use indexmap::IndexSet;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::actor::{
    NewsActor,
    indexing::{RecordResource, ResourceValue},
};
use crate::{
    access::Principal,
    resources::{Consistency, Interest, Resources, TouchedNames},
};

pub const READ_TIMEOUT: Duration = Duration::from_millis(500);
const SERVER: &Principal = &Principal::Publisher;

pub struct ResourceFollower {
    resources: Arc<Resources>,
    inbox: TouchedNames,
    /// These may differ from what the ledger has.
    dirty: IndexSet<Arc<str>>,
    /// An app pushes a value only while someone follows it. `None` while news has no readers.
    interests: Option<HashMap<Arc<str>, Interest>>,
    /// A read runs beside the rounds, so that a silent app keeps only those waiting who may follow it.
    reads: HashMap<Arc<str>, AbortOnDropHandle<()>>,
    pub being_read: watch::Sender<HashSet<Arc<str>>>,
}

impl ResourceFollower {
    pub fn new(resources: Arc<Resources>, inbox: TouchedNames) -> Self {
        Self {
            resources,
            inbox,
            dirty: IndexSet::new(),
            interests: None,
            reads: HashMap::new(),
            being_read: watch::Sender::default(),
        }
    }

    /// Marks every resource as dirty, and those that the ledger has too.
    pub fn mark_all(&mut self, in_ledger: Vec<Arc<str>>) {
        self.dirty.extend(self.resources.descriptors(SERVER).into_iter().map(|resource| resource.name));
        self.dirty.extend(in_ledger);
    }

    /// Takes in the names that have been touched. True if there were any.
    pub fn collect(&mut self) -> bool {
        let touched = self.inbox.take();
        for name in &touched {
            self.follow_if_supplied(name);
        }
        let has_any = !touched.is_empty();
        self.dirty.extend(touched);
        has_any
    }

    pub fn is_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn stop_following(&mut self) {
        self.interests = None;
    }

    pub fn start_following(&mut self) {
        if self.interests.is_some() {
            return;
        }
        self.interests = Some(HashMap::new());
        for resource in self.resources.descriptors(SERVER) {
            // What was not followed until now may have changed unheard.
            if self.follow_if_supplied(&resource.name) {
                self.dirty.insert(resource.name);
            }
        }
    }

    /// True if the resource is followed.
    fn follow_if_supplied(&mut self, name: &Arc<str>) -> bool {
        let Some(interests) = &mut self.interests else { return false };
        let Some(demand) = self.resources.find(SERVER, name).and_then(|entry| entry.demand.clone()) else {
            interests.remove(name);
            return false;
        };
        if !interests.get(name).is_some_and(|interest| interest.is_in(&demand)) {
            interests.insert(name.clone(), demand.interest());
        }
        true
    }

    /// The values of the dirty resources that are at hand. The others are read, and then sent to the actor.
    pub fn take_dirty(
        &mut self,
        actor: &Addr<NewsActor>,
        activity: &watch::Sender<()>,
    ) -> Vec<(Arc<str>, ResourceValue)> {
        self.reads.retain(|_, read| !read.is_finished());
        let mut at_hand = Vec::new();
        for name in std::mem::take(&mut self.dirty) {
            // An earlier read could end later, with an older value.
            if self.reads.remove(&name).is_some() {
                self.being_read.send_if_modified(|names| names.remove(&name));
            }
            match self.resources.find(SERVER, &name).map(|entry| entry.inbox.latest()) {
                None => at_hand.push((name, ResourceValue::Removed)),
                Some(Some(published)) => at_hand.push((name, ResourceValue::Present(published))),
                Some(None) => self.start_read(name, actor.clone(), activity.clone()),
            }
        }
        at_hand
    }

    fn start_read(&mut self, name: Arc<str>, actor: Addr<NewsActor>, activity: watch::Sender<()>) {
        let resources = self.resources.clone();
        let being_read = self.being_read.clone();
        being_read.send_if_modified(|names| names.insert(name.clone()));
        let key = name.clone();
        let read = tokio::spawn(async move {
            let reading = resources.read(SERVER, &name, Consistency::Stale);
            let value = match tokio::time::timeout(READ_TIMEOUT, reading).await {
                Ok(Ok(reading)) => ResourceValue::Present(reading.value),
                _ => ResourceValue::Unreadable,
            };
            actor.do_send(RecordResource(name.clone(), value));
            being_read.send_if_modified(|names| names.remove(&name));
            activity.send_replace(());
        });
        self.reads.insert(key, AbortOnDropHandle::new(read));
    }
}
