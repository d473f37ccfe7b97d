//! `/resources`: reading and publishing from any language.

use std::{sync::Arc, time::Duration};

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
    query::{Query, name_in_path},
};
use crate::{
    access::Principal,
    common::{
        conditions::Unmet,
        failure::{ActionError, code},
        json::Json,
        limits::{KIB, TTLS},
    },
    resources::{
        Consistency, Reading, Revision,
        store::{Change, Terms, Write, WriteError, Written},
    },
    wire::tesseron::ResourceList,
};

/// A stream's lines are published together as far as they have arrived, up to this much.
const GROUP_BYTES: usize = 256 * KIB;

const REVISION_HEADER: &str = "tidings-revision";

type Answer = Result<HttpResponse, HttpError>;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadQuery {
    /// Has a replica answer at once with its last known state, which may be outdated.
    stale: Option<bool>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RemoveQuery {
    /// Removes the resource only if it has this revision.
    #[serde(default, deserialize_with = "revision_in_query")]
    if_revision: Option<Revision>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PublishQuery {
    /// What the resource holds. A different one replaces the resource.
    description: Option<Arc<str>>,
    /// Removes the resource unless it is published again within this time, such as 30s.
    #[schemars(with = "Option<String>")]
    ttl: Option<Ttl>,
    /// Publishes only if the resource has this revision, or with 0, only if it does not exist. Not for POST.
    #[serde(default, deserialize_with = "revision_in_query")]
    if_revision: Option<Revision>,
}

/// An empty parameter would otherwise count as none, and a script's unset variable would drop the condition.
fn revision_in_query<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Revision>, D::Error> {
    let text: String = serde::Deserialize::deserialize(from)?;
    text.parse().map(Some).map_err(|_| serde::de::Error::custom("write a revision, or 0"))
}

#[derive(Clone, Copy, serde::Deserialize)]
#[serde(try_from = "String")]
struct Ttl(Duration);

impl TryFrom<String> for Ttl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let ttl = humantime::parse_duration(&text).ok().filter(|ttl| TTLS.contains(ttl));
        ttl.map(Self).ok_or("write a time from 1ms to 365d, such as 30s")
    }
}

fn terms(principal: &Principal, ttl: Option<Ttl>) -> Terms {
    Terms::new(principal, ttl.map(|Ttl(ttl)| ttl))
}

fn unknown(name: &str) -> HttpError {
    HttpError::new(StatusCode::NOT_FOUND, format!("Resource not found: {name}"))
}

pub async fn list(state: Data<HttpState>, principal: Principal, Query(query): Query<ReadQuery>) -> Answer {
    let resources = state.core.resources.list(&principal, Consistency::stale_if(query.stale)).await?;
    Ok(HttpResponse::Ok().json(ResourceList { resources }))
}

pub async fn get(
    state: Data<HttpState>,
    principal: Principal,
    Query(ReadQuery { stale }): Query<ReadQuery>,
    request: HttpRequest,
) -> Answer {
    let name = name_in_path(&request)?;
    let refusal = |error: ActionError| match error.code {
        code::UNKNOWN_NAME => unknown(&name),
        code::UNAVAILABLE => HttpError::unavailable(error),
        code::TIMEOUT => HttpError::new(StatusCode::GATEWAY_TIMEOUT, error),
        _ => HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error),
    };
    let Reading { value, revision } = loop {
        let reading = state
            .core
            .resources
            .read(&principal, &name, Consistency::stale_if(stale))
            .await
            .map_err(refusal)?;
        let budget = &state.sessions.reply_budget;
        let bytes = reading.value.len();
        if budget.has_room(bytes) {
            break reading;
        }
        drop(reading);
        budget.room(bytes).await;
    };
    let etag = value.etag();
    let mut response = HttpResponse::Ok();
    response.insert_header(etag_header(etag));
    if let Some(Revision(revision)) = revision {
        response.insert_header((REVISION_HEADER, revision));
    }
    match conditions(&request).check(Some(etag)) {
        Ok(()) => Ok(response.content_type(ContentType::json()).body(value.bytes().clone())),
        Err(Unmet::Exists) => Ok(response.status(StatusCode::NOT_MODIFIED).finish()),
        Err(unmet) => Err(HttpError::new(StatusCode::PRECONDITION_FAILED, unmet)),
    }
}

pub async fn put(
    state: Data<HttpState>,
    Query(PublishQuery { description, ttl, if_revision }): Query<PublishQuery>,
    principal: Principal,
    request: HttpRequest,
    mut payload: Payload,
) -> Answer {
    let name = name_in_path(&request)?;
    let most = state.core.publisher.max_value_bytes();
    let mut body = Vec::new();
    let mut upload = state.core.publisher.begin(&principal, &name)?;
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
    let write = Write { name, change, conditions: conditions(&request), if_revision };
    let written = state.core.publisher.write(&principal, write, Some(upload)).await?;
    let status = if let Written::Created(_) = written { StatusCode::CREATED } else { StatusCode::NO_CONTENT };
    Ok(HttpResponse::build(status)
        .insert_header(etag)
        .insert_header((REVISION_HEADER, written.revision().0))
        .finish())
}

pub async fn post(
    state: Data<HttpState>,
    Query(PublishQuery { mut description, ttl, if_revision }): Query<PublishQuery>,
    principal: Principal,
    request: HttpRequest,
    mut payload: Payload,
) -> Answer {
    let name = name_in_path(&request)?;
    let mut upload = state.core.publisher.begin(&principal, &name)?;
    let has_etags = ["if-match", "if-none-match"].iter().any(|name| request.headers().contains_key(*name));
    if has_etags || if_revision.is_some() {
        return Err(HttpError::bad_request(
            "a stream of values takes no ifRevision, If-Match or If-None-Match; use PUT",
        ));
    }
    let mut lines = Lines::new(state.core.publisher.max_value_bytes());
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
                .core
                .publisher
                .write(&principal, Write::new(name.clone(), change), Some(upload.take()))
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
    Query(RemoveQuery { if_revision }): Query<RemoveQuery>,
    request: HttpRequest,
) -> Answer {
    let name = name_in_path(&request)?;
    let write =
        Write { name: name.clone(), change: Change::Delete, conditions: conditions(&request), if_revision };
    match state.core.publisher.write(&principal, write, None).await? {
        Written::NotFound => Err(unknown(&name)),
        _ => Ok(HttpResponse::NoContent().finish()),
    }
}
