//! The kernel's events, through `notify`, which reads them on a thread of its own.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use notify::{
    Config, Event, EventKind, EventKindMask, PathOp, RecommendedWatcher, RecursiveMode, WatchPathConfig,
    Watcher,
    event::{AccessKind, ModifyKind, RenameMode},
};

use super::{hints::Hints, index::Hint};
use crate::roots::{RelPath, path::below};

/// After this many writes to one file within a millisecond, the events are left in the kernel for
/// a moment. It folds equal ones there at no cost.
const WRITES_UNTIL_PAUSE: u32 = 5;
const STREAK_TIME: Duration = Duration::from_millis(1);
const PAUSE: Duration = Duration::from_millis(5);

/// What the kernel's events are like.
#[derive(Clone, Copy, PartialEq)]
pub enum Events {
    /// inotify has a watch a folder, and queues an event before the call that causes it returns.
    Exact,
    /// FSEvents has one watch on the root. Events come late and merged, and a rename does not say
    /// which of its names is the old one.
    Coarse,
}

impl Events {
    pub const OF_THIS_SYSTEM: Self = if cfg!(target_os = "linux") { Self::Exact } else { Self::Coarse };
}

pub struct Backend {
    watcher: RecommendedWatcher,
    root: Arc<Path>,
    hints: Arc<Hints>,
}

pub fn absolute(root: &Path, folder: &[u8]) -> PathBuf {
    if folder.is_empty() { root.into() } else { root.join(OsStr::from_bytes(folder)) }
}

/// Turns one event into hints.
pub fn note(hints: &Hints, root: &Path, event: &Event) {
    if event.need_rescan() {
        return hints.overflow();
    }
    let none = Hint::default();
    let hint = match event.kind {
        EventKind::Modify(ModifyKind::Data(_)) => Hint { changed: true, ..none },
        EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(RenameMode::From)) => {
            Hint { changed: true, displaced: true, ..none }
        }
        EventKind::Modify(ModifyKind::Name(_)) => Hint { displaced: true, ..none },
        EventKind::Access(AccessKind::Close(_)) => Hint { closed: true, ..none },
        _ => none,
    };
    for path in &event.paths {
        if let Some(inside) = below(path.as_os_str().as_bytes(), root.as_os_str().as_bytes()) {
            hints.note(inside, hint);
        }
    }
}

/// Writes to one file, with no event of another between them.
struct WriteStreak {
    file: PathBuf,
    since: Instant,
    writes: u32,
}

/// Runs on notify's thread.
struct EventHandler {
    root: Arc<Path>,
    hints: Arc<Hints>,
    streak: Option<WriteStreak>,
}

impl notify::EventHandler for EventHandler {
    fn handle_event(&mut self, event: notify::Result<Event>) {
        let Ok(mut event) = event else { return self.hints.overflow() };
        note(&self.hints, &self.root, &event);
        match (event.kind, event.paths.pop()) {
            (EventKind::Modify(ModifyKind::Data(_)), Some(file)) => self.count_write(file),
            // The kernel cannot fold writes that have other events between them.
            _ => self.streak = None,
        }
    }
}

impl EventHandler {
    fn count_write(&mut self, file: PathBuf) {
        match &mut self.streak {
            Some(streak) if streak.file == file && streak.since.elapsed() < STREAK_TIME => {
                streak.writes += 1;
                if streak.writes >= WRITES_UNTIL_PAUSE {
                    std::thread::sleep(PAUSE);
                }
            }
            _ => self.streak = Some(WriteStreak { file, since: Instant::now(), writes: 1 }),
        }
    }
}

fn io_error(error: notify::Error) -> io::Error {
    match error.kind {
        notify::ErrorKind::Io(error) => error,
        notify::ErrorKind::MaxFilesWatch => io::ErrorKind::StorageFull.into(),
        _ => io::Error::other(error),
    }
}

impl Backend {
    pub fn start(root: Arc<Path>, hints: Arc<Hints>) -> io::Result<Self> {
        // Opens and reads are left out, since they could overflow the queue though nothing changed.
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let config = Config::default().with_follow_symlinks(false).with_event_kinds(kinds);
        let handler = EventHandler { root: root.clone(), hints: hints.clone(), streak: None };
        Ok(Self { watcher: RecommendedWatcher::new(handler, config).map_err(io_error)?, root, hints })
    }

    /// Watches the folders that are at these paths now, in place of any that were. Returns those that
    /// the kernel refused, each by its index.
    pub fn watch(&mut self, folders: &[&RelPath]) -> Vec<(usize, io::Error)> {
        let mode = match Events::OF_THIS_SYSTEM {
            Events::Exact => RecursiveMode::NonRecursive,
            Events::Coarse => RecursiveMode::Recursive,
        };
        let config = WatchPathConfig::new(mode).with_dereference_symlinks(false);
        let watch = |folder: &&RelPath| PathOp::Watch(absolute(&self.root, folder), config.clone());
        self.apply(folders.iter().map(watch).collect())
    }

    pub fn unwatch(&mut self, folders: &[RelPath]) {
        // It fails for a folder that has gone, whose watch notify has dropped by itself.
        self.apply(folders.iter().map(|folder| PathOp::Unwatch(absolute(&self.root, folder))).collect());
    }

    /// notify stops at the first failure and hands the rest back, which for many failures would copy
    /// the list as often. So it gets a few at a time.
    fn apply(&mut self, operations: Vec<PathOp>) -> Vec<(usize, io::Error)> {
        const OPERATIONS_PER_CALL: usize = 64;
        let mut failures = Vec::new();
        let mut operations = operations.into_iter();
        let mut end = 0;
        while operations.len() > 0 {
            let mut batch: Vec<_> = operations.by_ref().take(OPERATIONS_PER_CALL).collect();
            end += batch.len();
            while let Err(failure) = self.watcher.update_paths(batch) {
                if failure.origin.is_none() {
                    // notify's thread has gone, so nothing is watched any more.
                    let all = 0..end + operations.len();
                    return all.map(|index| (index, io::ErrorKind::BrokenPipe.into())).collect();
                }
                batch = failure.remaining;
                failures.push((end - batch.len() - 1, io_error(failure.source)));
            }
        }
        failures
    }

    /// Returns once every exact event that the kernel had queued has become a hint.
    ///
    /// This rests on how notify works, and a test pins it. It drains the kernel's queue for an update,
    /// but answers before it hands those events on. It takes the next message only after it has.
    pub fn catch_up(&mut self) {
        if Events::OF_THIS_SYSTEM == Events::Coarse {
            return;
        }
        for _ in 0..2 {
            if self.watcher.update_paths(Vec::new()).is_err() {
                self.hints.overflow();
            }
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn after_a_catch_up_every_earlier_event_is_a_hint() {
        let folder = tempfile::tempdir().unwrap();
        let hints = Arc::<Hints>::default();
        let mut backend = Backend::start(folder.path().into(), hints.clone()).unwrap();
        assert!(backend.watch(&[&RelPath::default()]).is_empty());
        for round in 0..300 {
            let names = Vec::from_iter((0..1 + round % 40).map(|number| format!("{round}-{number}")));
            for name in &names {
                std::fs::write(folder.path().join(name), "").unwrap();
            }
            backend.catch_up();
            let pending = hints.take();
            assert!(names.iter().all(|name| pending.paths[name.as_bytes()].closed), "round {round}");
        }
    }

    #[test]
    fn each_folder_that_is_refused_is_named_and_the_others_are_watched() {
        let folder = tempfile::tempdir().unwrap();
        let paths = Vec::from_iter((0..150).map(|number| RelPath::from(&*number.to_string())));
        let missing = [0, 1, 63, 64, 149];
        for (_, path) in paths.iter().enumerate().filter(|(index, _)| !missing.contains(index)) {
            std::fs::create_dir(absolute(folder.path(), path)).unwrap();
        }
        let mut backend = Backend::start(folder.path().into(), Arc::default()).unwrap();
        let refused = backend.watch(&Vec::from_iter(&paths));
        assert_eq!(Vec::from_iter(refused.iter().map(|(index, _)| *index)), missing);
        assert_eq!(backend.watcher.watched_paths().unwrap().len(), 145);
    }
}
