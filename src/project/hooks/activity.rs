//! What an agent is in the middle of. It is not stored.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    mem::discriminant,
};

use indexmap::IndexMap;

use super::{
    event::{Certainty, Use},
    muting::Muting,
    notices::Notice,
};
use crate::{
    common::limits::UNFINISHED_CALLS,
    news::{
        actor::turns::LedgerPin,
        content::{Content, Key},
        snapshot::FileSnapshot,
    },
    project::work::Finding,
    roots::RelPath,
};

/// So many notices of each kind wait for an agent's next step.
const MAX_NOTICES: usize = 16;

/// A path that a call names, in the project.
#[derive(Clone)]
pub struct NamedFile {
    pub key: Key,
    pub how: Use,
    pub certainty: Certainty,
    pub original: Option<String>,
}

pub struct UnfinishedCall {
    pub files: Vec<NamedFile>,
    pub before: HashMap<Key, FileSnapshot>,
    /// `None` if the ledger had not caught up when the call began.
    pub began: Option<LedgerPin>,
}

/// What is known of a call that reports back.
pub enum CallRecord {
    Unfinished(UnfinishedCall),
    /// It has reported already, as with hooks that are set up in two places.
    Finished,
    /// The server did not hear of it before it ran.
    Missing,
}

/// A block that the model may not have read yet. Until it has, the same files stop other calls too.
#[derive(Clone)]
pub struct UnreadBlock {
    pub call_id: String,
    pub fingerprint: String,
    pub files: Vec<(Key, Content)>,
}

/// What to do about a call that could not be checked.
pub enum Handling {
    Stop,
    /// The person is told of each cause once, until a call is checked again.
    Pass {
        tells_person: bool,
    },
}

#[derive(Default)]
pub struct Activity {
    pub calls: IndexMap<String, UnfinishedCall>,
    /// The ids of the last calls that have reported back.
    finished: VecDeque<String>,
    pub blocks: Vec<UnreadBlock>,
    /// The ids and fingerprints of the calls that have been stopped since the last prompt, and not repeated.
    stopped: VecDeque<(String, String)>,
    /// The latest blocks, whether or not the model has read them, each with the id of the call that has repeated it.
    recent_blocks: VecDeque<(UnreadBlock, Option<String>)>,
    /// Why its last call could not be checked, which the person has been told.
    pub unchecked_cause: Option<String>,
    pub muting: Muting,
    /// What it has yet to hear, beside its news.
    pub notices: Vec<Notice>,
}

impl Activity {
    pub fn begin(&mut self, id: String, call: UnfinishedCall) {
        self.calls.insert(id, call);
        if self.calls.len() > UNFINISHED_CALLS {
            self.calls.shift_remove_index(0);
        }
    }

    pub fn finish(&mut self, id: String) -> CallRecord {
        let record = match self.calls.shift_remove(&id) {
            Some(call) => CallRecord::Unfinished(call),
            None if self.finished.contains(&id) => return CallRecord::Finished,
            None => CallRecord::Missing,
        };
        self.finished.push_front(id);
        self.finished.truncate(UNFINISHED_CALLS);
        record
    }

    pub fn add_block(&mut self, block: UnreadBlock) {
        self.note_stopped(block.call_id.clone(), block.fingerprint.clone());
        self.recent_blocks.push_front((block.clone(), None));
        self.recent_blocks.truncate(UNFINISHED_CALLS);
        self.blocks.push(block);
        if self.blocks.len() > UNFINISHED_CALLS {
            self.blocks.remove(0);
        }
    }

    /// The files for which this very call was stopped before. Only the first call to repeat a block counts.
    pub fn note_repetition(&mut self, id: &str, fingerprint: &str) -> Vec<RelPath> {
        let mut paths = Vec::new();
        for (block, repeated_by) in &mut self.recent_blocks {
            if repeats((id, fingerprint), (&block.call_id, &block.fingerprint))
                && repeated_by.get_or_insert_with(|| id.into()) == id
            {
                paths.extend(block.files.iter().filter_map(|(key, _)| key.path().cloned()));
            }
        }
        paths
    }

    fn note_stopped(&mut self, id: String, fingerprint: String) {
        self.stopped.push_front((id, fingerprint));
        self.stopped.truncate(UNFINISHED_CALLS);
    }

    /// These calls will not report back. Without ids, a new turn has begun.
    pub fn end_calls(&mut self, ids: Option<Vec<String>>) {
        match ids {
            Some(ids) => self.calls.retain(|id, _| !ids.contains(id)),
            None => {
                self.calls.clear();
                self.stopped.clear();
            }
        }
    }

    /// A call is stopped only once, whether or not it had been checked the first time.
    pub fn handle_unchecked(
        &mut self,
        id: String,
        fingerprint: String,
        may_stop: bool,
        cause: String,
    ) -> Handling {
        if self
            .stopped
            .iter()
            .any(|(earlier_id, earlier)| repeats((&id, &fingerprint), (earlier_id, earlier)))
        {
            self.stopped.retain(|(_, earlier)| *earlier != fingerprint);
        } else if may_stop {
            self.note_stopped(id, fingerprint);
            return Handling::Stop;
        }
        Handling::Pass { tells_person: self.unchecked_cause.replace(cause.clone()) != Some(cause) }
    }

    pub fn add_notice(&mut self, notice: Notice) {
        // A newer finding about a file replaces the older one. The older notice is only emptied, since a hook that
        // is telling it just now will remove notices by their count.
        let outdated = match notice.finding() {
            Some(Finding::Returned(paths)) => HashSet::from_iter(paths),
            Some(Finding::Taken { files, .. }) => {
                HashSet::<&RelPath>::from_iter(files.iter().map(|file| &file.path))
            }
            _ => HashSet::new(),
        };
        for earlier in &mut self.notices {
            if let Notice::Found { finding: Finding::Taken { files, .. }, .. } = earlier {
                files.retain(|file| !outdated.contains(&file.path));
            }
        }
        let kind = |notice: &Notice| (discriminant(notice), notice.finding().map(discriminant));
        let of_its_kind = self.notices.iter().filter(|earlier| kind(earlier) == kind(&notice)).count();
        if of_its_kind < MAX_NOTICES && !matches!(notice.finding(), Some(Finding::Returned(_))) {
            self.notices.push(notice);
        }
    }

    /// The paths that its unfinished calls name. Changes there may well be its own.
    pub fn withheld(&self) -> HashSet<Key> {
        let files = self.calls.values().flat_map(|call| &call.files);
        // A call that was denied must not hold back the news of a whole folder.
        files.filter(|file| !matches!(file.how, Use::Discard(_))).map(|file| file.key.clone()).collect()
    }
}

/// Whether a call repeats an earlier one. Each is given as its id and its fingerprint.
pub fn repeats((id, fingerprint): (&str, &str), (earlier_id, earlier_fingerprint): (&str, &str)) -> bool {
    // Hooks that are set up twice send one call twice, which only its id can show.
    fingerprint == earlier_fingerprint && (id != earlier_id || id == fingerprint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_32_unfinished_calls_the_oldest_is_forgotten() {
        let mut activity = Activity::default();
        for number in 0..=32 {
            let call = UnfinishedCall { files: Vec::new(), before: HashMap::new(), began: None };
            activity.begin(number.to_string(), call);
        }
        assert!(matches!(activity.finish("0".into()), CallRecord::Missing));
        assert!(matches!(activity.finish("1".into()), CallRecord::Unfinished(_)));
    }
}
