//! How each open folder's changes are noticed: by a kernel watch, or by polling.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use notify::{
    Config, ErrorKind, EventKindMask, PathOp, RecommendedWatcher, RecursiveMode, WatchPathConfig, Watcher,
};

use super::hints::{Hints, Streak};
use crate::{
    report::{FolderGroup, Sample},
    roots::{RelPath, Root, mounts::Mounts, path::ancestors},
    supervise::Supervisor,
};

const PATH_MAX: usize = 4096;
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
    /// Present only while a folder is watched: it costs a thread and an inotify instance.
    kernel: Option<RecommendedWatcher>,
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

fn absolute(place: &Path, folder: &[u8]) -> PathBuf {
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
                // The kernel refuses so long a path, and each refusal costs a round trip.
                || self.place.as_os_str().len() + 1 + folder.len() >= PATH_MAX
        };
        let (risky, folders): (Vec<_>, Vec<_>) = folders.iter().partition(is_risky);
        risky.into_iter().for_each(|folder| self.retry(folder));
        if folders.is_empty() {
            return;
        }
        let mut kernel = match self.kernel.take().map_or_else(|| self.start_kernel(), Ok) {
            Ok(kernel) => kernel,
            Err(error) => {
                let cause = format!("cannot watch: {error}; raise fs.inotify.max_user_instances");
                return folders.iter().for_each(|folder| self.fall_back(folder, &cause));
            }
        };
        let (mut rest, below_root): (Vec<_>, Vec<_>) =
            folders.into_iter().partition(|folder| self.has_own_watch(folder));
        while !rest.is_empty() {
            // The kernel stops at the first refusal.
            let refusal =
                kernel.update_paths(rest.iter().map(|folder| self.watch_op(folder)).collect()).err();
            let untried = refusal.as_ref().map_or(0, |refusal| refusal.remaining.len() + 1);
            for folder in rest.drain(..rest.len() - untried) {
                self.polled.remove(folder);
                self.watched.insert(folder.clone());
            }
            let Some(refusal) = refusal else { break };
            let refused = rest.remove(0);
            match refusal.source.kind {
                ErrorKind::MaxFilesWatch => {
                    let hopeless: Vec<_> =
                        rest.extract_if(.., |folder| !self.watched.contains(*folder)).collect();
                    hopeless
                        .into_iter()
                        .chain([refused])
                        .for_each(|folder| self.fall_back(folder, WATCH_LIMIT));
                }
                // Its parent's watch tells when it becomes readable.
                ErrorKind::Io(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                    self.deny(refused)
                }
                // Most likely it has just gone, and its parent is about to say so.
                _ => self.retry(refused),
            }
        }
        self.kernel = Some(kernel);
        for folder in below_root {
            if self.watched.contains(&RelPath::default()) {
                self.polled.remove(folder);
                self.watched.insert(folder.clone());
            } else {
                self.fall_back(folder, "the root cannot be watched");
            }
        }
    }

    fn has_own_watch(&self, folder: &RelPath) -> bool {
        self.events == Events::Exact || folder.is_empty()
    }

    fn start_kernel(&self) -> notify::Result<RecommendedWatcher> {
        let (root, hints) = (self.place.clone(), self.hints.clone());
        // The default mask has opens in it, so that mere reads could overflow the queue.
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let config = Config::default().with_follow_symlinks(false).with_event_kinds(kinds);
        let mut streak = Streak::default();
        RecommendedWatcher::new(move |event| streak.extend(hints.note(&root, event)), config)
    }

    fn watch_op(&self, folder: &RelPath) -> PathOp {
        let mode =
            if self.events == Events::Exact { RecursiveMode::NonRecursive } else { RecursiveMode::Recursive };
        PathOp::Watch(
            absolute(&self.place, folder),
            WatchPathConfig::new(mode).with_dereference_symlinks(false),
        )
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
        // notify has already dropped the watches of folders that went, and stops at each of those.
        for few in unwatch.chunks(16) {
            let mut ops: Vec<_> =
                few.iter().map(|folder| PathOp::unwatch(absolute(&self.place, folder))).collect();
            while !ops.is_empty() {
                ops = kernel.update_paths(ops).err().map(|stopped| stopped.remaining).unwrap_or_default();
            }
        }
    }

    /// Returns once every exact event that the kernel had queued has become a hint.
    pub fn catch_up(&mut self) {
        let Some(kernel) = self.kernel.as_mut().filter(|_| self.events == Events::Exact) else { return };
        // notify drains the queue for an update, but answers before it hands the events on.
        for _ in 0..2 {
            if kernel.update_paths(Vec::new()).is_err() {
                self.hints.overflow();
            }
        }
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
