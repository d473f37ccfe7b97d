//! Entries as people are shown them.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use serde::Serialize;

use super::{
    archive::History,
    contents::{Contents, ReadError},
    entry::{ChangedFile, Entry, Version},
};
use crate::{
    common::{json::decode_text, limits::MIB, report::Timestamp},
    news::{NewsKind, diff},
};

const MAX_DIFFED_BYTES: u64 = MIB as u64;
const DIFF_TIME: Duration = Duration::from_secs(1);

/// An entry, without its versions.
#[derive(Serialize, schemars::JsonSchema)]
pub struct EntrySummary {
    /// What `tidings restore` takes.
    pub id: u64,
    /// When its last file changed.
    pub at: Timestamp,
    /// The agent whose call it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<Arc<str>>,
    /// The call's first line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// By path.
    pub files: Vec<FileSummary>,
}

/// One file of an entry.
#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileSummary {
    /// Relative to the project.
    pub path: String,
    /// What happened to it.
    #[serde(rename = "type")]
    pub kind: NewsKind,
    /// How many lines came.
    pub added: usize,
    /// How many lines went.
    pub removed: usize,
    /// Someone's uncommitted work went.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub discarded: bool,
    /// That work was probably the agent's own, so nobody was told.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub probably_own: bool,
    /// The file became ignored, so its later versions are not kept.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignored: bool,
    /// Why it cannot be brought back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_kept: Option<String>,
    /// The hunks of a unified diff, if one was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// Why there is none, though one was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_diff: Option<String>,
}

impl Entry {
    /// Leaves only the files at or below these paths, which are relative to the project. None means all.
    pub fn keep_paths(&mut self, paths: &[PathBuf]) {
        let is_below = |file: &ChangedFile, base: &PathBuf| {
            crate::roots::path::below(&file.path, base.as_os_str().as_encoded_bytes()).is_some()
        };
        self.files.retain(|file| paths.is_empty() || paths.iter().any(|base| is_below(file, base)));
    }

    /// Leaves only the files in which someone's work was discarded.
    pub fn keep_discarded(&mut self) {
        self.files.retain(|file| file.discarded);
    }

    /// Leaves out the files whose work was probably the agent's own, unless there are no others. Returns how many.
    pub fn prefer_others_work(&mut self) -> usize {
        let count = self.files.len();
        if self.files.iter().any(|file| !file.probably_own) {
            self.files.retain(|file| !file.probably_own);
        }
        count - self.files.len()
    }

    /// Whether no file is left.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Without diffs.
    pub fn summary(&self) -> EntrySummary {
        let files = self.files.iter().map(|file| FileSummary {
            path: String::from_utf8_lossy(&file.path).into_owned(),
            kind: match (&file.before, &file.after) {
                (None, _) => NewsKind::Added,
                (_, None) => NewsKind::Deleted,
                _ => NewsKind::Updated,
            },
            added: file.added,
            removed: file.removed,
            discarded: file.discarded,
            probably_own: file.probably_own,
            ignored: file.after.as_ref().is_some_and(Version::is_ignored),
            not_kept: file.before.as_ref().and_then(Version::why_not_kept).map(|why| why.to_string()),
            diff: None,
            no_diff: None,
        });
        EntrySummary {
            id: self.id,
            at: self.at,
            by: self.by.clone(),
            call: self.call.clone(),
            files: files.collect(),
        }
    }
}

impl History {
    /// The entry with its diffs, until those take `max_bytes`.
    pub fn summary_with_diffs(&self, entry: &Entry, max_bytes: usize) -> EntrySummary {
        let mut contents = self.contents();
        let mut summary = entry.summary();
        let mut bytes = 0;
        for (file, shown) in entry.files.iter().zip(&mut summary.files) {
            let hunks = if bytes < max_bytes { hunks_of(file, &mut contents) } else { Err(NoDiff::TooMany) };
            match hunks {
                Ok(hunks) => bytes += shown.diff.insert(hunks).len(),
                Err(why) => shown.no_diff = Some(why.to_string()),
            }
        }
        summary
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
    #[error("the entry has too many")]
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
