//! `PUT` and `DELETE` of a path.

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse,
    http::header::{self, ContentLength},
    web::{Data, Payload},
};

use super::{on_disk, uri_of};
use crate::{
    access::Principal,
    http::{
        Refusal, Site, body,
        etags::{conditions, etag_header},
        query::{check_query, query_flag},
    },
    limits::KIB,
};

/// So much of a body is gathered for each hop to the disk's thread.
const BATCH_BYTES: usize = 256 * KIB;

pub async fn put(
    site: Data<Site>,
    principal: Principal,
    request: HttpRequest,
    mut payload: Payload,
) -> Result<HttpResponse, Refusal> {
    check_query(request.head(), &[])?;
    let (files, uri, conditions) =
        (site.services().ahp.files.clone(), uri_of(&request), conditions(&request));
    // Each of these would otherwise leave a file that the client did not mean.
    if uri.ends_with('/')
        || [header::CONTENT_RANGE, header::CONTENT_ENCODING]
            .iter()
            .any(|name| request.headers().contains_key(name))
    {
        return Err(Refusal::bad_request(
            "PUT takes a whole file as it is: no trailing slash, Content-Range or Content-Encoding",
        ));
    }
    let size = request.get_header().map(|ContentLength(size)| size as u64);
    let (mut upload, mut batch, mut received) =
        (on_disk(move || files.begin_upload(principal, uri, conditions, size)).await?, Vec::new(), 0);
    while let Some(chunk) = body::next_chunk(&mut payload, site.sessions.stall_timeout).await? {
        received += chunk.len() as u64;
        batch.extend_from_slice(&chunk);
        if batch.len() >= BATCH_BYTES {
            let full = std::mem::take(&mut batch);
            upload = on_disk(move || upload.append(&full).map(|()| upload)).await?;
        }
    }
    if size.is_some_and(|size| size != received) {
        return Err(Refusal::bad_request("the body broke off"));
    }
    let (etag, is_new) = on_disk(move || upload.append(&batch).and_then(|()| upload.finish())).await?;
    Ok(if is_new { HttpResponse::Created() } else { HttpResponse::NoContent() }
        .insert_header(etag_header(etag))
        .finish())
}

pub async fn delete(
    site: Data<Site>,
    principal: Principal,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    check_query(request.head(), &["recursive"])?;
    let (files, uri, conditions) =
        (site.services().ahp.files.clone(), uri_of(&request), conditions(&request));
    let is_recursive = query_flag(request.head(), "recursive")?;
    on_disk(move || files.delete(&principal, &uri, is_recursive, &conditions)).await?;
    Ok(HttpResponse::NoContent().finish())
}
