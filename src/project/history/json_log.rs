//! A file of JSON lines that is appended to, and now and then written anew. Its first line has its format.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u64,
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
            && format != FORMAT
        {
            let cause = format!("it has format {format}, and this version reads format {FORMAT}");
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        }
        rows.extend(serde_json::from_slice(&line).ok());
    }
    Ok(rows)
}

pub struct JsonLog {
    path: PathBuf,
    /// Absent before the first row, and after a failed write.
    file: Option<File>,
    /// Why it must be left as it is.
    refusal: Option<String>,
    pub bytes: u64,
}

impl JsonLog {
    /// A log that cannot be read has no rows, and takes none.
    pub fn open<T: DeserializeOwned>(path: PathBuf) -> (Self, Vec<T>) {
        let bytes = path.metadata().map_or(0, |file| file.len());
        let rows = read(&path);
        let refusal = rows.as_ref().err().map(|cause| format!("{} cannot be used: {cause}", path.display()));
        (Self { path, file: None, refusal, bytes }, rows.unwrap_or_default())
    }

    pub fn check(&self) -> io::Result<()> {
        self.refusal.as_ref().map_or(Ok(()), |cause| Err(io::Error::other(cause.clone())))
    }

    pub fn rows<T: DeserializeOwned>(&self) -> io::Result<Vec<T>> {
        read(&self.path)
    }

    /// Once it returns, the rows survive the end of the process.
    pub fn append<T: Serialize>(&mut self, rows: &[T]) -> io::Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.check()?;
        let mut text = Vec::new();
        let mut file = match self.file.take() {
            Some(file) => file,
            None => {
                let file = File::options().append(true).create(true).mode(0o600).open(&self.path)?;
                if file.metadata()?.len() == 0 {
                    serde_json::to_writer(&mut text, &Header { format: FORMAT })?;
                }
                // This also ends a line that was written in part.
                text.push(b'\n');
                file
            }
        };
        write_rows(&mut text, rows)?;
        file.write_all(&text)?;
        self.bytes += text.len() as u64;
        self.file = Some(file);
        Ok(())
    }

    /// Whoever reads meanwhile gets the old rows or the new ones.
    pub fn replace<T: Serialize>(&mut self, rows: impl IntoIterator<Item = T>) -> io::Result<()> {
        self.check()?;
        let staged = self.path.with_extension("new");
        let write = || {
            let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&staged)?;
            let mut text = BufWriter::new(&file);
            write_rows(&mut text, [Header { format: FORMAT }])?;
            write_rows(&mut text, rows)?;
            text.flush()?;
            file.sync_data()?;
            fs::rename(&staged, &self.path)?;
            file.metadata()
        };
        let written = write();
        if written.is_err() {
            let _ = fs::remove_file(&staged);
        }
        self.bytes = written?.len();
        self.file = None;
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

    #[test]
    fn a_line_that_was_cut_off_costs_no_other_and_a_newer_format_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        fs::write(&path, "{\"format\":1}\n[1]\n[2").unwrap();
        let (mut log, rows) = JsonLog::open::<[u8; 1]>(path.clone());
        log.append(&[[3]]).unwrap();
        assert_eq!((rows, log.rows().unwrap()), (vec![[1]], vec![[1], [3]]));

        fs::write(&path, "{\"format\":2}\n[1]\n").unwrap();
        let (mut log, _) = JsonLog::open::<[u8; 1]>(path.clone());
        assert!(log.append(&[[3]]).unwrap_err().to_string().contains("format 2"));
        assert!(log.replace([[3]]).is_err());
        assert_eq!(fs::read_to_string(path).unwrap(), "{\"format\":2}\n[1]\n");
    }
}
