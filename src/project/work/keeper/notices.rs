//! Turning what the tree reports into files to look at.

use super::{Keeper, Scan, queue::Reasons};
use crate::{
    common::report::Timestamp,
    news::notices::{FileNotice, ListingCause, Presence},
    roots::RelPath,
};

impl Keeper {
    pub fn notice(&mut self, notice: FileNotice) {
        match notice {
            FileNotice::Changed { files, heard } => {
                for (path, presence) in files {
                    self.queue.add_write(path, heard).listed_as = Some(presence);
                }
            }
            FileNotice::Listed { bases, files, cause, at } => self.take_listing(&bases, files, cause, at),
        }
    }

    fn take_listing(
        &mut self,
        bases: &[RelPath],
        files: Vec<(RelPath, u64)>,
        cause: ListingCause,
        at: Timestamp,
    ) {
        let is_listed = |path: &RelPath| files.binary_search_by(|(listed, _)| listed.cmp(path)).is_ok();
        let expected = bases.iter().flat_map(|base| self.expected_within(base));
        for path in Vec::from_iter(expected.filter(|path| !is_listed(path)).cloned()) {
            self.queue_listed(path, Presence::Absent, cause).listed_at = Some(at);
        }
        for (path, stamp) in files {
            let known = self.files.get(&path).filter(|_| self.is_covered(&path));
            let is_queued = self.queue.contains(&path);
            // A file may have been written while it was ignored for a moment, which raises no notice.
            let is_as_known = known.is_some_and(|known| known.stamp == Some(stamp)) && !is_queued;
            let was_ignored = cause == ListingCause::Rules && known.is_none() && !is_queued;
            if cause == ListingCause::Start || !is_as_known {
                let reasons = self.queue_listed(path, Presence::Present, cause);
                reasons.listed_at = Some(at);
                reasons.was_ignored |= was_ignored;
            }
        }
        if self.scan == Scan::Unlisted && cause == ListingCause::Start {
            self.scan = Scan::Listed;
            self.absent_since = at;
        }
    }

    fn queue_listed(&mut self, path: RelPath, presence: Presence, cause: ListingCause) -> &mut Reasons {
        let reasons = match cause {
            ListingCause::Folders(heard) => self.queue.add_write(path, heard),
            ListingCause::Start | ListingCause::Rules => self.queue.add(path),
        };
        reasons.listed_as = Some(presence);
        reasons.is_first_look |= cause == ListingCause::Start;
        reasons.came_with_folder |= matches!(cause, ListingCause::Folders(_));
        reasons
    }

    /// Takes a listing that was made because the tree's own is late.
    pub(super) fn take_own_listing(&mut self, base: &RelPath, files: Vec<RelPath>) {
        let cause = if self.scan == Scan::Unlisted { ListingCause::Start } else { ListingCause::Rules };
        for path in Vec::from_iter(self.expected_within(base).cloned()) {
            self.queue_listed(path, Presence::Absent, cause);
        }
        for path in files {
            self.queue_listed(path, Presence::Present, cause);
        }
    }

    /// The files at or below `base` that are thought to be part of the project.
    fn expected_within<'a>(&'a self, base: &RelPath) -> impl Iterator<Item = &'a RelPath> + use<'a> {
        let known = base.within(&self.files).map(|(path, _)| path).filter(|path| self.is_covered(path));
        known.chain(self.queue.within(base))
    }

    pub(super) fn is_covered(&self, path: &RelPath) -> bool {
        self.files
            .get(path)
            .and_then(|file| file.version.as_ref())
            .is_some_and(|version| !version.is_ignored())
    }
}
