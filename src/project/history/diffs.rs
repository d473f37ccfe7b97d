//! The diffs of changes, as people are shown them.

use std::time::{Duration, Instant};

use super::{
    archive::History,
    contents::{Contents, ReadError},
    entry::{ChangedFile, Entry, Version, joined_changes},
    view::FileSummary,
};
use crate::{
    common::{json::decode_text, limits::MIB},
    news::diff,
};

const MAX_DIFFED_BYTES: u64 = MIB as u64;
const DIFF_TIME: Duration = Duration::from_secs(1);

impl History {
    /// The entry's files with their diffs, until those take `max_bytes`. The lost files get theirs first.
    pub fn diffs(&self, entry: &Entry, max_bytes: usize) -> Vec<FileSummary> {
        self.diffs_of(&entry.files, max_bytes)
    }

    fn diffs_of(&self, changes: &[ChangedFile], max_bytes: usize) -> Vec<FileSummary> {
        let mut contents = self.contents();
        let mut summaries = Vec::from_iter(changes.iter().map(ChangedFile::summary));
        let mut files = Vec::from_iter(changes.iter().zip(&mut summaries));
        files.sort_by_key(|(_, shown)| shown.rank());
        let mut bytes = 0;
        for (file, shown) in files {
            let hunks = if bytes < max_bytes { hunks_of(file, &mut contents) } else { Err(NoDiff::TooMany) };
            match hunks {
                Ok(hunks) => bytes += shown.diff.insert(hunks).len(),
                Err(why) => shown.no_diff = Some(why.to_string()),
            }
        }
        summaries
    }

    /// What these entries have changed together, lost files first, and how many more changes there are.
    pub(crate) fn combined_diffs(
        &self,
        entries: &[&Entry],
        max_files: usize,
        max_bytes: usize,
    ) -> (Vec<FileSummary>, usize) {
        let mut files = joined_changes(entries.iter().copied());
        files.sort_by_cached_key(|file| file.summary().rank());
        let omitted = files.len().saturating_sub(max_files);
        files.truncate(max_files);
        (self.diffs_of(&files, max_bytes), omitted)
    }
}

#[derive(Debug, thiserror::Error)]
enum NoDiff {
    #[error("it may hold secrets")]
    Private,
    #[error("it is not text")]
    NotText,
    #[error("it is over 1 MiB")]
    TooLarge,
    #[error("the diffs before it are too long")]
    TooMany,
    #[error("only its line ends changed")]
    LineEnds,
    #[error(transparent)]
    Unreadable(ReadError),
}

fn hunks_of(file: &ChangedFile, contents: &mut Contents) -> Result<String, NoDiff> {
    if file.private {
        return Err(NoDiff::Private);
    }
    let mut text_of = |version: &Option<Version>| {
        let Some(version) = version else { return Ok(String::new()) };
        let bytes = contents.read(version, MAX_DIFFED_BYTES).map_err(|cause| match cause {
            ReadError::TooLarge => NoDiff::TooLarge,
            _ => NoDiff::Unreadable(cause),
        })?;
        let text = decode_text(&bytes).filter(|text| !text.contains('\0')).ok_or(NoDiff::NotText)?;
        Ok(text.replace("\r\n", "\n"))
    };
    let before = text_of(&file.before)?;
    let after = text_of(&file.after)?;
    match diff::hunks(&before, &after, Instant::now() + DIFF_TIME) {
        Some(hunks) => Ok(hunks),
        None if before.is_empty() => Ok(String::new()),
        None => Err(NoDiff::LineEnds),
    }
}
