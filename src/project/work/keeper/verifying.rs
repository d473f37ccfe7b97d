//! Finding damaged copies while they can still be made again.

use super::{Keeper, queue::Priority};
use crate::{
    common::limits::{KIB, MAX_FILES_PER_CALL, MIB},
    project::work::world::Disk,
    roots::RelPath,
};

/// At each hook, so many copies are verified in turn, beside those of the files that a call names.
const SAMPLED_COPIES: usize = 16;
const MAX_SAMPLED_BYTES: u64 = 256 * KIB as u64;
/// What is verified at most of the files that one call names.
const MAX_VERIFIED_BYTES: u64 = 16 * MIB as u64;

impl Keeper {
    /// Checks copies while their originals still exist, and queues the files whose copies are damaged.
    pub fn verify_copies(&mut self, named: &[RelPath], disk: &mut dyn Disk) {
        let mut chosen = Vec::new();
        let mut bytes = 0;
        for (path, size) in named.iter().flat_map(|base| self.room.within(base)).take(MAX_FILES_PER_CALL) {
            if bytes + size <= MAX_VERIFIED_BYTES {
                bytes += size;
                chosen.push(path.clone());
            }
        }
        for (path, size) in self.room.after(&self.last_sampled).take(SAMPLED_COPIES) {
            self.last_sampled = path.clone();
            if *size <= MAX_SAMPLED_BYTES {
                chosen.push(path.clone());
            }
        }
        for path in chosen {
            let copy = self.files.get(&path).and_then(|file| file.version.as_ref()?.object());
            if copy.is_some_and(|id| !disk.is_intact(id)) {
                self.queue.make_due(path, Priority::Named);
            }
        }
    }
}
