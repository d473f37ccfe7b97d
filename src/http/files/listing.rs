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
    http::{
        Refusal, Site,
        query::{check_query, query_flag, query_list},
    },
    roots::{AccessError, FileStamp, Located, open::file_type, uri},
    watch::Filter,
};

const ENTRIES_A_CHUNK: usize = 1024;

#[derive(Serialize)]
struct Line {
    uri: String,
    r#type: &'static str,
    size: u64,
    mtime: Option<String>,
}

struct Listing {
    walk: Walk,
    base: String,
    filter: Arc<Filter>,
}

impl Listing {
    /// `None` at the end.
    fn next_chunk(mut self) -> Result<Option<(Bytes, Self)>, AccessError> {
        let (mut chunk, mut entries) = (Vec::new(), 0);
        for entry in self.walk.by_ref().take(ENTRIES_A_CHUNK) {
            let (path, stat) = entry?;
            entries += 1;
            if self.filter.passes(&path) {
                let stamp = FileStamp::of(&stat);
                let (r#type, size) = match file_type(&stat) {
                    FileType::Directory => ("directory", 0),
                    FileType::Symlink => ("symlink", stamp.size),
                    _ => ("file", stamp.size),
                };
                let line = Line {
                    uri: uri::join(&self.base, &path),
                    r#type,
                    size,
                    mtime: stamp.modified().map(|time| format!("{time:.3}")),
                };
                serde_json::to_writer(&mut chunk, &line).map_err(|cause| AccessError::Io(cause.into()))?;
                chunk.push(b'\n');
            }
        }
        Ok((entries > 0).then(|| (chunk.into(), self)))
    }
}

pub async fn respond(
    site: &Site,
    principal: &Principal,
    request: &HttpRequest,
    folder: Located,
) -> Result<HttpResponse, Refusal> {
    let head = request.head();
    check_query(head, &["recursive", "include", "exclude"])?;
    // Spelled as changes are, so that the two can be matched.
    let asked = uri::to_path(&uri_of(request)).unwrap_or_default();
    let (is_recursive, base) = (query_flag(head, "recursive")?, uri::from_path(&asked));
    let filter = Filter::at(
        &folder.root.spellings(&folder.path),
        &query_list(head, "include"),
        &query_list(head, "exclude"),
    );
    let filter = Arc::new(filter.map_err(Refusal::bad_request)?);
    let now =
        site.unless_stopping(site.services().journal.changes(principal, ChangesRequest::now())).await??;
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
