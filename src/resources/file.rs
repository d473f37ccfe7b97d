//! A resource whose value is a file.
//!
//! The path is looked at on a timer. Unlike a kernel watch, that sees through any swap of links
//! on the way to the file, and works on every kind of mount.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::join_all};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{definition::Resource, inbox::Inbox};
use crate::{
    common::{
        failure::ActionError,
        json::{Json, JsonError, decode_text},
        limits::{OUTBOUND_MESSAGE_BYTES, PUBLISHED_VALUE_BYTES},
    },
    roots::FileStamp,
    supervise::{Kind, Supervisor, blocking},
};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A file that is still changing may be half written. It is pushed anyway after this long.
const MAX_WAIT: Duration = Duration::from_millis(500);
/// A shell empties a file before the command that fills it has even started.
const WAIT_WHILE_EMPTY: Duration = Duration::from_millis(1200);

#[derive(Debug, thiserror::Error)]
enum ReadFileError {
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("is not a regular file")]
    NotAFile,
    #[error("is too large for the limit of 15 MiB on an outbound message")]
    TooLarge,
    #[error("is over the limit of 8 MiB on a value")]
    TooLargeToPush,
    #[error("is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("is {0}")]
    Json(#[from] JsonError),
}

fn read(path: &Path) -> Result<Json, ReadFileError> {
    if !fs::metadata(path)?.is_file() {
        return Err(ReadFileError::NotAFile);
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(OUTBOUND_MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > OUTBOUND_MESSAGE_BYTES {
        return Err(ReadFileError::TooLarge);
    }
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return Ok(Json::parse(&bytes)?);
    }
    Ok(Json::of(&decode_text(&bytes).ok_or(ReadFileError::NotText)?)?)
}

/// The resource, and what pushes its changes.
pub fn resource(name: String, path: PathBuf) -> (Resource, FollowedFile) {
    let path: Arc<Path> = path.into();
    let read_has_failed: Arc<AtomicBool> = Arc::default();
    let file_name = path.file_name().unwrap_or_default().display().to_string();
    let for_reader = (path.clone(), read_has_failed.clone());
    let description = format!("The file {file_name}");
    let reader = move || {
        let (path, has_failed) = for_reader.clone();
        let file_name = file_name.clone();
        let value =
            spawn_blocking(move || read(&path).inspect_err(|_| has_failed.store(true, Ordering::Release)));
        let refusal = move |cause| match cause {
            ReadFileError::TooLarge => ActionError::invalid_params(format!("{file_name} {cause}")),
            _ => ActionError::new(format!("{file_name} {cause}")),
        };
        value.map(|value| Ok(value?.map_err(refusal)?)).boxed()
    };
    let resource = Resource::of_json(name, reader).description(description).subscribable();
    let follower = FollowedFile {
        seen: FileStamp::at(&path),
        pushed: read(&path).ok(),
        path,
        inbox: resource.inbox.clone(),
        read_has_failed,
        // So that the first look reads again: a write may share this moment's file time.
        read_at: None,
        named_at: None,
        changing_since: None,
    };
    (resource, follower)
}

/// All of a host's files that are resources.
#[derive(Clone)]
pub struct FileResources(Arc<[Arc<Mutex<FollowedFile>>]>);

impl FileResources {
    /// Follows them on this arbiter, until that stops.
    pub fn start(followers: Vec<FollowedFile>, supervisor: &Supervisor) -> Self {
        let files = Self(followers.into_iter().map(|follower| Arc::new(follower.into())).collect());
        for follower in files.0.iter() {
            supervisor.keep_running(Kind::File, follower.clone(), async |follower| {
                loop {
                    tokio::time::sleep(LOOK_INTERVAL).await;
                    let follower = follower.clone();
                    blocking(move || follower.lock().look(Urgency::Timer)).await;
                }
            });
        }
        files
    }

    /// Resolves once those who listen for changes have been told of each file that has changed.
    pub async fn catch_up(&self) {
        let look = |follower: Arc<Mutex<FollowedFile>>| {
            // One on a mount that hangs holds its lock, and must not hold up the others.
            spawn_blocking(move || {
                follower.try_lock_for(LOOK_INTERVAL).map(|mut follower| follower.look(Urgency::Asked))
            })
        };
        let _ = tokio::time::timeout(MAX_WAIT, join_all(self.0.iter().cloned().map(look))).await;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Urgency {
    Timer,
    Asked,
}

pub struct FollowedFile {
    path: Arc<Path>,
    inbox: Arc<Inbox>,
    /// What followers take the value to be.
    pushed: Option<Json>,
    read_has_failed: Arc<AtomicBool>,
    /// The stamp of what was last read, once it had stood still. A missing file has none.
    read_at: Option<Option<FileStamp>>,
    /// The stamp that was last reported as a change without a value.
    named_at: Option<Option<FileStamp>>,
    seen: Option<FileStamp>,
    changing_since: Option<Instant>,
}

impl FollowedFile {
    fn look(&mut self, urgency: Urgency) {
        if self.read_has_failed.swap(false, Ordering::AcqRel) && self.pushed.take().is_some() {
            self.read_at = None;
        }
        let now = FileStamp::at(&self.path);
        let is_still = self.seen == now && urgency == Urgency::Timer;
        if urgency == Urgency::Timer {
            self.seen = now;
        }
        if Some(now) == self.read_at {
            self.changing_since = None;
            return;
        }
        let waited = self.changing_since.get_or_insert_with(Instant::now).elapsed();
        let was_just_emptied = now.is_some_and(|stamp| stamp.size == 0) && waited < WAIT_WHILE_EMPTY;
        if urgency == Urgency::Timer && (was_just_emptied || !(is_still || waited >= MAX_WAIT)) {
            return;
        }
        let value = read(&self.path).and_then(|value| {
            (value.len() <= PUBLISHED_VALUE_BYTES).then_some(value).ok_or(ReadFileError::TooLargeToPush)
        });
        match value {
            Ok(value) if self.pushed.as_ref() == Some(&value) => {
                if self.named_at.take().is_some() {
                    self.inbox.touch();
                }
            }
            Ok(value) if !was_just_emptied => self.inbox.push([self.pushed.insert(value).clone()]),
            unusable => {
                if self.named_at.replace(now) != Some(now) {
                    self.inbox.touch();
                }
                if let (Err(cause), Urgency::Timer) = (unusable, urgency) {
                    self.pushed = None;
                    tracing::warn!(
                        file = &*self.path.to_string_lossy(),
                        "a change is not pushed: the file {cause}"
                    );
                }
            }
        }
        if urgency == Urgency::Timer {
            self.read_at = is_still.then_some(now);
            self.changing_since = None;
        }
    }
}
