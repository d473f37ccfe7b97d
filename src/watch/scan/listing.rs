//! Watching and listing many folders, on as many cores as help.

use std::sync::{LazyLock, mpsc};

use rayon::{ThreadPool, ThreadPoolBuilder};
use rustix::io::Result;

use super::{
    disk::{Disk, Listing},
    watched_dirs::WatchedDirs,
};
use crate::roots::RelPath;

/// A helper gets up to this many folders at a time.
const FOLDERS_PER_BATCH: usize = 64;
/// With fewer folders than this, waking other threads costs more than it saves.
const FOLDERS_TO_SHARE: usize = 16;

/// Not rayon's global pool, which is the application's.
static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "tidings-list".into()).build().ok()
});

#[derive(Clone, Copy, PartialEq)]
pub enum Threads {
    One,
    Several,
}

/// Each folder is watched before it is listed, so that nothing made in between is missed. While one
/// batch is being watched, helper threads list those before it. `take` gets the listings in order,
/// once all folders are watched and while the last are still being listed.
pub fn watch_and_list<S: AsMut<WatchedDirs>>(
    scanner: &mut S,
    disk: &mut Disk<'_>,
    folders: &[RelPath],
    threads: Threads,
    mut take: impl FnMut(&mut S, usize, Result<Listing>),
) {
    let helpers = if threads == Threads::Several && folders.len() >= FOLDERS_TO_SHARE {
        HELPERS.as_ref()
    } else {
        None
    };
    let Some(helpers) = helpers else {
        scanner.as_mut().watch(folders, disk.mounts);
        for (index, folder) in folders.iter().enumerate() {
            take(scanner, index, disk.list(folder));
        }
        return;
    };
    helpers.in_place_scope(|scope| {
        let mut batches = Vec::new();
        for batch in folders.chunks((folders.len() / 8).min(FOLDERS_PER_BATCH)) {
            scanner.as_mut().watch(batch, disk.mounts);
            let mut disk = disk.fork();
            let (send, listed) = mpsc::sync_channel(1);
            scope.spawn(move |_| {
                let listings: Vec<_> = batch.iter().map(|folder| disk.list(folder)).collect();
                let _ = send.send(listings);
            });
            batches.push(listed);
        }
        // A batch is missing only if its helper panicked, which the scope then passes on.
        let listings = batches.into_iter().map_while(|listed| listed.recv().ok()).flatten();
        for (index, listing) in listings.enumerate() {
            take(scanner, index, listing);
        }
    });
}
