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

use super::{Refusal, Site, access::Need, body::Metered, connections::Connection};

/// Whatever is not known to be harmless needs the publisher's token.
fn need(request: &ServiceRequest) -> Need {
    match (request.method(), request.path()) {
        (&Method::OPTIONS, _) | (_, "/healthz" | "/readyz") => Need::Nothing,
        (&Method::GET | &Method::HEAD, _) | (_, "/mcp" | "/mcp/") => Need::Read,
        (_, "/news") => Need::Read,
        (&Method::DELETE, path) if path.starts_with("/news/") => Need::Read,
        _ => Need::Publish,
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
    let mut response = match site.access.check(request.head(), need(&request)) {
        Err(refusal) => request.into_response(refusal.error_response()),
        Ok(_) if request.method() == Method::OPTIONS => request.into_response(HttpResponse::NoContent()),
        Ok(_) if !is_probe && !site.connections.has_room() => {
            request.into_response(Refusal::unavailable(site.connections.refusal()).error_response())
        }
        Ok(principal) => {
            request.extensions_mut().insert(principal);
            next.call(request).await?
        }
    };
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers
            .insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, PUT, POST, DELETE"));
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("mcp-session-id"));
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
        asked_headers.map(|asked| headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, asked));
    }
    Ok(response.map_body(|_, body| Metered::new(body, site.sessions.reply_budget.charge(), call)))
}
