//! How each open folder's changes are noticed: by a kernel watch, or by polling.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    io::ErrorKind,
    path::Path,
    sync::Arc,
    time::Duration,
};

use super::{
    backend::{Backend, Events, absolute},
    hints::Hints,
};
use crate::{
    common::report::{FolderGroup, Sample},
    roots::{RelPath, Root, mounts::Mounts, path::ancestors},
    supervise::Supervisor,
};

const PATH_MAX: usize = 4096;

const WATCH_LIMIT: &str = "the kernel's limit on watches is reached; raise fs.inotify.max_user_watches";

/// Where changes are found by scanning again and again, rather than from the kernel's events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Polling {
    /// Each second, in folders that the kernel refuses to watch and on network mounts.
    #[default]
    Auto,
    /// Nowhere. A watch that the kernel cannot cover is refused.
    Never,
    /// Everywhere, at this interval or as often as a tenth of a core allows.
    Every(Duration),
}

/// How one folder's changes are noticed.
pub enum Detection {
    Watched,
    Polled(Arc<str>),
    /// It is this folder, or lies in it.
    Unreadable(RelPath),
    /// Its events cannot be had for this reason, and polling is off.
    Unwatched(Arc<str>),
}

pub struct WatchedDirs {
    pub events: Events,
    /// Where the root is.
    place: Arc<Path>,
    polling: Polling,
    hints: Arc<Hints>,
    /// Present only while a folder is watched: a user has few inotify instances.
    backend: Option<Backend>,
    watched: HashSet<RelPath>,
    polled: BTreeSet<RelPath>,
    denied: BTreeSet<RelPath>,
    /// Why a folder is neither watched nor polled, which only `Polling::Never` allows.
    pub gap: Option<String>,
    /// Why a folder's events cannot be had.
    causes: HashMap<RelPath, Arc<str>>,
    warned: HashSet<Arc<str>>,
    /// This tree's share of the two gauges.
    published: (usize, usize),
    supervisor: Supervisor,
}

impl WatchedDirs {
    pub fn new(root: Arc<Root>, polling: Polling, hints: Arc<Hints>, supervisor: Supervisor) -> Self {
        Self {
            events: Events::OF_THIS_SYSTEM,
            place: root.path(),
            polling,
            hints,
            backend: None,
            watched: HashSet::new(),
            polled: BTreeSet::new(),
            denied: BTreeSet::new(),
            gap: None,
            causes: HashMap::new(),
            warned: HashSet::new(),
            published: (0, 0),
            supervisor,
        }
    }

    /// Starts again if the root's link has been pointed elsewhere. True if it has.
    pub fn move_to(&mut self, place: Arc<Path>) -> bool {
        let has_moved = std::mem::replace(&mut self.place, place) != self.place;
        if has_moved {
            self.backend = None;
            self.watched = HashSet::new();
        }
        has_moved
    }

    pub fn polled(&self) -> &BTreeSet<RelPath> {
        &self.polled
    }

    /// Notes that a folder could not be read. Permission can be back before the hint of its loss is
    /// followed, and then no stamp shows that anything was missed.
    pub fn deny(&mut self, folder: &RelPath) {
        self.denied.insert(folder.clone());
    }

    pub fn has_denial_within(&self, folder: &RelPath) -> bool {
        !self.denied.is_empty()
            && (self.denied.contains(folder) || self.denied.range(folder.descendants()).next().is_some())
    }

    /// Watches whatever is at these paths now. To be called before they are listed.
    pub fn watch(&mut self, folders: &[RelPath], mounts: &Mounts) {
        if folders.is_empty() {
            return;
        }
        for folder in folders {
            self.denied.remove(folder);
            self.causes.remove(folder);
        }
        if let Polling::Every(_) = self.polling {
            return self.polled.extend(folders.iter().cloned());
        }
        let (risky, folders): (Vec<_>, Vec<_>) =
            folders.iter().partition(|folder| self.is_risky(folder, mounts));
        for folder in risky {
            self.retry(folder);
        }
        if folders.is_empty() {
            return;
        }
        let started = match self.backend.take() {
            Some(backend) => Ok(backend),
            None => Backend::start(self.place.clone(), self.hints.clone()),
        };
        let mut backend = match started {
            Ok(backend) => backend,
            Err(error) => {
                let cause = format!("cannot watch: {error}; raise fs.inotify.max_user_instances");
                for folder in folders {
                    self.fall_back(folder, &cause);
                }
                return;
            }
        };
        let (with_own_watch, below_root): (Vec<_>, Vec<_>) =
            folders.into_iter().partition(|folder| self.has_own_watch(folder));
        let refused: HashMap<_, _> = backend.watch(&with_own_watch).into_iter().collect();
        self.backend = Some(backend);
        for (index, folder) in with_own_watch.into_iter().enumerate() {
            match refused.get(&index).map(std::io::Error::kind) {
                None => self.note_watched(folder),
                Some(ErrorKind::StorageFull) => self.fall_back(folder, WATCH_LIMIT),
                // Its parent's watch tells when it becomes readable.
                Some(ErrorKind::PermissionDenied) => self.deny(folder),
                // Most likely it has just gone, and its parent is about to say so.
                Some(_) => self.retry(folder),
            }
        }
        for folder in below_root {
            if self.watched.contains(&RelPath::default()) {
                self.note_watched(folder);
            } else {
                self.fall_back(folder, "the root cannot be watched");
            }
        }
    }

    /// Asking the kernel to watch in a mount that hangs would hang all the root's events with it.
    fn is_risky(&self, folder: &RelPath, mounts: &Mounts) -> bool {
        let may_hang = mounts
            .remote_above(folder)
            .is_some_and(|mount| self.polling != Polling::Never || mount.check().is_err());
        may_hang || self.is_too_long(folder)
    }

    /// The kernel refuses to watch so long a path.
    fn is_too_long(&self, folder: &[u8]) -> bool {
        self.place.as_os_str().len() + 1 + folder.len() >= PATH_MAX
    }

    fn has_own_watch(&self, folder: &RelPath) -> bool {
        self.events == Events::Exact || folder.is_empty()
    }

    fn note_watched(&mut self, folder: &RelPath) {
        self.polled.remove(folder);
        self.watched.insert(folder.clone());
    }

    /// Polls a folder whose events cannot be had, and warns once for each cause.
    pub fn fall_back(&mut self, folder: &RelPath, cause: &str) {
        let outcome = match self.polling {
            Polling::Every(_) => return,
            Polling::Never => "changes may be missed, because polling is off",
            _ => "the folders concerned are polled",
        };
        if self.polling != Polling::Never {
            self.polled.insert(folder.clone());
        } else if !self.watched.contains(folder) {
            self.gap = Some(cause.to_owned());
        }
        let shared_cause = self.warned.get(cause).cloned().unwrap_or_else(|| cause.into());
        if self.warned.insert(shared_cause.clone()) {
            tracing::warn!(folder = &*absolute(&self.place, folder).to_string_lossy(), "{cause}: {outcome}");
        }
        self.causes.insert(folder.clone(), shared_cause);
    }

    /// Looks at a folder again with the next poll, after a failure that should pass.
    pub fn retry(&mut self, folder: &RelPath) {
        self.polled.insert(folder.clone());
    }

    pub fn retry_all(&mut self) {
        self.polled.extend(self.watched.iter().cloned());
    }

    pub fn unwatch(&mut self, folders: Vec<RelPath>) {
        let mut unwatch = Vec::new();
        for folder in folders {
            self.polled.remove(&folder);
            self.denied.remove(&folder);
            self.causes.remove(&folder);
            if self.watched.remove(&folder) && self.has_own_watch(&folder) {
                unwatch.push(folder);
            }
        }
        if self.watched.is_empty() {
            self.watched = HashSet::new();
            self.backend = None;
        }
        if let Some(backend) = &mut self.backend {
            backend.unwatch(&unwatch);
        }
    }

    /// Returns once every exact event that the kernel had queued has become a hint.
    pub fn catch_up(&mut self) {
        if let Some(backend) = &mut self.backend {
            backend.catch_up();
        }
    }

    fn why_polled(&self, folder: &[u8]) -> Arc<str> {
        match (self.polling, self.causes.get(folder)) {
            (Polling::Every(interval), _) => format!("--poll is {interval:?}").into(),
            (_, Some(cause)) => cause.clone(),
            _ if self.is_too_long(folder) => "the path is too long for the kernel to watch".into(),
            _ => "it could not be watched or listed, as in a mount that does not answer".into(),
        }
    }

    /// A folder that is not there yet would fare as the nearest one above it.
    pub fn detection(&self, folder: &[u8]) -> Detection {
        let own = |folder: &[u8]| match self.causes.get(folder) {
            _ if self.denied.contains(folder) => Some(Detection::Unreadable(folder.into())),
            _ if self.polled.contains(folder) => Some(Detection::Polled(self.why_polled(folder))),
            Some(cause) => Some(Detection::Unwatched(cause.clone())),
            None => self.watched.contains(folder).then_some(Detection::Watched),
        };
        ancestors(folder).find_map(own).unwrap_or(Detection::Watched)
    }

    /// How many folders have a kernel watch, those that are polled, and those that cannot be read.
    pub fn report(&self) -> (usize, Vec<FolderGroup>, Sample<String>) {
        let shown = |folder: &RelPath| absolute(&self.place, folder).display().to_string();
        let mut groups = BTreeMap::new();
        for folder in &self.polled {
            let new = |why: &Arc<str>| FolderGroup { why: why.clone(), folders: 0, first: shown(folder) };
            groups.entry(self.why_polled(folder)).or_insert_with_key(new).folders += 1;
        }
        (self.watched.len(), groups.into_values().collect(), Sample::of(self.denied.iter(), shown))
    }

    pub fn publish_gauges(&mut self) {
        let metrics = self.supervisor.metrics();
        let now = (self.watched.len(), self.polled.len());
        metrics.watched_directories.inc_by(now.0 as i64 - self.published.0 as i64);
        metrics.polled_directories.inc_by(now.1 as i64 - self.published.1 as i64);
        self.published = now;
    }
}
