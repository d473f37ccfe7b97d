//! Watching and listing many folders, on as many cores as help.

use std::{
    os::fd::OwnedFd,
    sync::{LazyLock, mpsc},
    thread,
};

use parking_lot::Mutex;
use rustix::io::Result;

use super::{
    coverage::Coverage,
    disk::{Disk, Listing},
};
use crate::roots::RelPath;

/// Folders are watched this many at a time, which saves round trips to notify's thread.
const FOLDERS_A_BATCH: usize = 64;

static MOST_HELPERS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(4) - 1);

/// Each folder is watched before it is listed, so that nothing made in between is missed. While one
/// batch is being watched, helper threads list those before it.
pub fn cover_and_list(
    coverage: &mut Coverage,
    root: &OwnedFd,
    folders: &[RelPath],
    may_hurry: bool,
) -> Vec<Result<Listing>> {
    let (covered, to_list) = mpsc::channel::<(usize, &[RelPath])>();
    let to_list = Mutex::new(to_list);
    let list =
        || {
            let (mut disk, batches) = (Disk::new(root), std::iter::from_fn(|| to_list.lock().recv().ok()));
            Vec::from_iter(batches.map(|(number, batch)| {
                (number, Vec::from_iter(batch.iter().map(|folder| disk.list(folder))))
            }))
        };
    let mut listed = thread::scope(|scope| {
        let wanted = if may_hurry { MOST_HELPERS.min(folders.len() / (2 * FOLDERS_A_BATCH)) } else { 0 };
        let helpers: Vec<_> =
            (0..wanted).filter_map(|_| thread::Builder::new().spawn_scoped(scope, list).ok()).collect();
        for (number, batch) in folders.chunks(FOLDERS_A_BATCH).enumerate() {
            coverage.cover(batch);
            let _ = covered.send((number, batch));
        }
        drop(covered);
        let mut listed = list();
        for helper in helpers {
            listed.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        listed
    });
    listed.sort_unstable_by_key(|(number, _)| *number);
    listed.into_iter().flat_map(|(_, batch)| batch).collect()
}
