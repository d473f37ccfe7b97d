//! Watching and listing many folders, on as many cores as help.

use std::sync::{LazyLock, mpsc};

use rayon::{ThreadPool, ThreadPoolBuilder};
use rustix::io::Result;

use super::{
    coverage::Coverage,
    disk::{Detail, Disk, Listing},
};
use crate::roots::RelPath;

/// A helper gets up to this many folders at a time.
const FOLDERS_A_BATCH: usize = 64;
/// With fewer folders than this, waking other threads costs more than it saves.
const FOLDERS_TO_SHARE: usize = 16;

/// Not rayon's global pool, which is the application's.
static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "tidings-list".into()).build().ok()
});

/// Each folder is watched before it is listed, so that nothing made in between is missed. While one
/// batch is being watched, helper threads list those before it. `take` gets the listings in order,
/// once all folders are watched and while the last are still being listed.
pub fn cover_and_list<S: AsMut<Coverage>>(
    scanner: &mut S,
    disk: &mut Disk<'_>,
    folders: &[RelPath],
    (detail, may_hurry): (Detail, bool),
    mut take: impl FnMut(&mut S, usize, Result<Listing>),
) {
    let Some(helpers) = (may_hurry && folders.len() >= FOLDERS_TO_SHARE).then(|| HELPERS.as_ref()).flatten()
    else {
        scanner.as_mut().cover(folders, disk.mounts);
        return folders
            .iter()
            .enumerate()
            .for_each(|(index, at)| take(scanner, index, disk.list(at, detail)));
    };
    helpers.in_place_scope(|scope| {
        let mut batches = Vec::new();
        for batch in folders.chunks((folders.len() / 8).min(FOLDERS_A_BATCH)) {
            scanner.as_mut().cover(batch, disk.mounts);
            let (mut disk, (send, listed)) = (disk.fork(), mpsc::sync_channel(1));
            scope.spawn(move |_| {
                drop(send.send(Vec::from_iter(batch.iter().map(|at| disk.list(at, detail)))))
            });
            batches.push(listed);
        }
        // A batch is missing only if its helper panicked, which the scope then passes on.
        let listings = batches.into_iter().map_while(|listed| listed.recv().ok()).flatten();
        listings.enumerate().for_each(|(index, listing)| take(scanner, index, listing));
    });
}
