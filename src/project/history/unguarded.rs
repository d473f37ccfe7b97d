//! The count of calls that the guard could not check.
//!
//! The count is in a file, because a hook has to add to it when the server does not answer.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
};

use serde::{Deserialize, Serialize};

use super::{archive::History, json_log};
use crate::common::{
    limits::{HISTORY_LIFETIME, MIB},
    report::{Timestamp, UnguardedCalls},
};

const LOG: &str = "unguarded.jsonl";
/// A longer log starts again.
const MAX_LOG_BYTES: u64 = MIB as u64;

#[derive(Serialize, Deserialize)]
struct Row {
    at: Timestamp,
    cause: String,
}

impl History {
    /// Counts a call that went ahead unchecked. Any process may do so at any time.
    pub fn note_unguarded_call(&self, cause: &str) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut log = File::options().append(true).create(true).mode(0o600).open(self.folder.join(LOG))?;
        let mut rows = Vec::new();
        let length = log.metadata()?.len();
        if length == 0 || length > MAX_LOG_BYTES {
            log.set_len(0)?;
            rows = json_log::header()?;
        }
        serde_json::to_writer(&mut rows, &Row { at: Timestamp::now(), cause: format!("{cause:.300}") })?;
        rows.push(b'\n');
        // One write keeps the rows of several processes apart.
        log.write_all(&rows)
    }

    /// `None` if there has been no such call within the history's lifetime.
    pub(crate) fn unguarded_calls(&self) -> io::Result<Option<UnguardedCalls>> {
        let mut rows: Vec<Row> = json_log::read(&self.folder.join(LOG))?;
        let now = Timestamp::now();
        rows.retain(|row| now.since(row.at) < HISTORY_LIFETIME);
        let count = rows.len();
        Ok(rows.pop().map(|last| UnguardedCalls { count, last_at: last.at, last_cause: last.cause }))
    }
}
