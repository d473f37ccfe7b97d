//! The indexer's messages. It asks what is worth a look, and says what it found.

use std::{sync::Arc, time::SystemTime};

use actix::{Context, Handler, Message, MessageResult};

use super::{
    baselines::{Runs, note_writes},
    news_actor::NewsActor,
};
use crate::{
    common::{json::Json, report::Timestamp},
    news::{
        content::{Content, Key, Observed},
        notices::{FileNotice, ListingCause, Presence},
        snapshot::{Depth, FileSnapshot, SnapshotRequest},
        values::Value,
    },
    roots::RelPath,
    watch::{Change, ChangeKind, FolderChoice},
};

/// Lets the rules hear of a root's changes, and picks those that may be news.
#[derive(Message)]
#[rtype("SortedChanges")]
pub struct SortChanges {
    pub root: usize,
    pub changes: Vec<Change>,
    pub heard: Timestamp,
}

#[derive(Default)]
pub struct SortedChanges {
    pub files: Vec<(Key, Presence)>,
    /// These came or went, and have to be listed.
    pub folders: Vec<RelPath>,
}

impl Handler<SortChanges> for NewsActor {
    type Result = MessageResult<SortChanges>;

    fn handle(&mut self, batch: SortChanges, _: &mut Context<Self>) -> Self::Result {
        let SortChanges { root, changes, heard } = batch;
        let rules = &mut self.rules[root];
        for change in &changes {
            rules.notice(&change.path);
        }
        let mut sorted = SortedChanges::default();
        let mut covered = Vec::new();
        for Change { path, kind, is_folder } in changes {
            if is_folder {
                sorted.folders.push(path.clone());
            }
            let is_covered = !is_folder && rules.covers(&path);
            let presence =
                if is_folder || kind == ChangeKind::Deleted { Presence::Absent } else { Presence::Present };
            let key = Key::File(root, path.clone());
            let is_known = self.state.ledger.get(&key).is_some();
            if is_covered || is_known {
                sorted.files.push((key, presence));
            }
            if is_covered || (is_known && presence == Presence::Absent) {
                covered.push((path, presence));
            }
        }
        if !sorted.files.is_empty() {
            note_writes(&mut self.state, Runs::Unfinished, sorted.files.iter().map(|(key, _)| key));
        }
        if let Some(history) = self.history.as_ref().filter(|_| !covered.is_empty()) {
            history.do_send(FileNotice::Changed { files: covered, heard });
        }
        MessageResult(sorted)
    }
}

/// Asks for the paths of a root at and below which the rules have changed.
#[derive(Message)]
#[rtype("Vec<RelPath>")]
pub struct TakeOutdated {
    pub root: usize,
}

impl Handler<TakeOutdated> for NewsActor {
    type Result = Vec<RelPath>;

    fn handle(&mut self, TakeOutdated { root }: TakeOutdated, _: &mut Context<Self>) -> Vec<RelPath> {
        self.rules[root].take_outdated()
    }
}

/// Asks which of these folders can hold anything of the project.
#[derive(Message)]
#[rtype("FolderChoice")]
pub struct ChooseFolders {
    pub root: usize,
    pub folders: Vec<RelPath>,
    /// The folders of the level above, which the tree has just begun to watch.
    pub entered: Vec<RelPath>,
}

impl Handler<ChooseFolders> for NewsActor {
    type Result = MessageResult<ChooseFolders>;

    fn handle(
        &mut self,
        ChooseFolders { root, folders, entered }: ChooseFolders,
        _: &mut Context<Self>,
    ) -> Self::Result {
        // Their rules were read before the watch began, and no event tells of a change in between.
        for folder in &entered {
            self.rules[root].notice(folder);
        }
        let (enter, leave) = folders.into_iter().partition(|folder| self.rules[root].enters(folder));
        MessageResult(FolderChoice { enter, leave, look_at: Vec::new() })
    }
}

/// Compares the ledger with all the files that a tree has at and below some paths.
#[derive(Message)]
#[rtype("Differences")]
pub struct CompareListing {
    pub root: usize,
    pub bases: Vec<RelPath>,
    /// Each comes with the digest of its stamp.
    pub files: Vec<(RelPath, u64)>,
    pub cause: ListingCause,
}

#[derive(Default)]
pub struct Differences {
    /// These may have changed.
    pub dirty: Vec<(Key, Presence)>,
    /// These were there at the start, and their content or their mode has yet to be read.
    pub unhashed: Vec<Key>,
    /// These belong to the project only since the rules have changed.
    pub uncovered: Vec<Key>,
}

impl Handler<CompareListing> for NewsActor {
    type Result = MessageResult<CompareListing>;

    fn handle(&mut self, listing: CompareListing, _: &mut Context<Self>) -> Self::Result {
        let CompareListing { root, bases, mut files, cause } = listing;
        let ledger = &mut self.state.ledger;
        files.retain(|(path, _)| self.rules[root].covers(path));
        files.sort_unstable();
        if let Some(history) = &self.history {
            history.do_send(FileNotice::Listed {
                bases: bases.clone(),
                files: files.clone(),
                cause,
                at: Timestamp::now(),
            });
        }
        let mut differences = Differences::default();
        for key in bases.iter().flat_map(|base| ledger.files_within(root, base)) {
            if let Key::File(_, path) = key
                && files.binary_search_by(|(listed, _)| listed.cmp(path)).is_err()
            {
                differences.dirty.push((key.clone(), Presence::Absent));
            }
        }
        for (path, digest) in files {
            let key = Key::File(root, path);
            if cause == ListingCause::Rules && ledger.observed(&key).content.is_nothing() {
                differences.uncovered.push(key.clone());
            }
            match ledger.get(&key) {
                Some(entry) if entry.needs_no_look(digest) && entry.lacks_mode() => {
                    differences.unhashed.push(key)
                }
                Some(entry) if entry.needs_no_look(digest) => {}
                Some(entry) if *entry.content() == Content::Stamp(digest) => differences.unhashed.push(key),
                None if !self.has_past => {
                    ledger.assume(key.clone(), Observed { digest, ..Content::Stamp(digest).into() });
                    differences.unhashed.push(key);
                }
                _ => differences.dirty.push((key, Presence::Present)),
            }
        }
        MessageResult(differences)
    }
}

#[derive(Message)]
#[rtype("()")]
pub struct NoteWereIgnored(pub Vec<Key>);

impl Handler<NoteWereIgnored> for NewsActor {
    type Result = ();

    fn handle(&mut self, NoteWereIgnored(keys): NoteWereIgnored, _: &mut Context<Self>) {
        for key in keys {
            self.state.ledger.note_was_ignored(key);
        }
    }
}

/// Asks how closely to look at each file. One that is ignored by now is not read.
#[derive(Message)]
#[rtype("Vec<SnapshotRequest>")]
pub struct PlanHashing(pub Vec<Key>);

impl Handler<PlanHashing> for NewsActor {
    type Result = Vec<SnapshotRequest>;

    fn handle(&mut self, PlanHashing(keys): PlanHashing, _: &mut Context<Self>) -> Self::Result {
        let mut requests = Vec::new();
        for key in keys {
            let is_covered = self.covers(&key);
            let is_thought_gone = self.state.ledger.observed(&key).content == Content::Absent;
            if let Key::File(root, path) = key {
                let depth = if is_covered { Depth::Hash } else { Depth::Presence };
                requests.push(SnapshotRequest {
                    root,
                    path,
                    depth,
                    is_covered,
                    is_quotable: false,
                    is_thought_gone,
                });
            }
        }
        requests
    }
}

/// Puts files into the ledger. The answer has those that were hashed too soon after a change for
/// their stamps to be trusted.
#[derive(Message)]
#[rtype("Vec<Key>")]
pub struct RecordFiles(pub Vec<(Key, FileSnapshot)>);

impl Handler<RecordFiles> for NewsActor {
    type Result = Vec<Key>;

    fn handle(&mut self, RecordFiles(files): RecordFiles, _: &mut Context<Self>) -> Vec<Key> {
        let mut racy = Vec::new();
        // No event tells of a write while the server was stopped, but the stamp does.
        let mut written = Vec::new();
        for (key, snapshot) in files {
            if self.state.ledger.observed(&key).digest != snapshot.observed.digest {
                written.push(key.clone());
            }
            self.allow_for_late_listing(&key, &snapshot);
            let FileSnapshot { observed, is_trusted, is_covered, .. } = snapshot;
            let is_ignored = !is_covered && !observed.content.is_nothing();
            let is_hashed = observed.content.hash().is_some();
            let now = if is_ignored { Content::Ignored.into() } else { observed };
            self.state.ledger.record(&key, now, is_trusted);
            if is_hashed && !is_ignored && !is_trusted {
                racy.push(key);
            }
        }
        if !written.is_empty() {
            note_writes(&mut self.state, Runs::Unfinished, written.iter());
        }
        racy
    }
}

impl NewsActor {
    /// Listing a large root takes a while, and a reader that began meanwhile must hear of what was
    /// written before the listing got there.
    fn allow_for_late_listing(&mut self, key: &Key, snapshot: &FileSnapshot) {
        let Key::File(root, path) = key else { return };
        let is_late = |time: SystemTime| (self.started_at..=SystemTime::now()).contains(&time);
        let is_as_listed =
            self.state.ledger.observed(key).content == Content::Stamp(snapshot.observed.digest);
        if is_as_listed && snapshot.stamp.is_some_and(|stamp| is_late(stamp.changed())) {
            let metadata = std::fs::symlink_metadata(self.roots.outermost()[*root].absolute(path));
            let is_new = metadata.and_then(|file| file.created()).is_ok_and(is_late);
            let before = if is_new { Content::MaybeAbsent } else { Content::Unknown };
            self.state.ledger.assume(key.clone(), before.into());
        }
    }

    fn record_unless_first(&mut self, key: Key, now: Content) {
        let ledger = &mut self.state.ledger;
        if !self.has_past && !now.is_nothing() && ledger.get(&key).is_none() {
            ledger.assume(key, now.into());
        } else {
            ledger.record(&key, now.into(), true);
        }
    }
}

pub enum ResourceValue {
    Present(Json),
    Unreadable,
    Removed,
}

impl NewsActor {
    fn record_resource(&mut self, name: Arc<str>, value: ResourceValue) {
        let key = Key::Resource(name.clone());
        let before = self.values.get(&name).cloned();
        if !matches!(value, ResourceValue::Present(_)) {
            self.values.remove(&name);
        }
        let content = match value {
            ResourceValue::Present(value) => self.values.set(name.clone(), value),
            ResourceValue::Unreadable => Some(Content::of_unreadable_resource()),
            ResourceValue::Removed => Some(Content::Absent),
        };
        let Some(content) = content else { return };
        let ledger = &self.state.ledger;
        let replaced = ledger.observed(&key).content;
        if let Some(Value::Plain(before)) = before
            && replaced != content
            && self.values.get(&name).is_some_and(Value::is_large)
            && self.state.readers.values().any(|reader| reader.known(ledger, &key) == replaced)
        {
            self.values.keep_replaced(replaced, before);
        }
        self.record_unless_first(key, content);
    }
}

/// A value that had to be read.
#[derive(Message)]
#[rtype("()")]
pub struct RecordResource(pub Arc<str>, pub ResourceValue);

impl Handler<RecordResource> for NewsActor {
    type Result = ();

    fn handle(&mut self, RecordResource(name, value): RecordResource, _: &mut Context<Self>) {
        self.record_resource(name, value);
    }
}

/// Ends a round of indexing: records the resources that were touched, and HEAD.
#[derive(Message)]
#[rtype("()")]
pub struct FinishRound(pub Vec<(Arc<str>, ResourceValue)>);

impl Handler<FinishRound> for NewsActor {
    type Result = ();

    fn handle(&mut self, FinishRound(resources): FinishRound, _: &mut Context<Self>) {
        for (name, value) in resources {
            self.record_resource(name, value);
        }
        let head = Content::of_head(self.head());
        self.record_unless_first(Key::Head, head);
        self.has_past = true;
        self.state.tidy();
    }
}

/// Asks for the resources that the ledger holds, which may have gone while nobody looked.
#[derive(Message)]
#[rtype("Vec<Arc<str>>")]
pub struct ListResources;

impl Handler<ListResources> for NewsActor {
    type Result = Vec<Arc<str>>;

    fn handle(&mut self, _: ListResources, _: &mut Context<Self>) -> Self::Result {
        let mut names = Vec::new();
        for key in self.state.ledger.keys() {
            if let Key::Resource(name) = key {
                names.push(name.clone());
            }
        }
        names
    }
}

#[derive(Message)]
#[rtype("bool")]
pub struct HasReaders;

impl Handler<HasReaders> for NewsActor {
    type Result = bool;

    fn handle(&mut self, _: HasReaders, _: &mut Context<Self>) -> bool {
        !self.state.readers.is_empty()
    }
}
