//! Making calls and steps of what any agent says of a tool.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::{
    common::limits::{DIFFED_FILE_BYTES, KIB, MAX_FILES_PER_CALL},
    project::hooks::{
        event::{Call, CallKind, Certainty, FileUse, Replacement, Step, Use},
        shell,
    },
};

/// No model is shown more of an output. With every byte escaped, this and the texts still fit in one request.
const OUTPUT_BYTES: usize = 256 * KIB;
const TEXT_BYTES: usize = 2 * DIFFED_FILE_BYTES as usize;
const COMMAND_BYTES: usize = 32 * KIB;
const MAX_MENTIONS: usize = 100;
/// So many names are looked up on the disk to find those.
const MAX_NAMES_TRIED: usize = 2000;

pub type RawJson = Option<Box<RawValue>>;

/// `None` for a shape that is not known, which is no reason to hold back the news.
pub fn typed<T: DeserializeOwned>(json: &RawJson) -> Option<T> {
    serde_json::from_str(json.as_ref()?.get()).ok()
}

/// A tool's name and arguments, as an agent gives them.
pub struct Tool<'a> {
    pub name: &'a str,
    pub id: Option<&'a str>,
    pub arguments: &'a RawJson,
    pub cwd: &'a Path,
}

impl Tool<'_> {
    pub fn arguments<T: DeserializeOwned>(&self) -> Option<T> {
        typed(self.arguments)
    }

    pub fn file(&self, path: impl AsRef<Path>, how: Use) -> FileUse {
        FileUse { path: self.cwd.join(path), how, certainty: Certainty::Sure, original: None }
    }

    /// A call that has no id is known by its arguments.
    fn call(&self, kind: CallKind, files: Vec<FileUse>) -> Call {
        let fingerprint =
            blake3::hash(self.arguments.as_ref().map_or("", |json| json.get()).as_bytes()).to_string();
        let id = self.id.map_or_else(|| fingerprint.clone(), Into::into);
        Call {
            id,
            fingerprint,
            kind,
            text: self.name.into(),
            is_background: false,
            files,
            git: Vec::new(),
            copies_secret: false,
            restore: None,
            folders: Vec::new(),
            mentions: Vec::new(),
        }
    }

    /// A tool that touches only these files, if any.
    pub fn with_files(&self, files: impl IntoIterator<Item = FileUse>) -> Call {
        let files = Vec::from_iter(files);
        self.call(
            if files.iter().any(|file| file.how.writes()) { CallKind::FileTool } else { CallKind::Reading },
            files,
        )
    }

    /// A tool that writes files, and has failed.
    pub fn failed(&self) -> Call {
        self.call(CallKind::FileTool, Vec::new())
    }

    /// A tool that may do anything.
    pub fn unknown(&self) -> Call {
        self.call(CallKind::Command, Vec::new())
    }

    /// `inside` is where it runs, if that is not the agent's own folder.
    pub fn command(&self, command: &str, inside: Option<&Path>) -> Call {
        let folder = inside.map_or_else(|| self.cwd.into(), |inside| self.cwd.join(inside));
        let effects = shell::read_command(command, &folder);
        let mut call =
            self.call(if effects.may_write { CallKind::Command } else { CallKind::Reading }, effects.files);
        // A model that repeats a command may describe it in other words.
        let fingerprint = blake3::hash(format!("{}\0{command}", folder.display()).as_bytes()).to_string();
        call.id = self.id.map_or_else(|| fingerprint.clone(), Into::into);
        call.text = command[..command.floor_char_boundary(COMMAND_BYTES)].into();
        let shell::CommandEffects { is_background, git, copies_secret, restore, folders, .. } = effects;
        Call { fingerprint, is_background, git, copies_secret, restore, folders, ..call }
    }
}

pub fn edit(old: Option<String>, new: Option<String>, is_everywhere: bool) -> Use {
    match old.zip(new) {
        Some((old, new)) if old.is_empty() => Use::Replace(Some(new)),
        Some((old, new)) => Use::Edit(vec![Replacement { old, new, is_everywhere }]),
        None => Use::Modify,
    }
}

/// What is left of an output when its middle is cut out.
pub fn ends_of(output: &str, head_bytes: usize, tail_bytes: usize) -> String {
    let head = &output[..output.floor_char_boundary(head_bytes)];
    let tail = &output[output.ceil_char_boundary(output.len().saturating_sub(tail_bytes)).max(head.len())..];
    format!("{head}\n{tail}")
}

pub fn before(mut call: Call) -> Step {
    let mentions = call.files.extract_if(.., |file| file.how == Use::Mention).map(|file| file.path);
    call.mentions = mentions.collect();
    call.mentions.truncate(if call.kind == CallKind::Reading { 0 } else { MAX_MENTIONS });
    Step::BeforeCall { call: within_limits(call), is_guarded: true }
}

/// `output` is what the model was shown.
pub fn after(mut call: Call, cwd: &Path, mut output: String, is_heard: bool) -> Step {
    call.git.clear();
    output.truncate(output.floor_char_boundary(OUTPUT_BYTES));
    let mut mentions =
        Vec::from_iter(call.files.extract_if(.., |file| file.how == Use::Mention).map(|file| file.path));
    // A file's own text may name others.
    if call.kind != CallKind::FileTool && !call.files.iter().any(|file| file.how == Use::ReadWhole) {
        mentions.extend(output.lines().filter_map(name_before_text).map(|name| cwd.join(name)));
    }
    let mut known: HashSet<PathBuf> =
        call.files.iter().filter(|file| !file.how.writes()).map(|file| file.path.clone()).collect();
    let new = mentions
        .into_iter()
        .filter(|path| !output.is_empty() && known.insert(path.clone()))
        .take(MAX_NAMES_TRIED);
    for path in new.filter(|path| path.is_file()).take(MAX_MENTIONS) {
        call.files.push(FileUse { path, how: Use::Mention, certainty: Certainty::Sure, original: None });
    }
    // The output matters only for what was read, and for what an undo in a sandbox has done.
    if call.files.iter().all(|file| file.how.writes()) && call.restore.is_none() {
        output.clear();
    }
    Step::AfterCall { call: within_limits(call), output, is_heard }
}

/// The file that a line of output says its text is from, as `grep`, `git diff` and `head` do.
fn name_before_text(line: &str) -> Option<&str> {
    let line = line.strip_prefix("Output: ").unwrap_or(line);
    let between = |start, end| line.strip_prefix(start)?.strip_suffix(end);
    let before_colon = || line.split_once(':').map(|(name, _)| name).filter(|name| !name.contains(' '));
    line.strip_prefix("+++ b/").or(between("==> ", " <==")).or(between("--- ", " ---")).or_else(before_colon)
}

/// Leaves out what the server could not use, and spells paths as it does.
fn within_limits(mut call: Call) -> Call {
    call.files.truncate(MAX_FILES_PER_CALL);
    let mut room = TEXT_BYTES;
    let mut fits = |bytes: usize| {
        let does_fit = bytes <= room.min(DIFFED_FILE_BYTES as usize);
        room -= if does_fit { bytes } else { 0 };
        does_fit
    };
    for file in &mut call.files {
        match &file.how {
            Use::Replace(Some(text)) if !fits(text.len()) => file.how = Use::Replace(None),
            Use::Edit(edits) if !fits(edits.iter().map(|edit| edit.old.len() + edit.new.len()).sum()) => {
                file.how = Use::Modify
            }
            _ => {}
        }
        file.original.take_if(|original| !fits(original.len()));
        // The agent may have reached the project through a link, which the server would not follow.
        let real = |above: &Path| Some(above.canonicalize().ok()?.join(file.path.strip_prefix(above).ok()?));
        let skipped = usize::from(!matches!(file.how, Use::Discard(_)) || !file.path.is_dir());
        if let Some(path) =
            file.path.ancestors().skip(skipped).find_map(real).filter(|path| path.to_str().is_some())
        {
            file.path = path;
        }
    }
    call
}
