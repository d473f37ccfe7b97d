//! Reading a file's content for the ledger. Everything here blocks.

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

use super::content::{Content, Observed};
use crate::{
    json::decode_text,
    limits::{DIFFED_FILE_BYTES, HASHED_FILE_BYTES},
    roots::{
        FileStamp, RelPath, Root, Roots,
        mounts::Mounts,
        open::{file_type, pass_to},
        open_file,
        path::split,
    },
};

/// A stamp is trusted only if the file had not changed for this long when it was hashed.
pub const TRUST_AGE: Duration = Duration::from_secs(2);
const ATTEMPTS: usize = 3;
const FILES_A_TASK: usize = 32;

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

pub struct Wanted {
    pub root: usize,
    pub path: RelPath,
    pub depth: Depth,
}

#[derive(Clone)]
pub struct Look {
    pub observed: Observed,
    pub text: Option<Arc<str>>,
    /// `None` if there is no file.
    pub stamp: Option<FileStamp>,
    pub is_trusted: bool,
}

pub enum Outcome {
    Looked(Look),
    /// It cannot even be said whether the file is there.
    Failed,
    OutOfTime,
}

impl Look {
    /// For a file that cannot be looked at just now.
    pub fn unchanged(known: &Content) -> Self {
        let digest = if let Content::Stamp(digest) = known { *digest } else { 0 };
        Self::of(Observed { content: known.clone(), digest, size: 0 })
    }

    pub fn of(observed: Observed) -> Self {
        Self { observed, ..Self::NOTHING }
    }

    pub fn has_changed_since(&self, time: SystemTime) -> bool {
        self.stamp.is_some_and(|stamp| stamp.changed() > time)
    }

    const NOTHING: Self = Self {
        observed: Observed { content: Content::Absent, digest: 0, size: 0 },
        text: None,
        stamp: None,
        is_trusted: true,
    };
}

pub fn look_at_all(roots: &Roots, wanted: &[Wanted], deadline: Option<Instant>) -> Vec<Outcome> {
    let look_at = |few: &[Wanted]| {
        let mut place = None::<Place<'_>>;
        let mut one = |Wanted { root, path, depth }: &Wanted| {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Outcome::OutOfTime;
            }
            let root = &*roots.outermost()[*root];
            place.take_if(|place| !std::ptr::eq(place.root, root));
            match place
                .get_or_insert_with(|| Place { root, mounts: root.mounts(), folder: None })
                .look(path, depth)
            {
                Ok(look) => Outcome::Looked(look),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Outcome::Looked(Look::NOTHING),
                Err(_) => Outcome::Failed,
            }
        };
        Vec::from_iter(few.iter().map(&mut one))
    };
    match (wanted.len() > FILES_A_TASK).then(|| POOL.as_ref()).flatten() {
        Some(pool) => pool.install(|| wanted.par_chunks(FILES_A_TASK).flat_map_iter(look_at).collect()),
        None => look_at(wanted),
    }
}

struct Place<'a> {
    root: &'a Root,
    mounts: Mounts,
    /// Paths come sorted, so the next one is often in the same folder.
    folder: Option<(Vec<u8>, OwnedFd)>,
}

impl Place<'_> {
    fn look(&mut self, path: &RelPath, depth: &Depth) -> Result<Look> {
        let (folder, name) = split(path).ok_or(Errno::NOENT)?;
        if let Some(mount) = self.mounts.remote_above(path) {
            let (root, folder, name, depth) =
                (self.root.open()?, folder.to_vec(), name.to_vec(), depth.clone());
            return mount.run(move |_| look_in(&pass_to(root, &folder)?, &name, &depth));
        }
        let handle = match self.folder.take() {
            Some((last, handle)) if last == folder => handle,
            _ => pass_to(self.root.open()?, folder)?,
        };
        look_in(&self.folder.insert((folder.into(), handle)).1, name, depth)
    }
}

fn look_in(folder: &OwnedFd, name: &[u8], depth: &Depth) -> Result<Look> {
    let mut attempts = 0;
    loop {
        let stat = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let (stamp, mut text) = (FileStamp::of(&stat), None);
        let mut is_trusted = stamp.changed().elapsed().unwrap_or_else(|ahead| ahead.duration()) >= TRUST_AGE;
        let content = match (file_type(&stat), depth) {
            (FileType::Symlink, _) => {
                Some(Content::of_link(rustix::fs::readlinkat(folder, name, Vec::new())?.as_bytes()))
            }
            (FileType::RegularFile, Depth::HashUnless(known)) if known.digest == stamp.digest() => {
                Some(known.content.clone())
            }
            (FileType::RegularFile, Depth::Presence) => None,
            (FileType::RegularFile, _) if stamp.size > HASHED_FILE_BYTES => None,
            (FileType::RegularFile, _) => {
                let read = read_unchanged(folder, name, stamp);
                attempts += 1;
                if read.is_none() && attempts < ATTEMPTS {
                    continue;
                }
                is_trusted &= read.is_some();
                let diffable =
                    read.as_ref().filter(|_| matches!(depth, Depth::Text) && stamp.size <= DIFFED_FILE_BYTES);
                text = diffable
                    .and_then(|bytes| decode_text(bytes))
                    .filter(|text| !text.contains('\0'))
                    .map(Into::into);
                read.map(|bytes| Content::of_bytes(&bytes))
            }
            _ => return Ok(Look::NOTHING),
        };
        let observed = Observed {
            content: content.unwrap_or(Content::Stamp(stamp.digest())),
            digest: stamp.digest(),
            size: stamp.size,
        };
        return Ok(Look { observed, text, stamp: Some(stamp), is_trusted });
    }
}

/// `None` if the file cannot be read, or was written meanwhile.
fn read_unchanged(folder: &OwnedFd, name: &[u8], stamp: FileStamp) -> Option<Vec<u8>> {
    if stamp.size == 0 {
        return Some(Vec::new());
    }
    let ((file, _), mut bytes) = (open_file(folder, name).ok()?, Vec::with_capacity(stamp.size as usize));
    (&file).take(stamp.size).read_to_end(&mut bytes).ok()?;
    (FileStamp::of(&rustix::fs::fstat(&file).ok()?) == stamp).then_some(bytes)
}
