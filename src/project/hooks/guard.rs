//! Which files a call has to be stopped for. It does no I/O.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use indexmap::IndexMap;

use super::{
    activity::NamedFile,
    event::{Certainty, Use},
};
use crate::{
    news::{
        authors::Attribution,
        content::{Content, Key},
        reader::{Reader, ReaderId},
        snapshot::FileSnapshot,
        state::NewsState,
    },
    project::work::{AtRisk, Ownership, Target, Threat, edits::differ_in_line_ends_at_most, lines},
    roots::RelPath,
};

/// A file that stops a call.
pub struct GuardedFile {
    pub key: Key,
    pub content: Content,
    pub is_new: bool,
    /// How many lines of others' uncommitted work would go, if that is known.
    pub lines: Option<usize>,
    pub by: Option<Attribution>,
    pub ownership: Ownership,
    /// It is ignored and has a secret's name, so there is no copy of it.
    pub is_lone_secret: bool,
    /// As the agent last read it. Only a file that it has been shown text of has one.
    pub last_read_text: Option<Arc<str>>,
    pub is_seen: bool,
}

/// The ignored files with a secret's name that a call would destroy.
#[derive(Default)]
pub struct Secrets {
    pub snapshots: HashMap<Key, FileSnapshot>,
    /// The files for which this very call has been stopped before.
    pub repeated: Vec<RelPath>,
}

#[derive(Default)]
pub struct Findings {
    pub files: Vec<GuardedFile>,
    /// These have stopped a call already, as they are now.
    pub excused: Vec<RelPath>,
}

/// What the history is asked about.
pub fn targets(files: &[NamedFile]) -> Vec<Target> {
    let mut targets = Vec::new();
    for NamedFile { key, how, .. } in files.iter().filter(|file| file.certainty != Certainty::Guessed) {
        let threat = match how {
            Use::Replace(text) => Threat::Replace(text.clone()),
            Use::Delete => Threat::Delete,
            Use::Discard(discard) => Threat::Discard(*discard),
            _ => continue,
        };
        targets.extend(key.path().map(|path| Target { path: path.clone(), threat }));
    }
    targets
}

/// The stale files among those that a call names, and those `at_risk` and `secrets` that the agent does not know well enough.
pub fn check(
    state: &NewsState,
    reader: &ReaderId,
    files: &[NamedFile],
    snapshots: &HashMap<Key, FileSnapshot>,
    at_risk: Vec<AtRisk>,
    secrets: &Secrets,
) -> Findings {
    let Some(reader) = state.readers.get(reader) else { return Findings::default() };
    let describe = |key: &Key, content: Content| {
        let last_read = reader.last_read(&state.ledger, key);
        let is_seen = reader.seen.contains(key);
        GuardedFile {
            key: key.clone(),
            content,
            is_new: last_read.is_nothing(),
            lines: None,
            by: None,
            ownership: Ownership::Others,
            is_lone_secret: false,
            last_read_text: state.texts.of(&last_read).filter(|_| is_seen && !last_read.is_nothing()),
            is_seen,
        }
    };
    let mut found = IndexMap::new();
    for file in files {
        if let Some(now) = snapshots.get(&file.key).filter(|now| is_stale(state, reader, file, now)) {
            let by = attribution(state, reader, &file.key, now);
            found.insert(
                file.key.clone(),
                GuardedFile { by, ..describe(&file.key, now.observed.content.clone()) },
            );
        }
    }
    for AtRisk { path, content, is_new, is_replaced, lines, by, ownership } in at_risk {
        let key = Key::File(0, path);
        if let Some(stale) = found.get_mut(&key) {
            stale.lines = lines;
            stale.ownership = ownership;
        } else if !is_replaced || !reader.read.contains_key(&key) {
            let by = by.map(|agent| Attribution::of_other_agent(&agent, reader.agent.as_ref()));
            found
                .insert(key.clone(), GuardedFile { is_new, lines, by, ownership, ..describe(&key, content) });
        }
    }
    for (key, now) in BTreeMap::from_iter(&secrets.snapshots) {
        if !is_known_to_session(state, reader, key, now) {
            let file = GuardedFile { is_lone_secret: true, ..describe(key, now.observed.content.clone()) };
            found.insert(key.clone(), file);
        }
    }
    let mut findings = Findings::default();
    for (key, file) in found {
        // A secret cannot be brought back, so its block excuses only the call that it has stopped.
        let is_repeated = key.path().is_some_and(|path| secrets.repeated.contains(path));
        if reader.blocked.get(&key) == Some(&file.content) && (is_repeated || !file.is_lone_secret) {
            findings.excused.extend(key.path().cloned());
        } else {
            findings.files.push(file);
        }
    }
    findings
}

/// Whether any agent of the reader's session has read or written the file as it is now.
fn is_known_to_session(state: &NewsState, reader: &Reader, key: &Key, now: &FileSnapshot) -> bool {
    let session_of = |reader: &Reader| reader.agent.as_ref().map(|agent| agent.session.clone());
    let mut of_session = state.readers.values().filter(|other| session_of(other) == session_of(reader));
    of_session.any(|other| other.read.get(key).is_some_and(|read| read.is_same_as(&now.observed)))
}

fn attribution(state: &NewsState, reader: &Reader, key: &Key, now: &FileSnapshot) -> Option<Attribution> {
    let authorship = state.ledger.authorship(key)?;
    let by =
        authorship.attribute(&reader.last_read(&state.ledger, key), &now.observed, reader.agent.as_ref())?;
    (!by.has_others_work).then_some(by)
}

/// Whether someone else has changed the file since the agent last read it, and the call would undo that.
fn is_stale(
    state: &NewsState,
    reader: &Reader,
    NamedFile { key, how, certainty, .. }: &NamedFile,
    now: &FileSnapshot,
) -> bool {
    let last_read = reader.last_read(&state.ledger, key);
    // Nothing is known of an ignored file's past, unless the reader has looked at it.
    let has_past = now.is_covered || reader.read.contains_key(key);
    let is_undone = match (how, &now.text) {
        (Use::Replace(Some(new)), Some(present)) => {
            !keeps_changes(state.texts.of(&last_read).as_deref(), present, new)
        }
        (Use::Replace(_), _) => true,
        // The history says what deleting a file of the project would lose.
        (Use::Delete, _) => !now.is_covered,
        _ => false,
    };
    is_undone
        && has_past
        && *certainty != Certainty::Guessed
        && !now.observed.content.is_nothing()
        && !last_read.is_same_as(&now.observed)
        && !attribution(state, reader, key, now).is_some_and(|by| by.is_own_session())
}

/// Whether `new` has all the changes from `last_read` to `present`.
fn keeps_changes(last_read: Option<&str>, present: &str, new: &str) -> bool {
    let Some(last_read) = last_read.filter(|_| !differ_in_line_ends_at_most(present, new)) else {
        return differ_in_line_ends_at_most(present, new);
    };
    let changes = |text: &str| {
        let work = lines::work_lines(&last_read.to_owned().into(), &text.to_owned().into());
        HashSet::<_>::from_iter(work.iter().map(|line| line.key))
    };
    changes(present).is_subset(&changes(new))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::hooks::testing::Project;

    fn stops(project: &Project, path: &str, how: Use, certainty: Certainty) -> bool {
        let files = [NamedFile { key: Project::key(path), how, certainty, original: None }];
        !check(
            &project.state,
            &project.reader,
            &files,
            &project.snapshots(&[path]),
            Vec::new(),
            &Secrets::default(),
        )
        .files
        .is_empty()
    }

    #[test]
    fn replacing_a_stale_file_is_stopped_unless_the_new_text_keeps_the_change() {
        let mut project = Project::with(&[("a", "one\ngone\n"), ("b", "two\n")]);
        project.read("a");
        project.write("a", "one\ntheirs\n");
        let replace = |text: &str| Use::Replace(Some(text.into()));
        for (path, how, certainty, is_stopped) in [
            ("a", Use::Replace(None), Certainty::Conditional, true),
            ("a", replace("one\nmine\n"), Certainty::Sure, true),
            ("a", replace("one\ngone\ntheirs\n"), Certainty::Sure, true),
            ("a", replace("mine\ntheirs\n"), Certainty::Sure, false),
            ("a", replace("one\r\ntheirs"), Certainty::Sure, false),
            ("a", Use::Replace(None), Certainty::Guessed, false),
            ("a", Use::Modify, Certainty::Sure, false),
            ("b", Use::Replace(None), Certainty::Sure, false),
        ] {
            assert_eq!(stops(&project, path, how.clone(), certainty), is_stopped, "{path} {how:?}");
        }
    }
}
