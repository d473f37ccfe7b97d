//! `/resources`: reading and publishing from any language.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use actix_web::{
    HttpRequest, HttpResponse,
    http::{StatusCode, header::ContentType},
    web::{Data, Payload},
};
use futures_util::{FutureExt, StreamExt};

use super::{
    HttpError, HttpState, body,
    etags::{conditions, etag_header},
    lines::Lines,
    query::{NoParameters, Query, name_in_path},
};
use crate::{
    access::Principal,
    conditions::{Conditions, Unmet},
    failure::{ActionError, code},
    json::Json,
    limits::{KIB, MAX_TTL},
    report::Timestamp,
    resources::store::{Change, Existed, Terms, WriteError},
    wire::tesseron::ResourceList,
};

/// A stream's lines are published together as far as they have arrived, up to this much.
const GROUP_BYTES: usize = 256 * KIB;

type Answer = Result<HttpResponse, HttpError>;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PublishQuery {
    /// What the resource holds. A different one replaces the resource.
    description: Option<Arc<str>>,
    /// Removes the resource unless it is published again within this time, such as 30s.
    #[schemars(with = "Option<String>")]
    ttl: Option<Ttl>,
}

#[derive(Clone, Copy, serde::Deserialize)]
#[serde(try_from = "String")]
struct Ttl(Duration);

impl TryFrom<String> for Ttl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let ttl = humantime::parse_duration(&text)
            .ok()
            .filter(|ttl| (Duration::from_millis(1)..=MAX_TTL).contains(ttl));
        ttl.map(Self).ok_or("write a time from 1ms to 365d, such as 30s")
    }
}

fn terms(principal: &Principal, ttl: Option<Ttl>) -> Terms {
    Terms {
        expires: ttl.map(|Ttl(ttl)| Timestamp(SystemTime::now() + ttl)),
        holder: principal.subject().cloned(),
        note: None,
    }
}

fn unknown(name: &str) -> HttpError {
    HttpError::new(StatusCode::NOT_FOUND, format!("Resource not found: {name}"))
}

pub async fn list(state: Data<HttpState>, principal: Principal, _: Query<NoParameters>) -> HttpResponse {
    HttpResponse::Ok().json(ResourceList { resources: state.core.resources.descriptors(&principal) })
}

pub async fn get(
    state: Data<HttpState>,
    principal: Principal,
    _: Query<NoParameters>,
    request: HttpRequest,
) -> Answer {
    let name = name_in_path(&request)?;
    let refusal = |error: ActionError| match error.code {
        code::UNKNOWN_NAME => unknown(&name),
        code::TIMEOUT => HttpError::new(StatusCode::GATEWAY_TIMEOUT, error),
        _ => HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error),
    };
    let value = loop {
        let value = state.core.resources.read(&principal, &name).await.map_err(refusal)?;
        let budget = &state.sessions.reply_budget;
        let bytes = value.len();
        if budget.has_room(bytes) {
            break value;
        }
        drop(value);
        budget.room(bytes).await;
    };
    let etag = value.etag();
    let mut response = HttpResponse::Ok();
    response.insert_header(etag_header(etag));
    match conditions(&request).check(Some(etag)) {
        Ok(()) => Ok(response.content_type(ContentType::json()).body(value.bytes().clone())),
        Err(Unmet::Exists) => Ok(response.status(StatusCode::NOT_MODIFIED).finish()),
        Err(unmet) => Err(HttpError::new(StatusCode::PRECONDITION_FAILED, unmet)),
    }
}

pub async fn put(
    state: Data<HttpState>,
    Query(PublishQuery { description, ttl }): Query<PublishQuery>,
    principal: Principal,
    request: HttpRequest,
    mut payload: Payload,
) -> Answer {
    let name = name_in_path(&request)?;
    let most = state.publisher.max_value_bytes();
    let mut body = Vec::new();
    let mut upload = state.publisher.begin(&principal, &name)?;
    while let Some(chunk) = body::next_chunk(&mut payload, state.sessions.stall_timeout).await? {
        if body.len() + chunk.len() > most {
            return Err(WriteError::TooLarge(most).into());
        }
        upload.grow_to(body.len() + chunk.len()).await;
        body.extend_from_slice(&chunk);
    }
    let value = Json::parse(&body)?;
    drop(body);
    let etag = etag_header(value.etag());
    let change = Change::Put { description, values: vec![value], terms: terms(&principal, ttl) };
    Ok(match state.publisher.write(&principal, &name, change, conditions(&request), Some(upload)).await? {
        Existed::No => HttpResponse::Created().insert_header(etag).finish(),
        Existed::Yes => HttpResponse::NoContent().insert_header(etag).finish(),
    })
}

pub async fn post(
    state: Data<HttpState>,
    Query(PublishQuery { mut description, ttl }): Query<PublishQuery>,
    principal: Principal,
    request: HttpRequest,
    mut payload: Payload,
) -> Answer {
    let name = name_in_path(&request)?;
    let mut upload = state.publisher.begin(&principal, &name)?;
    if ["if-match", "if-none-match"].iter().any(|name| request.headers().contains_key(*name)) {
        return Err(HttpError::bad_request("a stream of values takes no If-Match or If-None-Match; use PUT"));
    }
    let mut lines = Lines::new(state.publisher.max_value_bytes());
    loop {
        let mut chunk = Some(payload.next().await);
        let mut bytes = 0;
        // `Some` once the body has ended, well or badly.
        let mut ending = None;
        while let Some(arrived) = chunk.take() {
            ending = match arrived {
                Some(Ok(arrived)) => {
                    bytes += arrived.len();
                    upload.grow_to(lines.held_bytes() + arrived.len()).await;
                    lines.push(&arrived).err().map(Err)
                }
                Some(Err(cause)) => Some(Err(body::broken(cause))),
                None => Some(lines.finish()),
            };
            if ending.is_none() && bytes < GROUP_BYTES {
                chunk = payload.next().now_or_never();
            }
        }
        let values = lines.take();
        if !values.is_empty() {
            let change =
                Change::Put { description: description.take(), values, terms: terms(&principal, ttl) };
            state
                .publisher
                .write(&principal, &name, change, Conditions::default(), Some(upload.take()))
                .await?;
        }
        if let Some(ending) = ending {
            return ending.map(|()| HttpResponse::NoContent().finish());
        }
    }
}

pub async fn delete(
    state: Data<HttpState>,
    principal: Principal,
    _: Query<NoParameters>,
    request: HttpRequest,
) -> Answer {
    let name = name_in_path(&request)?;
    let upload = state.publisher.begin(&principal, &name)?;
    match state.publisher.write(&principal, &name, Change::Delete, conditions(&request), Some(upload)).await?
    {
        Existed::Yes => Ok(HttpResponse::NoContent().finish()),
        Existed::No => Err(unknown(&name)),
    }
}
