//! What an agent is told beside its news, in words. It does no I/O.

use std::{collections::BTreeSet, fmt::Write, path::Path};

use crate::{
    common::report::count,
    news::{
        authors::{AgentId, Attribution},
        quoting::{for_shell, name},
    },
    project::work::{Finding, LossCertainty, LostFile, Ownership, Taker},
    roots::RelPath,
};

const MAX_LOST_NAMED: usize = 10;
const MAX_OWN_NAMED: usize = 3;
const MAX_NAME_BYTES: usize = 200;

const NO_RECORD: &str = "Tidings has no record of this session's earlier steps, so it cannot say what has changed since. \
    Read a file again before you rely on it.\n";

#[derive(Clone)]
pub enum Notice {
    NoRecord,
    Found {
        finding: Finding,
        /// Why the history could not be written at the time.
        storage_failure: Option<String>,
    },
    /// The files that its command changed without naming them, those that it has read first.
    OwnDoing(Vec<RelPath>),
}

impl Notice {
    pub fn finding(&self) -> Option<&Finding> {
        if let Self::Found { finding, .. } = self { Some(finding) } else { None }
    }
}

/// The notices, as what goes before the news, what goes after it, and a line for the person.
#[derive(Default)]
pub struct Wording {
    pub before: String,
    pub after: String,
    pub for_person: String,
}

/// `visited` is this project's folder, if the agent works in another checkout and so has to name it in commands.
pub fn word(agent: &AgentId, notices: &[Notice], visited: Option<&Path>) -> Wording {
    let project = visited.map(|folder| format!(" --project {}", for_shell(folder))).unwrap_or_default();
    let mut wording = Wording::default();
    let mut own = indexmap::IndexSet::new();
    let mut lost = Vec::new();
    let mut person = Vec::new();
    for notice in notices {
        match notice {
            Notice::Found { finding: Finding::Loss { certainty, files }, storage_failure } => {
                let for_model = loss_for_model(*certainty, files, &project);
                wording.before += &for_model;
                person.push(loss_for_person(&agent.session.agent, *certainty, files, &project));
                if let Some(cause) =
                    storage_failure.as_ref().filter(|_| files.iter().any(|file| file.entry.is_ok()))
                {
                    let warning =
                        format!("That command works only once the history can be written again: {cause}.");
                    if !for_model.is_empty() {
                        let _ = writeln!(wording.before, "{warning}");
                    }
                    person.push(format!("({warning})"));
                }
                lost.extend(files.iter().filter(|file| !file.is_excused).map(|file| &file.path));
            }
            Notice::Found { finding: Finding::Committed(files), .. } => wording.after += &committed(files),
            Notice::Found { finding: Finding::Taken { taker, files }, .. } if !files.is_empty() => {
                wording.before += &taken(agent, taker, files, &project);
            }
            Notice::OwnDoing(paths) => own.extend(paths),
            Notice::Found { .. } | Notice::NoRecord => {}
        }
    }
    if notices.iter().any(|notice| matches!(notice, Notice::NoRecord)) {
        wording.before += NO_RECORD;
    }
    let is_told_already = own.len() <= MAX_LOST_NAMED && own.iter().all(|path| lost.contains(path));
    if !is_told_already {
        let names = list(own.iter().copied().map(short_name), MAX_OWN_NAMED);
        let _ = writeln!(wording.after, "Your command changed {}: {names}.", count(own.len(), "file"));
    }
    wording.for_person = person.join(" ");
    wording
}

/// A name that is too long keeps its end.
pub fn short_name(path: &RelPath) -> String {
    match path.len().checked_sub(MAX_NAME_BYTES) {
        Some(excess) => name(&["…".as_bytes(), &path[excess..]].concat()),
        None => name(path),
    }
}

pub fn list(mut items: impl ExactSizeIterator<Item = String>, max_named: usize) -> String {
    let named = Vec::from_iter(items.by_ref().take(max_named)).join(", ");
    if items.len() == 0 { named } else { format!("{named} and {} more", items.len()) }
}

/// What has to be added where work is not plainly someone else's.
pub fn doubt_about(ownership: Ownership) -> Option<&'static str> {
    match ownership {
        Ownership::Unknown => Some("changed while a command ran, so it may not be yours"),
        Ownership::BeforeClear(_) => Some("from before the /clear"),
        _ => None,
    }
}

fn describe(file: &LostFile) -> String {
    match file.lines {
        _ if file.is_deleted => format!("{} (deleted)", short_name(&file.path)),
        Some(lines) => format!("{} ({})", short_name(&file.path), count(lines, "line")),
        None => format!("{} (replaced)", short_name(&file.path)),
    }
}

fn committed(files: &[(RelPath, Ownership)]) -> String {
    let mut text = String::new();
    for (ownership, what) in [
        (Ownership::Others, "changes that someone else made during this session"),
        (Ownership::Unknown, "changes that may not be yours"),
    ] {
        let names = Vec::from_iter(
            files.iter().filter(|(_, other)| *other == ownership).map(|(path, _)| short_name(path)),
        );
        if !names.is_empty() {
            let _ =
                writeln!(text, "Your commit took in {what}: {}.", list(names.into_iter(), MAX_LOST_NAMED));
        }
    }
    text
}

fn taken(
    agent: &AgentId,
    Taker { agent: taker, stash }: &Taker,
    files: &[LostFile],
    project: &str,
) -> String {
    let taker = Attribution::of_other_agent(taker, Some(agent));
    let names = list(files.iter().map(|file| short_name(&file.path)), MAX_LOST_NAMED);
    match stash {
        Some(stash) => format!(
            "Your uncommitted work in {names} was put in a git stash by {taker}, which may be about to pop it.\n\
            If it does not come back: git stash apply {stash:.12}\n"
        ),
        None => {
            format!("Your uncommitted work in {names} was discarded by {taker}.\n")
                + &how_to_restore(files.iter(), project)
        }
    }
}

/// The newest entry comes first, since each undoes its change to what the later ones have left.
///
/// `project` is the option that names the project, or is empty.
fn remedies<'a>(files: impl Iterator<Item = &'a LostFile>, project: &str) -> Vec<String> {
    let entries = BTreeSet::from_iter(files.filter_map(|file| file.entry.ok()));
    entries.iter().rev().map(|id| format!("To bring it back: tidings restore {id} --lost{project}")).collect()
}

fn loss_for_model(certainty: LossCertainty, files: &[LostFile], project: &str) -> String {
    let files = Vec::from_iter(files.iter().filter(|file| !file.is_excused));
    if files.is_empty() {
        return String::new();
    }
    let whose = match files.iter().map(|file| file.ownership).max() {
        Some(Ownership::Unknown) => "that may not be yours",
        Some(Ownership::BeforeClear(_)) => "from before the /clear",
        _ => "that was not yours",
    };
    let opening = match certainty {
        LossCertainty::Sure => format!("Your call discarded uncommitted work {whose}"),
        LossCertainty::DuringCall => format!("Uncommitted work {whose} disappeared during your call"),
        LossCertainty::Unchecked => {
            format!("Tidings could not check whether your call discarded uncommitted work {whose}")
        }
    };
    let names = list(files.iter().copied().map(describe), MAX_LOST_NAMED);
    format!("{opening}: {names}.\n") + &how_to_restore(files.into_iter(), project)
}

fn how_to_restore<'a>(files: impl Iterator<Item = &'a LostFile> + Clone, project: &str) -> String {
    let mut text = String::new();
    for remedy in remedies(files.clone(), project) {
        let _ = writeln!(text, "{remedy}");
    }
    let not_kept = Vec::from_iter(files.filter_map(|file| Some((&file.path, file.entry.err()?))));
    if !not_kept.is_empty() {
        let reasons = not_kept.iter().map(|(path, why)| format!("{} ({why})", short_name(path)));
        let _ = writeln!(text, "Not kept, so it cannot be brought back: {}.", list(reasons, MAX_OWN_NAMED));
    }
    text
}

fn loss_for_person(agent: &str, certainty: LossCertainty, files: &[LostFile], project: &str) -> String {
    let names = list(files.iter().map(describe), MAX_OWN_NAMED);
    let remedies = remedies(files.iter(), project);
    let remedy = if remedies.is_empty() { "It was not kept.".into() } else { remedies.join("; ") };
    match certainty {
        LossCertainty::Sure => format!("Tidings: {agent} discarded uncommitted work in {names}. {remedy}"),
        LossCertainty::DuringCall => {
            format!("Tidings: uncommitted work in {names} disappeared during a call of {agent}'s. {remedy}")
        }
        LossCertainty::Unchecked => {
            format!("Tidings could not check whether {agent} discarded uncommitted work in {names}. {remedy}")
        }
    }
}
