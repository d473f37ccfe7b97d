//! The project's folder and the history's files, as the tracker sees them, and saving the tracker's state.

use std::{collections::HashMap, io, sync::Arc};

use bytes::Bytes;
use rustix::io::Errno;

use crate::{
    common::{limits::MIB, report::Timestamp},
    git::{
        ProjectRules,
        checkout::{Checkout, HeadMarker},
        index::Index,
        program::GitError,
    },
    project::{
        history::{
            Branch, History, IndexRow, JsonLog, ObjectId, RestoreKind, Restores, STATE, SeenChange, Store,
            retention::Kept, timeline::TimelineRow,
        },
        work::{keeper::Limits, model::StateRow, tracker::Tracker, world::Disk},
    },
    roots::{
        FileStamp, RelPath, Root,
        path::is_temporary,
        reader::{FileReader, Reading},
        spelling::Speller,
    },
};

/// A folder with more names in it waits for the tree's own listing.
const MAX_LISTED_NAMES: usize = 10_000;

pub struct ProjectDisk {
    root: Arc<Root>,
    /// The inode of the project's folder when the server started.
    root_inode: Option<u64>,
    pub store: Store,
    state: JsonLog,
    state_bytes_when_compact: u64,
    is_scan_saved: bool,
    checkouts: HashMap<RelPath, Checkout>,
    restores: Restores,
    /// These three hear of no change, so they last for one turn only.
    reader: Option<FileReader>,
    rules: Option<ProjectRules>,
    speller: Speller,
    /// Why the history cannot be written, until it can again.
    pub failure: Option<String>,
    /// Why the last tidying failed.
    pub tidy_failure: Option<String>,
}

impl ProjectDisk {
    pub fn open(history: History, root: Arc<Root>) -> (Self, Tracker) {
        let (store, timeline) = Store::open(history.clone());
        let (state, rows) = JsonLog::open(history.folder.join(STATE));
        let mut disk = Self {
            root_inode: FileStamp::at(&root.path()).map(|stamp| stamp.inode),
            root,
            store,
            state_bytes_when_compact: state.bytes / 2,
            state,
            is_scan_saved: false,
            checkouts: HashMap::new(),
            restores: Restores::default(),
            reader: None,
            rules: None,
            speller: Speller::default(),
            failure: None,
            tidy_failure: None,
        };
        let last_entry = disk.store.last_id();
        let tracker =
            Tracker::open(timeline, rows, last_entry, Limits::default(), &mut disk, Timestamp::now());
        disk.is_scan_saved = tracker.keeper.has_scanned;
        (disk, tracker)
    }

    /// False once the project's folder has been moved, removed or replaced.
    pub fn has_root(&self) -> bool {
        FileStamp::at(&self.root.path()).map(|stamp| stamp.inode) == self.root_inode
    }

    pub fn end_turn(&mut self) {
        self.reader = None;
        self.rules = None;
        self.speller = Speller::default();
    }

    fn rules(&mut self) -> &mut ProjectRules {
        self.rules.get_or_insert_with(|| ProjectRules::new(self.root.clone()))
    }

    /// Writes down what has changed. What cannot be written stays in memory, and is tried again the next time.
    pub fn save(&mut self, tracker: &mut Tracker) {
        match self.try_to_save(tracker) {
            Ok(()) if self.failure.take().is_some() => {
                tracing::info!("the history can be written again");
                tracker.keeper.retry_unwritten();
            }
            Ok(()) => {}
            Err(cause) => {
                if self.failure.replace(cause.to_string()).is_none() {
                    tracing::error!(cause = cause.to_string(), "the history cannot be written");
                }
            }
        }
    }

    fn try_to_save(&mut self, tracker: &mut Tracker) -> io::Result<()> {
        // The state says that changes have become entries, so it must never be ahead of the other logs.
        self.store.check()?;
        self.store.flush()?;
        self.state.check()?;
        self.state.flush()?;
        for row in tracker.model.take_unsaved() {
            self.state.append(&row);
        }
        if tracker.keeper.has_scanned && !self.is_scan_saved {
            self.state.append(&StateRow::Scanned(true));
            self.is_scan_saved = true;
        }
        self.state.flush()?;
        if self.state.has_gap || self.state.bytes > 3 * self.state_bytes_when_compact + 4 * MIB as u64 {
            self.compact(tracker)?;
        }
        match tracker.take_watched_until() {
            Some(time) => self.store.mark_watched_until(time),
            None => Ok(()),
        }
    }

    fn compact(&mut self, tracker: &Tracker) -> io::Result<()> {
        let outcome =
            self.state.replace(tracker.model.all_rows().chain([StateRow::Scanned(self.is_scan_saved)]));
        // After a failure too, so that a disk which is nearly full is not tried with every save.
        self.state_bytes_when_compact = self.state.bytes;
        self.state.has_gap &= outcome.is_err();
        outcome
    }

    /// Removes what is purged, too old or beyond the limits. False if some of that is left to do.
    pub fn tidy(&mut self, tracker: &mut Tracker) -> bool {
        let outcome = self.try_to_tidy(tracker);
        if let Err(cause) = &outcome
            && self.tidy_failure.is_none()
        {
            tracing::error!(cause = cause.to_string(), "the history cannot be tidied");
        }
        self.tidy_failure = outcome.as_ref().err().map(|cause| cause.to_string());
        outcome.is_ok_and(|kept| !kept.has_spared_waiting)
    }

    fn try_to_tidy(&mut self, tracker: &mut Tracker) -> io::Result<Kept> {
        // Without all of the logs, it is not known which copies are in use.
        self.store.check()?;
        self.state.check()?;
        let now = Timestamp::now();
        // The state's old rows name a purged file's lines. The copies are removed even if those cannot be.
        let compacted = if tracker.keeper.is_purge_due() { self.compact(tracker) } else { Ok(()) };
        tracker.tidy_history(now, |needs| {
            let kept = self.store.tidy(needs, now)?;
            compacted.map(|()| kept)
        })
    }
}

impl Disk for ProjectDisk {
    fn read(&mut self, path: &RelPath, max_bytes: u64) -> Reading {
        let reader = self.reader.get_or_insert_with(|| FileReader::new(self.root.clone()));
        match reader.read(path, max_bytes) {
            // The files of a project that has been moved are not deleted.
            Reading::Absent if !self.has_root() => Reading::Unreachable(Errno::NOENT),
            reading => reading,
        }
    }

    fn is_spelled_so(&mut self, path: &RelPath) -> bool {
        *self.speller.on_disk(&self.root.path(), path) == **path
    }

    fn is_ignored(&mut self, path: &RelPath) -> bool {
        !self.rules().covers(path)
    }

    fn list(&mut self, base: &RelPath) -> Option<Vec<RelPath>> {
        if let Reading::Present(..) = self.read(base, 0) {
            // Loading the rules would read the index a second time.
            let is_tracked = self.index(&RelPath::default()).is_ok_and(|index| index.staged(base).is_some());
            return Some(if is_tracked || !self.is_ignored(base) { vec![base.clone()] } else { Vec::new() });
        }
        if !self.root.absolute(base).symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Some(Vec::new());
        }
        let mut files = Vec::new();
        let mut folders = vec![base.clone()];
        let mut names = 0;
        while let Some(folder) = folders.pop() {
            if !self.rules().enters(&folder) {
                continue;
            }
            for entry in self.root.absolute(&folder).read_dir().ok()? {
                let entry = entry.ok()?;
                let name = entry.file_name();
                let path = folder.join(name.as_encoded_bytes());
                names += 1;
                if names > MAX_LISTED_NAMES {
                    return None;
                } else if entry.file_type().ok()?.is_dir() {
                    folders.push(path);
                } else if !is_temporary(name.as_encoded_bytes()) && !self.is_ignored(&path) {
                    files.push(path);
                }
            }
        }
        Some(files)
    }

    fn head(&mut self, top: &RelPath) -> Option<HeadMarker> {
        let checkout = match self.checkouts.remove(top) {
            Some(checkout) if checkout.exists() => checkout,
            // Git's own files are read with every hook, which a mount that can hang does not allow.
            _ if self.root.mounts().remote_above(top).is_some() => return None,
            _ => Checkout::at(&self.root.absolute(top))?,
        };
        Some(self.checkouts.entry(top.clone()).or_insert(checkout).head())
    }

    fn index(&mut self, top: &RelPath) -> Result<Arc<Index>, GitError> {
        self.checkouts.get_mut(top).map_or(Ok(Arc::default()), Checkout::index)
    }

    fn forget_index(&mut self, top: &RelPath) {
        if let Some(checkout) = self.checkouts.get_mut(top) {
            checkout.forget_index();
        }
    }

    fn branch(&mut self) -> Option<Branch> {
        Branch::of(self.checkouts.get(&RelPath::default())?.branch_and_commit())
    }

    fn restore_behind(&mut self, path: &RelPath, change: &SeenChange) -> Option<RestoreKind> {
        self.restores.refresh(&self.store.history);
        self.restores.behind(path, change)
    }

    fn keep(&mut self, bytes: Bytes) -> Option<ObjectId> {
        self.store.keep(bytes)
    }

    fn is_intact(&mut self, id: ObjectId) -> bool {
        self.store.is_intact(id)
    }

    fn append_to_timeline(&mut self, row: &TimelineRow) {
        self.store.append_to_timeline(row);
    }

    fn append_to_index(&mut self, row: &IndexRow) {
        self.store.append_to_index(row);
    }
}
