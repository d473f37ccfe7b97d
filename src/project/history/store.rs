//! Writing a history. Only the project's server does, so there is one writer.

use std::{fs::File, io, os::unix::fs::OpenOptionsExt, path::PathBuf};

use bytes::Bytes;

use super::{
    archive::{History, INDEX, OBJECTS, TIMELINE, WATCHED_UNTIL},
    contents::Contents,
    entry::ObjectId,
    index::{Index, IndexRow},
    json_log::JsonLog,
    objects::Objects,
    retention::{self, Kept, Limits, Needs},
    timeline::{Timeline, TimelineRow},
};
use crate::common::{
    limits::{HISTORY_BYTES, HISTORY_CHANGES},
    report::Timestamp,
};

/// For the log of the model's state, and for the versions that come before the next tidying.
const HEADROOM_BYTES: u64 = HISTORY_BYTES / 32;
/// A change usually has one row in the timeline, and one in an entry.
const MAX_ROWS: usize = 2 * HISTORY_CHANGES;

pub struct Store {
    pub history: History,
    objects: Objects,
    timeline: JsonLog,
    index: JsonLog,
    /// The timeline's changes and the entries' files together.
    rows: usize,
    last_id: u64,
    /// Beyond either of these, the history has to be tidied.
    next_tidy_bytes: u64,
    next_tidy_rows: usize,
    has_unsynced_rows: bool,
}

impl Store {
    pub fn open(history: History) -> (Self, Timeline) {
        let objects = Objects::open(history.clone());
        let (timeline_log, timeline_rows) = JsonLog::open(history.folder.join(TIMELINE));
        let (index, index_rows) = JsonLog::open(history.folder.join(INDEX));
        let timeline = Timeline::new(timeline_rows, history.watched_until());
        let mut store = Self {
            history,
            objects,
            timeline: timeline_log,
            index,
            rows: timeline.changes.len(),
            last_id: 0,
            next_tidy_bytes: HISTORY_BYTES - HEADROOM_BYTES,
            next_tidy_rows: MAX_ROWS,
            has_unsynced_rows: false,
        };
        for row in &index_rows {
            store.count(row);
        }
        (store, timeline)
    }

    /// Fails if a log cannot be used at all, as when a newer release has written it.
    pub fn check(&self) -> io::Result<()> {
        self.timeline.check().and(self.index.check())
    }

    pub fn bytes(&self) -> u64 {
        self.objects.bytes + self.timeline.bytes + self.index.bytes
    }

    /// The id of the newest entry that there has ever been.
    pub fn last_id(&self) -> Option<u64> {
        (self.last_id > 0).then_some(self.last_id)
    }

    pub fn is_over_limit(&self) -> bool {
        self.bytes() > self.next_tidy_bytes || self.rows > self.next_tidy_rows
    }

    /// A reader that also knows the copies which are only in memory.
    pub fn contents(&self) -> Contents {
        let mut contents = self.history.contents();
        contents.unwritten = self.objects.unwritten.clone();
        contents
    }

    /// `None` if the bytes cannot be kept.
    pub fn keep(&mut self, bytes: Bytes) -> Option<ObjectId> {
        self.check().ok()?;
        self.objects.keep(bytes)
    }

    pub fn is_intact(&self, id: ObjectId) -> bool {
        self.objects.is_intact(id)
    }

    pub fn append_to_timeline(&mut self, row: &TimelineRow) {
        self.rows += 1;
        self.has_unsynced_rows = true;
        self.timeline.append(row);
    }

    pub fn append_to_index(&mut self, row: &IndexRow) {
        self.count(row);
        self.has_unsynced_rows = true;
        self.index.append(row);
    }

    fn count(&mut self, row: &IndexRow) {
        self.last_id = self.last_id.max(row.id().unwrap_or(0));
        if let IndexRow::Entry(entry) = row {
            self.rows += entry.files.len();
        }
    }

    /// Writes what is only in memory. After a failure that stays there, and the next call tries again.
    pub fn flush(&mut self) -> io::Result<()> {
        // A row often fits where a copy does not, and its earlier version may well be on the disk.
        let copies = self.objects.flush();
        self.timeline.flush()?;
        self.index.flush()?;
        copies
    }

    /// Records that the timeline has every change up to this time. The timeline must have been flushed.
    pub fn mark_watched_until(&self, time: Timestamp) -> io::Result<()> {
        if self.timeline.has_gap {
            return Ok(());
        }
        let path = self.history.folder.join(WATCHED_UNTIL);
        File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?.set_modified(time.0)
    }

    /// The files that have to be synced, in this order, for what was written to survive a power cut.
    pub fn take_unsynced(&mut self) -> Vec<PathBuf> {
        let mut files = std::mem::take(&mut self.objects.unsynced);
        if std::mem::take(&mut self.has_unsynced_rows) {
            let folder = &self.history.folder;
            files.extend([folder.join(OBJECTS), folder.join(TIMELINE), folder.join(INDEX), folder.clone()]);
        }
        files
    }

    /// Removes what is purged, too old, or beyond the limits.
    pub fn tidy(&mut self, needs: &Needs<'_>, now: Timestamp) -> io::Result<Kept> {
        let mut index = Index { last_id: self.last_id, ..Index::new(self.index.rows()?) };
        let mut timeline = Timeline::new(self.timeline.rows()?, None);
        // Going well below the limits spares doing this again with the next entry.
        let tenths = if self.is_over_limit() { 9 } else { 10 };
        let limits = Limits {
            object_bytes: (HISTORY_BYTES / 10 * tenths)
                .saturating_sub(self.timeline.bytes + self.index.bytes),
            rows: MAX_ROWS / 10 * tenths as usize,
        };
        let kept = retention::trim(&mut index, &mut timeline, &self.objects.sizes, needs, &limits, now);
        // The copies go first, which makes room for the logs on a full disk.
        let removed = self.objects.retain(|id| kept.objects.contains(id));
        self.rows = kept.rows;
        // What cannot be dropped may be over a limit by itself, and must not cause a tidying per change.
        self.next_tidy_bytes = (HISTORY_BYTES - HEADROOM_BYTES).max(self.bytes() + HEADROOM_BYTES);
        self.next_tidy_rows = MAX_ROWS.max(self.rows + MAX_ROWS / 10);
        if kept.has_changed {
            self.index.replace(index.into_rows())?;
            self.timeline.replace(timeline.into_rows())?;
        }
        removed.map(|()| kept)
    }
}
