//! Writing and removing the copies of versions. Each copy is a file that is named by its hash.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
};

use bytes::Bytes;

use super::{
    archive::{History, OBJECTS},
    entry::ObjectId,
};
use crate::common::limits::MIB;

const BLOCK_BYTES: u64 = 4096;
/// The copies that are held in memory while the disk is full.
const MAX_UNWRITTEN_BYTES: u64 = 64 * MIB as u64;

/// What a file of this size takes on the disk.
pub fn on_disk(size: u64) -> u64 {
    size.next_multiple_of(BLOCK_BYTES)
}

pub struct Objects {
    history: History,
    /// What each copy takes on the disk.
    pub sizes: HashMap<ObjectId, u64>,
    pub bytes: u64,
    pub unwritten: HashMap<ObjectId, Bytes>,
    unwritten_bytes: u64,
    /// The files that have been written, and that a power cut could still damage.
    pub unsynced: Vec<PathBuf>,
}

impl Objects {
    /// If the folder cannot be used, that shows with the first write.
    pub fn open(history: History) -> Self {
        let folder = history.folder.join(OBJECTS);
        let _ = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let mut sizes = HashMap::new();
        for file in fs::read_dir(folder).into_iter().flatten().flatten() {
            if let Ok(hash) = blake3::Hash::from_hex(file.file_name().as_encoded_bytes())
                && let Ok(found) = file.metadata()
            {
                sizes.insert(ObjectId(hash), on_disk(found.len()));
            }
        }
        let bytes = sizes.values().sum();
        Self { history, sizes, bytes, unwritten: HashMap::new(), unwritten_bytes: 0, unsynced: Vec::new() }
    }

    /// A name proves nothing, so this reads the copy.
    pub fn is_intact(&self, id: ObjectId) -> bool {
        self.unwritten.contains_key(&id)
            || (self.sizes.contains_key(&id) && self.history.read_object(id).is_ok())
    }

    /// Replaces a damaged copy. `None` if neither the disk nor the memory has room for the bytes.
    pub fn keep(&mut self, bytes: Bytes) -> Option<ObjectId> {
        let id = ObjectId::of(&bytes);
        if self.is_intact(id) || self.write(id, &bytes).is_ok() {
            return Some(id);
        }
        let size = on_disk(bytes.len() as u64);
        if self.unwritten_bytes + size > MAX_UNWRITTEN_BYTES {
            return None;
        }
        self.unwritten_bytes += size;
        self.unwritten.insert(id, bytes);
        Some(id)
    }

    /// Writes the copies that are only in memory.
    pub fn flush(&mut self) -> io::Result<()> {
        for (id, bytes) in self.unwritten.clone() {
            self.write(id, &bytes)?;
            self.unwritten.remove(&id);
            self.unwritten_bytes -= on_disk(bytes.len() as u64);
        }
        Ok(())
    }

    fn write(&mut self, id: ObjectId, bytes: &[u8]) -> io::Result<()> {
        // The copy gets its name only once it is whole.
        let staged = self.history.folder.join("object.new");
        let path = self.history.object_path(id);
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&staged)?;
        if let Err(cause) = file.write_all(bytes).and_then(|()| fs::rename(&staged, &path)) {
            let _ = fs::remove_file(staged);
            return Err(cause);
        }
        let size = on_disk(bytes.len() as u64);
        let replaced = self.sizes.insert(id, size).unwrap_or(0);
        self.bytes = self.bytes - replaced + size;
        self.unsynced.push(path);
        Ok(())
    }

    /// Removes every copy that is not needed. One that cannot be removed is tried again the next time.
    pub fn retain(&mut self, is_needed: impl Fn(&ObjectId) -> bool) -> io::Result<()> {
        self.unwritten.retain(|id, _| is_needed(id));
        self.unwritten_bytes = self.unwritten.values().map(|bytes| on_disk(bytes.len() as u64)).sum();
        let mut outcome = Ok(());
        for id in Vec::from_iter(self.sizes.keys().copied().filter(|id| !is_needed(id))) {
            match fs::remove_file(self.history.object_path(id)) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => outcome = Err(cause),
                _ => self.bytes -= self.sizes.remove(&id).unwrap_or(0),
            }
        }
        outcome
    }
}
