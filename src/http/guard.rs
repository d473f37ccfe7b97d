//! What every request passes before its route, and every response after it.

use std::{sync::Arc, time::Duration};

use actix_web::{
    HttpMessage, HttpResponse, ResponseError,
    body::BoxBody,
    dev::{ServiceRequest, ServiceResponse},
    http::{
        Method,
        header::{self, HeaderValue},
    },
    middleware::Next,
    web::Data,
};

use super::{
    Refusal, Site,
    access::Need,
    body::{Expiry, Metered},
    connections::Connection,
};
use crate::access::Principal;

/// In the router's view of the path, in which `/%6detrics` is `/metrics` too.
fn first_segment(request: &ServiceRequest) -> &str {
    request.match_info().as_str().split('/').nth(1).unwrap_or_default()
}

/// Who asks, and for how long that holds. The inspector's pass reads what the page shows, and no file.
fn admit(site: &Site, request: &ServiceRequest) -> Result<(Principal, Option<Duration>), Refusal> {
    let is_shown = request.method() == Method::GET
        && matches!(first_segment(request), "status" | "explain" | "events" | "resources");
    let pass = request.headers().get(header::AUTHORIZATION).filter(|_| is_shown);
    match pass.and_then(|pass| site.passes.time_left(pass.as_bytes())) {
        Some(left) => {
            site.access.check(request.head(), Need::Nothing).map(|_| (Principal::Agent, Some(left)))
        }
        None => site.access.check(request.head(), need(request)).map(|principal| {
            let left = principal.time_left();
            (principal, left)
        }),
    }
}

/// Whatever is not known to be harmless needs the publisher's token.
fn need(request: &ServiceRequest) -> Need {
    match (request.method(), first_segment(request)) {
        (&Method::POST, "ui") if request.match_info().as_str() != "/ui/passes" => Need::WholeView,
        (&Method::OPTIONS, _) | (_, "healthz" | "readyz" | "ui") => Need::Nothing,
        (_, "mcp" | "news" | "files") => Need::Admission,
        (&Method::GET | &Method::HEAD, "" | "apps" | "changes" | "events" | "resources") => Need::Admission,
        (&Method::GET | &Method::HEAD, _) => Need::WholeView,
        (_, "resources") => Need::Publish,
        _ => Need::PublishersToken,
    }
}

pub async fn guard(
    site: Data<Site>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse<Metered>> {
    let is_admitted_origin = |_: &HeaderValue| site.access.check(request.head(), Need::Nothing).is_ok();
    let origin = request.headers().get(header::ORIGIN).cloned().filter(is_admitted_origin);
    let asked_headers = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let call = request.conn_data::<Arc<Connection>>().map(Connection::begin_call);
    let is_probe = matches!(request.path(), "/healthz" | "/readyz" | "/metrics");
    let mut expiry = None;
    let mut response = match admit(&site, &request) {
        Err(refusal) => request.into_response(refusal.error_response()),
        Ok(_) if request.method() == Method::OPTIONS => request.into_response(HttpResponse::NoContent()),
        Ok(_) if !is_probe && !site.connections.has_room() => {
            request.into_response(Refusal::unavailable(site.connections.refusal()).error_response())
        }
        Ok((principal, time_left)) => {
            expiry = time_left.map(|left| Box::pin(tokio::time::sleep(left)));
            request.extensions_mut().insert(principal);
            match &mut expiry {
                None => next.call(request).await?,
                Some(expiry) => tokio::select! {
                    response = next.call(request) => response?,
                    () = expiry => return Err(Refusal::expired().into()),
                },
            }
        }
    };
    if !is_probe {
        // The query is left out, because it may hold a token.
        let (request, status) = (response.request(), response.status().as_u16());
        tracing::debug!(method = %request.method(), path = ?request.path(), status, "HTTP request");
    }
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers
            .insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, PUT, POST, DELETE"));
        headers.insert(
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            HeaderValue::from_static("mcp-session-id, etag, tidings-cursor, content-range, accept-ranges"),
        );
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
        asked_headers.map(|asked| headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, asked));
    }
    let is_endless =
        headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == super::events::CONTENT_TYPE);
    let expiry = expiry.map(|at| Expiry { at, is_endless });
    Ok(response.map_body(|_, body| Metered::new(body, site.sessions.reply_budget.charge(), call, expiry)))
}
