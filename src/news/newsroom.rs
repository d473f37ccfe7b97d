//! What the indexer and the readers share, on the thread that news has to itself.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    path::Path,
    rc::{Rc, Weak},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use super::{
    NewsError,
    agents::Activity,
    archive::{Archive, Opened},
    book::{Book, Pin},
    content::{Content, Key},
    look::{Outcome, Wanted, look_at_all},
    reader::{Learnt, ReaderId},
    stored::RootNumbers,
    told_log::{Record, ToldLog},
};
use crate::{access::Principal, git::ProjectRules, json::Json, roots::Roots, supervise::Supervisor};

pub struct Newsroom {
    pub book: Rc<RefCell<Book>>,
    /// Of the readers that are agents.
    pub activities: RefCell<HashMap<ReaderId, Activity>>,
    pub roots: Arc<Roots>,
    /// For each root. Its tree asks them too.
    pub rules: Arc<[Mutex<ProjectRules>]>,
    /// The small values of resources, as the ledger last saw them.
    pub values: RefCell<HashMap<Arc<str>, Json>>,
    /// Who waits for the ledger to have every change made so far.
    pub waiting: RefCell<Vec<oneshot::Sender<Result<(), String>>>>,
    pub wake_indexer: Arc<Notify>,
    /// Moves when something that may be news has happened.
    pub activity: watch::Sender<()>,
    pub is_hashed: watch::Sender<bool>,
    /// `None` while nothing is stored.
    storage: RefCell<Option<Storage>>,
    has_warned: Cell<bool>,
    /// The answers that are logged and not yet confirmed, each with its file of the log.
    unconfirmed: RefCell<Vec<(u64, Weak<()>)>>,
    pub supervisor: Supervisor,
}

struct Storage {
    /// Its lock also keeps the commits in order.
    archive: Arc<tokio::sync::Mutex<Archive>>,
    numbers: Arc<RootNumbers>,
    log: ToldLog,
}

/// Runs on a blocking thread. A panic there is one here.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The thread is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}

impl Newsroom {
    pub fn new(roots: Arc<Roots>, supervisor: Supervisor) -> Rc<Self> {
        Rc::new(Self {
            book: Rc::default(),
            activities: RefCell::default(),
            rules: roots.outermost().iter().map(|root| ProjectRules::new(root.clone()).into()).collect(),
            roots,
            values: RefCell::default(),
            waiting: RefCell::default(),
            wake_indexer: Arc::default(),
            activity: watch::Sender::default(),
            is_hashed: watch::Sender::default(),
            storage: RefCell::default(),
            has_warned: Cell::new(false),
            unconfirmed: RefCell::default(),
            supervisor,
        })
    }

    /// Resolves once the ledger has every change that was made before the call.
    pub async fn catch_up(&self) -> Result<(), NewsError> {
        let (done, caught_up) = oneshot::channel();
        self.waiting.borrow_mut().push(done);
        self.wake_indexer.notify_one();
        caught_up.await.map_err(|_| NewsError::interrupted())?.map_err(NewsError::Unavailable)
    }

    pub fn pin(&self) -> Pin {
        Pin::now(&self.book)
    }

    /// Drops those of readers that have expired.
    pub fn prune_activities(&self) {
        let is_gone = |id: &ReaderId, _: &mut Activity| !self.book.borrow().readers.contains_key(id);
        self.activities.borrow_mut().extract_if(is_gone).for_each(drop);
    }

    /// Of the first root that lies in a repository.
    pub fn head(&self) -> Content {
        Content::of_head(self.rules.iter().find_map(|rules| rules.lock().head()))
    }

    /// Says what a caller may be told of. HEAD tells of a whole work tree, so it needs all of that.
    pub fn knowledge_of(&self, principal: &Principal) -> impl Fn(&Key) -> bool + use<> {
        let is_whole = |root: usize| {
            principal.may_read(root, b"") && self.roots.outermost()[root].absolute(b".git").exists()
        };
        let has_head = principal.reads_everything()
            || self.rules.iter().position(|rules| rules.lock().head().is_some()).is_some_and(is_whole);
        let principal = principal.clone();
        move |key| match key {
            Key::Head => has_head,
            Key::Resource(name) => principal.may_follow(name),
            Key::File(root, path) => principal.may_read(*root, path),
        }
    }

    pub fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::File(root, path) if self.rules[*root].lock().covers(path))
    }

    pub async fn look(
        &self,
        wanted: Vec<Wanted>,
        deadline: Option<std::time::Instant>,
    ) -> Vec<(Key, Outcome)> {
        if wanted.is_empty() {
            return Vec::new();
        }
        let roots = self.roots.clone();
        blocking(move || {
            let outcomes = look_at_all(&roots, &wanted, deadline);
            wanted.into_iter().map(|wanted| Key::File(wanted.root, wanted.path)).zip(outcomes).collect()
        })
        .await
    }

    /// Takes up what was stored in the folder. True if there were readers.
    pub async fn open_archive(&self, folder: &Path) -> bool {
        let roots = self.roots.outermost().iter().map(|root| root.spellings(b"").swap_remove(0)).collect();
        let (folder, head) = (folder.to_owned(), self.head());
        let Some(Opened { archive, book, numbers, log, is_restored }) =
            blocking(move || Archive::open(&folder, roots, &head)).await
        else {
            return false;
        };
        self.book.replace(book);
        self.storage.replace(Some(Storage {
            archive: Arc::new(archive.into()),
            numbers: numbers.into(),
            log,
        }));
        is_restored
    }

    /// To be called before the reader is told, and after it has said what it saw.
    pub fn log<'a>(
        &self,
        reader: &ReaderId,
        how: Option<Learnt>,
        known: impl Iterator<Item = (&'a Key, &'a Content)>,
        text: Option<Arc<str>>,
    ) {
        let Some(Storage { numbers, log, .. }) = &mut *self.storage.borrow_mut() else { return };
        let known: Vec<_> = known.map(|(key, content)| (numbers.encode(key), content.clone())).collect();
        if !known.is_empty() {
            self.note_outcome(
                log.append(&Record { reader: reader.clone(), how, known, text }).map_err(Into::into),
            );
        }
    }

    /// Keeps what has just been logged from being trimmed, for as long as the result lives.
    pub fn hold_log(&self) -> Rc<()> {
        let hold = Rc::new(());
        let number = self.storage.borrow().as_ref().map(|storage| storage.log.number());
        self.unconfirmed.borrow_mut().extend(number.map(|number| (number, Rc::downgrade(&hold))));
        hold
    }

    /// The last of the log's files that a commit now makes needless.
    fn rotate_log(&self) -> Option<u64> {
        let (last, mut unconfirmed) =
            (self.storage.borrow_mut().as_mut()?.log.rotate(), self.unconfirmed.borrow_mut());
        unconfirmed.retain(|(_, hold)| hold.strong_count() > 0);
        Some(unconfirmed.iter().map(|(number, _)| number - 1).fold(last, u64::min))
    }

    /// Makes all that has changed durable, if anything is stored.
    pub async fn save(self: &Rc<Self>) {
        let room = self.clone();
        // In a task of its own, because what it has taken would be lost with a caller that goes away.
        let saving = async move {
            let (archive, numbers) = room
                .storage
                .borrow()
                .as_ref()
                .map(|storage| (storage.archive.clone(), storage.numbers.clone()))?;
            let mut archive = archive.lock_owned().await;
            let unsaved = room.book.borrow_mut().take_unsaved(&numbers)?;
            let (log, for_commit) = (room.rotate_log()?, numbers.clone());
            let (outcome, unsaved, _archive) =
                blocking(move || (archive.commit(&unsaved, &for_commit, log), unsaved, archive)).await;
            if outcome.is_err() {
                room.book.borrow_mut().put_back(unsaved, &numbers);
            }
            room.note_outcome(outcome);
            Some(())
        };
        let (done, saved) = oneshot::channel();
        self.supervisor.spawn(crate::supervise::Kind::Archive, async move { _ = done.send(saving.await) });
        let _ = saved.await;
    }

    fn note_outcome(&self, outcome: Result<(), crate::failure::BoxError>) {
        if let (false, Err(cause)) = (self.has_warned.replace(outcome.is_err()), outcome) {
            tracing::error!(cause = ?cause.to_string(), "readers cannot be stored just now, so a restart could cost them news");
        }
    }
}
