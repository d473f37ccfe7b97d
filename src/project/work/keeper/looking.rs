//! One look at one file: finding its version, and copying it if git does not have it.

use super::{
    Keeper, Scan,
    heads::SizeQuestion,
    plan::{Facts, Plan, plan},
    queue::{Missed, Reasons},
};
use crate::{
    common::{limits::HISTORY_FILE_BYTES, report::Timestamp},
    git::tree::Blob,
    news::notices::Presence,
    project::{
        history::{NotKept, Source, Version},
        work::{repositories::InHead, world::Disk},
    },
    roots::{
        FileStamp, RelPath,
        reader::{FileBytes, Reading},
    },
};

const REGULAR_FILE_MODE: u32 = 0o100644;

/// Which file is looked at, why and when.
#[derive(Clone, Copy)]
pub(super) struct Look<'a> {
    pub path: &'a RelPath,
    pub reasons: &'a Reasons,
    pub now: Timestamp,
}

/// What a look at a path comes to.
enum Observation {
    Present(FileStamp, Version),
    Absent,
    /// The file is there, but is no longer part of the project. It is not read.
    Ignored(FileStamp),
    /// Not even that much is known, for this cause. So nothing changes.
    Unreadable(String),
}

impl Keeper {
    pub(super) fn look_at(
        &mut self,
        path: &RelPath,
        mut reasons: Reasons,
        disk: &mut dyn Disk,
        now: Timestamp,
    ) {
        if self.scan == Scan::Unlisted {
            // While no server ran the file may have changed, or come to be ignored.
            reasons.is_first_look = true;
            reasons.listed_as.get_or_insert(Presence::Absent);
        }
        self.writes_seen += u64::from(reasons.written.is_some());
        let look = Look { path, reasons: &reasons, now };
        let (stamp, version) = match self.observe(look, disk) {
            Observation::Present(stamp, version) => (Some(stamp), Some(version)),
            Observation::Absent => (None, None),
            Observation::Ignored(stamp) => (Some(stamp), Some(Version::not_kept(&stamp, NotKept::Ignored))),
            Observation::Unreadable(cause) => {
                self.unreachable.insert(path.clone(), (reasons, cause));
                return;
            }
        };
        if let Some(Missed { written, was_only_listed }) = reasons.missed
            && version.as_ref().is_none_or(Version::is_in_git)
            && !(was_only_listed && self.heads.repositories.is_tracked(path))
        {
            // Work was there at a hook and is gone now, which someone has to be told.
            let source = Source::Nowhere { why: NotKept::Missed, size: 0, stamp: 0 };
            let missed = Version::new(REGULAR_FILE_MODE, source);
            let reasons = Reasons { written: Some(written), ..reasons.clone() };
            self.note_version(Look { reasons: &reasons, ..look }, None, Some(missed), disk);
        }
        self.note_version(look, stamp, version, disk);
    }

    fn observe(&mut self, look: Look<'_>, disk: &mut dyn Disk) -> Observation {
        let Look { path, reasons, now } = look;
        let stamp = match disk.read(path, 0) {
            Reading::Present(stamp, _) => stamp,
            Reading::Absent => return Observation::Absent,
            Reading::Unreachable(cause) => return Observation::Unreadable(cause.to_string()),
        };
        // An ignored file raises no notice, so one may have taken the place of a file that was deleted.
        let is_listed =
            reasons.listed_as.map_or(self.is_covered(path), |presence| presence == Presence::Present);
        if !is_listed && !disk.is_spelled_so(path) {
            return Observation::Absent;
        }
        if !is_listed && disk.is_ignored(path) {
            return Observation::Ignored(stamp);
        }
        self.heads.discover_above(path, disk, now);
        if !self.is_covered(path) {
            self.heads.follow_spelling(path, disk, now);
        }
        let found = self.heads.repositories.around(path);
        let known = self.files.get(path).filter(|known| known.stamp == Some(stamp.digest()));
        let untouched = known.filter(|_| reasons.written.is_none()).and_then(|known| known.version.clone());
        let facts = Facts {
            size: stamp.size,
            untouched: untouched.as_ref(),
            was_written: reasons.written.is_some(),
            in_head: found.as_ref().map_or(InHead::No, |found| found.in_head()),
            in_index: found.as_ref().and_then(|found| found.repository.index.match_stamp(found.path, &stamp)),
        };
        let unless = match (plan(&facts), found, untouched) {
            (Plan::Unchanged, _, Some(version)) if version.object().is_none_or(|id| disk.is_intact(id)) => {
                return Observation::Present(stamp, version);
            }
            (Plan::InGit(blob), Some(found), _) => {
                return Observation::Present(stamp, Version::in_git(found.top, blob));
            }
            (Plan::TooLarge, ..) => {
                return Observation::Present(stamp, Version::not_kept(&stamp, NotKept::TooLarge));
            }
            // What did not fit when a folder without a HEAD was first seen is kept once it changes.
            (_, None, Some(version)) if version.why_not_kept() == Some(NotKept::NoRoom) => {
                return Observation::Present(stamp, version);
            }
            (Plan::Read { unless }, ..) => unless,
            _ => None,
        };
        if unless.is_none() && self.files_to_push_out(path, stamp.size, reasons).is_none() {
            return Observation::Present(stamp, self.refuse_for_room(&stamp));
        }
        let (stamp, why) = match disk.read(path, HISTORY_FILE_BYTES) {
            Reading::Present(stamp, FileBytes::Read(bytes)) => {
                let version = self.store(look, &stamp, bytes, unless, disk);
                return Observation::Present(stamp, version);
            }
            Reading::Present(stamp, FileBytes::TooLarge) => (stamp, NotKept::TooLarge),
            Reading::Present(stamp, FileBytes::Unreadable) => (stamp, NotKept::Unreadable),
            Reading::Present(stamp, FileBytes::Changing) => (stamp, NotKept::Missed),
            Reading::Absent => return Observation::Absent,
            Reading::Unreachable(cause) => return Observation::Unreadable(cause.to_string()),
        };
        Observation::Present(stamp, Version::not_kept(&stamp, why))
    }

    /// Copies the bytes into the history, unless they are those of the blob `unless`.
    fn store(
        &mut self,
        look: Look<'_>,
        stamp: &FileStamp,
        bytes: Vec<u8>,
        unless: Option<Blob>,
        disk: &mut dyn Disk,
    ) -> Version {
        let Look { path, reasons, now } = look;
        let size = bytes.len() as u64;
        let mut blob = None;
        if let Some(found) = self.heads.repositories.around(path) {
            let top = found.top.clone();
            let in_index = found.repository.index.match_stamp(found.path, stamp);
            blob = match in_index {
                Some(in_index) if !in_index.is_racy => Some(in_index.blob.id),
                _ => unless.or(found.staged()).and_then(|other| other.id.of_other_bytes(&bytes)),
            };
            if let Some(safe) = unless
                && let committed = Version::in_git(&top, safe)
                && committed.is_link() != stamp.is_file()
            {
                // A write that hides behind the index's times leaves the size as it is, and a filter does not.
                let may_be_converted = in_index.is_some_and(|in_index| in_index.blob.id == safe.id);
                let question = SizeQuestion { top, blob: safe.id, path: path.clone() };
                if blob == Some(safe.id) || (may_be_converted && self.heads.is_converted(question, size)) {
                    return committed;
                }
            }
        }
        let Some(pushed_out) = self.files_to_push_out(path, size, reasons) else {
            return self.refuse_for_room(stamp);
        };
        let Some(hash) = disk.keep(bytes.into()) else {
            return Version::not_kept(stamp, NotKept::Unwritable);
        };
        for other in pushed_out {
            self.push_out(&other, disk, now);
        }
        Version::new(stamp.mode, Source::History { hash, size, blob })
    }

    fn files_to_push_out(&self, path: &RelPath, size: u64, reasons: &Reasons) -> Option<Vec<RelPath>> {
        let has_head = self.heads.repositories.around(path).is_some();
        let is_first_sight = !self.has_scanned && reasons.is_first_look && reasons.written.is_none();
        let is_copied = self
            .files
            .get(path)
            .is_some_and(|known| known.version.as_ref().and_then(Version::object).is_some());
        if is_first_sight && !has_head && !is_copied {
            return self.room.files_to_push_out(path, size, false, self.limits.first_seen_bytes);
        }
        let is_tracked = self.heads.repositories.is_tracked(path);
        self.room.files_to_push_out(path, size, is_tracked, self.limits.present_bytes)
    }

    fn refuse_for_room(&mut self, stamp: &FileStamp) -> Version {
        self.bytes_when_full = Some(self.room.bytes);
        Version::not_kept(stamp, NotKept::NoRoom)
    }
}
