//! `/resources`: reading and publishing from any language.

use std::sync::Arc;

use actix_web::{
    HttpRequest, HttpResponse,
    http::{StatusCode, header::ContentType},
    web::{Data, Payload},
};
use futures_util::{FutureExt, StreamExt};
use serde::Serialize;

use super::{
    Refusal, Site, body,
    etags::{conditions, etag_header},
    lines::Lines,
    query::{name_in_path, query_value},
};
use crate::{
    access::Principal,
    conditions::{Conditions, Unmet},
    failure::{ActionError, code},
    json::Json,
    limits::KIB,
    resources::{
        Descriptor,
        store::{Change, Existed, WriteError},
    },
};

/// A stream's lines are published together as far as they have arrived, up to this much.
const GROUP_BYTES: usize = 256 * KIB;

type Answer = Result<HttpResponse, Refusal>;

fn description(request: &HttpRequest) -> Option<Arc<str>> {
    query_value(request.head(), "description").map(Into::into)
}

fn unknown(name: &str) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, format!("Resource not found: {name}"))
}

pub async fn list(site: Data<Site>, principal: Principal) -> HttpResponse {
    #[derive(Serialize)]
    struct List {
        resources: Vec<Descriptor>,
    }
    HttpResponse::Ok().json(List { resources: site.services().resources.descriptors(&principal) })
}

pub async fn get(site: Data<Site>, principal: Principal, request: HttpRequest) -> Answer {
    let name = name_in_path(&request)?;
    let refusal = |error: ActionError| match error.code {
        code::UNKNOWN_NAME => unknown(&name),
        code::TIMEOUT => Refusal::new(StatusCode::GATEWAY_TIMEOUT, error),
        _ => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error),
    };
    let value = loop {
        let value = site.services().resources.read(&principal, &name).await.map_err(refusal)?;
        let (budget, bytes) = (&site.sessions.reply_budget, value.len());
        if budget.has_room(bytes) {
            break value;
        }
        drop(value);
        budget.room(bytes).await;
    };
    let (etag, mut response) = (value.etag(), HttpResponse::Ok());
    response.insert_header(etag_header(etag));
    match conditions(&request).check(Some(etag)) {
        Ok(()) => Ok(response.content_type(ContentType::json()).body(value.bytes().clone())),
        Err(Unmet::Exists) => Ok(response.status(StatusCode::NOT_MODIFIED).finish()),
        Err(unmet) => Err(Refusal::new(StatusCode::PRECONDITION_FAILED, unmet)),
    }
}

pub async fn put(
    site: Data<Site>,
    principal: Principal,
    request: HttpRequest,
    mut payload: Payload,
) -> Answer {
    let (name, most, mut body) = (name_in_path(&request)?, site.publisher.most_value_bytes(), Vec::new());
    let mut upload = site.publisher.begin(&principal, &name)?;
    while let Some(chunk) = body::next_chunk(&mut payload, site.sessions.stall_timeout).await? {
        if body.len() + chunk.len() > most {
            return Err(WriteError::TooLarge(most).into());
        }
        upload.grow_to(body.len() + chunk.len()).await;
        body.extend_from_slice(&chunk);
    }
    let value = Json::parse(&body)?;
    drop(body);
    let (etag, change) =
        (etag_header(value.etag()), Change::Put { description: description(&request), values: vec![value] });
    Ok(match site.publisher.write(&principal, &name, change, conditions(&request), Some(upload)).await? {
        Existed::No => HttpResponse::Created().insert_header(etag).finish(),
        Existed::Yes => HttpResponse::NoContent().insert_header(etag).finish(),
    })
}

pub async fn post(
    site: Data<Site>,
    principal: Principal,
    request: HttpRequest,
    mut payload: Payload,
) -> Answer {
    let (name, mut description) = (name_in_path(&request)?, description(&request));
    let mut upload = site.publisher.begin(&principal, &name)?;
    if ["if-match", "if-none-match"].iter().any(|name| request.headers().contains_key(*name)) {
        return Err(Refusal::bad_request("a stream of values takes no If-Match or If-None-Match; use PUT"));
    }
    let mut lines = Lines::new(site.publisher.most_value_bytes());
    loop {
        let (mut chunk, mut bytes) = (Some(payload.next().await), 0);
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
            let change = Change::Put { description: description.take(), values };
            site.publisher
                .write(&principal, &name, change, Conditions::default(), Some(upload.take()))
                .await?;
        }
        if let Some(ending) = ending {
            return ending.map(|()| HttpResponse::NoContent().finish());
        }
    }
}

pub async fn delete(site: Data<Site>, principal: Principal, request: HttpRequest) -> Answer {
    let name = name_in_path(&request)?;
    let upload = site.publisher.begin(&principal, &name)?;
    match site.publisher.write(&principal, &name, Change::Delete, conditions(&request), Some(upload)).await? {
        Existed::Yes => Ok(HttpResponse::NoContent().finish()),
        Existed::No => Err(unknown(&name)),
    }
}
