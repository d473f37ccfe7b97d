//! What a reader was last told and stopped from, for the status. It is not stored.

use std::collections::VecDeque;

use crate::{
    access::Principal,
    common::{
        limits::KIB,
        report::{BlockedCall, Timestamp, Told},
    },
    roots::RelPath,
};

const TOLD_BYTES: usize = 8 * KIB;
const BLOCKED_CALLS: usize = 10;
const FILES_PER_BLOCK: usize = 5;

#[derive(Default)]
pub struct RecentCalls {
    /// Of its last call.
    pub principal: Option<Principal>,
    pub last_told: Option<Told>,
    pub blocked: VecDeque<BlockedCall>,
}

impl RecentCalls {
    pub fn note_told(&mut self, text: &str) {
        let (kept, rest) = text.split_at(text.floor_char_boundary(TOLD_BYTES));
        if !kept.is_empty() {
            let text = if rest.is_empty() {
                kept.into()
            } else {
                format!("{kept}\n[and {} more bytes]", rest.len())
            };
            self.last_told = Some(Told { at: Timestamp::now(), text });
        }
    }

    /// The reason is kept with the call too, since news in the same step takes its place as what was last told.
    pub fn note_blocked(
        &mut self,
        call: Option<String>,
        reason: &str,
        mut paths: impl ExactSizeIterator<Item = String>,
    ) {
        self.note_told(reason);
        if let Some(earlier) = self.blocked.front_mut() {
            earlier.reason = None;
        }
        let files = paths.by_ref().take(FILES_PER_BLOCK).map(|path| format!("{path:.200}")).collect();
        self.blocked.push_front(BlockedCall {
            at: Timestamp::now(),
            call,
            reason: self.last_told.as_ref().map(|told| told.text.clone()),
            files,
            omitted: paths.len(),
            is_repeated: false,
        });
        self.blocked.truncate(BLOCKED_CALLS);
    }

    /// A call has gone ahead over files for which it had been stopped.
    pub fn note_repeated(&mut self, paths: &[RelPath]) {
        let names = |call: &&mut BlockedCall| {
            call.files.iter().any(|file| paths.iter().any(|path| file.as_bytes() == &**path))
        };
        if let Some(call) = self.blocked.iter_mut().find(names) {
            call.is_repeated = true;
        }
    }
}
