//! A resource whose value is a file.
//!
//! The path is looked at on a timer. Unlike a kernel watch, that sees through any swap of links
//! on the way to the file, and works on every kind of mount.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::{JoinError, spawn_blocking};

use crate::{
    failure::ActionError,
    json::{Json, JsonError, decode_text},
    limits::{OUTBOUND_MESSAGE_BYTES, PUBLISHED_VALUE_BYTES},
    resources::{Inbox, Resource},
    roots::FileStamp,
    supervise::{Kind, Supervisor},
};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A file that is still changing may be half written. It is pushed anyway after this long.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("is not a regular file")]
    NotAFile,
    #[error("is too large for the limit of 15 MiB on an outbound message")]
    TooLarge,
    #[error("is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("is {0}")]
    Json(#[from] JsonError),
}

fn read(path: &Path) -> Result<Json, FileError> {
    if !fs::metadata(path)?.is_file() {
        return Err(FileError::NotAFile);
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(OUTBOUND_MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > OUTBOUND_MESSAGE_BYTES {
        return Err(FileError::TooLarge);
    }
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return Ok(Json::parse(&bytes)?);
    }
    Ok(Json::of(&decode_text(&bytes).ok_or(FileError::NotText)?)?)
}

/// The resource, and what pushes its changes.
pub fn resource(name: String, path: PathBuf) -> (Resource, Follower) {
    let path: Arc<Path> = path.into();
    let file_name = path.file_name().unwrap_or_default().display().to_string();
    let (for_reader, description) = (path.clone(), format!("The file {file_name}"));
    let reader = move || {
        let (path, file_name) = (for_reader.clone(), file_name.clone());
        let value = spawn_blocking(move || read(&path));
        value
            .map(move |value| {
                Ok(value?.map_err(|cause| match cause {
                    FileError::TooLarge => ActionError::invalid_params(format!("{file_name} {cause}")),
                    _ => ActionError::new(format!("{file_name} {cause}")),
                })?)
            })
            .boxed()
    };
    let resource = Resource::of_json(name, reader).description(description).subscribable();
    // No stamp yet, so that the first look reads again: a write may share this moment's file time.
    let follower = Follower {
        pushed: read(&path).ok(),
        path,
        inbox: resource.inbox.clone(),
        read_at: None,
        seen: None,
        changing_since: None,
    };
    (resource, follower)
}

pub struct Follower {
    path: Arc<Path>,
    inbox: Arc<Inbox>,
    pushed: Option<Json>,
    /// The stamp of what was last read, once it had stood still.
    read_at: Option<FileStamp>,
    seen: Option<FileStamp>,
    changing_since: Option<Instant>,
}

impl Follower {
    /// Runs on this arbiter, until that stops.
    pub fn start(self, supervisor: &Supervisor) {
        supervisor.keep_running(Kind::File, Arc::new(Mutex::new(self)), async |follower| {
            loop {
                tokio::time::sleep(LOOK_INTERVAL).await;
                let follower = follower.clone();
                if let Err(Ok(panic)) =
                    spawn_blocking(move || follower.lock().look()).await.map_err(JoinError::try_into_panic)
                {
                    std::panic::resume_unwind(panic);
                }
            }
        });
    }

    fn look(&mut self) {
        let now = FileStamp::at(&self.path);
        let is_still = std::mem::replace(&mut self.seen, now) == now;
        if now == self.read_at {
            self.changing_since = None;
        } else if is_still || self.changing_since.get_or_insert_with(Instant::now).elapsed() >= LONGEST_WAIT {
            (self.read_at, self.changing_since) = (now.filter(|_| is_still), None);
            self.push();
        }
    }

    fn push(&mut self) {
        match read(&self.path) {
            Ok(value) if self.pushed.as_ref() == Some(&value) => {}
            Ok(value) if value.len() > PUBLISHED_VALUE_BYTES => {
                tracing::warn!(file = ?self.path, "a change is not pushed: the value is over the limit of 8 MiB");
            }
            Ok(value) => self.inbox.push([self.pushed.insert(value).clone()]),
            Err(cause) => tracing::warn!(file = ?self.path, "a change is not pushed: the file {cause}"),
        }
    }
}
