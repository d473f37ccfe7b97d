//! What an agent knows once a call of its own has ended: what it wrote, and what it read. It does no I/O.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    activity::NamedFile,
    carry_over::carry_over,
    event::{CallKind, Certainty, Replacement, Use},
    reading::{Output, Sighting, count_lines},
};
use crate::{
    git::is_named_as_secret,
    news::{
        authors::{AgentChange, AgentId},
        content::{Content, Key},
        ledger::Sequence,
        reader::{Knowledge, Reader, ReaderId},
        snapshot::FileSnapshot,
        state::NewsState,
    },
    project::work::{OwnChange, Provenance, ShownLines, edits},
    roots::{RelPath, path::below},
};

/// A command that has one of these words may have moved HEAD itself.
const HEAD_MOVERS: &[&str] = &[
    "commit",
    "switch",
    "checkout",
    "merge",
    "rebase",
    "pull",
    "reset",
    "cherry-pick",
    "revert",
    "am",
    "bisect",
];

pub struct EndedCall {
    pub agent: AgentId,
    pub kind: CallKind,
    pub text: String,
    pub files: Vec<NamedFile>,
    /// What the model was shown.
    pub output: String,
    /// These two are missing if the server did not hear of the call before it ran.
    pub began: Option<Sequence>,
    pub before: HashMap<Key, FileSnapshot>,
    pub now: HashMap<Key, FileSnapshot>,
    /// What the history puts down to it.
    pub changes: Vec<OwnChange>,
}

#[derive(Default)]
pub struct TakenIn {
    pub shown: Vec<ShownLines>,
    /// What it changed without plainly naming it. Those that the agent has read come first.
    pub unnamed: Vec<RelPath>,
}

/// Adds what the call read and wrote to what its reader knows, so that only others' work is left as news.
pub fn take_in(state: &mut NewsState, reader: &ReaderId, call: &EndedCall) -> TakenIn {
    if !state.readers.contains_key(reader) {
        return TakenIn::default();
    }
    let mut agent = AgentKnowledge { state, reader, call };
    let unnamed = agent.unnamed_changes();
    agent.take_in_head();
    agent.take_in_changes();
    for file in call.files.iter().filter(|file| file.how.writes()) {
        agent.take_in_write(file);
    }
    let output = Output::new(&call.output);
    let reads = call.files.iter().filter(|file| !file.how.writes());
    TakenIn { shown: reads.filter_map(|file| agent.take_in_read(file, &output)).collect(), unnamed }
}

/// A file's content, with its text if that is at hand.
#[derive(Clone)]
struct FileVersion {
    content: Content,
    text: Option<Arc<str>>,
}

impl FileVersion {
    fn of(snapshot: &FileSnapshot) -> Self {
        Self { content: snapshot.observed.content.clone(), text: snapshot.text.clone() }
    }

    /// `present`, if that is what `text` comes to on the disk.
    fn of_text(text: &str, present: &Self) -> Self {
        match &present.text {
            Some(on_disk) if !edits::differ_in_line_ends_at_most(on_disk, text) => {
                Self { content: Content::of_bytes(text.as_bytes()), text: Some(text.into()) }
            }
            _ => present.clone(),
        }
    }

    fn without_text(content: Content) -> Self {
        Self { content, text: None }
    }

    /// With the change from `base` to `edited` made in it too, as far as that can be done.
    fn changed(self, base: &Self, edited: &Self, present: &Self) -> Self {
        match (&base.text, &edited.text, &self.text) {
            _ if self.content == base.content || self.content == edited.content => edited.clone(),
            (Some(base), Some(edited), Some(text)) => Self::of_text(&carry_over(base, edited, text), present),
            _ => self,
        }
    }
}

/// What one agent knows, while one of its calls is taken in.
struct AgentKnowledge<'a> {
    state: &'a mut NewsState,
    reader: &'a ReaderId,
    call: &'a EndedCall,
}

impl AgentKnowledge<'_> {
    fn reader(&self) -> &Reader {
        &self.state.readers[self.reader]
    }

    fn is_followed(&self, key: &Key) -> bool {
        self.reader().seen.contains(key)
    }

    fn with_text(&self, content: Content) -> FileVersion {
        FileVersion { text: self.state.texts.of(&content), content }
    }

    /// The only way in which a text is kept, so that none is of a file that may hold secrets.
    fn learn(&mut self, key: &Key, how: Knowledge, version: FileVersion) {
        let is_quotable = self.call.now.get(key).is_some_and(|now| now.is_quotable);
        let text =
            version.text.filter(|_| is_quotable && matches!(how, Knowledge::Followed | Knowledge::ReadWhole));
        self.state.learn(self.reader, key, how, &version.content, text.as_ref());
    }

    fn named_use(&self, path: &[u8]) -> Option<&Use> {
        let names = |file: &&NamedFile| match (&file.how, file.key.path()) {
            (Use::Discard(_) | Use::Modify, Some(named)) => **named == *path,
            (how, Some(named)) => how.writes() && below(path, named).is_some(),
            (_, None) => false,
        };
        self.call.files.iter().rfind(names).map(|file| &file.how)
    }

    fn unnamed_changes(&self) -> Vec<RelPath> {
        let paths =
            self.call.changes.iter().map(|change| &change.path).filter(|path| self.named_use(path).is_none());
        let mut paths = Vec::from_iter(paths.cloned());
        paths.dedup();
        paths.sort_by_cached_key(|path| !self.is_followed(&Key::File(0, path.clone())));
        paths
    }

    fn take_in_head(&mut self) {
        let is_word_end = |character: char| !character.is_alphanumeric() && character != '-';
        let may_move_head = self.call.text.split(is_word_end).any(|word| HEAD_MOVERS.contains(&word));
        if let Some(began) = self.call.began.filter(|_| may_move_head && self.call.kind == CallKind::Command)
        {
            let ledger = &mut self.state.ledger;
            let before = ledger.at(&Key::Head, began);
            let after = ledger.observed(&Key::Head).content;
            if before != after {
                let change =
                    AgentChange { from: before, by: self.call.agent.clone(), has_others_work: false };
                ledger.attribute(&Key::Head, change, after);
            }
        }
    }

    fn take_in_changes(&mut self) {
        // A file that the agent has read, and then moves, is still one that it has read.
        let mut moved = HashSet::new();
        for change in self.call.changes.iter().filter(|change| change.after == Content::Absent) {
            let key = Key::File(0, change.path.clone());
            moved.extend(
                self.reader()
                    .read
                    .get(&key)
                    .filter(|_| self.is_followed(&key))
                    .and_then(Content::hash)
                    .copied(),
            );
        }
        for change in &self.call.changes {
            let key = Key::File(0, change.path.clone());
            let ledger = &mut self.state.ledger;
            let before = change
                .before
                .clone()
                .or_else(|| Some(ledger.at(&key, self.call.began?)))
                .unwrap_or(Content::Unknown);
            let present = ledger.observed(&key);
            let after =
                if change.after.is_same_as(&present) { present.content } else { change.after.clone() };
            // What a file tool writes, the agent has spelled out itself.
            let has_others_work = self.call.kind == CallKind::Command && change.provenance != Provenance::Own;
            let made = AgentChange { from: before.clone(), by: self.call.agent.clone(), has_others_work };
            ledger.attribute(&key, made, after.clone());
            let before = FileVersion { content: before, text: change.before_text.clone() };
            let after = FileVersion { content: after, text: change.after_text.clone() };
            if before.content.is_nothing() && after.content.hash().is_some_and(|hash| moved.contains(hash)) {
                self.learn(&key, Knowledge::ReadWhole, after);
            } else if self.call.kind == CallKind::Command {
                self.take_in_command(&key, change, &before, after);
            }
        }
    }

    fn take_in_command(&mut self, key: &Key, change: &OwnChange, before: &FileVersion, after: FileVersion) {
        let is_known = self.is_followed(key) || self.reader().read.contains_key(key);
        let is_named =
            self.call.files.iter().any(|file| file.key == *key && matches!(file.how, Use::Replace(_)));
        if after.content == Content::Absent {
            let is_news = !self.reader().known(&self.state.ledger, key).eq(&before.content);
            if is_known || (is_news && self.named_use(&change.path).is_some()) {
                self.learn(key, Knowledge::Written, after);
            }
        } else if change.provenance == Provenance::OthersUnread {
            // It is no news to the agent, but bringing work back is not reading it.
            if is_known {
                let told = self.with_text(self.reader().known(&self.state.ledger, key));
                let how = if self.is_followed(key) { Knowledge::Followed } else { Knowledge::Told };
                self.learn(key, how, told.changed(before, &after, &after));
            }
        } else if is_named {
            self.wrote(key, after);
        } else if is_known {
            self.edited(key, before, &after, &after);
        }
    }

    /// A tool says what it wrote. Of a command, only the ignored files are left, which the history does not have.
    fn take_in_write(&mut self, NamedFile { key, how, .. }: &NamedFile) {
        let Some(now) =
            self.call.now.get(key).filter(|now| self.call.kind == CallKind::FileTool || !now.is_covered)
        else {
            return;
        };
        let before = self.call.before.get(key);
        let is_written = before.is_none_or(|before| before.stamp != now.stamp);
        let present = FileVersion::of(now);
        if now.stamp.is_none() {
            if is_written && (now.is_covered || self.is_followed(key)) {
                self.learn(key, Knowledge::Written, present);
            }
            return;
        }
        let is_new = matches!(how, Use::Replace(_)) || before.is_some_and(|before| before.stamp.is_none());
        let is_new_secret =
            is_new && !now.is_covered && key.path().is_some_and(|path| is_named_as_secret(path));
        match how {
            Use::Replace(Some(text)) if self.call.kind == CallKind::FileTool => {
                self.learn(key, Knowledge::ReadWhole, FileVersion::of_text(text, &present));
            }
            // The guard lets a session destroy a secret that the session has made itself.
            Use::Replace(_) | Use::Modify if is_written && is_new_secret => {
                self.learn(key, Knowledge::ReadWhole, present)
            }
            Use::Replace(_) if is_written => self.wrote(key, present),
            Use::Edit(edits) if is_written => {
                if !self.is_followed(key) {
                    self.follow(key, before.unwrap_or(now));
                }
                if let Some((base, edited)) = sides_of_edit(edits, before, &present) {
                    self.edited(key, &base, &edited, &present);
                }
            }
            Use::Modify if is_written && self.is_followed(key) => {
                if let Some(before) = before {
                    self.edited(key, &FileVersion::of(before), &present, &present);
                }
            }
            _ => {}
        }
    }

    /// The agent has replaced the file. It is followed if it was, or if the command spells its text out.
    fn wrote(&mut self, key: &Key, version: FileVersion) {
        let is_in_command = |line: &str| self.call.text.contains(line.trim());
        let is_supplied = version
            .text
            .as_ref()
            .is_some_and(|text| !text.trim().is_empty() && text.lines().all(is_in_command));
        if is_supplied || self.is_followed(key) {
            self.learn(key, Knowledge::ReadWhole, version);
        } else if self.call.now.get(key).is_some_and(|now| now.is_covered) {
            self.learn(key, Knowledge::Written, version);
        }
    }

    /// Adds a change to what the reader knows, so that only what others did is left as a difference.
    fn edited(&mut self, key: &Key, base: &FileVersion, edited: &FileVersion, present: &FileVersion) {
        let is_followed = self.is_followed(key);
        let told =
            self.with_text(self.reader().known(&self.state.ledger, key)).changed(base, edited, present);
        if let Some(read) = self.reader().read.get(key).cloned() {
            let read = self.with_text(read).changed(base, edited, present);
            self.learn(key, if is_followed { Knowledge::ReadWhole } else { Knowledge::Written }, read);
        }
        self.learn(key, if is_followed { Knowledge::Followed } else { Knowledge::Told }, told);
    }

    /// Follows a file without taking the reader to know any more of it.
    fn follow(&mut self, key: &Key, snapshot: &FileSnapshot) {
        let told = self.reader().known(&self.state.ledger, key);
        let is_own = |state: &NewsState| {
            let by = state
                .ledger
                .authorship(key)
                .and_then(|by| by.attribute(&told, &snapshot.observed, Some(&self.call.agent)));
            by.is_some_and(|by| by.is_itself())
        };
        if !self.is_followed(key) && !snapshot.is_covered {
            // This is all that the guard will know of an ignored file's past.
            self.learn(key, Knowledge::ReadWhole, FileVersion::of(snapshot));
        } else if told.is_same_as(&snapshot.observed) || is_own(self.state) {
            self.learn(key, Knowledge::Followed, FileVersion::of(snapshot));
        } else if told.is_nothing() {
            // It would otherwise be quoted whole, as a new file.
            self.learn(key, Knowledge::Followed, FileVersion::without_text(Content::MaybeAbsent));
        } else {
            self.learn(key, Knowledge::Followed, FileVersion::without_text(told));
        }
    }

    fn take_in_read(
        &mut self,
        NamedFile { key, how, certainty, .. }: &NamedFile,
        output: &Output,
    ) -> Option<ShownLines> {
        let now = self.call.now.get(key)?;
        let before = self.call.before.get(key).filter(|before| before.stamp.is_some());
        // The file may have changed during the call, and only the output can say which content was shown.
        let versions = before.into_iter().chain([now]).filter(|snapshot| snapshot.stamp.is_some());
        let sightings =
            versions.filter_map(|snapshot| Some((snapshot, output.sighting_of(snapshot.text.as_ref()?))));
        let best =
            sightings.max_by_key(|(_, sighting)| (sighting.is_whole, sighting.lines.values().sum::<usize>()));
        let is_sure = *how != Use::Mention && *certainty != Certainty::Guessed;
        let (snapshot, is_whole, fingerprints) = match best {
            Some((snapshot, sighting))
                if sighting.is_telling || (is_sure && (sighting.is_whole || !sighting.lines.is_empty())) =>
            {
                let is_whole = self.add_page(key, snapshot, &sighting);
                let snapshot =
                    if is_whole || *how != Use::ReadWhole { snapshot } else { before.unwrap_or(now) };
                (snapshot, is_whole, sighting.lines.into_keys().collect())
            }
            Some(_) if *how != Use::ReadWhole => return None,
            // There are no lines to go by, as in a picture or a large log.
            _ if is_sure => (before.or(now.stamp.and(Some(now)))?, false, HashSet::new()),
            _ => return None,
        };
        let is_whole = is_whole || *how == Use::ReadWhole;
        if is_whole {
            self.learn(key, Knowledge::ReadWhole, FileVersion::of(snapshot));
        } else {
            self.follow(key, snapshot);
        }
        let whole = is_whole.then(|| snapshot.observed.content.clone());
        Some(ShownLines { path: key.path().filter(|_| snapshot.is_covered)?.clone(), fingerprints, whole })
    }

    /// True once the parts that were shown of this content add up to all of it.
    fn add_page(&mut self, key: &Key, snapshot: &FileSnapshot, sighting: &Sighting) -> bool {
        let Some((reader, text)) = self.state.readers.get_mut(self.reader).zip(snapshot.text.as_ref()) else {
            return false;
        };
        sighting.is_whole
            || reader.pages.add(key, &snapshot.observed.content, || count_lines(text), &sighting.lines)
    }
}

/// The file just before an edit, and just after it. Someone else may have saved it on either side.
fn sides_of_edit(
    edits: &[Replacement],
    before: Option<&FileSnapshot>,
    present: &FileVersion,
) -> Option<(FileVersion, FileVersion)> {
    if let Some(before) = before
        && let Some(edited) = before.text.as_ref().and_then(|text| edits::apply(edits, text))
    {
        return Some((FileVersion::of(before), FileVersion::of_text(&edited, present)));
    }
    if let Some(base) = present.text.as_ref().and_then(|text| edits::undo(edits, text)) {
        return Some((FileVersion::of_text(&base, present), present.clone()));
    }
    Some((FileVersion::of(before?), present.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::hooks::testing::Project;

    /// Runs a tool on the file `a`, during which it comes to hold `after`. Returns what the reader then knows.
    fn known_after(project: &mut Project, how: Use, after: &str, output: &str) -> String {
        let key = Project::key("a");
        let began = Some(project.state.ledger.sequence());
        let before = project.snapshots(&["a"]);
        project.write("a", after);
        let call = EndedCall {
            agent: AgentId::main("claude", "s"),
            kind: CallKind::FileTool,
            text: String::new(),
            files: vec![NamedFile { key: key.clone(), how, certainty: Certainty::Sure, original: None }],
            output: output.into(),
            began,
            before,
            now: project.snapshots(&["a"]),
            changes: Vec::new(),
        };
        take_in(&mut project.state, &project.reader, &call);
        let known = project.state.readers[&project.reader].known(&project.state.ledger, &key);
        project.state.texts.of(&known).unwrap().to_string()
    }

    #[test]
    fn an_edit_is_the_agents_own_and_an_earlier_save_stays_news() {
        let mut project = Project::with(&[("a", "one\ntwo\n")]);
        project.read("a");
        project.write("a", "one\ntheirs\n");
        let edit =
            Use::Edit(vec![Replacement { old: "one".into(), new: "mine".into(), is_everywhere: false }]);
        assert_eq!(known_after(&mut project, edit, "mine\ntheirs\n", ""), "mine\ntwo\n");
    }

    #[test]
    fn a_save_on_top_of_a_write_is_not_the_agents() {
        let mut project = Project::with(&[("a", "old\n")]);
        let write = Use::Replace(Some("mine\n".into()));
        assert_eq!(known_after(&mut project, write, "mine\ntheirs\n", ""), "mine\n");
    }

    #[test]
    fn the_output_says_which_content_was_read() {
        for output in ["first\n", "the second\n"] {
            let mut project = Project::with(&[("a", "first\n")]);
            assert_eq!(known_after(&mut project, Use::ReadWhole, "the second\n", output), output);
        }
    }
}
