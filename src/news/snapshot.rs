//! Reading a file's content for the ledger.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant, SystemTime},
};

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use super::content::{Content, Key, Mode, Observed};
use crate::{
    common::{
        json::decode_text,
        limits::{DIFFED_FILE_BYTES, HASHED_FILE_BYTES},
    },
    roots::{
        FileStamp, RelPath, Roots,
        reader::{FileBytes, FileReader, Reading},
        spelling::Speller,
    },
    supervise::blocking,
};

/// A stamp is trusted only if the file had not changed for this long when it was hashed.
pub const TRUST_AGE: Duration = Duration::from_secs(2);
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
    /// Where case does not count, a file that was renamed still answers to its old name. That is then checked.
    pub is_thought_gone: bool,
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
        Self {
            root,
            path,
            depth: Depth::Presence,
            is_covered: false,
            is_quotable: false,
            is_thought_gone: false,
        }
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
        Self::of(Observed { digest, ..known.clone().into() })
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
        observed: Observed { content: Content::Absent, digest: 0, size: 0, mode: Mode::Unknown },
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
) -> Vec<(Key, Result<FileSnapshot, SnapshotError>)> {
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
) -> Vec<Result<FileSnapshot, SnapshotError>> {
    let mut outcomes = Vec::new();
    for same_root in requests.chunk_by(|one, next| one.root == next.root) {
        let root = &roots.outermost()[same_root[0].root];
        let mut reader = FileReader::new(root.clone());
        let mut speller = Speller::default();
        for &SnapshotRequest { ref path, ref depth, is_covered, is_quotable, is_thought_gone, .. } in
            same_root
        {
            // Each call gets somewhere, however late it starts.
            if deadline.is_some_and(|deadline| Instant::now() > deadline)
                && !(is_first && outcomes.is_empty())
            {
                outcomes.push(Err(SnapshotError::OutOfTime));
                continue;
            }
            let mut outcome = snapshot(&mut reader, path, depth);
            let is_found = matches!(outcome, Ok(FileSnapshot { stamp: Some(_), .. }));
            if is_thought_gone && is_found && *speller.on_disk(&root.path(), path) != **path {
                outcome = Ok(FileSnapshot::NOTHING);
            }
            outcomes.push(outcome.map(|snapshot| FileSnapshot { is_covered, is_quotable, ..snapshot }));
        }
    }
    outcomes
}

fn snapshot(reader: &mut FileReader, path: &RelPath, depth: &Depth) -> Result<FileSnapshot, SnapshotError> {
    let max_bytes = match depth {
        Depth::Presence | Depth::HashUnless(_) => 0,
        Depth::Hash | Depth::Text => HASHED_FILE_BYTES,
    };
    let (stamp, bytes) = match reader.read(path, max_bytes) {
        Reading::Present(stamp, bytes) => (stamp, bytes),
        Reading::Absent => return Ok(FileSnapshot::NOTHING),
        Reading::Unreachable(_) => return Err(SnapshotError::Inaccessible),
    };
    let age = stamp.changed().elapsed().unwrap_or_else(|ahead| ahead.duration());
    let is_trusted = age >= TRUST_AGE && !matches!(bytes, FileBytes::Unreadable | FileBytes::Changing);
    let mut text = None;
    let content = match (bytes, depth) {
        (FileBytes::Read(target), _) if !stamp.is_file() => Content::of_link(&target),
        (_, Depth::HashUnless(known)) if known.digest == stamp.digest() => known.content.clone(),
        (_, Depth::HashUnless(_)) => return snapshot(reader, path, &Depth::Hash),
        (FileBytes::Read(bytes), Depth::Hash | Depth::Text) => {
            if matches!(depth, Depth::Text) && stamp.size <= DIFFED_FILE_BYTES {
                text = decode_text(&bytes).filter(|text| !text.contains('\0')).map(Into::into);
            }
            Content::of_bytes(&bytes)
        }
        _ => Content::Stamp(stamp.digest()),
    };
    let mode = if stamp.mode & 0o100 == 0 { Mode::Plain } else { Mode::Executable };
    let observed = Observed { content, digest: stamp.digest(), size: stamp.size, mode };
    Ok(FileSnapshot { observed, text, stamp: Some(stamp), is_trusted, ..FileSnapshot::NOTHING })
}
