//! The way in to the journal. It starts with its first use.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use actix::{Addr, ArbiterHandle};
use futures_util::future::{OptionFuture, join_all};
use tokio::sync::{Mutex, oneshot, watch};

use super::{
    actor::{Append, JournalActor, PageQuery, ReadPage, Stop},
    page::{ChangesPage, ChangesRequest},
};
use crate::{
    access::Principal,
    common::limits::MIB,
    resources::{Resources, file::FileResources},
    supervise::{Kind, Supervisor},
    watch::{FilterError, Folders, RootFilter, WatchError, WatchSubscription, Watches},
};

const MAX_WAIT_MS: u64 = 60_000;
const DEFAULT_LIMIT: u64 = 1000;
const PAGE_BYTES: usize = 6 * MIB;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("waitMs is over the limit of {MAX_WAIT_MS}")]
    LongWait,
    #[error("limit must be at least 1")]
    NoLimit,
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("the journal cannot watch the roots: {0}")]
    Watch(#[from] WatchError),
}

pub struct Journal {
    running: Mutex<Option<RunningJournal>>,
    /// Someone may hold a cursor, so the journal runs for good.
    is_lasting: AtomicBool,
    leases: AtomicUsize,
    /// A subject asks for one page at a time, so that its many streams keep no other's waiting.
    turns: parking_lot::Mutex<HashMap<Arc<str>, Weak<Mutex<()>>>>,
    excludes: Vec<String>,
    arbiter: ArbiterHandle,
    watches: Arc<Watches>,
    resources: Arc<Resources>,
    files: FileResources,
    supervisor: Supervisor,
}

#[derive(Clone)]
struct RunningJournal {
    actor: Addr<JournalActor>,
    roots: Arc<[WatchSubscription]>,
    end: watch::Receiver<u64>,
}

impl RunningJournal {
    /// Resolves once the log has every change that was made in the root before the call, or never will.
    async fn catch_up(&self, root: usize) {
        while self.actor.connected() {
            let batch = self.roots[root].catch_up_and_take().await;
            // If the actor panics over the batch, that goes back to its subscription.
            if self.actor.send(Append { root, batch }).await.is_ok() {
                return;
            }
        }
    }
}

/// When the last is dropped, a journal that only lease holders have used stops.
pub struct Lease(Arc<Journal>);

impl Drop for Lease {
    fn drop(&mut self) {
        let journal = self.0.clone();
        journal.leases.fetch_sub(1, SeqCst);
        self.0.arbiter.spawn(async move {
            let mut running = journal.running.lock().await;
            let is_unused = !journal.is_lasting.load(SeqCst) && journal.leases.load(SeqCst) == 0;
            if is_unused && let Some(running) = running.take() {
                running.actor.do_send(Stop);
            }
        });
    }
}

impl Journal {
    /// It will run on this arbiter.
    pub fn new(
        excludes: Vec<String>,
        watches: Arc<Watches>,
        resources: Arc<Resources>,
        files: FileResources,
        supervisor: Supervisor,
    ) -> Arc<Self> {
        Arc::new(Self {
            running: Mutex::default(),
            is_lasting: false.into(),
            leases: 0.into(),
            turns: Default::default(),
            excludes,
            arbiter: actix::Arbiter::current(),
            watches,
            resources,
            files,
            supervisor,
        })
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        self.leases.fetch_add(1, SeqCst);
        Lease(self.clone())
    }

    /// The pattern that keeps a path out of the journal.
    pub fn exclusion(&self, root: usize, path: &[u8]) -> Option<&String> {
        self.excludes.iter().find(|&pattern| {
            let alone = RootFilter::new(self.watches.roots(), &[], std::slice::from_ref(pattern));
            alone.is_ok_and(|filter| !filter.passes(root, path))
        })
    }

    fn turns_of(&self, subject: &Arc<str>) -> Arc<Mutex<()>> {
        let mut all = self.turns.lock();
        if let Some(turns) = all.get(subject).and_then(Weak::upgrade) {
            return turns;
        }
        if all.len() == all.capacity() {
            all.retain(|_, turns| turns.strong_count() > 0);
        }
        let turns = Arc::default();
        all.insert(subject.clone(), Arc::downgrade(&turns));
        turns
    }

    /// Every change made before the call is in the answer, or in the pages that follow it.
    pub async fn changes(
        self: &Arc<Self>,
        principal: &Principal,
        request: ChangesRequest,
    ) -> Result<ChangesPage, JournalError> {
        let wait_ms = request.wait_ms.unwrap_or(0);
        if wait_ms > MAX_WAIT_MS {
            return Err(JournalError::LongWait);
        }
        let limit = request.limit.unwrap_or(DEFAULT_LIMIT).try_into().unwrap_or(usize::MAX);
        if limit == 0 {
            return Err(JournalError::NoLimit);
        }
        let max_bytes = request.max_bytes.unwrap_or(PAGE_BYTES);
        let deadline = tokio::time::Instant::now() + Duration::from_millis(wait_ms);
        let wanted = Arc::new(PageQuery {
            principal: principal.clone(),
            filter: RootFilter::new(self.watches.roots(), &request.include, &request.exclude)?,
            has_resources: request.include.iter().all(String::is_empty),
        });
        self.is_lasting.fetch_or(!request.is_temporary, SeqCst);
        let mut running = match self.running.try_lock().ok().and_then(|running| running.clone()) {
            Some(running) if request.is_pushed => running,
            _ => self.caught_up().await?,
        };
        let mut since = request.since;
        let turns = principal.subject().map(|subject| self.turns_of(subject));
        loop {
            let turn = OptionFuture::from(turns.as_deref().map(Mutex::lock)).await;
            running.end.mark_unchanged();
            let read = ReadPage { wanted: wanted.clone(), since: since.clone(), limit, max_bytes };
            let Ok(page) = running.actor.send(read).await else {
                // A new journal has another epoch, so the caller is told to start again.
                running = self.caught_up().await?;
                continue;
            };
            drop(turn);
            if since.is_none() || page.has_news() {
                return Ok(page);
            }
            if !page.more {
                let _waiting = self.supervisor.track(&self.supervisor.metrics().waiting_calls);
                if wait_ms == 0 || tokio::time::timeout_at(deadline, running.end.changed()).await.is_err() {
                    return Ok(page);
                }
            }
            since = Some(page.cursor);
        }
    }

    async fn caught_up(self: &Arc<Self>) -> Result<RunningJournal, WatchError> {
        let journal = self.clone();
        let (answer, answered) = oneshot::channel();
        // It runs on the journal's arbiter, and so finishes even if the caller goes away.
        self.arbiter.spawn(self.supervisor.catch_panics(Kind::Task, async move {
            let _ = answer.send(journal.running().await);
        }));
        let running = answered.await.map_err(|_| WatchError::Ended)??;
        let roots = join_all((0..running.roots.len()).map(|root| running.catch_up(root)));
        tokio::join!(roots, self.files.catch_up());
        Ok(running)
    }

    async fn running(&self) -> Result<RunningJournal, WatchError> {
        let mut running = self.running.lock().await;
        if let Some(running) = &*running
            && running.actor.connected()
        {
            return Ok(running.clone());
        }
        let roots: Arc<[_]> = self.watches.follow_roots(self.excludes.clone(), Folders::All).await?.into();
        let (moved, end) = watch::channel(0);
        let touches = self.resources.changes.touched.clone();
        let actor = JournalActor::new(roots.clone(), touches, moved, self.supervisor.clone());
        let actor = self.supervisor.keep_alive(Kind::Journal, actor);
        Ok(running.insert(RunningJournal { actor, roots, end }).clone())
    }
}
