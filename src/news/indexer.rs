//! The task that keeps the ledger in step with the disk, the resources and HEAD.
//!
//! A report from a tree only says where to look. Files are hashed after a quiet second, or when a
//! reader calls, so a file that is written a million times in between is hashed once.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use actix::{Addr, Recipient};
use futures_util::{FutureExt, StreamExt, future::try_join_all, stream::FuturesUnordered};
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    actor::{
        NewsActor,
        baselines::NoteUnchecked,
        indexing::{
            ChooseFolders, CompareListing, FinishRound, HasReaders, ListResources, NoteWereIgnored,
            PlanHashing, RecordFiles, SortChanges, TakeOutdated,
        },
    },
    content::Key,
    error::Unavailable,
    notices::{FileNotice, ListingCause, Presence},
    resource_follower::ResourceFollower,
    snapshot::{FileSnapshot, SnapshotError, TRUST_AGE, take_snapshots},
};
use crate::{
    common::report::Timestamp,
    resources::{Resources, TouchedNames, file::FileResources},
    roots::{RelPath, path::ancestors},
    supervise::{Kind, Supervisor},
    watch::{FolderChoice, Folders, WatchSubscription, Watches},
};

const QUIET: Duration = Duration::from_secs(1);
/// Reports are left to fold for this long, unless somebody calls.
const GATHERING: Duration = Duration::from_millis(20);
/// How long hashing that nobody waits for keeps a call waiting.
const BACKGROUND_STEP: Duration = Duration::from_millis(15);
/// The same for hashing that a call waits for, which must not keep other calls from hearing what has changed.
const CALLED_STEP: Duration = Duration::from_millis(50);
const MAX_FILES_PER_STEP: usize = 2048;
/// A file that is not as its tree said is looked at again with each call, for this long.
const DOUBT: Duration = Duration::from_secs(5);

/// What news is made from.
#[derive(Clone)]
pub struct Sources {
    pub watches: Arc<Watches>,
    pub resources: Arc<Resources>,
    pub files: FileResources,
    pub data: Option<PathBuf>,
    pub history: Option<Recipient<FileNotice>>,
    /// In percent, of the limits on readers.
    pub max_share: u8,
}

pub type CaughtUp = Result<(), Unavailable>;

pub enum ToIndexer {
    /// Asks for every change that was made so far to be found, and then to be in the ledger.
    CatchUp {
        listed: oneshot::Sender<CaughtUp>,
        hashed: oneshot::Sender<CaughtUp>,
    },
    /// These have changed with no event.
    Recheck(Vec<Key>),
    ResourcesTouched,
    /// Without readers, no app needs to be followed.
    ReaderForgotten,
}

/// How others reach the indexer, and hear from it.
#[derive(Clone)]
pub struct IndexerAddress {
    pub mailbox: mpsc::UnboundedSender<ToIndexer>,
    /// It changes when something that may be news has happened.
    pub activity: watch::Receiver<()>,
    /// Whether every file that was found at the start has been hashed.
    pub is_hashed: watch::Receiver<bool>,
    /// The resources whose values the ledger still waits for.
    pub being_read: watch::Receiver<HashSet<Arc<str>>>,
}

pub struct Indexer {
    actor: Addr<NewsActor>,
    sources: Sources,
    mailbox: mpsc::UnboundedReceiver<ToIndexer>,
    /// Those who wait for the next round.
    callers: Vec<oneshot::Sender<CaughtUp>>,
    /// Those who wait only for the changes to be found.
    listeners: Vec<oneshot::Sender<CaughtUp>>,
    /// One for each root, once they are armed and listed.
    subscriptions: Option<Vec<WatchSubscription>>,
    resources: ResourceFollower,
    /// The files to look at in the next round.
    dirty: BTreeMap<Key, Presence>,
    /// These could not be looked at, and are tried again in each round.
    failed: BTreeMap<Key, Presence>,
    doubted: BTreeMap<Key, (Presence, Instant)>,
    /// Found at the start, and known only by their stamp.
    unhashed: VecDeque<Key>,
    /// Hashed too soon after a change for the stamp to be trusted, each with when that will be over.
    racy: VecDeque<(Instant, Key)>,
    is_racy: HashSet<Key>,
    quiet_from: Instant,
    activity: watch::Sender<()>,
    is_hashed: watch::Sender<bool>,
    supervisor: Supervisor,
}

impl Indexer {
    pub fn start(actor: Addr<NewsActor>, sources: Sources, supervisor: &Supervisor) -> IndexerAddress {
        let (sender, mailbox) = mpsc::unbounded_channel();
        let own_address = sender.clone();
        let touched = TouchedNames::listen(&sources.resources.changes.touched, move || {
            let _ = own_address.send(ToIndexer::ResourcesTouched);
        });
        let indexer = Self {
            actor,
            resources: ResourceFollower::new(sources.resources.clone(), touched),
            sources,
            mailbox,
            callers: Vec::new(),
            listeners: Vec::new(),
            subscriptions: None,
            dirty: BTreeMap::new(),
            failed: BTreeMap::new(),
            doubted: BTreeMap::new(),
            unhashed: VecDeque::new(),
            racy: VecDeque::new(),
            is_racy: HashSet::new(),
            quiet_from: Instant::now(),
            activity: watch::Sender::default(),
            is_hashed: watch::Sender::default(),
            supervisor: supervisor.clone(),
        };
        let address = IndexerAddress {
            mailbox: sender,
            activity: indexer.activity.subscribe(),
            is_hashed: indexer.is_hashed.subscribe(),
            being_read: indexer.resources.being_read.subscribe(),
        };
        supervisor.keep_running(Kind::Ledger, indexer, Self::run);
        address
    }

    /// After a panic or a failure, everything is listed and compared again.
    async fn run(&mut self) {
        self.subscriptions = None;
        loop {
            self.receive_waiting();
            let callers = std::mem::take(&mut self.callers);
            let outcome = self.round(!callers.is_empty()).await;
            let unanswered = if outcome.is_err() { std::mem::take(&mut self.listeners) } else { Vec::new() };
            for caller in callers.into_iter().chain(unanswered) {
                let _ = caller.send(outcome.clone());
            }
            if outcome.is_err() || self.hash_in_background().await.is_err() {
                self.subscriptions = None;
            }
            self.wait_for_work().await;
        }
    }

    fn receive(&mut self, message: ToIndexer) {
        match message {
            ToIndexer::CatchUp { listed, hashed } => {
                self.listeners.push(listed);
                self.callers.push(hashed);
            }
            ToIndexer::Recheck(keys) => {
                self.dirty.extend(keys.into_iter().map(|key| (key, Presence::Present)))
            }
            ToIndexer::ResourcesTouched | ToIndexer::ReaderForgotten => {}
        }
    }

    fn receive_waiting(&mut self) {
        while let Ok(message) = self.mailbox.try_recv() {
            self.receive(message);
        }
    }

    async fn wait_for_work(&mut self) {
        if !self.callers.is_empty() {
            return;
        }
        let mut changes = FuturesUnordered::new();
        let mut deadlines = Vec::new();
        if let Some(subscriptions) = &self.subscriptions {
            if !self.unhashed.is_empty() {
                return;
            }
            changes.extend(subscriptions.iter().map(|subscription| subscription.due(GATHERING)));
            deadlines.extend(self.racy.front().map(|(due, _)| *due));
            if !self.dirty.is_empty() || self.resources.is_dirty() {
                deadlines.push(self.quiet_from);
            }
        }
        let deadline = deadlines.into_iter().min();
        let timer = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now).into());
        tokio::select! {
            Some(message) = self.mailbox.recv() => self.receive(message),
            Some(_) = changes.next() => return,
            () = timer, if deadline.is_some() => return,
        }
        // A busy publisher would otherwise cause a round for each of its values.
        let gathered = tokio::time::Instant::now() + GATHERING;
        while self.callers.is_empty()
            && let Ok(Some(message)) = tokio::time::timeout_at(gathered, self.mailbox.recv()).await
        {
            self.receive(message);
        }
    }

    async fn round(&mut self, is_called: bool) -> Result<(), Unavailable> {
        if self.subscriptions.is_none() {
            self.connect().await?;
        }
        if is_called || self.actor.send(HasReaders).await? {
            self.resources.start_following();
        } else {
            self.resources.stop_following();
        }
        self.find_changes().await?;
        if self.resources.collect() {
            self.activity.send_replace(());
        }
        if !is_called && Instant::now() < self.quiet_from {
            return Ok(());
        }
        self.supervisor.fault_point(Kind::Ledger);
        if !is_called {
            self.follow_rules().await?;
        }
        self.hash_dirty().await?;
        let values = self.resources.take_dirty(&self.actor, &self.activity);
        Ok(self.actor.send(FinishRound(values)).await?)
    }

    /// Marks what has changed as dirty, and tells those who wait for that.
    async fn find_changes(&mut self) -> Result<(), Unavailable> {
        let listeners = std::mem::take(&mut self.listeners);
        if self.collect_changes(!listeners.is_empty()).await.is_err() {
            self.connect().await?;
            self.activity.send_replace(());
        }
        if !listeners.is_empty() {
            self.follow_rules().await?;
        }
        for listener in listeners {
            let _ = listener.send(Ok(()));
        }
        Ok(())
    }

    async fn follow_rules(&mut self) -> Result<(), Unavailable> {
        for root in 0..self.root_count() {
            let outdated = self.actor.send(TakeOutdated { root }).await?;
            self.compare(root, outdated, ListingCause::Rules).await?;
        }
        Ok(())
    }

    fn root_count(&self) -> usize {
        self.sources.watches.roots().outermost().len()
    }

    async fn connect(&mut self) -> Result<(), Unavailable> {
        self.subscriptions = Some(self.sources.watches.follow_roots(Vec::new(), Folders::Chosen).await?);
        for root in 0..self.root_count() {
            self.compare(root, vec![RelPath::default()], ListingCause::Start).await?;
        }
        self.resources.mark_all(self.actor.send(ListResources).await?);
        self.is_hashed.send_replace(self.unhashed.is_empty());
        self.quiet_from = Instant::now();
        Ok(())
    }

    /// Takes the trees' reports. For a caller, those hold every change that was made so far.
    async fn collect_changes(&mut self, is_called: bool) -> Result<(), Unavailable> {
        let taking = self.subscriptions.iter().flatten().map(|subscription| {
            if is_called {
                subscription.catch_up_and_take().left_future()
            } else {
                subscription.take().right_future()
            }
        });
        let taking = try_join_all(taking);
        if is_called {
            self.sources.files.catch_up().await;
        }
        for (root, mut batch) in taking.await?.into_iter().enumerate() {
            let changes = Vec::from_iter(batch.changes.drain(..));
            if changes.is_empty() {
                continue;
            }
            let heard = Timestamp(SystemTime::now() - batch.heard.elapsed());
            let sorted = self.actor.send(SortChanges { root, changes, heard }).await?;
            let has_files = !sorted.files.is_empty();
            self.dirty.extend(sorted.files);
            if self.compare(root, sorted.folders, ListingCause::Folders(heard)).await? || has_files {
                self.quiet_from = Instant::now() + QUIET;
                self.activity.send_replace(());
            }
        }
        Ok(())
    }

    /// Has the tree open what the rules cover at and below some paths, level by level, and compares
    /// that with the ledger. True if anything may differ.
    async fn compare(
        &mut self,
        root: usize,
        paths: Vec<RelPath>,
        cause: ListingCause,
    ) -> Result<bool, Unavailable> {
        let bases = outermost(paths);
        if bases.is_empty() {
            return Ok(false);
        }
        let watch = &self.subscriptions.as_ref().ok_or(Unavailable::Interrupted)?[root].watch;
        let first = FolderChoice { look_at: bases.clone(), ..FolderChoice::default() };
        let found = watch.choose_folders(first).await?;
        let mut files = found.files;
        let present: HashSet<_> = found.folders.iter().collect();
        // The root is entered even while it is missing, so that its return is noticed.
        let gone =
            Vec::from_iter(bases.iter().filter(|base| !base.is_empty() && !present.contains(base)).cloned());
        let folders = if bases[0].is_empty() { bases.clone() } else { found.folders };
        let mut choice = self.actor.send(ChooseFolders { root, folders, entered: Vec::new() }).await?;
        choice.leave.extend(gone);
        while !choice.enter.is_empty() || !choice.leave.is_empty() {
            let entered = choice.enter.clone();
            let level = watch.choose_folders(choice).await?;
            files.extend(level.files);
            choice = self.actor.send(ChooseFolders { root, folders: level.folders, entered }).await?;
        }
        let mut differences = self.actor.send(CompareListing { root, bases, files, cause }).await?;
        // A file that has only just been made is dirty already.
        differences.uncovered.retain(|key| !self.dirty.contains_key(key));
        if !differences.uncovered.is_empty() {
            self.actor.do_send(NoteWereIgnored(differences.uncovered));
        }
        let has_any = !differences.dirty.is_empty();
        self.dirty.extend(differences.dirty);
        self.unhashed.extend(differences.unhashed);
        Ok(has_any)
    }

    async fn hash_dirty(&mut self) -> Result<(), Unavailable> {
        self.doubted.retain(|_, (_, since)| since.elapsed() < DOUBT);
        let mut retried = HashSet::<Key>::from_iter(self.failed.keys().cloned());
        retried.retain(|key| !self.dirty.contains_key(key));
        let doubted = self.doubted.iter().map(|(key, (presence, _))| (key.clone(), *presence));
        for (key, presence) in doubted.chain(std::mem::take(&mut self.failed)) {
            self.dirty.entry(key).or_insert(presence);
        }
        let mut due = VecDeque::from_iter(self.dirty.keys().cloned());
        while !due.is_empty() {
            self.hash_some(&mut due).await?;
            if !due.is_empty() {
                self.receive_waiting();
                self.find_changes().await?;
            }
        }
        let unchecked = Vec::from_iter(self.failed.keys().filter(|key| !retried.contains(key)).cloned());
        if !unchecked.is_empty() {
            self.actor.send(NoteUnchecked(unchecked)).await?;
        }
        Ok(())
    }

    /// Takes one step through the dirty files that are due.
    async fn hash_some(&mut self, due: &mut VecDeque<Key>) -> Result<(), Unavailable> {
        let keys = Vec::from_iter(due.drain(..due.len().min(MAX_FILES_PER_STEP)));
        let mut files = Vec::new();
        for (key, outcome) in self.snapshot(keys, Some(Instant::now() + CALLED_STEP)).await? {
            if let Err(SnapshotError::OutOfTime) = outcome {
                due.push_front(key);
                continue;
            }
            let Some(expected) = self.dirty.remove(&key) else { continue };
            let Ok(snapshot) = outcome else {
                self.failed.insert(key, expected);
                continue;
            };
            // The tree may never hear of what was there for just this moment.
            if snapshot.stamp.is_some() == (expected == Presence::Present) {
                self.doubted.remove(&key);
            } else {
                self.doubted.entry(key.clone()).or_insert((expected, Instant::now()));
            }
            files.push((key, snapshot));
        }
        self.record(files).await
    }

    /// Takes one short step of the hashing that nobody waits for.
    async fn hash_in_background(&mut self) -> Result<(), Unavailable> {
        let now = Instant::now();
        let is_first_hash = !self.unhashed.is_empty();
        let count = self.unhashed.len().min(MAX_FILES_PER_STEP);
        let mut keys = Vec::from_iter(self.unhashed.drain(..count));
        while !is_first_hash
            && keys.len() < MAX_FILES_PER_STEP
            && let Some((_, key)) = self.racy.pop_front_if(|(due, _)| *due <= now)
        {
            self.is_racy.remove(&key);
            // One that has changed again gets its turn when it is quiet.
            if !self.dirty.contains_key(&key) {
                keys.push(key);
            }
        }
        let mut files = Vec::new();
        for (key, outcome) in self.snapshot(keys, Some(now + BACKGROUND_STEP)).await?.into_iter().rev() {
            match outcome {
                Ok(snapshot) => {
                    if snapshot.stamp.is_none() {
                        self.doubted.insert(key.clone(), (Presence::Present, now));
                    }
                    files.push((key, snapshot));
                }
                Err(SnapshotError::OutOfTime) if is_first_hash => self.unhashed.push_front(key),
                Err(SnapshotError::OutOfTime) => self.racy.push_front((now, key)),
                Err(SnapshotError::Inaccessible) => {
                    self.failed.insert(key, Presence::Present);
                }
            }
        }
        self.record(files).await?;
        if *self.is_hashed.borrow() != self.unhashed.is_empty() {
            self.is_hashed.send_replace(self.unhashed.is_empty());
        }
        Ok(())
    }

    async fn snapshot(
        &self,
        keys: Vec<Key>,
        deadline: Option<Instant>,
    ) -> Result<Vec<(Key, Result<FileSnapshot, SnapshotError>)>, Unavailable> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let mut requests = self.actor.send(PlanHashing(keys)).await?;
        for request in &mut requests {
            // What a tree has reported is newer than the ledger.
            if let Some(presence) = self.dirty.get(&Key::File(request.root, request.path.clone())) {
                request.is_thought_gone = *presence == Presence::Absent;
            }
        }
        Ok(take_snapshots(self.sources.watches.roots(), requests, deadline).await)
    }

    async fn record(&mut self, files: Vec<(Key, FileSnapshot)>) -> Result<(), Unavailable> {
        if files.is_empty() {
            return Ok(());
        }
        for key in self.actor.send(RecordFiles(files)).await? {
            if self.is_racy.insert(key.clone()) {
                self.racy.push_back((Instant::now() + TRUST_AGE, key));
            }
        }
        Ok(())
    }
}

/// Those of the paths that lie below no other.
fn outermost(paths: Vec<RelPath>) -> Vec<RelPath> {
    let all = std::collections::BTreeSet::from_iter(paths);
    all.iter().filter(|path| !ancestors(path).skip(1).any(|above| all.contains(above))).cloned().collect()
}
