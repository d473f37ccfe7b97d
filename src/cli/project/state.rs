//! The folder `$XDG_STATE_HOME/tidings`, which only the user can read.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use crate::{Outcome, output};

/// A longer log starts again, and the last one is kept beside it.
const LOG_BYTES: u64 = 1024 * 1024;
/// Longer than a reader lasts.
const SESSION_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// The state of a project whose folder is gone is kept so long after its last use.
const ORPHAN_LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);
/// In a project's state, the link to its folder. It is made anew with each start.
pub const PROJECT_LINK: &str = "project";

fn folder() -> Outcome<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let base = given.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(base.ok_or("there is no place for the project's server; set HOME or XDG_STATE_HOME")?.join("tidings"))
}

fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..16].into()
}

pub fn of_project(root: &Path) -> Outcome<PathBuf> {
    let name = root
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|character: char| !character.is_ascii_alphanumeric(), "-");
    Ok(folder()?.join(format!("{name:.40}-{}", digest(root.as_os_str().as_bytes()))))
}

/// Makes the file and its folders if need be.
pub fn open_to_append(file: &Path) -> io::Result<File> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(file.parent().unwrap_or(file))?;
    File::options().read(true).append(true).create(true).mode(0o600).open(file)
}

pub fn shorten_log(file: &Path) -> io::Result<()> {
    if file.metadata()?.len() > LOG_BYTES {
        fs::copy(file, file.with_extension("log.old"))?;
        open_to_append(file)?.set_len(0)?;
    }
    Ok(())
}

pub fn log_hook_failure(cause: &str) {
    let Ok(file) = folder().map(|folder| folder.join("hooks.log")) else { return };
    let line = output::escape_controls(&format!(
        "{} {cause:.2000}",
        humantime::format_rfc3339_seconds(SystemTime::now())
    ));
    let _ = shorten_log(&file);
    if let Ok(mut log) = open_to_append(&file) {
        let _ = log.write_all(line.as_bytes());
    }
}

fn is_older_than(link: &Path, age: Duration) -> bool {
    link.symlink_metadata()
        .and_then(|link| link.modified())
        .is_ok_and(|made| made.elapsed().is_ok_and(|elapsed| elapsed > age))
}

/// Notes that the project is in use.
pub fn mark_as_used(state: &Path, root: &Path) {
    replace_link(&state.join(PROJECT_LINK), Some(root));
}

/// Without a target, the link is only removed. A full disk must not keep a server from starting, so this cannot fail.
pub fn replace_link(link: &Path, target: Option<&Path>) {
    let _ = fs::remove_file(link);
    if let Some(target) = target {
        let _ = std::os::unix::fs::symlink(target, link);
    }
}

/// Removes the state of projects that have long been gone, since it holds their files' text.
pub fn remove_orphans() {
    let Ok(all) = folder().and_then(|folder| Ok(fs::read_dir(folder)?)) else { return };
    for state in all.flatten().map(|entry| entry.path()) {
        let link = state.join(PROJECT_LINK);
        if is_older_than(&link, ORPHAN_LIFETIME) && matches!(link.try_exists(), Ok(false)) {
            let _ = fs::remove_dir_all(state);
        }
    }
}

fn sessions_folder() -> Outcome<PathBuf> {
    Ok(folder()?.join("sessions"))
}

/// The link to the session's first folder. Its other files have the same name with an extension.
fn session_file(session: &str) -> Outcome<PathBuf> {
    Ok(sessions_folder()?.join(digest(session.as_bytes())))
}

fn failure_marker(session: &str) -> Outcome<PathBuf> {
    Ok(session_file(session)?.with_extension("failed"))
}

/// Whether the person has yet to hear that this session's hooks do not work. `None` if that cannot be noted.
pub fn is_first_failure(session: &str) -> Option<bool> {
    let file = failure_marker(session).ok()?;
    let is_first = !file.exists();
    open_to_append(&file).ok()?;
    Some(is_first)
}

/// The session's hooks work again, so the person has to hear of the next failure.
pub fn forget_failure(session: &str) {
    if let Ok(file) = failure_marker(session) {
        let _ = fs::remove_file(file);
    }
}

/// The folder that a session started in, for an agent that says only where its shell is now.
pub fn session_start(session: &str, folder_now: &Path, is_starting: bool) -> Outcome<PathBuf> {
    let file = session_file(session)?;
    if let Some(start) = fs::read_link(&file).ok().filter(|start| !is_starting && start.is_dir()) {
        return Ok(start);
    }
    tidy_sessions()?;
    let _ = fs::remove_file(&file);
    // A link is written whole or not at all. Of racing hooks, one makes it.
    let _ = std::os::unix::fs::symlink(folder_now, file);
    Ok(folder_now.into())
}

/// Makes the folder of the sessions' files, and removes those that are too old.
fn tidy_sessions() -> Outcome {
    let sessions = sessions_folder()?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&sessions)?;
    for old in
        fs::read_dir(sessions)?.flatten().filter(|entry| is_older_than(&entry.path(), SESSION_LIFETIME))
    {
        let _ = fs::remove_file(old.path());
    }
    Ok(())
}

/// It has the top of each checkout, with a zero byte after it.
fn visits_file(session: &str) -> Outcome<PathBuf> {
    Ok(session_file(session)?.with_extension("visits"))
}

/// The checkouts between which the session's calls have reached, in the order of the first such call.
pub fn visits(session: &str) -> Vec<PathBuf> {
    let Some(bytes) = visits_file(session).ok().and_then(|file| fs::read(file).ok()) else {
        return Vec::new();
    };
    let tops = bytes.split(|byte| *byte == 0).filter(|top| !top.is_empty());
    tops.map(|top| PathBuf::from(OsStr::from_bytes(top))).collect()
}

pub fn note_visit(session: &str, top: &Path) -> Outcome {
    let file = visits_file(session)?;
    tidy_sessions()?;
    Ok(open_to_append(&file)?.write_all(&[top.as_os_str().as_bytes(), b"\0"].concat())?)
}

pub fn forget_visits(session: &str) {
    if let Ok(file) = visits_file(session) {
        let _ = fs::remove_file(file);
    }
}
