//! The `resource*` commands, all of which only read.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::{NOT_FOUND, PERMISSION_DENIED, ROOT_CHANNEL};
use crate::{
    failure::{ActionError, code},
    json::Json,
    limits::OUTBOUND_MESSAGE_BYTES,
    protocol::{Conversation, conversation::Handled, rpc::Id},
    roots::{AccessError, Follow, Located, Roots, files::file_type, uri},
};

/// The params of all four commands. Each takes the fields that it knows.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    uri: String,
    encoding: Option<Encoding>,
    follow_symlinks: Option<bool>,
    pub write: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Encoding {
    #[serde(rename = "utf-8")]
    Utf8,
    #[serde(rename = "base64")]
    Base64,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    File,
    Directory,
    Symlink,
}

type Command = fn(&Roots, &Request) -> Result<Json, AccessError>;

impl Conversation {
    pub(super) fn on_disk(&mut self, id: &Id, request: Request, command: Command) -> Handled {
        let (id, roots, turns) = (id.clone(), self.services.roots.clone(), self.ahp().disk_turns.clone());
        let work = async move {
            let _turn = turns.acquire().await;
            let run = move || command(&roots, &request).map_err(|cause| refusal(cause, &request.uri, &roots));
            AbortOnDropHandle::new(tokio::task::spawn_blocking(run))
                .await
                .unwrap_or_else(|_| Err(ActionError::internal()))
        };
        self.after(work, move |this, outcome| match outcome {
            Ok(result) => this.peer.reply_around(&id, "", &result, ""),
            Err(refusal) => this.peer.refuse(&id, &refusal),
        });
        Ok(())
    }
}

pub fn read_only() -> ActionError {
    ActionError::coded(PERMISSION_DENIED, "Permission denied: the roots are read-only")
}

pub fn refusal(cause: AccessError, uri: &str, roots: &Roots) -> ActionError {
    #[derive(Serialize)]
    struct Data<'a> {
        request: Access<'a>,
    }
    #[derive(Serialize)]
    struct Access<'a> {
        channel: &'a str,
        uri: &'a str,
        read: bool,
    }
    match cause {
        AccessError::Outside => {
            let roots = roots.uris().collect::<Vec<_>>().join(", ");
            ActionError::coded(PERMISSION_DENIED, format!("Permission denied: {uri} is {cause} ({roots})"))
                .data(Data { request: Access { channel: ROOT_CHANNEL, uri, read: true } })
        }
        AccessError::Unreadable => {
            ActionError::coded(PERMISSION_DENIED, format!("Permission denied: {uri}: {cause}"))
        }
        AccessError::Missing | AccessError::LinkLoop => {
            ActionError::coded(NOT_FOUND, format!("Not found: {uri}: {cause}"))
        }
        AccessError::Io(_) => ActionError::coded(code::INTERNAL_ERROR, format!("Cannot read {uri}: {cause}")),
        _ => ActionError::invalid_params(format!("uri {uri} is {cause}")),
    }
}

fn content_type(file: &Located) -> Option<&'static str> {
    mime_guess::from_path(file.root.absolute(&file.path)).first_raw()
}

pub fn read(roots: &Roots, request: &Request) -> Result<Json, AccessError> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Content<'a> {
        data: &'a str,
        encoding: Encoding,
        #[serde(skip_serializing_if = "Option::is_none")]
        content_type: Option<&'a str>,
    }
    let file = roots.locate(&request.uri, Follow::Link)?.existing()?;
    let bytes = file.read(OUTBOUND_MESSAGE_BYTES)?;
    let content = |data: &str, encoding| {
        Json::of_message(&Content { data, encoding, content_type: content_type(&file) })
    };
    match str::from_utf8(&bytes).ok().filter(|_| request.encoding != Some(Encoding::Base64)) {
        // Control characters grow sixfold, so the size is known before the memory is spent.
        Some(_) if bytes.iter().map(|&byte| escaped_length(byte)).sum::<usize>() > OUTBOUND_MESSAGE_BYTES => {
            Err(AccessError::TooLarge)
        }
        Some(text) => Ok(content(text, Encoding::Utf8)),
        None => Ok(content(&BASE64_STANDARD.encode(&bytes), Encoding::Base64)),
    }
}

fn escaped_length(byte: u8) -> usize {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 0x08 | 0x0c => 2,
        ..0x20 => 6,
        _ => 1,
    }
}

pub fn list(roots: &Roots, request: &Request) -> Result<Json, AccessError> {
    #[derive(Serialize)]
    struct Listing {
        entries: Vec<Entry>,
    }
    #[derive(Serialize)]
    struct Entry {
        name: String,
        r#type: Kind,
        /// Only for a name that is not UTF-8, and so cannot be given exactly.
        #[serde(skip_serializing_if = "Option::is_none")]
        uri: Option<String>,
    }
    let entries =
        roots.locate(&request.uri, Follow::Link)?.existing()?.list()?.into_iter().map(|entry| Entry {
            name: String::from_utf8_lossy(&entry.name).into_owned(),
            r#type: if entry.is_folder { Kind::Directory } else { Kind::File },
            uri: str::from_utf8(&entry.name).is_err().then(|| uri::join(&request.uri, &entry.name)),
        });
    Ok(Json::of_message(&Listing { entries: entries.collect() }))
}

pub fn resolve(roots: &Roots, request: &Request) -> Result<Json, AccessError> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Resolved {
        uri: String,
        r#type: Kind,
        #[serde(skip_serializing_if = "Option::is_none")]
        size: Option<i64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        mtime: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        content_type: Option<&'static str>,
        etag: String,
    }
    let follow = if request.follow_symlinks == Some(false) { Follow::NoLink } else { Follow::Link };
    let found = roots.locate(&request.uri, follow)?.existing()?;
    let stat = found.stat()?;
    let kind = file_type(&stat);
    let is_elsewhere = found.through_link && follow == Follow::Link;
    Ok(Json::of_message(&Resolved {
        uri: if is_elsewhere { uri::join(&found.root.uri(), &found.path) } else { request.uri.clone() },
        r#type: match kind {
            FileType::Directory => Kind::Directory,
            FileType::Symlink => Kind::Symlink,
            _ => Kind::File,
        },
        size: (!kind.is_dir()).then_some(stat.st_size),
        mtime: jiff::Timestamp::new(stat.st_mtime, stat.st_mtime_nsec as i32)
            .ok()
            .map(|time| format!("{time:.3}")),
        content_type: content_type(&found).filter(|_| kind.is_file()),
        etag: format!("{:x}-{:x}-{:x}.{:x}", stat.st_ino, stat.st_size, stat.st_ctime, stat.st_ctime_nsec),
    }))
}

pub fn request(roots: &Roots, request: &Request) -> Result<Json, AccessError> {
    #[derive(Serialize)]
    struct Granted {}
    roots.locate(&request.uri, Follow::Link).map(|_| Json::of_message(&Granted {}))
}
