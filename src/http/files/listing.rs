//! What is in a folder, a line of JSON each.

use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse};
use bytes::Bytes;
use futures_util::stream;
use rustix::fs::FileType;
use serde::Serialize;

use super::{on_disk, uri_of};
use crate::{
    ChangesRequest,
    access::Principal,
    files::Walk,
    http::{HttpError, HttpState, query::parse_query},
    roots::{AccessError, FileStamp, Located, open::file_type, uri},
    watch::Filter,
};

const ENTRIES_PER_CHUNK: usize = 1024;

#[derive(Serialize, schemars::JsonSchema)]
pub struct ListedFile {
    uri: String,
    r#type: &'static str,
    size: u64,
    mtime: Option<String>,
    /// The permission bits.
    mode: u32,
    /// Of a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    etag: Option<String>,
    /// Of a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListingQuery {
    /// Lists all that is below a folder.
    #[serde(default)]
    recursive: bool,
    /// Lists only what matches these globs.
    #[serde(default)]
    include: Vec<String>,
    /// Leaves out what matches these globs.
    #[serde(default)]
    exclude: Vec<String>,
}

struct Listing {
    walk: Walk,
    base: String,
    filter: Arc<Filter>,
}

impl Listing {
    /// `None` at the end.
    fn next_chunk(mut self) -> Result<Option<(Bytes, Self)>, AccessError> {
        let mut chunk = Vec::new();
        let mut entries = 0;
        while entries < ENTRIES_PER_CHUNK
            && let Some(entry) = self.walk.next()
        {
            let (path, stat) = entry?;
            entries += 1;
            if self.filter.passes(&path) {
                let stamp = FileStamp::of(&stat);
                let (r#type, size) = match file_type(&stat) {
                    FileType::Directory => ("directory", 0),
                    FileType::Symlink => ("symlink", stamp.size),
                    _ => ("file", stamp.size),
                };
                let line = ListedFile {
                    uri: uri::join(&self.base, &path),
                    r#type,
                    size,
                    mtime: stamp.modified().map(|time| format!("{time:.3}")),
                    mode: (stat.st_mode & 0o7777) as _,
                    etag: (r#type == "file").then(|| stamp.etag()),
                    target: if r#type == "symlink" { self.walk.link_target(&path) } else { None },
                };
                serde_json::to_writer(&mut chunk, &line).map_err(|cause| AccessError::Io(cause.into()))?;
                chunk.push(b'\n');
            }
        }
        Ok((entries > 0).then(|| (chunk.into(), self)))
    }
}

pub async fn respond(
    state: &HttpState,
    principal: &Principal,
    request: &HttpRequest,
    folder: Located,
) -> Result<HttpResponse, HttpError> {
    let ListingQuery { recursive: is_recursive, include, exclude } = parse_query(request.head())?;
    // Spelled as changes are, so that the two can be matched.
    let asked = uri::to_path(&uri_of(request)).unwrap_or_default();
    let base = uri::from_path(&asked);
    let filter = Filter::at(&folder.root.absolute_paths(&folder.path), &include, &exclude);
    let filter = Arc::new(filter.map_err(HttpError::bad_request)?);
    let now = state.unless_stopping(state.core.journal.changes(principal, ChangesRequest::now())).await??;
    let listing = on_disk(move || {
        let entered = filter.clone();
        let walk = Walk::for_listing(folder.folder()?, move |path| is_recursive && entered.enters(path))?;
        Ok::<_, AccessError>(Listing { walk, base, filter })
    });
    let chunks = stream::try_unfold(listing.await?, |listing| on_disk(|| listing.next_chunk()));
    Ok(HttpResponse::Ok()
        .content_type("application/x-ndjson")
        .insert_header(("tidings-cursor", now.cursor))
        .streaming(chunks))
}
