//! Reading a file's content for the ledger.

use std::{
    io::Read,
    os::fd::OwnedFd,
    sync::{Arc, LazyLock},
    time::{Duration, Instant, SystemTime},
};

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};
use rustix::{
    fs::{AtFlags, FileType},
    io::{Errno, Result},
};

use super::content::{Content, Key, Observed};
use crate::{
    common::json::decode_text,
    common::limits::{DIFFED_FILE_BYTES, HASHED_FILE_BYTES},
    roots::{
        FileStamp, RelPath, Root, Roots,
        mounts::Mounts,
        open::{file_type, pass_to},
        open_file,
        path::split,
    },
    supervise::blocking,
};

/// A stamp is trusted only if the file had not changed for this long when it was hashed.
pub const TRUST_AGE: Duration = Duration::from_secs(2);
const ATTEMPTS: usize = 3;
const FILES_PER_TASK: usize = 32;

/// Its own, so that hashing a project keeps no watch from being armed.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "tidings-hash".into()).build().ok()
});

#[derive(Clone)]
pub enum Depth {
    /// Only whether it is there.
    Presence,
    Hash,
    /// The hash, and the text if it can be diffed.
    Text,
    /// The hash, unless the file still has this stamp.
    HashUnless(Observed),
}

pub struct SnapshotRequest {
    pub root: usize,
    pub path: RelPath,
    pub depth: Depth,
    pub is_covered: bool,
    pub is_quotable: bool,
}

#[derive(Clone)]
pub struct FileSnapshot {
    pub observed: Observed,
    pub text: Option<Arc<str>>,
    /// `None` if there is no file.
    pub stamp: Option<FileStamp>,
    /// An equal stamp will mean equal content, because the file had been left alone for a while.
    pub is_trusted: bool,
    /// Whether the file belongs to the project.
    pub is_covered: bool,
    /// If not, it may hold secrets, and its text is neither kept nor shown.
    pub is_quotable: bool,
}

impl SnapshotRequest {
    pub fn presence(root: usize, path: RelPath) -> Self {
        Self { root, path, depth: Depth::Presence, is_covered: false, is_quotable: false }
    }
}

pub enum SnapshotError {
    /// It cannot even be said whether the file is there.
    Inaccessible,
    OutOfTime,
}

impl FileSnapshot {
    /// For a file that cannot be looked at just now.
    pub fn unchanged(known: &Content) -> Self {
        let digest = if let Content::Stamp(digest) = known { *digest } else { 0 };
        Self::of(Observed { content: known.clone(), digest, size: 0 })
    }

    pub fn of(observed: Observed) -> Self {
        Self { observed, ..Self::NOTHING }
    }

    pub fn quotable_text(&self) -> Option<&str> {
        self.text.as_deref().filter(|_| self.is_quotable)
    }

    pub fn has_changed_since(&self, time: SystemTime) -> bool {
        self.stamp.is_some_and(|stamp| stamp.changed() > time)
    }

    const NOTHING: Self = Self {
        observed: Observed { content: Content::Absent, digest: 0, size: 0 },
        text: None,
        stamp: None,
        is_trusted: true,
        is_covered: true,
        is_quotable: false,
    };
}

/// Looks at files on other threads. Those that have not been reached by the deadline are left.
pub async fn take_snapshots(
    roots: &Arc<Roots>,
    requests: Vec<SnapshotRequest>,
    deadline: Option<Instant>,
) -> Vec<(Key, std::result::Result<FileSnapshot, SnapshotError>)> {
    if requests.is_empty() {
        return Vec::new();
    }
    let roots = roots.clone();
    blocking(move || {
        let take_some =
            |(index, some): (usize, &[SnapshotRequest])| take_in_order(&roots, some, deadline, index == 0);
        let outcomes = if requests.len() > FILES_PER_TASK
            && let Some(pool) = POOL.as_ref()
        {
            pool.install(|| {
                requests.par_chunks(FILES_PER_TASK).enumerate().flat_map_iter(take_some).collect()
            })
        } else {
            take_some((0, &requests))
        };
        requests.into_iter().map(|request| Key::File(request.root, request.path)).zip(outcomes).collect()
    })
    .await
}

fn take_in_order(
    roots: &Roots,
    requests: &[SnapshotRequest],
    deadline: Option<Instant>,
    is_first: bool,
) -> Vec<std::result::Result<FileSnapshot, SnapshotError>> {
    let mut outcomes = Vec::new();
    for same_root in requests.chunk_by(|one, next| one.root == next.root) {
        let root = &*roots.outermost()[same_root[0].root];
        let mut cursor = RootCursor { root, mounts: root.mounts(), folder: None };
        for &SnapshotRequest { ref path, ref depth, is_covered, is_quotable, .. } in same_root {
            // Each call gets somewhere, however late it starts.
            if deadline.is_some_and(|deadline| Instant::now() > deadline)
                && !(is_first && outcomes.is_empty())
            {
                outcomes.push(Err(SnapshotError::OutOfTime));
                continue;
            }
            outcomes.push(match cursor.snapshot(path, depth) {
                Ok(snapshot) => Ok(FileSnapshot { is_covered, is_quotable, ..snapshot }),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {
                    Ok(FileSnapshot { is_covered, is_quotable, ..FileSnapshot::NOTHING })
                }
                Err(_) => Err(SnapshotError::Inaccessible),
            });
        }
    }
    outcomes
}

/// Keeps the last folder open. Paths come sorted, so the next one is often in it too.
struct RootCursor<'a> {
    root: &'a Root,
    mounts: Mounts,
    folder: Option<(Vec<u8>, OwnedFd)>,
}

impl RootCursor<'_> {
    fn snapshot(&mut self, path: &RelPath, depth: &Depth) -> Result<FileSnapshot> {
        let (folder, name) = split(path).ok_or(Errno::NOENT)?;
        if let Some(mount) = self.mounts.remote_above(path) {
            let root = self.root.open()?;
            let folder = folder.to_vec();
            let name = name.to_vec();
            let depth = depth.clone();
            return mount.run(move |_| snapshot_in(&pass_to(root, &folder)?, &name, &depth));
        }
        let handle = match self.folder.take() {
            Some((last, handle)) if last == folder => handle,
            _ => pass_to(self.root.open()?, folder)?,
        };
        let (_, handle) = self.folder.insert((folder.into(), handle));
        snapshot_in(handle, name, depth)
    }
}

fn snapshot_in(folder: &OwnedFd, name: &[u8], depth: &Depth) -> Result<FileSnapshot> {
    let mut attempts = 0;
    loop {
        let stat = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let stamp = FileStamp::of(&stat);
        let age = stamp.changed().elapsed().unwrap_or_else(|ahead| ahead.duration());
        let mut is_trusted = age >= TRUST_AGE;
        let mut text = None;
        let unread = Content::Stamp(stamp.digest());
        let content = match (file_type(&stat), depth) {
            (FileType::Symlink, _) => {
                Content::of_link(rustix::fs::readlinkat(folder, name, Vec::new())?.as_bytes())
            }
            (FileType::RegularFile, Depth::HashUnless(known)) if known.digest == stamp.digest() => {
                known.content.clone()
            }
            (FileType::RegularFile, Depth::Presence) => unread,
            (FileType::RegularFile, _) if stamp.size > HASHED_FILE_BYTES => unread,
            (FileType::RegularFile, _) => {
                attempts += 1;
                match read_unchanged(folder, name, stamp) {
                    Some(bytes) => {
                        if matches!(depth, Depth::Text) && stamp.size <= DIFFED_FILE_BYTES {
                            text = decode_text(&bytes).filter(|text| !text.contains('\0')).map(Into::into);
                        }
                        Content::of_bytes(&bytes)
                    }
                    None if attempts < ATTEMPTS => continue,
                    None => {
                        is_trusted = false;
                        unread
                    }
                }
            }
            _ => return Ok(FileSnapshot::NOTHING),
        };
        let observed = Observed { content, digest: stamp.digest(), size: stamp.size };
        return Ok(FileSnapshot { observed, text, stamp: Some(stamp), is_trusted, ..FileSnapshot::NOTHING });
    }
}

/// `None` if the file cannot be read, or was written meanwhile.
fn read_unchanged(folder: &OwnedFd, name: &[u8], stamp: FileStamp) -> Option<Vec<u8>> {
    if stamp.size == 0 {
        return Some(Vec::new());
    }
    let (file, _) = open_file(folder, name).ok()?;
    let mut bytes = Vec::with_capacity(stamp.size as usize);
    (&file).take(stamp.size).read_to_end(&mut bytes).ok()?;
    (FileStamp::of(&rustix::fs::fstat(&file).ok()?) == stamp).then_some(bytes)
}
