//! `PUT` and `DELETE` of a path.

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse,
    http::header::{self, ContentLength},
    web::{Data, Payload},
};

use super::disk::{on_disk, uri_of};
use crate::{
    access::Principal,
    common::limits::KIB,
    http::{
        HttpError, HttpState, body,
        etags::{conditions, etag_header},
        query::{NoParameters, Query},
    },
};

/// So much of a body is gathered for each hop to the disk's thread.
const BATCH_BYTES: usize = 256 * KIB;

pub async fn put(
    state: Data<HttpState>,
    principal: Principal,
    request: HttpRequest,
    _: Query<NoParameters>,
    mut payload: Payload,
) -> Result<HttpResponse, HttpError> {
    let files = state.core.files.clone();
    let uri = uri_of(&request);
    let conditions = conditions(&request);
    // Each of these would otherwise leave a file that the client did not mean.
    if uri.ends_with('/')
        || [header::CONTENT_RANGE, header::CONTENT_ENCODING]
            .iter()
            .any(|name| request.headers().contains_key(name))
    {
        return Err(HttpError::bad_request(
            "PUT takes a whole file as it is: no trailing slash, Content-Range or Content-Encoding",
        ));
    }
    let size = request.get_header().map(|ContentLength(size)| size as u64);
    let mut upload = on_disk(move || files.begin_upload(principal, uri, conditions, size)).await?;
    let mut batch = Vec::new();
    let mut received = 0;
    while let Some(chunk) = body::next_chunk(&mut payload, state.sessions.stall_timeout).await? {
        received += chunk.len() as u64;
        batch.extend_from_slice(&chunk);
        if batch.len() >= BATCH_BYTES {
            let full = std::mem::take(&mut batch);
            upload = on_disk(move || upload.append(&full).map(|()| upload)).await?;
        }
    }
    if size.is_some_and(|size| size != received) {
        return Err(HttpError::bad_request("the body broke off"));
    }
    let (etag, is_new) = on_disk(move || upload.append(&batch).and_then(|()| upload.finish())).await?;
    Ok(if is_new { HttpResponse::Created() } else { HttpResponse::NoContent() }
        .insert_header(etag_header(etag))
        .finish())
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteQuery {
    /// Deletes a folder with all that is in it.
    #[serde(default)]
    recursive: bool,
}

pub async fn delete(
    state: Data<HttpState>,
    principal: Principal,
    Query(query): Query<DeleteQuery>,
    request: HttpRequest,
) -> Result<HttpResponse, HttpError> {
    let files = state.core.files.clone();
    let uri = uri_of(&request);
    let conditions = conditions(&request);
    on_disk(move || files.delete(&principal, &uri, query.recursive, &conditions)).await?;
    Ok(HttpResponse::NoContent().finish())
}
