//! The two files of this module, each of which is replaced whole and carries its format's number.

use std::{fs, io, os::unix::fs::DirBuilderExt, path::Path};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub const CARD: &str = "card.json";
pub const SESSIONS: &str = "sessions.json";
const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u64,
    content: T,
}

/// `None` if there is no such file.
pub fn read<T: DeserializeOwned>(file: &Path) -> io::Result<Option<T>> {
    let bytes = match fs::read(file) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let Stored { format, content } = serde_json::from_slice::<Stored<&serde_json::value::RawValue>>(&bytes)?;
    if format != FORMAT {
        return Err(io::Error::other(format!(
            "it has format {format}, and this version reads format {FORMAT}"
        )));
    }
    Ok(Some(serde_json::from_str(content.get())?))
}

pub fn write<T: Serialize>(file: &Path, content: &T) -> io::Result<()> {
    make_folder(file.parent().unwrap_or(file))?;
    let staged = file.with_extension("new");
    fs::write(&staged, serde_json::to_vec(&Stored { format: FORMAT, content })?)?;
    fs::rename(staged, file)
}

/// The folder above is not made, so that a state folder that has been deleted stays so.
pub fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() { Ok(()) } else { fs::DirBuilder::new().mode(0o700).create(folder) }
}
