//! The `resource*` commands that only read.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::FutureExt;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    access::Principal,
    common::{
        failure::{ActionError, code},
        json::{Json, escaped_length},
        limits::OUTBOUND_MESSAGE_BYTES,
    },
    protocol::{
        method_group::{Handled, InFlight, Method, MethodGroup, RpcCall},
        peer::ReadResult,
    },
    roots::{AccessError, FileStamp, Follow, Located, Roots, open::file_type, uri},
    wire::ahp::{NOT_FOUND, PERMISSION_DENIED, ROOT_CHANNEL},
};

/// So that one session cannot keep all the blocking threads to itself.
const DISK_REQUESTS_AT_ONCE: usize = 2;

pub struct FileMethods {
    roots: Arc<Roots>,
    /// Made with the first request.
    turns: Option<Arc<Semaphore>>,
    in_flight: InFlight<Self>,
}

#[derive(Deserialize)]
struct Read {
    uri: String,
    encoding: Option<Encoding>,
}

#[derive(Deserialize)]
struct List {
    uri: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resolve {
    uri: String,
    follow_symlinks: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Encoding {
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

impl MethodGroup for FileMethods {
    const METHODS: &'static [Method<Self>] = &[
        Method::request("resourceRead", |this, call| {
            let Read { uri, encoding } = call.params()?;
            this.on_disk(call, uri, Follow::Link, move |file, _| read(&file.existing()?, encoding))
        }),
        Method::request("resourceList", |this, call| {
            let List { uri } = call.params()?;
            this.on_disk(call, uri, Follow::Link, |folder, uri| list(&folder.existing()?, uri))
        }),
        Method::request("resourceResolve", |this, call| {
            let Resolve { uri, follow_symlinks } = call.params()?;
            let follow = if follow_symlinks == Some(false) { Follow::NoLink } else { Follow::Link };
            this.on_disk(call, uri, follow, move |found, uri| resolve(&found.existing()?, uri, follow))
        }),
    ];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

#[derive(Serialize)]
pub struct Done {}

impl FileMethods {
    pub fn new(roots: &Arc<Roots>) -> Self {
        Self { roots: roots.clone(), turns: None, in_flight: InFlight::default() }
    }

    fn on_disk(
        &mut self,
        call: &RpcCall<'_>,
        uri: String,
        follow: Follow,
        command: impl Fn(Located, &str) -> Result<Json, AccessError> + Send + Sync + 'static,
    ) -> Handled {
        let reply = call.reply();
        let roots = self.roots.clone();
        let principal = call.peer.principal();
        let turns = self.turns.get_or_insert_with(|| Arc::new(Semaphore::new(DISK_REQUESTS_AT_ONCE))).clone();
        let run = Arc::new(move || {
            let done = roots.locate(&principal, &uri, follow).and_then(|found| command(found, &uri));
            done.map_err(|cause| refusal(cause, &uri, &roots, &principal))
        });
        let peer = call.peer.clone();
        let read = move || {
            let run = run.clone();
            let reading = AbortOnDropHandle::new(tokio::task::spawn_blocking(move || run()));
            reading.map(|outcome| {
                outcome.unwrap_or_else(|_| Err(ActionError::internal())).map(ReadResult::whole)
            })
        };
        self.in_flight.run(async move {
            let _turn = turns.acquire().await;
            peer.outbox.room_for_reply(0).await;
            reply.read(read).await;
        });
        Ok(())
    }
}

pub fn refusal(cause: AccessError, uri: &str, roots: &Roots, principal: &Principal) -> ActionError {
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
            let roots = roots.uris(principal).join(", ");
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
        AccessError::LongUri => ActionError::invalid_params(format!("uri is {cause}")),
        _ => ActionError::invalid_params(format!("uri {uri} is {cause}")),
    }
}

fn read(file: &Located, encoding: Option<Encoding>) -> Result<Json, AccessError> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Content<'a> {
        data: &'a str,
        encoding: Encoding,
        #[serde(skip_serializing_if = "Option::is_none")]
        content_type: Option<&'a str>,
    }
    let bytes = file.read(OUTBOUND_MESSAGE_BYTES)?;
    let content = |data: &str, encoding| {
        Json::of_message(&Content { data, encoding, content_type: file.content_type() })
    };
    match str::from_utf8(&bytes).ok().filter(|_| encoding != Some(Encoding::Base64)) {
        // Control characters grow sixfold, so the size is known before the memory is spent.
        Some(_) if escaped_length(&bytes) > OUTBOUND_MESSAGE_BYTES => Err(AccessError::TooLarge),
        Some(text) => Ok(content(text, Encoding::Utf8)),
        None => Ok(content(&BASE64_STANDARD.encode(&bytes), Encoding::Base64)),
    }
}

fn list(folder: &Located, uri: &str) -> Result<Json, AccessError> {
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
    let entries = folder.list()?.into_iter().map(|entry| Entry {
        name: String::from_utf8_lossy(&entry.name).into_owned(),
        r#type: if entry.is_folder { Kind::Directory } else { Kind::File },
        uri: str::from_utf8(&entry.name).is_err().then(|| uri::join(uri, &entry.name)),
    });
    Ok(Json::of_message(&Listing { entries: entries.collect() }))
}

fn resolve(found: &Located, uri: &str, follow: Follow) -> Result<Json, AccessError> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Resolved {
        uri: String,
        r#type: Kind,
        #[serde(skip_serializing_if = "Option::is_none")]
        size: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        mtime: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        content_type: Option<&'static str>,
        etag: String,
    }
    let stat = found.stat()?;
    let kind = file_type(&stat);
    let stamp = FileStamp::of(&stat);
    let is_elsewhere = found.through_link && follow == Follow::Link;
    Ok(Json::of_message(&Resolved {
        uri: if is_elsewhere { uri::join(&found.root.uri(), &found.path) } else { uri.into() },
        r#type: match kind {
            FileType::Directory => Kind::Directory,
            FileType::Symlink => Kind::Symlink,
            _ => Kind::File,
        },
        size: (!kind.is_dir()).then_some(stamp.size),
        mtime: stamp.modified().map(|time| format!("{time:.3}")),
        content_type: kind.is_file().then(|| found.content_type()).flatten(),
        etag: stamp.etag(),
    }))
}
