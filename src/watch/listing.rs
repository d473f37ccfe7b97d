//! Watching and listing many folders, on as many cores as help.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder};
use rustix::io::Result;

use super::{
    coverage::Coverage,
    disk::{Detail, Disk, Listing},
};
use crate::roots::RelPath;

/// Folders are watched up to this many at a time, which saves round trips to notify's thread.
const FOLDERS_A_BATCH: usize = 64;
/// With fewer folders than this, waking other threads costs more than it saves.
const FOLDERS_TO_SHARE: usize = 16;

/// Not rayon's global pool, which is the application's.
static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "tidings-list".into()).build().ok()
});

/// Each folder is watched before it is listed, so that nothing made in between is missed. While one
/// batch is being watched, helper threads list those before it.
pub fn cover_and_list(
    coverage: &mut Coverage,
    disk: &mut Disk<'_>,
    folders: &[RelPath],
    detail: Detail,
    may_hurry: bool,
) -> Vec<Result<Listing>> {
    let list = |disk: &mut Disk<'_>, batch: &[RelPath]| {
        Vec::from_iter(batch.iter().map(|folder| disk.list(folder, detail)))
    };
    let Some(helpers) = (may_hurry && folders.len() >= FOLDERS_TO_SHARE).then(|| HELPERS.as_ref()).flatten()
    else {
        coverage.cover(folders, disk.mounts);
        return list(disk, folders);
    };
    let batches = folders.chunks((folders.len() / 8).min(FOLDERS_A_BATCH));
    let mut listed = Vec::from_iter(batches.clone().map(|_| Vec::new()));
    helpers.in_place_scope(|scope| {
        for (batch, listings) in batches.zip(&mut listed) {
            coverage.cover(batch, disk.mounts);
            let mut disk = disk.fork();
            scope.spawn(move |_| *listings = list(&mut disk, batch));
        }
    });
    listed.into_iter().flatten().collect()
}
