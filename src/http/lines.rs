//! A streamed body, cut into JSON values, one a line. Blank lines are passed over.

use super::HttpError;
use crate::{
    common::{json::Json, limits::KIB},
    resources::store::WriteError,
};

/// What an open stream keeps of the room that its longest line took.
const SPARE_BYTES: usize = 16 * KIB;

pub struct Lines {
    max_bytes: usize,
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    finished_lines: u64,
    values: Vec<Json>,
    value_bytes: usize,
}

impl Lines {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, partial: Vec::new(), finished_lines: 0, values: Vec::new(), value_bytes: 0 }
    }

    /// After an error, the values before the bad line can still be taken.
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), HttpError> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', chunk) {
            self.partial.extend_from_slice(&chunk[start..end]);
            self.finish()?;
            start = end + 1;
        }
        self.partial.extend_from_slice(&chunk[start..]);
        self.line().map(drop).map_err(|refusal| self.numbered(refusal))
    }

    /// Ends the line in hand.
    pub fn finish(&mut self) -> Result<(), HttpError> {
        let parse = |line: &[u8]| match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
        {
            [] => Ok(None),
            _ => Ok(Some(Json::parse(line)?)),
        };
        let value = self.line().and_then(parse).map_err(|refusal| self.numbered(refusal))?;
        self.value_bytes += value.as_ref().map_or(0, Json::len);
        self.values.extend(value);
        self.partial.clear();
        self.partial.shrink_to(SPARE_BYTES);
        self.finished_lines += 1;
        Ok(())
    }

    pub fn held_bytes(&self) -> usize {
        self.partial.len() + self.value_bytes
    }

    pub fn take(&mut self) -> Vec<Json> {
        self.value_bytes = 0;
        std::mem::take(&mut self.values)
    }

    fn line(&self) -> Result<&[u8], HttpError> {
        let line = self.partial.strip_suffix(b"\r").unwrap_or(&self.partial);
        if line.len() > self.max_bytes { Err(WriteError::TooLarge(self.max_bytes).into()) } else { Ok(line) }
    }

    fn numbered(&self, refusal: HttpError) -> HttpError {
        // The parser saw one line, so its own count says nothing.
        let cause = refusal.error.replace(" at line 1 column ", " at column ");
        HttpError::new(refusal.status, format!("line {}: {cause}", self.finished_lines + 1))
    }
}
