//! The ignored files that an `--include` names. The ledger knows nothing of them, so they are read here.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ResultError;
use crate::{
    common::limits::IGNORED_FILES_PER_RESULT,
    news::{
        Unavailable,
        actor::baselines::{ChooseIgnored, Difference},
        content::{Content, Key, Mode, Observed},
        handle::NewsHandle,
        snapshot::{Depth, SnapshotRequest, take_snapshots},
    },
    roots::{RelPath, Roots, path::names},
    watch::RootFilter,
};

/// One such file, as it was when the run began. Its JSON is stored with the result.
#[derive(Clone, Serialize, Deserialize)]
pub struct IgnoredFile {
    root: String,
    path: RelPath,
    /// `Unknown` once the run has ended, if the file was written during it.
    content: Content,
    mode: Mode,
    digest: u64,
}

fn name_of_root(roots: &Roots, root: usize) -> String {
    roots.outermost()[root].absolute(b"").to_string_lossy().into_owned()
}

/// What cannot be looked at is `Unknown`, which differs from everything.
async fn look(roots: &Arc<Roots>, files: Vec<(usize, RelPath, Depth)>) -> Vec<Observed> {
    let mut requests = Vec::new();
    for (root, path, depth) in files {
        requests.push(SnapshotRequest { depth, ..SnapshotRequest::presence(root, path) });
    }
    let snapshots = take_snapshots(roots, requests, None).await.into_iter();
    snapshots.map(|(_, outcome)| outcome.map_or(Content::Unknown.into(), |file| file.observed)).collect()
}

pub async fn find(filter: &RootFilter, news: &NewsHandle) -> Result<Vec<IgnoredFile>, ResultError> {
    let mut named = Vec::new();
    for (root, path) in filter.named_paths() {
        if !names(path).any(|name| name == b"..") {
            named.push(Key::File(root, path.into()));
        }
    }
    let mut places = Vec::new();
    for key in news.actor.send(ChooseIgnored(named)).await.map_err(Unavailable::from)? {
        if let Key::File(root, path) = key {
            places.push((root, path, Depth::Hash));
        }
    }
    if places.len() > IGNORED_FILES_PER_RESULT {
        return Err(ResultError::TooManyIgnored);
    }
    let mut files = Vec::new();
    for (now, (root, path, _)) in look(&news.roots, places.clone()).await.into_iter().zip(places) {
        let Observed { content, mode, digest, .. } = now;
        files.push(IgnoredFile { root: name_of_root(&news.roots, root), path, content, mode, digest });
    }
    Ok(files)
}

/// Those that make the run stale. While it goes on any write does, as for the project's other files.
pub async fn differences(files: &[IgnoredFile], is_running: bool, roots: &Arc<Roots>) -> Vec<Difference> {
    let mut served = Vec::new();
    let mut places = Vec::new();
    for file in files {
        // A run loses its baseline if one of its roots is no longer served, so it is stale anyway.
        let Some(root) = (0..roots.outermost().len()).find(|root| name_of_root(roots, *root) == file.root)
        else {
            continue;
        };
        let before = Observed { digest: file.digest, ..file.content.clone().into() };
        served.push((Key::File(root, file.path.clone()), file));
        places.push((root, file.path.clone(), Depth::HashUnless(before)));
    }
    let mut differences = Vec::new();
    for ((key, file), now) in served.into_iter().zip(look(roots, places).await) {
        let is_written = is_running && now.digest != file.digest;
        if is_written || !file.content.is_same_as(&now) || file.mode != now.mode {
            let is_final = file.content == Content::Unknown || (is_running && !file.content.is_nothing());
            differences.push(Difference { key, digest: now.digest, is_final });
        }
    }
    differences
}

/// Keeps the files that differ at a run's end stale for good.
pub fn note_written(files: &mut [IgnoredFile], differences: &[Difference], roots: &Roots) {
    for file in files {
        let is_it = |difference: &Difference| match &difference.key {
            Key::File(root, path) => *path == file.path && name_of_root(roots, *root) == file.root,
            _ => false,
        };
        if differences.iter().any(is_it) {
            file.content = Content::Unknown;
        }
    }
}
