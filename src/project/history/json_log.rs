//! A file of JSON lines that is appended to, and now and then written anew. Its first line has its format.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::common::limits::MIB;

/// Every row of format 1 is also one of format 2.
const FORMAT: u64 = 2;
/// The rows that a log holds in memory while it cannot be written.
const MAX_UNWRITTEN_BYTES: usize = 64 * MIB;
/// A long run of rows is written in pieces of this size, so that it is never in memory whole.
const CHUNK_BYTES: usize = MIB;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u64,
}

/// A log's first line.
pub fn header() -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    write_rows(&mut line, [Header { format: FORMAT }])?;
    Ok(line)
}

/// The rows of a log. One that is missing has none, and a line that a crash has cut off is passed over.
pub fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Vec<T>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        opened => opened?,
    };
    let mut rows = Vec::new();
    for (number, line) in BufReader::new(file).split(b'\n').enumerate() {
        let line = line?;
        if number == 0
            && let Ok(Header { format }) = serde_json::from_slice(&line)
            && format > FORMAT
        {
            let cause = format!("it has format {format}, and this version reads formats up to {FORMAT}");
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        }
        rows.extend(serde_json::from_slice(&line).ok());
    }
    Ok(rows)
}

/// Rows that cannot be written wait in memory, and a later `flush` writes them in order.
pub struct JsonLog {
    pub path: PathBuf,
    /// Absent before the first row.
    file: Option<File>,
    /// Why the file must be left as it is.
    refusal: Option<String>,
    unwritten: Vec<u8>,
    has_failed: bool,
    /// Rows have been dropped, because too many were waiting.
    pub has_gap: bool,
    pub bytes: u64,
}

impl JsonLog {
    /// A log that cannot be read has no rows, and takes none.
    pub fn open<T: DeserializeOwned>(path: PathBuf) -> (Self, Vec<T>) {
        let bytes = path.metadata().map_or(0, |file| file.len());
        let rows = read(&path);
        let refusal = rows.as_ref().err().map(|cause| format!("{} cannot be used: {cause}", path.display()));
        let unwritten = Vec::new();
        let log = Self { path, file: None, refusal, unwritten, has_failed: false, has_gap: false, bytes };
        (log, rows.unwrap_or_default())
    }

    pub fn check(&self) -> io::Result<()> {
        self.refusal.as_ref().map_or(Ok(()), |cause| Err(io::Error::other(cause.clone())))
    }

    /// All rows, whether or not they have been written.
    pub fn rows<T: DeserializeOwned>(&self) -> io::Result<Vec<T>> {
        let mut rows = read(&self.path)?;
        for line in self.unwritten.split(|&byte| byte == b'\n') {
            rows.extend(serde_json::from_slice(line).ok());
        }
        Ok(rows)
    }

    pub fn append<T: Serialize>(&mut self, row: &T) {
        if self.unwritten.len() > MAX_UNWRITTEN_BYTES || write_rows(&mut self.unwritten, [row]).is_err() {
            self.has_gap = true;
        }
        if self.unwritten.len() > CHUNK_BYTES && !self.has_failed {
            // The caller hears of a failure from its own flush.
            let _ = self.flush();
        }
    }

    /// Once this succeeds, the rows survive the end of the process.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        self.has_failed = true;
        self.check()?;
        let mut file = match self.file.take() {
            Some(file) => file,
            None => self.open_to_append()?,
        };
        if let Err(cause) = file.write_all(&self.unwritten) {
            // All of the rows are written again later, so no part of them may stay.
            let _ = file.set_len(self.bytes);
            return Err(cause);
        }
        self.bytes += std::mem::take(&mut self.unwritten).len() as u64;
        self.file = Some(file);
        self.has_failed = false;
        Ok(())
    }

    fn open_to_append(&mut self) -> io::Result<File> {
        let mut file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&self.path)?;
        let header = header()?;
        let mut start = vec![0; header.len()];
        let is_older = file.read_exact_at(&mut start, 0).is_ok() && start == b"{\"format\":1}\n";
        // Both headers have the same length, so an older log is upgraded without room for a copy.
        if is_older || file.metadata()?.len() < header.len() as u64 {
            file.write_all_at(&header, 0)?;
        }
        self.bytes = file.seek(SeekFrom::End(0))?;
        let mut last = [0];
        file.read_exact_at(&mut last, self.bytes - 1)?;
        // A line that a crash has cut off must not take the next one with it.
        if last != *b"\n" {
            file.write_all(b"\n")?;
            self.bytes += 1;
        }
        Ok(file)
    }

    /// Whoever reads meanwhile gets the old rows or the new ones.
    pub fn replace<T: Serialize>(&mut self, rows: impl IntoIterator<Item = T>) -> io::Result<()> {
        self.check()?;
        let staged = self.path.with_extension("new");
        let write = || {
            let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&staged)?;
            let mut text = BufWriter::new(&file);
            text.write_all(&header()?)?;
            write_rows(&mut text, rows)?;
            text.flush()?;
            crate::common::durable::sync(&file)?;
            fs::rename(&staged, &self.path)?;
            file.metadata()
        };
        let written = write();
        if written.is_err() {
            let _ = fs::remove_file(&staged);
        }
        self.bytes = written?.len();
        self.file = None;
        self.unwritten = Vec::new();
        self.has_failed = false;
        Ok(())
    }
}

fn write_rows<T: Serialize>(to: &mut impl Write, rows: impl IntoIterator<Item = T>) -> io::Result<()> {
    for row in rows {
        serde_json::to_writer(&mut *to, &row)?;
        to.write_all(b"\n")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(log: &mut JsonLog, number: u8) -> io::Result<()> {
        log.append(&[number]);
        log.flush()
    }

    #[test]
    fn an_older_log_is_upgraded_and_a_line_that_was_cut_off_costs_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        fs::write(&path, "{\"format\":1}\n[1]\n[2").unwrap();
        let (mut log, rows) = JsonLog::open::<[u8; 1]>(path.clone());
        add(&mut log, 3).unwrap();
        assert_eq!(rows, [[1]]);
        assert_eq!(fs::read_to_string(path).unwrap(), "{\"format\":2}\n[1]\n[2\n[3]\n");
    }

    #[test]
    fn a_newer_format_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        fs::write(&path, "{\"format\":3}\n[1]\n").unwrap();
        let (mut log, _) = JsonLog::open::<[u8; 1]>(path.clone());
        assert!(add(&mut log, 3).unwrap_err().to_string().contains("format 3"));
        assert!(log.replace([[3]]).is_err());
        assert_eq!(fs::read_to_string(path).unwrap(), "{\"format\":3}\n[1]\n");
    }

    #[test]
    fn rows_that_could_not_be_written_come_later_and_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("missing/log");
        let (mut log, _) = JsonLog::open::<[u8; 1]>(path.clone());
        assert!(add(&mut log, 1).is_err());
        assert_eq!(log.rows::<[u8; 1]>().unwrap(), [[1]]);
        fs::create_dir(folder.path().join("missing")).unwrap();
        add(&mut log, 2).unwrap();
        assert_eq!(read::<[u8; 1]>(&path).unwrap(), [[1], [2]]);
    }
}
