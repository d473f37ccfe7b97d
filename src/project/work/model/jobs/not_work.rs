//! What differs from HEAD and still is nobody's work: what git wrote into a conflicted file, and what a filter makes.

use foldhash::HashSet;

use super::sources::Sources;
use crate::{
    common::limits::HISTORY_FILE_BYTES,
    git::{index::Conflict, tree::BlobId},
    project::{
        history::Version,
        work::{
            model::{
                lines::{LineKind, WorkLine, keyed_lines},
                record::FileRecord,
            },
            repositories::InRepository,
        },
    },
};

/// `items` each hold a line of work in this version of the record's file. Git is asked only if there are any.
pub fn remove_what_is_no_work<T>(
    items: &mut Vec<T>,
    line_of: impl Fn(&T) -> &WorkLine,
    record: &FileRecord,
    version: &Option<Version>,
    base: &Option<Version>,
    sources: &mut Sources<'_>,
) {
    let repositories = sources.repositories;
    let Some(found) = repositories.around(&record.path).filter(|_| !items.is_empty()) else { return };
    if let Some(conflict) = &record.conflict {
        let sides = Sides::read(conflict, &found, sources);
        items.retain(|item| !sides.explain(line_of(item)));
    } else if let (Some(version), Some(base)) = (version, base)
        && is_filtered_form_of(base, version, &found, sources)
    {
        items.clear();
    }
}

/// The fingerprints of the lines that each side of a conflict has.
struct Sides {
    ancestor: HashSet<u64>,
    ours: HashSet<u64>,
    theirs: HashSet<u64>,
}

impl Sides {
    fn read(conflict: &Conflict, found: &InRepository<'_>, sources: &mut Sources<'_>) -> Self {
        let mut lines_of = |blob: Option<BlobId>| {
            let text = blob.and_then(|blob| sources.text_of(Some(&Version::of_blob(found.top, blob))));
            let lines = text.and_then(|text| keyed_lines(&text, LineKind::Added)).unwrap_or_default();
            lines.iter().map(|line| line.fingerprint).collect()
        };
        Self {
            ancestor: lines_of(conflict.ancestor),
            ours: lines_of(conflict.ours),
            theirs: lines_of(conflict.theirs),
        }
    }

    /// Whether git's merge can have made this difference. Taking out a line that only our side has is a person's choice.
    fn explain(&self, line: &WorkLine) -> bool {
        let is_in = |side: &HashSet<u64>| side.contains(&line.fingerprint);
        match line.kind {
            LineKind::Added => {
                line.is_conflict_marker() || [&self.ancestor, &self.ours, &self.theirs].into_iter().any(is_in)
            }
            LineKind::Removed => is_in(&self.ancestor),
            LineKind::Layout => true,
            LineKind::Whole => false,
        }
    }
}

/// Whether git's filters would turn the version into its base, as after `touch` on a file of Git LFS.
fn is_filtered_form_of(
    base: &Version,
    version: &Version,
    found: &InRepository<'_>,
    sources: &mut Sources<'_>,
) -> bool {
    // A file that was only touched still has the size that the index has noted, so no other costs a process.
    if version.size().is_none() || version.size() != found.repository.index.size_on_disk(found.path) {
        return false;
    }
    let Ok(bytes) = sources.read(version, HISTORY_FILE_BYTES) else { return false };
    sources.blob_after_filters(found, &bytes).is_some_and(|blob| Some(blob) == base.blob())
}
