//! `/news`.

use std::task::Poll;

use actix_web::{
    HttpRequest, HttpResponse,
    body::SizedStream,
    http::StatusCode,
    web::{Data, Payload},
};
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;

use super::{
    HttpError, HttpState, body,
    query::{NoParameters, name_in_path, parse_query},
};
use crate::{
    access::Principal,
    common::json::{Json, decode_text},
    news::NewsError,
    roots::AccessError,
};

impl From<NewsError> for HttpError {
    fn from(error: NewsError) -> Self {
        match error {
            NewsError::Seen(_, AccessError::Outside | AccessError::Unreadable) => {
                Self::new(StatusCode::FORBIDDEN, error)
            }
            NewsError::OverShare(cause) => cause.into(),
            NewsError::Unavailable(_) => Self::unavailable(error),
            _ => Self::bad_request(error),
        }
    }
}

/// No body is an empty object.
pub async fn parse<T: DeserializeOwned>(
    state: &HttpState,
    request: &HttpRequest,
    payload: Payload,
) -> Result<T, HttpError> {
    let NoParameters {} = parse_query(request.head())?;
    let body = body::whole(payload, state.sessions.stall_timeout).await?;
    let text = decode_text(&body).ok_or_else(|| HttpError::bad_request("the body is not UTF-8"))?;
    let text = Some(text.trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
    let unusable =
        |cause: &dyn std::fmt::Display| HttpError::bad_request(format!("the body cannot be used: {cause}"));
    if !text.starts_with('{') {
        return Err(unusable(&"it must be a JSON object"));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let parsed = serde_path_to_error::deserialize(&mut json).map_err(|cause| unusable(&cause))?;
    json.end().map(|()| parsed).map_err(|cause| unusable(&cause))
}

pub async fn post(
    state: Data<HttpState>,
    principal: Principal,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, HttpError> {
    let asking = state.core.news.ask(&principal, parse(&state, &request, payload).await?);
    let (news, receipt) = state.unless_stopping(asking).await??;
    let text = Json::of_message(&news).bytes().clone();
    let size = text.len() as u64;
    let mut receipt = Some(receipt);
    // The server asks for the end of a body only once it has passed the rest on, and drops it if the connection breaks.
    let end = stream::poll_fn(move |_| {
        if let Some(receipt) = receipt.take() {
            receipt.confirm();
        }
        Poll::Ready(None)
    });
    let body = SizedStream::new(size, stream::iter([Ok::<_, HttpError>(text)]).chain(end));
    Ok(HttpResponse::Ok()
        .insert_header(("cache-control", "no-store"))
        .content_type("application/json")
        .body(body))
}

pub async fn delete(
    state: Data<HttpState>,
    principal: Principal,
    request: HttpRequest,
) -> Result<HttpResponse, HttpError> {
    let NoParameters {} = parse_query(request.head())?;
    let name = name_in_path(&request)?;
    if state.unless_stopping(state.core.news.forget(&principal, &name)).await?? {
        Ok(HttpResponse::NoContent().finish())
    } else {
        Err(HttpError::new(StatusCode::NOT_FOUND, format!("Reader not found: {name}")))
    }
}
