//! How the state is written down. Rows are `postcard`, so the order of fields is the format.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{
    content::{Content, Hash, Key, Mode},
    ledger::{FileNotes, Ledger, LedgerEntry, Sequence},
    reader::{Lifetime, Reader, ReaderId},
    state::NewsState,
};

/// A byte for the kind; then a resource's name, or two bytes for a root's number and a path.
pub type StoredKey = Vec<u8>;

/// Roots are numbered in the order in which they were first served, so the order of the arguments
/// does not matter.
pub struct RootNumbers {
    /// Each root that was ever served, by its number.
    pub all: Vec<Vec<u8>>,
    of_served: Vec<u16>,
}

impl RootNumbers {
    pub fn new(mut all: Vec<Vec<u8>>, served: Vec<Vec<u8>>) -> Self {
        let mut number = |root: Vec<u8>| {
            let known = all.iter().position(|known| *known == root);
            all.extend(known.is_none().then_some(root));
            known.unwrap_or(all.len() - 1) as u16
        };
        Self { of_served: served.into_iter().map(&mut number).collect(), all }
    }

    pub fn encode(&self, key: &Key) -> StoredKey {
        match key {
            Key::Head => vec![0],
            Key::Resource(name) => [&[1], name.as_bytes()].concat(),
            Key::File(root, path) => [&[2][..], &self.of_served[*root].to_be_bytes(), path].concat(),
        }
    }

    /// `None` for a file of a root that is not served now.
    pub fn decode(&self, key: &[u8]) -> Option<Key> {
        match key {
            [0] => Some(Key::Head),
            [1, name @ ..] => Some(Key::Resource(str::from_utf8(name).ok()?.into())),
            [2, high, low, path @ ..] => {
                let root = self.of_served.iter().position(|number| number.to_be_bytes() == [*high, *low])?;
                Some(Key::File(root, path.into()))
            }
            _ => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct StoredReader {
    baseline: Sequence,
    last_call: SystemTime,
    overrides: Vec<(StoredKey, Content)>,
    seen: Vec<StoredKey>,
    began: Option<Sequence>,
    read: Vec<(StoredKey, Content)>,
    blocked: Vec<(StoredKey, Content)>,
}

impl StoredReader {
    fn of(reader: &Reader, numbers: &RootNumbers) -> Self {
        let encode = |(key, content): (&Key, &Content)| (numbers.encode(key), content.clone());
        Self {
            baseline: reader.baseline,
            last_call: reader.last_call,
            overrides: reader.overrides.iter().map(encode).collect(),
            seen: reader.seen.iter().map(|key| numbers.encode(key)).collect(),
            began: reader.began,
            read: reader.read.iter().map(encode).collect(),
            blocked: reader.blocked.iter().map(encode).collect(),
        }
    }

    fn restore(self, times: Option<Lifetime>, numbers: &RootNumbers) -> Reader {
        let decode = |(key, content): (StoredKey, Content)| Some((numbers.decode(&key)?, content));
        Reader {
            last_call: self.last_call,
            times: times.unwrap_or(Lifetime { started: self.last_call, ended: None }),
            overrides: self.overrides.into_iter().filter_map(decode).collect(),
            seen: self.seen.iter().filter_map(|key| numbers.decode(key)).collect(),
            began: self.began,
            read: self.read.into_iter().filter_map(decode).collect(),
            blocked: self.blocked.into_iter().filter_map(decode).collect(),
            ..Reader::new(self.baseline)
        }
    }
}

/// A row of an older format ends early, so the fields are read one by one.
#[derive(Serialize)]
pub struct StoredEntry {
    entry: LedgerEntry,
    notes: FileNotes,
    modes: Vec<Mode>,
}

/// What has changed since the last commit. `None` is a removal.
pub struct Unsaved {
    pub sequence: Sequence,
    pub entries: Vec<(StoredKey, Option<StoredEntry>)>,
    pub readers: Vec<(ReaderId, Option<(StoredReader, Lifetime)>)>,
    pub texts: Vec<(Hash, Option<Arc<str>>)>,
}

#[derive(Default)]
pub struct Loaded {
    pub sequence: Sequence,
    pub entries: BTreeMap<Key, LedgerEntry>,
    pub notes: HashMap<Key, FileNotes>,
    pub readers: Vec<(ReaderId, (StoredReader, Option<Lifetime>))>,
    pub texts: Vec<(Hash, Arc<str>)>,
}

impl NewsState {
    /// From here on it notes what has to be stored.
    pub fn restore(loaded: Loaded, numbers: &RootNumbers) -> Self {
        let mut state = Self::default();
        state.ledger = Ledger::restore(loaded.sequence, loaded.entries);
        state.ledger.notes = loaded.notes;
        for (id, (reader, times)) in loaded.readers {
            state.insert(id, reader.restore(times, numbers));
        }
        for (hash, text) in &loaded.texts {
            state.texts.keep(&Content::Hash(*hash), Some(text));
        }
        state.ledger.unsaved = Some([].into());
        state.unsaved_readers = Some([].into());
        state.texts.unsaved = Some([].into());
        state
    }

    pub fn take_unsaved(&mut self, numbers: &RootNumbers) -> Option<Unsaved> {
        fn take<T>(unsaved: &mut Option<HashSet<T>>) -> impl Iterator<Item = T> + use<T> {
            unsaved.as_mut().map(std::mem::take).into_iter().flatten()
        }
        let keys = take(&mut self.ledger.unsaved);
        let row_of = |key: &Key| {
            let entry = self.ledger.get(key)?;
            let notes = self.ledger.notes.get(key).cloned().unwrap_or_default();
            Some(StoredEntry { entry: entry.clone(), notes, modes: entry.modes() })
        };
        let entries = keys.map(|key| (numbers.encode(&key), row_of(&key)));
        let readers = take(&mut self.unsaved_readers);
        let unsaved = Unsaved {
            sequence: self.ledger.sequence(),
            entries: entries.collect(),
            readers: readers
                .map(|id| {
                    (
                        id.clone(),
                        self.readers.get(&id).map(|reader| (StoredReader::of(reader, numbers), reader.times)),
                    )
                })
                .collect(),
            texts: take(&mut self.texts.unsaved).map(|hash| (hash, self.texts.get(&hash))).collect(),
        };
        (unsaved.entries.len() + unsaved.readers.len() + unsaved.texts.len() > 0).then_some(unsaved)
    }

    /// After a commit has failed.
    pub fn put_back(&mut self, unsaved: Unsaved, numbers: &RootNumbers) {
        self.ledger
            .unsaved
            .get_or_insert_default()
            .extend(unsaved.entries.iter().filter_map(|(key, _)| numbers.decode(key)));
        self.unsaved_readers.get_or_insert_default().extend(unsaved.readers.into_iter().map(|(id, _)| id));
        self.texts.unsaved.get_or_insert_default().extend(unsaved.texts.into_iter().map(|(hash, _)| hash));
    }
}
