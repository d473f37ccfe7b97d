//! Serving clients that accept less than the two types that the specification has them accept.

use std::{future::poll_fn, pin::Pin};

use actix_web::{
    HttpMessage,
    body::{BoxBody, MessageBody},
    dev::{ServiceRequest, ServiceResponse},
    http::header::{self, Accept, HeaderValue, Quality},
};
use serde::{Deserialize, de::IgnoredAny};

/// Whether the client takes event streams. `rmcp` is then told that it takes both.
pub fn takes_streams(request: &mut ServiceRequest) -> bool {
    let accepted = request.get_header::<Accept>().map(|accept| accept.0).unwrap_or_default();
    let quality_of = |essence: &str| {
        accepted.iter().find(|item| item.item.essence_str() == essence).map(|item| item.quality)
    };
    let quality = ["text/event-stream", "text/*", "*/*"].into_iter().find_map(quality_of);
    request
        .headers_mut()
        .insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    accepted.is_empty() || quality.is_some_and(|quality| quality > Quality::ZERO)
}

/// Turns a stream that ends in a response into that response.
pub async fn as_json(response: ServiceResponse) -> ServiceResponse {
    #[derive(Deserialize)]
    struct Message {
        method: Option<IgnoredAny>,
    }
    let content_type = response.headers().get(header::CONTENT_TYPE);
    if !content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream")) {
        return response;
    }
    let (request, response) = response.into_parts();
    let (mut head, mut stream) = response.into_parts();
    let mut unread = Vec::new();
    let answer = loop {
        let Some(Ok(chunk)) = poll_fn(|task| Pin::new(&mut stream).poll_next(task)).await else {
            break Vec::new();
        };
        unread.extend_from_slice(&chunk);
        let lines = memchr::memrchr(b'\n', &unread).map_or(0, |last| last + 1);
        let mut data =
            unread[..lines].split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"data:"));
        if let Some(answer) =
            data.find(|data| matches!(serde_json::from_slice(data), Ok(Message { method: None })))
        {
            break answer.trim_ascii().to_vec();
        }
        unread.drain(..lines);
    };
    head.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if answer.is_empty() {
        *head.status_mut() = actix_web::http::StatusCode::SERVICE_UNAVAILABLE;
    }
    ServiceResponse::new(request, head.set_body(BoxBody::new(answer)))
}
