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
    book::Book,
    content::Content,
    reader::{Learnt, ReaderId},
    stored::{RootNumbers, StoredKey},
};

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub reader: ReaderId,
    /// `None` if it was about to be told, and may not have been.
    pub how: Option<Learnt>,
    pub known: Vec<(StoredKey, Content)>,
    /// Of the only file.
    pub text: Option<Arc<str>>,
}

/// A numbered file for each stretch between two commits.
pub struct ToldLog {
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
    files(folder)
        .into_iter()
        .filter(|(number, _)| *number <= through)
        .for_each(|(_, path)| _ = fs::remove_file(path));
}

impl ToldLog {
    /// Brings the book up to date with the files after `committed`, and goes on after them. `head` is
    /// where HEAD is now.
    pub fn replay(
        folder: &Path,
        committed: u64,
        book: &mut Book,
        numbers: &RootNumbers,
        head: &Content,
    ) -> Self {
        let mut last = committed;
        for (number, path) in files(folder).into_iter().filter(|(number, _)| *number > committed) {
            let bytes = fs::read(path).unwrap_or_default();
            let mut rest = &bytes[..];
            // A record that was cut off belongs to an answer that was never sent.
            while let Ok((record, after)) = postcard::take_from_bytes(rest) {
                apply(record, book, numbers, head);
                rest = after;
            }
            last = number;
        }
        Self { folder: folder.into(), number: last + 1, file: None }
    }

    pub fn append(&mut self, record: &Record) -> io::Result<()> {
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
        (self.file, self.number) = (None, self.number + 1);
        self.number - 1
    }
}

fn apply(
    Record { reader, how, known, text }: Record,
    book: &mut Book,
    numbers: &RootNumbers,
    head: &Content,
) {
    book.edit(&reader, |reader, ledger, texts| {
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
