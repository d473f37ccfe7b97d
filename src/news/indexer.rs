//! Keeps the ledger in step with the disk, the resources and HEAD.
//!
//! A report from a tree only says where to look. Files are hashed after a quiet second, or when a
//! reader calls, so a file that is written a million times in between is hashed once.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    path::PathBuf,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::{
    content::{Content, Key, Observed},
    look::{Depth, Look, Outcome, TRUST_AGE, Wanted},
    newsroom::Newsroom,
};
use crate::{
    access::Principal,
    delivery::Listening,
    resources::{Interest, Resources},
    roots::RelPath,
    sources::file::FileResources,
    supervise::Kind,
    watch::{ChangeKind, Membership, Selection, Watches},
};

const QUIET: Duration = Duration::from_secs(1);
/// Reports are left to fold for this long, unless somebody calls.
const GATHERING: Duration = Duration::from_millis(20);
/// How long hashing that nobody waits for keeps a call waiting.
const BACKGROUND_STEP: Duration = Duration::from_millis(15);
const FILES_A_BACKGROUND_STEP: usize = 2048;
/// A file that is not as its tree said is looked at again with each call, for this long.
const DOUBT: Duration = Duration::from_secs(5);
const READER_PATIENCE: Duration = Duration::from_millis(500);
const SMALL_VALUE_BYTES: usize = 500;

/// What news is made from.
#[derive(Clone)]
pub struct Sources {
    pub watches: Arc<Watches>,
    pub resources: Arc<Resources>,
    pub files: FileResources,
    pub data: Option<PathBuf>,
}

pub struct Indexer {
    room: Rc<Newsroom>,
    sources: Sources,
    started_at: SystemTime,
    has_opened_archive: bool,
    /// Whether the ledger has a past, which what is found now can differ from.
    has_past: bool,
    /// One for each root, once they are armed and listed.
    memberships: Option<Vec<Membership>>,
    /// Files to look at, each with whether its tree takes it to exist.
    dirty: BTreeMap<Key, bool>,
    doubted: BTreeMap<Key, (bool, Instant)>,
    /// Found at the start, and known only by their stamp.
    unhashed: VecDeque<Key>,
    /// Hashed too soon after a change for the stamp to be trusted, each with when that will be over.
    racy: VecDeque<(Instant, Key)>,
    is_racy: HashSet<Key>,
    touched: Arc<Mutex<HashSet<Arc<str>>>>,
    /// In the resources that are pushed only to a follower, while there are readers.
    interests: Option<HashMap<Arc<str>, Interest>>,
    last_report: Instant,
    _listening: Listening<Arc<str>>,
}

impl Indexer {
    pub fn start(room: &Rc<Newsroom>, sources: Sources) {
        let touched = Arc::<Mutex<HashSet<_>>>::default();
        let (names, wake) = (touched.clone(), room.wake_indexer.clone());
        let _listening = sources.resources.changes.touched.listen(move |name: &Arc<str>| {
            if names.lock().insert(name.clone()) {
                wake.notify_one();
            }
        });
        let indexer = Self {
            room: room.clone(),
            sources,
            started_at: SystemTime::now(),
            has_opened_archive: false,
            has_past: false,
            memberships: None,
            dirty: BTreeMap::new(),
            doubted: BTreeMap::new(),
            unhashed: VecDeque::new(),
            racy: VecDeque::new(),
            is_racy: HashSet::new(),
            touched,
            interests: None,
            last_report: Instant::now(),
            _listening,
        };
        room.supervisor.keep_running(Kind::Ledger, indexer, Self::run);
    }

    /// After a panic, everything is listed and compared again.
    async fn run(&mut self) {
        self.memberships = None;
        loop {
            let waiting = self.room.waiting.take();
            let outcome = self.update(!waiting.is_empty()).await;
            if outcome.is_err() {
                self.memberships = None;
            }
            waiting.into_iter().for_each(|done| drop(done.send(outcome.clone())));
            if outcome.is_ok() && self.hash_in_background().await {
                continue;
            }
            let is_called = || !self.room.waiting.borrow().is_empty();
            let has_timed_work = outcome.is_ok() && !(self.dirty.is_empty() && self.racy.is_empty());
            let _ = tokio::time::timeout(
                if has_timed_work { QUIET } else { 3600 * QUIET },
                self.room.wake_indexer.notified(),
            )
            .await;
            let gathered = tokio::time::Instant::now() + GATHERING;
            while !is_called()
                && tokio::time::timeout_at(gathered, self.room.wake_indexer.notified()).await.is_ok()
            {
            }
        }
    }

    async fn update(&mut self, is_called: bool) -> Result<(), String> {
        if self
            .memberships
            .as_ref()
            .is_none_or(|all| all.iter().any(|membership| membership.seat.has_failed()))
        {
            self.connect().await?;
        }
        self.follow_supplied(is_called);
        if is_called {
            let trees = self.memberships.iter().flatten().map(|membership| membership.watch.catch_up());
            tokio::join!(join_all(trees), self.sources.files.catch_up());
        }
        if self.collect()? || !self.touched.lock().is_empty() {
            self.room.activity.send_replace(());
        }
        if !is_called && self.last_report.elapsed() < QUIET {
            return Ok(());
        }
        self.room.supervisor.fault_point(Kind::Ledger);
        for root in 0..self.room.rules.len() {
            let outdated = self.room.rules[root].lock().take_outdated();
            for path in outdated {
                self.compare(root, path).await?;
            }
        }
        self.doubted.retain(|_, (_, since)| since.elapsed() < DOUBT);
        self.doubted
            .iter()
            .for_each(|(key, (exists, _))| _ = self.dirty.entry(key.clone()).or_insert(*exists));
        self.hash_dirty().await;
        self.read_resources().await;
        let head = self.room.head();
        self.record(&Key::Head, head.into(), true);
        self.has_past = true;
        self.room.book.borrow_mut().tidy(false);
        Ok(())
    }

    fn follow_supplied(&mut self, is_called: bool) {
        let (resources, own) = (&self.sources.resources, &Principal::Publisher);
        if !is_called && self.room.book.borrow().readers.is_empty() {
            self.interests = None;
            return;
        }
        // What was not followed until now may have changed unheard.
        if self.interests.is_none() {
            let all = resources.descriptors(own).into_iter().map(|resource| resource.name);
            let supplied = Vec::from_iter(
                all.filter(|name| resources.find(own, name).is_some_and(|entry| entry.demand.is_some())),
            );
            self.touched.lock().extend(supplied);
        }
        let touched = self.touched.lock().clone();
        self.interests.get_or_insert_default();
        touched.iter().for_each(|name| self.follow_if_supplied(name));
    }

    fn follow_if_supplied(&mut self, name: &Arc<str>) {
        let Some(interests) = &mut self.interests else { return };
        match self.sources.resources.find(&Principal::Publisher, name).and_then(|entry| entry.demand.clone())
        {
            Some(demand) if interests.get(name).is_some_and(|interest| interest.is_in(&demand)) => {}
            Some(demand) => drop(interests.insert(name.clone(), demand.interest())),
            None => drop(interests.remove(name)),
        }
    }

    async fn connect(&mut self) -> Result<(), String> {
        let selection = |root: usize| {
            let rules = self.room.rules.clone();
            Selection(Some(Arc::new(move |folder| rules[root].lock().enters(folder))))
        };
        let data =
            self.sources.data.as_ref().filter(|_| !std::mem::replace(&mut self.has_opened_archive, true));
        let opening =
            futures_util::future::OptionFuture::from(data.map(|folder| self.room.open_archive(folder)));
        let (memberships, had_readers) =
            tokio::join!(self.sources.watches.follow_roots(&[], selection), opening);
        self.has_past |= had_readers == Some(true);
        let memberships = memberships.map_err(|cause| format!("the roots cannot be watched: {cause}"))?;
        for membership in &memberships {
            let wake = self.room.wake_indexer.clone();
            membership.seat.attend(move || wake.notify_one());
        }
        self.memberships = Some(memberships);
        for root in 0..self.room.rules.len() {
            self.compare(root, RelPath::default()).await?;
        }
        let present = self
            .sources
            .resources
            .descriptors(&Principal::Publisher)
            .into_iter()
            .map(|resource| resource.name);
        let book = self.room.book.borrow();
        let known = book
            .ledger
            .keys()
            .filter_map(|key| if let Key::Resource(name) = key { Some(name.clone()) } else { None });
        self.touched.lock().extend(present.chain(known));
        self.room.is_hashed.send_replace(self.unhashed.is_empty());
        self.last_report = Instant::now().checked_sub(QUIET).unwrap_or(self.last_report);
        Ok(())
    }

    /// Takes the trees' reports. True if any may be news.
    fn collect(&mut self) -> Result<bool, String> {
        let mut has_any = false;
        for (root, Membership { seat, .. }) in self.memberships.iter().flatten().enumerate() {
            let changes = seat.take(std::mem::take).unwrap_or_default();
            if seat.has_failed() {
                return Err("a watch on a root failed, and nothing was lost; ask again".into());
            }
            let (mut rules, book) = (self.room.rules[root].lock(), self.room.book.borrow());
            changes.iter().for_each(|change| rules.notice(&change.path));
            for change in changes {
                let exists = change.kind != ChangeKind::Deleted && !change.is_folder;
                let is_covered = !change.is_folder && rules.covers(&change.path);
                let key = Key::File(root, change.path);
                if is_covered || book.ledger.get(&key).is_some() {
                    self.dirty.insert(key, exists);
                    (has_any, self.last_report) = (true, Instant::now());
                }
            }
        }
        Ok(has_any)
    }

    /// Has the tree open what the rules now cover at and below a path, and compares that with the ledger.
    async fn compare(&mut self, root: usize, base: RelPath) -> Result<(), String> {
        let watch = self
            .memberships
            .iter()
            .flatten()
            .nth(root)
            .map(|membership| membership.watch.inventory(base.clone()));
        let mut files =
            watch.ok_or("a root is not watched")?.await.ok_or("a watch on a root failed; ask again")?;
        let (mut rules, ledger) = (self.room.rules[root].lock(), &mut self.room.book.borrow_mut().ledger);
        files.retain(|(path, _)| rules.covers(path));
        files.sort_unstable();
        let is_listed = |key: &&Key| matches!(key, Key::File(_, path) if files.binary_search_by(|(listed, _)| listed.cmp(path)).is_ok());
        self.dirty.extend(
            ledger.files_within(root, &base).filter(|key| !is_listed(key)).map(|key| (key.clone(), false)),
        );
        for (path, digest) in files {
            let key = Key::File(root, path);
            match ledger.get(&key) {
                Some(entry) if entry.needs_no_look(digest) => {}
                // It has not changed since it was listed, and waits for its first hash.
                Some(entry) if *entry.content() == Content::Stamp(digest) => self.unhashed.push_back(key),
                None if !self.has_past => {
                    ledger.assume(key.clone(), Observed { content: Content::Stamp(digest), digest, size: 0 });
                    self.unhashed.push_back(key);
                }
                _ => drop(self.dirty.insert(key, true)),
            }
        }
        Ok(())
    }

    fn wanted(&self, key: &Key) -> Option<Wanted> {
        let Key::File(root, path) = key else { return None };
        Some(Wanted {
            root: *root,
            path: path.clone(),
            depth: if self.room.covers(key) { Depth::Hash } else { Depth::Presence },
        })
    }

    async fn hash_dirty(&mut self) {
        let wanted = self.dirty.keys().filter_map(|key| self.wanted(key)).collect();
        for (key, outcome) in self.room.look(wanted, None).await {
            let Outcome::Looked(look) = outcome else { continue };
            // The tree may never hear of what was there for just this moment.
            match self.dirty.get(&key).filter(|exists| **exists != look.stamp.is_some()) {
                Some(exists) => _ = self.doubted.entry(key.clone()).or_insert((*exists, Instant::now())),
                None => _ = self.doubted.remove(&key),
            }
            self.record_file(key, look);
        }
        self.dirty.clear();
    }

    /// Takes one step. False if there was none to take.
    async fn hash_in_background(&mut self) -> bool {
        let (now, is_first_hash) = (Instant::now(), !self.unhashed.is_empty());
        let mut keys =
            Vec::from_iter(self.unhashed.drain(..self.unhashed.len().min(FILES_A_BACKGROUND_STEP)));
        while let Some((_, key)) = self
            .racy
            .pop_front_if(|(due, _)| !is_first_hash && *due <= now && keys.len() < FILES_A_BACKGROUND_STEP)
        {
            self.is_racy.remove(&key);
            // One that has changed again gets its turn when it is quiet.
            keys.extend(Some(key).filter(|key| !self.dirty.contains_key(key)));
        }
        let wanted = keys.iter().filter_map(|key| self.wanted(key)).collect();
        for (key, outcome) in self.room.look(wanted, Some(now + BACKGROUND_STEP)).await.into_iter().rev() {
            match outcome {
                Outcome::Looked(look) => {
                    self.allow_for_late_listing(&key, &look);
                    self.doubted.extend(look.stamp.is_none().then(|| (key.clone(), (true, now))));
                    self.record_file(key, look);
                }
                Outcome::OutOfTime if is_first_hash => self.unhashed.push_front(key),
                Outcome::OutOfTime => self.racy.push_front((now, key)),
                Outcome::Failed => {}
            }
        }
        self.room.is_hashed.send_if_modified(|is_hashed| {
            std::mem::replace(is_hashed, self.unhashed.is_empty()) != *is_hashed
        });
        !keys.is_empty()
    }

    /// Listing a large root takes a while, and a reader that began meanwhile must hear of what was
    /// written before the listing got there.
    fn allow_for_late_listing(&self, key: &Key, look: &Look) {
        let (Key::File(root, path), ledger) = (key, &mut self.room.book.borrow_mut().ledger) else { return };
        let is_late = |time: SystemTime| (self.started_at..=SystemTime::now()).contains(&time);
        if look.stamp.is_some_and(|stamp| is_late(stamp.changed()))
            && ledger.observed(key).content == Content::Stamp(look.observed.digest)
        {
            let born = std::fs::symlink_metadata(self.room.roots.outermost()[*root].absolute(path))
                .and_then(|file| file.created());
            ledger.assume(
                key.clone(),
                if born.is_ok_and(is_late) { Content::MaybeAbsent } else { Content::Unknown }.into(),
            );
        }
    }

    fn record_file(&mut self, key: Key, Look { observed, is_trusted, .. }: Look) {
        let is_unreadable = matches!(observed.content, Content::Stamp(_));
        let is_ignored = !observed.content.is_nothing() && !self.room.covers(&key);
        self.room.book.borrow_mut().ledger.record(
            &key,
            if is_ignored { Content::Ignored.into() } else { observed },
            is_trusted,
        );
        if !is_trusted && !is_ignored && !is_unreadable && self.is_racy.insert(key.clone()) {
            self.racy.push_back((Instant::now() + TRUST_AGE, key));
        }
    }

    fn record(&self, key: &Key, now: Observed, is_trusted: bool) {
        let ledger = &mut self.room.book.borrow_mut().ledger;
        match ledger.get(key) {
            None if !self.has_past && !now.content.is_nothing() => ledger.assume(key.clone(), now),
            _ => drop(ledger.record(key, now, is_trusted)),
        }
    }

    async fn read_resources(&mut self) {
        let touched = std::mem::take(&mut *self.touched.lock());
        touched.iter().for_each(|name| self.follow_if_supplied(name));
        let (resources, own) = (&self.sources.resources, &Principal::Publisher);
        let value_of = async |name: Arc<str>| {
            let Some(entry) = resources.find(own, &name) else { return (name, Err(Content::Absent)) };
            let value = match entry.inbox.latest() {
                Some(published) => Some(published),
                None => tokio::time::timeout(READER_PATIENCE, resources.read(own, &name))
                    .await
                    .ok()
                    .and_then(Result::ok),
            };
            // No value is empty, so this stands for one that cannot be read.
            (name, value.ok_or(Content::of_bytes(b"")))
        };
        for (name, value) in join_all(touched.into_iter().map(value_of)).await {
            match value.as_ref().ok().filter(|value| value.len() < SMALL_VALUE_BYTES) {
                Some(small) => self.room.values.borrow_mut().insert(name.clone(), small.clone()),
                None => self.room.values.borrow_mut().remove(&name),
            };
            let content = value.map_or_else(|content| content, |value| Content::of_bytes(value.bytes()));
            self.record(&Key::Resource(name), content.into(), true);
        }
    }
}
