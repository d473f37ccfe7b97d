//! A file's bytes, or a range of them.

use std::{fs::File, os::unix::fs::FileExt};

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse,
    body::SizedStream,
    http::{
        Method, StatusCode,
        header::{self, ByteRangeSpec, ContentRange, ContentRangeSpec, Range},
    },
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use rustix::fs::Stat;

use super::on_disk;
use crate::{
    common::{conditions::Unmet, limits::KIB},
    http::{
        HttpError,
        etags::{conditions, etag_header, etags},
        query::{NoParameters, parse_query},
    },
    roots::{AccessError, FileStamp},
};

const CHUNK_BYTES: u64 = 256 * KIB as u64;
/// Read while the last is being sent.
const CHUNKS_AHEAD: usize = 2;

pub fn respond(
    request: &HttpRequest,
    file: File,
    stat: &Stat,
    content_type: Option<&str>,
) -> Result<HttpResponse, HttpError> {
    let NoParameters {} = parse_query(request.head())?;
    let stamp = FileStamp::of(stat);
    let mut response = HttpResponse::Ok();
    response.insert_header(etag_header(stamp.etag())).insert_header((header::ACCEPT_RANGES, "bytes"));
    match conditions(request).check(Some(stamp.etag())) {
        Ok(()) => {}
        Err(Unmet::Exists) => return Ok(response.status(StatusCode::NOT_MODIFIED).finish()),
        Err(cause) => return Err(HttpError::new(StatusCode::PRECONDITION_FAILED, cause)),
    }
    let mut bytes = 0..stamp.size;
    // HTTP lets a server answer several ranges with the whole file.
    if let Some(Range::Bytes(ranges)) = request.get_header()
        && let [wanted] = &ranges[..]
        && request.method() == Method::GET
        // The end of an empty file is all of it, which no Content-Range can say.
        && !(stamp.size == 0 && matches!(wanted, ByteRangeSpec::Last(1..)))
        && etags(request, header::IF_RANGE).is_none_or(|tags| tags == [stamp.etag()])
    {
        let range = wanted.to_satisfiable_range(stamp.size);
        response.insert_header(ContentRange(ContentRangeSpec::Bytes {
            range,
            instance_length: Some(stamp.size),
        }));
        let Some((first, last)) = range else {
            let refusal = HttpError::new(
                StatusCode::RANGE_NOT_SATISFIABLE,
                format!("the range lies outside the file's {} bytes", stamp.size),
            );
            return Ok(response.status(refusal.status).json(refusal));
        };
        response.status(StatusCode::PARTIAL_CONTENT);
        bytes = first..last + 1;
    }
    let file = std::sync::Arc::new(file);
    let end = bytes.end;
    let read = move |start: u64| {
        let file = file.clone();
        on_disk(move || {
            // A file that shrinks breaks the connection, so that the client does not take it to be whole.
            let mut chunk = vec![0; CHUNK_BYTES.min(end - start) as usize];
            file.read_exact_at(&mut chunk, start).map(|()| Bytes::from(chunk)).map_err(AccessError::Io)
        })
    };
    let starts = bytes.clone().step_by(CHUNK_BYTES as usize).take(if request.method() == Method::HEAD {
        0
    } else {
        usize::MAX
    });
    let chunks = stream::iter(starts).map(read).buffered(CHUNKS_AHEAD);
    Ok(response
        .content_type(content_type.unwrap_or("application/octet-stream"))
        .body(SizedStream::new(end - bytes.start, chunks)))
}
