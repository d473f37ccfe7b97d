//! Writing a history. Only the project's server does, so there is one writer.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
};

use super::{
    archive::{History, INDEX, OBJECTS, Row, entries_in},
    entry::{ChangedFile, Entry, ObjectId},
    json_log::JsonLog,
    retention::{self, Limits},
};
use crate::{
    common::limits::{HISTORY_BYTES, HISTORY_CHANGES},
    common::report::Timestamp,
    roots::RelPath,
};

const BLOCK_BYTES: u64 = 4096;
/// For the tracker's own log, and for the versions that come before the next tidying.
const HEADROOM_BYTES: u64 = HISTORY_BYTES / 32;

/// What a file of this size takes on the disk.
pub fn on_disk(size: u64) -> u64 {
    size.next_multiple_of(BLOCK_BYTES)
}

pub struct Store {
    pub history: History,
    index: JsonLog,
    /// Each with what it takes on the disk.
    objects: HashMap<ObjectId, u64>,
    object_bytes: u64,
    changes: usize,
    last_id: u64,
}

impl Store {
    /// If the folder cannot be used, that shows with the first write.
    pub fn open(history: History) -> Self {
        let objects_folder = history.folder.join(OBJECTS);
        let _ = fs::DirBuilder::new().recursive(true).mode(0o700).create(&objects_folder);
        let (index, rows) = JsonLog::open(history.folder.join(INDEX));
        let mut store =
            Self { history, index, objects: HashMap::new(), object_bytes: 0, changes: 0, last_id: 0 };
        for row in rows {
            let id = match row {
                Row::Entry(entry) => {
                    store.changes += entry.files.len();
                    entry.id
                }
                Row::LastId(id) => id,
            };
            store.last_id = store.last_id.max(id);
        }
        for file in fs::read_dir(objects_folder).into_iter().flatten().flatten() {
            if let Ok(hash) = blake3::Hash::from_hex(file.file_name().as_encoded_bytes())
                && let Ok(found) = file.metadata()
            {
                store.note_object(ObjectId(hash), found.len());
            }
        }
        store
    }

    pub fn bytes(&self) -> u64 {
        self.object_bytes + self.index.bytes
    }

    pub fn last_id(&self) -> Option<u64> {
        Some(self.last_id).filter(|id| *id > 0)
    }

    pub fn is_over_limit(&self) -> bool {
        self.bytes() + HEADROOM_BYTES > HISTORY_BYTES || self.changes > HISTORY_CHANGES
    }

    pub fn keep(&mut self, bytes: &[u8]) -> io::Result<ObjectId> {
        let id = ObjectId::of(bytes);
        if self.objects.contains_key(&id) {
            return Ok(id);
        }
        self.index.check()?;
        // It gets its name only once it is whole.
        let staged = self.history.folder.join("object.new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&staged)?;
        if let Err(cause) =
            file.write_all(bytes).and_then(|()| fs::rename(&staged, self.history.object_path(id)))
        {
            let _ = fs::remove_file(staged);
            return Err(cause);
        }
        self.note_object(id, bytes.len() as u64);
        Ok(id)
    }

    fn note_object(&mut self, id: ObjectId, size: u64) {
        self.objects.insert(id, on_disk(size));
        self.object_bytes += on_disk(size);
    }

    /// Gives the entry its id, and returns that.
    pub fn append(&mut self, mut entry: Entry) -> io::Result<u64> {
        entry.id = self.last_id + 1;
        let changes = entry.files.len();
        self.index.append(&[Row::Entry(entry)])?;
        self.last_id += 1;
        self.changes += changes;
        Ok(self.last_id)
    }

    /// Says of an earlier entry that work has turned out to be gone with it.
    pub fn mark_discarded(&mut self, id: u64, paths: &[RelPath]) -> io::Result<()> {
        let entry = entries_in(self.index.rows()?).into_iter().find(|entry| entry.id == id);
        let mut entry = entry.ok_or_else(|| io::Error::other("the entry is no longer kept"))?;
        for file in &mut entry.files {
            file.discarded |= paths.contains(&file.path);
        }
        self.index.append(&[Row::Entry(entry)])
    }

    /// Removes all of the `purged` files' versions, and whatever is beyond the limits. `in_use` stays.
    pub fn tidy(&mut self, in_use: &HashSet<ObjectId>, purged: &HashSet<RelPath>) -> io::Result<()> {
        let mut entries = entries_in(self.index.rows()?);
        for entry in &mut entries {
            entry.files.retain(|file| !purged.contains(&file.path));
        }
        // Going well below the limits spares doing this again with the next entry.
        let share = if self.is_over_limit() { 9 } else { 10 };
        let limits = Limits {
            object_bytes: (HISTORY_BYTES / 10 * share).saturating_sub(self.index.bytes),
            changes: HISTORY_CHANGES / 10 * share as usize,
        };
        retention::trim(&mut entries, &self.objects, in_use, &limits, Timestamp::now());
        let files = || entries.iter().flat_map(|entry| &entry.files);
        let needed: HashSet<_> = files().flat_map(ChangedFile::objects).collect();
        let changes = files().count();
        // The objects go first, which makes room for the index on a full disk.
        for (id, bytes) in self.objects.extract_if(|id, _| !needed.contains(id) && !in_use.contains(id)) {
            let _ = fs::remove_file(self.history.object_path(id));
            self.object_bytes -= bytes;
        }
        if changes != self.changes {
            self.index.replace(
                [Row::LastId(self.last_id)].into_iter().chain(entries.into_iter().map(Row::Entry)),
            )?;
            self.changes = changes;
        }
        Ok(())
    }
}
