//! What changed since a cursor, for agents that take turns instead of listening.

mod keeper;
mod log;
mod page;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use actix::{Addr, ArbiterHandle};
use futures_util::future::join_all;
pub use page::{ChangesPage, ChangesRequest};
use tokio::sync::{Mutex, oneshot, watch};

use self::keeper::{Keeper, Read, Stop, Wanted};
use super::file::FileResources;
use crate::{
    access::Principal,
    resources::Resources,
    supervise::{Kind, Supervisor},
    watch::{FilterError, RootFilter, Selection, Watch, WatchError, Watches},
};

const LONGEST_WAIT_MS: u64 = 60_000;
const DEFAULT_LIMIT: u64 = 1000;
const PAGE_BYTES: usize = 6 * crate::limits::MIB;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("waitMs is over the limit of {LONGEST_WAIT_MS}")]
    LongWait,
    #[error("limit must be at least 1")]
    NoLimit,
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("the journal cannot watch the roots: {0}")]
    Watch(#[from] WatchError),
}

pub struct Journal {
    running: Mutex<Option<Running>>,
    /// Someone may hold a cursor, so the journal runs for good.
    is_lasting: AtomicBool,
    leases: AtomicUsize,
    excludes: Vec<String>,
    arbiter: ArbiterHandle,
    watches: Arc<Watches>,
    resources: Arc<Resources>,
    files: FileResources,
    supervisor: Supervisor,
}

#[derive(Clone)]
struct Running {
    keeper: Addr<Keeper>,
    roots: Vec<Watch>,
    end: watch::Receiver<u64>,
}

/// When the last is dropped, a journal that only lease holders have used stops.
pub struct Lease(Arc<Journal>);

impl Drop for Lease {
    fn drop(&mut self) {
        let journal = self.0.clone();
        journal.leases.fetch_sub(1, SeqCst);
        self.0.arbiter.spawn(async move {
            let mut running = journal.running.lock().await;
            let unused =
                running.take_if(|_| !journal.is_lasting.load(SeqCst) && journal.leases.load(SeqCst) == 0);
            unused.inspect(|running| running.keeper.do_send(Stop));
        });
    }
}

impl Journal {
    /// It will run on this arbiter, from its first use.
    pub fn new(
        excludes: Vec<String>,
        watches: Arc<Watches>,
        resources: Arc<Resources>,
        files: FileResources,
        supervisor: Supervisor,
    ) -> Arc<Self> {
        let arbiter = actix::Arbiter::current();
        Arc::new(Self {
            running: Mutex::default(),
            is_lasting: false.into(),
            leases: 0.into(),
            excludes,
            arbiter,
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

    /// Every change made before the call is in the answer, or in the pages that follow it.
    pub async fn changes(
        self: &Arc<Self>,
        principal: &Principal,
        ChangesRequest { mut since, wait_ms, limit, include, exclude, most_bytes, is_pushed, is_temporary }: ChangesRequest,
    ) -> Result<ChangesPage, JournalError> {
        let wait_ms = Some(wait_ms.unwrap_or(0))
            .filter(|&wait| wait <= LONGEST_WAIT_MS)
            .ok_or(JournalError::LongWait)?;
        let limit =
            Some(limit.unwrap_or(DEFAULT_LIMIT)).filter(|&limit| limit > 0).ok_or(JournalError::NoLimit)?;
        let limit = limit.try_into().unwrap_or(usize::MAX);
        let deadline = tokio::time::Instant::now() + Duration::from_millis(wait_ms);
        let filter = RootFilter::new(self.watches.roots(), &include, &exclude)?;
        let wanted = Arc::new(Wanted {
            principal: principal.clone(),
            filter,
            has_resources: include.iter().all(String::is_empty),
        });
        self.is_lasting.fetch_or(!is_temporary, SeqCst);
        let live = self.running.try_lock().ok().and_then(|running| running.clone()).filter(|_| is_pushed);
        let mut running = match live {
            Some(running) => running,
            None => self.caught_up().await?,
        };
        loop {
            running.end.mark_unchanged();
            let Ok(Some(page)) = running
                .keeper
                .send(Read {
                    wanted: wanted.clone(),
                    since: since.clone(),
                    limit,
                    most_bytes: most_bytes.unwrap_or(PAGE_BYTES),
                })
                .await
            else {
                // A new journal has another epoch, so the caller is told to start again.
                running = self.caught_up().await?;
                continue;
            };
            if since.is_none() || page.has_news() {
                return Ok(page);
            }
            let _waiting = self.supervisor.track(|metrics| &metrics.waiting_calls);
            if !page.more
                && (wait_ms == 0 || tokio::time::timeout_at(deadline, running.end.changed()).await.is_err())
            {
                return Ok(page);
            }
            since = Some(page.cursor);
        }
    }

    async fn caught_up(self: &Arc<Self>) -> Result<Running, WatchError> {
        let (journal, (answer, answered)) = (self.clone(), oneshot::channel());
        // On the journal's arbiter, and so finished even if the caller goes away.
        self.arbiter.spawn(
            self.supervisor.contain(Kind::Task, async move { drop(answer.send(journal.running().await)) }),
        );
        let running = answered.await.map_err(|_| WatchError::Ended)??;
        tokio::join!(join_all(running.roots.iter().map(Watch::catch_up)), self.files.catch_up());
        Ok(running)
    }

    async fn running(&self) -> Result<Running, WatchError> {
        let mut running = self.running.lock().await;
        if let Some(running) = running.as_ref().filter(|running| running.keeper.connected()) {
            return Ok(running.clone());
        }
        let memberships = self.watches.follow_roots(&self.excludes, |_| Selection::default()).await?;
        let roots = memberships.iter().map(|membership| membership.watch.clone()).collect();
        let (moved, end) = watch::channel(0);
        let keeper =
            Keeper::new(memberships, self.resources.changes.touched.clone(), moved, self.supervisor.clone());
        Ok(running
            .insert(Running { keeper: self.supervisor.keep_alive(Kind::Journal, keeper), roots, end })
            .clone())
    }
}
