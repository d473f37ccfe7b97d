//! What every request passes before its route, and every response after it.

use std::sync::Arc;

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

/// Whatever is not known to be harmless needs the publisher's token.
fn need(request: &ServiceRequest) -> Need {
    // The router's view of the path, in which `/%6detrics` is `/metrics` too.
    match (request.method(), request.match_info().as_str().split('/').nth(1).unwrap_or_default()) {
        (&Method::OPTIONS, _) | (_, "healthz" | "readyz") => Need::Nothing,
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
    let mut response = match site.access.check(request.head(), need(&request)) {
        Err(refusal) => request.into_response(refusal.error_response()),
        Ok(_) if request.method() == Method::OPTIONS => request.into_response(HttpResponse::NoContent()),
        Ok(_) if !is_probe && !site.connections.has_room() => {
            request.into_response(Refusal::unavailable(site.connections.refusal()).error_response())
        }
        Ok(principal) => {
            expiry = principal.time_left().map(|left| Box::pin(tokio::time::sleep(left)));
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
