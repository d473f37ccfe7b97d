//! How each open folder's changes are noticed: by a kernel watch, or by polling.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ffi::OsStr,
    io::ErrorKind,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
    task,
    time::Duration,
};

use super::{Kernel, hints::Hints};
use crate::{
    report::{FolderGroup, Sample},
    roots::{RelPath, Root, mounts::Mounts, path::ancestors},
    supervise::Supervisor,
};

const PATH_MAX: usize = 4096;
/// Far fewer than the kernel's queue holds events.
const UNWATCHED_AT_A_TIME: usize = 1024;
const WATCH_LIMIT: &str = "the kernel's limit on watches is reached; raise fs.inotify.max_user_watches";

/// What the kernel's events are like.
#[derive(Clone, Copy, PartialEq)]
pub enum Events {
    /// inotify: a watch a folder, and an event is queued before the call that causes it returns.
    Exact,
    /// FSEvents: one watch on the root. Events come late and merged, and a rename does not say
    /// which of its names is the old one.
    Coarse,
}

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
pub enum Cover {
    Watched,
    Polled(Arc<str>),
    /// It is this folder, or lies in it.
    Unreadable(RelPath),
    /// Its events cannot be had for this reason, and polling is off.
    Unwatched(Arc<str>),
}

pub struct Coverage {
    pub events: Events,
    /// Where the root is.
    place: Arc<Path>,
    polling: Polling,
    hints: Arc<Hints>,
    /// Present only while a folder is watched: a user has few inotify instances.
    kernel: Option<Kernel>,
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

pub fn absolute(place: &Path, folder: &[u8]) -> PathBuf {
    if folder.is_empty() { place.into() } else { place.join(OsStr::from_bytes(folder)) }
}

impl Coverage {
    pub fn new(root: Arc<Root>, polling: Polling, hints: Arc<Hints>, supervisor: Supervisor) -> Self {
        Self {
            events: if cfg!(target_os = "linux") { Events::Exact } else { Events::Coarse },
            place: root.path(),
            polling,
            hints,
            kernel: None,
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
            (self.kernel, self.watched) = (None, HashSet::new());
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
    pub fn cover(&mut self, folders: &[RelPath], mounts: &Mounts) {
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
        // Asking the kernel to watch in a mount that hangs would hang all the root's events with it.
        let is_risky = |folder: &&RelPath| {
            mounts
                .remote_above(folder)
                .is_some_and(|mount| self.polling != Polling::Never || mount.check().is_err())
                // The kernel refuses so long a path.
                || self.place.as_os_str().len() + 1 + folder.len() >= PATH_MAX
        };
        let (risky, folders): (Vec<_>, Vec<_>) = folders.iter().partition(is_risky);
        risky.into_iter().for_each(|folder| self.retry(folder));
        if folders.is_empty() {
            return;
        }
        let start = || Kernel::start(self.place.clone(), self.hints.clone());
        let mut kernel = match self.kernel.take().map_or_else(start, Ok) {
            Ok(kernel) => kernel,
            Err(error) => {
                let cause = format!("cannot watch: {error}; raise fs.inotify.max_user_instances");
                return folders.iter().for_each(|folder| self.fall_back(folder, &cause));
            }
        };
        let (with_own_watch, below_root): (Vec<_>, Vec<_>) =
            folders.into_iter().partition(|folder| self.has_own_watch(folder));
        // What is queued belongs to the paths that the folders had until now.
        kernel.catch_up();
        for folder in with_own_watch {
            match kernel.watch(folder).map_err(|refusal| refusal.kind()) {
                Ok(()) => self.note_watched(folder),
                Err(ErrorKind::StorageFull) => self.fall_back(folder, WATCH_LIMIT),
                // Its parent's watch tells when it becomes readable.
                Err(ErrorKind::PermissionDenied) => self.deny(folder),
                // Most likely it has just gone, and its parent is about to say so.
                Err(_) => self.retry(folder),
            }
        }
        self.kernel = Some(kernel);
        for folder in below_root {
            if self.watched.contains(&RelPath::default()) {
                self.note_watched(folder);
            } else {
                self.fall_back(folder, "the root cannot be watched");
            }
        }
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
        if self.warned.insert(cause.into()) {
            tracing::warn!(folder = ?absolute(&self.place, folder), "{cause}: {outcome}");
        }
        self.causes.extend(self.warned.get(cause).map(|cause| (folder.clone(), cause.clone())));
    }

    /// Looks at a folder again with the next poll, after a failure that should pass.
    pub fn retry(&mut self, folder: &RelPath) {
        self.polled.insert(folder.clone());
    }

    pub fn retry_all(&mut self) {
        self.polled.extend(self.watched.iter().cloned());
    }

    pub fn uncover(&mut self, folders: Vec<RelPath>) {
        let mut unwatch = Vec::new();
        for folder in folders {
            self.polled.remove(&folder);
            self.denied.remove(&folder);
            self.causes.remove(&folder);
            unwatch.extend(self.watched.take(&folder).filter(|folder| self.has_own_watch(folder)));
        }
        if self.watched.is_empty() {
            self.watched = HashSet::new();
            self.kernel = None;
        }
        let Some(kernel) = &mut self.kernel else { return };
        for some in unwatch.chunks(UNWATCHED_AT_A_TIME) {
            some.iter().for_each(|folder| kernel.unwatch(folder));
            // The end of each watch is an event too.
            kernel.catch_up();
        }
    }

    /// Turns new events into hints, and has the task woken for the next.
    pub fn poll_events(&mut self, task: &mut task::Context<'_>) {
        self.kernel.iter_mut().for_each(|kernel| kernel.poll_events(task));
    }

    /// Returns once every exact event that the kernel had queued has become a hint.
    pub fn catch_up(&mut self) {
        self.kernel.iter_mut().for_each(Kernel::catch_up);
    }

    fn why_polled(&self, folder: &[u8]) -> Arc<str> {
        match (self.polling, self.causes.get(folder)) {
            (Polling::Every(interval), _) => format!("--poll is {interval:?}").into(),
            (_, Some(cause)) => cause.clone(),
            _ if self.place.as_os_str().len() + 1 + folder.len() >= PATH_MAX => {
                "the path is too long for the kernel to watch".into()
            }
            _ => "it could not be watched or listed, as in a mount that does not answer".into(),
        }
    }

    /// A folder that is not there yet would fare as the nearest one above it.
    pub fn cover_of(&self, folder: &[u8]) -> Cover {
        let own = |folder: &[u8]| match self.causes.get(folder) {
            _ if self.denied.contains(folder) => Some(Cover::Unreadable(folder.into())),
            _ if self.polled.contains(folder) => Some(Cover::Polled(self.why_polled(folder))),
            Some(cause) => Some(Cover::Unwatched(cause.clone())),
            None => self.watched.contains(folder).then_some(Cover::Watched),
        };
        ancestors(folder).find_map(own).unwrap_or(Cover::Watched)
    }

    /// How many folders have a kernel watch, those that are polled, and those that cannot be read.
    pub fn report(&self) -> (usize, Vec<FolderGroup>, Sample<String>) {
        let (shown, mut groups) =
            (|folder: &RelPath| absolute(&self.place, folder).display().to_string(), BTreeMap::new());
        for folder in &self.polled {
            let new = |why: &Arc<str>| FolderGroup { why: why.clone(), folders: 0, first: shown(folder) };
            groups.entry(self.why_polled(folder)).or_insert_with_key(new).folders += 1;
        }
        (self.watched.len(), groups.into_values().collect(), Sample::of(self.denied.iter(), shown))
    }

    pub fn publish_gauges(&mut self) {
        let (metrics, now) = (self.supervisor.metrics(), (self.watched.len(), self.polled.len()));
        metrics.watched_directories.inc_by(now.0 as i64 - self.published.0 as i64);
        metrics.polled_directories.inc_by(now.1 as i64 - self.published.1 as i64);
        self.published = now;
    }
}
