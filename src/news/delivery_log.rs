//! What readers have learnt since the last commit, written at once and without an fsync.
//!
//! Without it, a change that is told and then undone would be lost to a `kill -9`: the stored reader
//! would know the present content, and the real one would not.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    content::Content,
    reader::{Knowledge, ReaderId},
    state::NewsState,
    stored::{RootNumbers, StoredKey},
};

#[derive(Serialize, Deserialize)]
pub struct LogRecord {
    pub reader: ReaderId,
    /// `None` if it was about to be told, and may not have been.
    pub how: Option<Knowledge>,
    pub known: Vec<(StoredKey, Content)>,
    /// Of the only file.
    pub text: Option<Arc<str>>,
}

/// A numbered file for each stretch between two commits.
pub struct DeliveryLog {
    folder: PathBuf,
    number: u64,
    file: Option<File>,
}

fn files(folder: &Path) -> Vec<(u64, PathBuf)> {
    let number =
        |path: &Path| path.file_name()?.to_str()?.strip_prefix("news-")?.strip_suffix(".log")?.parse().ok();
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = paths.filter_map(|path| Some((number(&path)?, path))).collect();
    files.sort_unstable();
    files
}

/// Removes the files that a commit has made needless.
pub fn trim(folder: &Path, through: u64) {
    for (number, path) in files(folder) {
        if number <= through {
            let _ = fs::remove_file(path);
        }
    }
}

impl DeliveryLog {
    /// Brings the state up to date with the files after `committed`, and goes on after them. `head` is
    /// where HEAD is now.
    pub fn replay(
        folder: &Path,
        committed: u64,
        state: &mut NewsState,
        numbers: &RootNumbers,
        head: &Content,
    ) -> Self {
        let mut last = committed;
        for (number, path) in files(folder).into_iter().filter(|(number, _)| *number > committed) {
            let bytes = fs::read(path).unwrap_or_default();
            let mut rest = &bytes[..];
            // A record that was cut off belongs to an answer that was never sent.
            while let Ok((record, after)) = postcard::take_from_bytes(rest) {
                apply(record, state, numbers, head);
                rest = after;
            }
            last = number;
        }
        Self { folder: folder.into(), number: last + 1, file: None }
    }

    pub fn append(&mut self, record: &LogRecord) -> io::Result<()> {
        let open = || {
            File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(self.folder.join(format!("news-{}.log", self.number)))
        };
        let mut file = self.file.take().map_or_else(open, Ok)?;
        // Nothing may follow a record that was written in part.
        file.write_all(&postcard::to_stdvec(record).map_err(io::Error::other)?)
            .inspect_err(|_| self.number += 1)?;
        self.file = Some(file);
        Ok(())
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    /// Starts the next file, and returns the number of the last.
    pub fn rotate(&mut self) -> u64 {
        self.file = None;
        self.number += 1;
        self.number - 1
    }
}

fn apply(
    LogRecord { reader, how, known, text }: LogRecord,
    state: &mut NewsState,
    numbers: &RootNumbers,
    head: &Content,
) {
    state.edit(&reader, |reader, ledger, texts| {
        for (key, logged) in
            known.into_iter().filter_map(|(key, content)| Some((numbers.decode(&key)?, content)))
        {
            if let Some(how) = how {
                texts.keep(&logged, text.as_ref());
                reader.learn(ledger, &key, how, logged);
                continue;
            }
            let doubt = match reader.known(ledger, &key) {
                stored if stored == logged => continue,
                // News of HEAD names where it was, so this keeps the one of the two that is news.
                Content::Head(_) if logged == *head => continue,
                Content::Head(_) => logged,
                Content::Absent | Content::Ignored | Content::MaybeAbsent => Content::MaybeAbsent,
                _ => Content::Unknown,
            };
            reader.overrides.insert(key, doubt);
        }
    });
}
