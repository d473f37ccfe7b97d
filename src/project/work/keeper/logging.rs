//! Logging a file's new version in the timeline, with the times for which the one before is certain.

use std::time::Duration;

use super::{Keeper, KnownFile, looking::Look, queue::Reasons};
use crate::{
    common::report::Timestamp,
    project::{
        history::{
            NotKept, SeenChange, Source, Version,
            timeline::{Change, Period, TimelineRow, WriteSpan},
        },
        work::world::Disk,
    },
    roots::{FileStamp, RelPath, reader::Reading},
};

/// A write is heard of within this time, so an older ctime does not belong to it.
const LONGEST_UNHEARD: Duration = Duration::from_secs(2);

impl Keeper {
    /// Gives up a file's present copy. The copy stays in the history like any earlier version.
    pub(super) fn push_out(&mut self, path: &RelPath, disk: &mut dyn Disk, now: Timestamp) {
        let Some(known) = self.files.get(path).cloned() else { return };
        let Some((mode, Some(size))) = known.version.as_ref().map(|version| (version.mode, version.size()))
        else {
            return;
        };
        let identity = match disk.read(path, 0) {
            Reading::Present(stamp, _) if Some(stamp.digest()) == known.stamp => stamp.identity(),
            _ => known.stamp.unwrap_or_default(),
        };
        let after = Version::new(mode, Source::Nowhere { why: NotKept::NoRoom, size, stamp: identity });
        // The file may have been written since it was last seen, and the copy says nothing of the time after that.
        let until = match self.queue.get(path) {
            Some(reasons) if reasons.is_first_look => self.watched_before.unwrap_or(known.from),
            Some(Reasons { written: Some(written), .. }) => written.first,
            _ => now,
        };
        let change = Change {
            number: self.last_number + 1,
            path: path.clone(),
            before: Some(Period { version: known.version, from: known.from, until: until.max(known.from) }),
            after: Some(after),
            from: now,
            stamp: known.stamp,
            written: None,
            was_ignored: known.was_ignored,
            restore: None,
        };
        self.log(change, disk);
        self.bytes_when_full = Some(self.room.bytes);
    }

    /// Logs the file's version, unless that says nothing new.
    pub(super) fn note_version(
        &mut self,
        look: Look<'_>,
        stamp: Option<FileStamp>,
        version: Option<Version>,
        disk: &mut dyn Disk,
    ) {
        let Look { path, reasons, now } = look;
        let digest = stamp.map(|stamp| stamp.digest());
        let known = self.files.get(path).cloned();
        let is_ignored = version.as_ref().is_some_and(Version::is_ignored);
        let was_known_as_ignored =
            known.as_ref().and_then(|known| known.version.as_ref()).is_some_and(Version::is_ignored);
        if is_ignored && (known.is_none() || was_known_as_ignored) {
            return;
        }
        let is_uncovered = reasons.was_ignored || was_known_as_ignored;
        let is_untouched = known
            .as_ref()
            .is_some_and(|known| known.stamp == digest && known.version.is_some() == version.is_some());
        let is_first_sight = known.is_none() && reasons.is_first_look && !self.has_scanned;
        let written = match reasons.written {
            _ if is_uncovered => None,
            Some(written) => Some(written),
            None if is_untouched || is_first_sight => None,
            // What happened while no server ran may have happened at any time since.
            None if reasons.is_first_look => {
                Some(WriteSpan { first: self.watched_before.unwrap_or(now).min(now), last: now })
            }
            None => Some(WriteSpan::at(reasons.listed_at.unwrap_or(now))),
        };
        let from = match reasons.written {
            None if is_untouched => now,
            _ => time_of_write(stamp, reasons, now),
        };
        let was_ignored = is_uncovered || known.as_ref().is_some_and(|known| known.was_ignored);

        let needs_no_row = version.as_ref().is_none_or(Version::is_in_git);
        let before = match known {
            Some(known)
                if known.version == version
                    && (if known.is_logged { is_untouched } else { needs_no_row }) =>
            {
                return self.set_known(path, KnownFile { stamp: digest, ..known });
            }
            Some(known) => {
                let until = match reasons.written {
                    None if is_untouched => from,
                    _ if reasons.is_first_look => self.watched_before.unwrap_or(known.from),
                    Some(written) => written.first,
                    None => from,
                };
                Some(Period {
                    version: known.version,
                    from: known.from,
                    until: until.min(from).max(known.from),
                })
            }
            None if version.is_none() && !reasons.is_first_look => return,
            // A baseline speaks for the committed files that nobody has touched.
            None if needs_no_row && reasons.written.is_none() && reasons.is_first_look => {
                if version.is_some() {
                    self.set_known(
                        path,
                        KnownFile { version, stamp: digest, from, was_ignored, is_logged: false },
                    );
                }
                return;
            }
            None if reasons.is_first_look || is_uncovered => None,
            None => {
                let until = reasons.written.map_or(from, |written| written.first.min(from));
                Some(Period { version: None, from: self.absent_since.min(until), until })
            }
        };
        // The clock may have been set back, and a file's versions must stay in order.
        let from = before.as_ref().map_or(from, |before| from.max(before.until));
        let restore = written.and_then(|written| {
            let earlier_since = before.as_ref().map(|before| before.from);
            let is_unwatched = reasons.is_first_look && reasons.written.is_none();
            disk.restore_behind(path, &SeenChange { stamp, written, earlier_since, is_unwatched })
        });
        let change = Change {
            number: self.last_number + 1,
            path: path.clone(),
            before,
            after: version,
            from,
            stamp: digest,
            written,
            was_ignored,
            restore,
        };
        self.log(change, disk);
    }

    fn log(&mut self, change: Change, disk: &mut dyn Disk) {
        self.last_number = change.number;
        self.remember(&change);
        disk.append_to_timeline(&TimelineRow::Change(change.clone()));
        self.outbox.push(change);
    }
}

/// Since when a path has had its file. The ctime is more exact than the time at which the write was heard of,
/// but it says nothing of a file that came with its folder, or while nobody was watching.
fn time_of_write(stamp: Option<FileStamp>, reasons: &Reasons, now: Timestamp) -> Timestamp {
    let latest = reasons.written.map_or(now, |written| written.last);
    let Some(changed) = stamp.map(|stamp| Timestamp(stamp.changed())) else { return latest };
    let was_unwatched = reasons.was_ignored || (reasons.is_first_look && reasons.written.is_none());
    let is_of_this_write =
        !was_unwatched && !reasons.came_with_folder && latest.since(changed) < LONGEST_UNHEARD;
    // A ctime after `latest` is that of a write which has yet to be heard of.
    if (is_of_this_write || changed > latest) && changed <= now { changed } else { latest }
}
