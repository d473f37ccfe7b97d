//! macOS's events: one watch on the root, which `notify` reads on a thread of its own.

use std::{io, os::unix::ffi::OsStrExt, path::Path, sync::Arc, task};

use notify::{
    Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher,
    event::{ModifyKind, RenameMode},
};

use super::{coverage::absolute, hints::Hints, index::Hint};
use crate::roots::{RelPath, path::below};

pub struct Kernel {
    watcher: RecommendedWatcher,
    place: Arc<Path>,
}

pub fn note(hints: &Hints, root: &Path, event: notify::Result<Event>) {
    let Some(event) = event.ok().filter(|event| !event.need_rescan()) else { return hints.overflow() };
    let (changed, displaced) = match event.kind {
        EventKind::Modify(ModifyKind::Data(_)) => (true, false),
        EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(RenameMode::From)) => (true, true),
        EventKind::Modify(ModifyKind::Name(_)) => (false, true),
        _ => (false, false),
    };
    for path in &event.paths {
        if let Some(path) = below(path.as_os_str().as_bytes(), root.as_os_str().as_bytes()) {
            hints.note(path.into(), Hint { changed, displaced, closed: false });
        }
    }
    hints.wake_tree();
}

fn io_error(error: notify::Error) -> io::Error {
    match error.kind {
        notify::ErrorKind::Io(error) => error,
        _ => io::Error::other(error),
    }
}

impl Kernel {
    pub fn start(place: Arc<Path>, hints: Arc<Hints>) -> io::Result<Self> {
        let (root, config) = (place.clone(), notify::Config::default().with_follow_symlinks(false));
        let watcher = RecommendedWatcher::new(move |event| note(&hints, &root, event), config);
        Ok(Self { watcher: watcher.map_err(io_error)?, place })
    }

    pub fn watch(&mut self, folder: &RelPath) -> io::Result<()> {
        self.watcher.watch(&absolute(&self.place, folder), RecursiveMode::Recursive).map_err(io_error)
    }

    pub fn unwatch(&mut self, folder: &RelPath) {
        let _ = self.watcher.unwatch(&absolute(&self.place, folder));
    }

    /// The hints come by themselves.
    pub fn poll_events(&mut self, _: &mut task::Context<'_>) {}

    /// Nothing makes them come sooner, so the scanner looks at the disk.
    pub fn catch_up(&mut self) {}
}
