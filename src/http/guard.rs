//! What every request passes before its route, and every response after it.

use std::{sync::Arc, time::Instant};

use actix_web::{
    HttpMessage, HttpResponse, ResponseError,
    body::BoxBody,
    dev::{ServiceRequest, ServiceResponse},
    http::{
        Method,
        header::{self, HeaderMap, HeaderValue},
    },
    middleware::Next,
    web::Data,
};
use futures_util::FutureExt;

use super::{
    HttpError, HttpState,
    access::Need,
    body::{Lapse, Metered},
    connections::Connection,
};
use crate::access::{Caller, Held, Principal, TokenError};

/// A request that may go on to its route.
struct AdmittedRequest {
    principal: Principal,
    /// `None` if the caller's token cannot end.
    lapse: Option<Lapse>,
    share: Held,
}

/// In the router's view of the path, in which `/%6detrics` is `/metrics` too.
fn first_segment(request: &ServiceRequest) -> &str {
    request.match_info().as_str().split('/').nth(1).unwrap_or_default()
}

/// The inspector's pass reads what the page shows, and no file.
fn admit(state: &HttpState, request: &ServiceRequest, is_probe: bool) -> Result<AdmittedRequest, HttpError> {
    let is_shown = request.method() == Method::GET
        && matches!(first_segment(request), "status" | "explain" | "history" | "events" | "resources");
    let pass = request.headers().get(header::AUTHORIZATION).filter(|_| is_shown);
    let (principal, lapse) = match pass.and_then(|pass| state.passes.time_left(pass.as_bytes())) {
        Some(time_left) => {
            state.access.check_origin(request.head())?;
            (Principal::Agent, Some(tokio::time::sleep(time_left).map(|()| TokenError::Expired).boxed()))
        }
        None => {
            let connection = request.conn_data::<Arc<Connection>>().ok_or_else(HttpError::shutting_down)?;
            let Caller { principal, credential } =
                state.access.check(request.head(), connection, need(request))?;
            (principal, credential.map(|credential| credential.lapse().boxed()))
        }
    };
    if !is_probe && !state.connections.has_room() {
        return Err(HttpError::unavailable(state.connections.refusal()));
    }
    let share = state.core.shares.connections.take(principal.subject(), 1)?;
    Ok(AdmittedRequest { principal, lapse, share })
}

/// Whatever is not known to be harmless needs the publisher's token.
fn need(request: &ServiceRequest) -> Need {
    match (request.method(), first_segment(request)) {
        (&Method::POST, "ui") if request.match_info().as_str() != "/ui/passes" => Need::WholeView,
        (&Method::OPTIONS, _) | (_, "healthz" | "readyz" | "openapi.json" | "ui") => Need::Nothing,
        (_, "mcp" | "news" | "files") => Need::Admission,
        (&Method::GET | &Method::HEAD, "" | "apps" | "changes" | "events" | "resources" | "results") => {
            Need::Admission
        }
        (&Method::GET | &Method::HEAD, "metrics") => Need::Metrics,
        (&Method::GET | &Method::HEAD, _) => Need::WholeView,
        (_, "resources" | "runs") => Need::Publish,
        _ => Need::PublishersToken,
    }
}

pub async fn guard(
    state: Data<HttpState>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse<Metered>> {
    let began = Instant::now();
    let is_admitted_origin = |_: &HeaderValue| state.access.check_origin(request.head()).is_ok();
    let origin = request.headers().get(header::ORIGIN).cloned().filter(is_admitted_origin);
    let asked_headers = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let call = request.conn_data::<Arc<Connection>>().map(Connection::begin_call);
    let is_probe = matches!(request.path(), "/healthz" | "/readyz" | "/metrics");
    let (mut response, lapse, share) = match admit(&state, &request, is_probe) {
        Err(refusal) => (request.into_response(refusal.error_response()), None, Held::default()),
        Ok(_) if request.method() == Method::OPTIONS => {
            (request.into_response(HttpResponse::NoContent()), None, Held::default())
        }
        Ok(AdmittedRequest { principal, mut lapse, share }) => {
            request.extensions_mut().insert(principal);
            let response = match &mut lapse {
                None => next.call(request).await?,
                Some(lapse) => tokio::select! {
                    biased;
                    response = next.call(request) => response?,
                    cause = lapse => return Err(HttpError::refused_token(&cause).into()),
                },
            };
            (response, lapse, share)
        }
    };
    if !is_probe {
        // The query is left out, because it may hold a token.
        let request = response.request();
        let status = response.status().as_u16();
        tracing::debug!(method = %request.method(), path = request.path(), status, "HTTP request");
        let metrics = state.core.supervisor.metrics();
        metrics.requests.inc();
        metrics.refusals.inc_by(u64::from(status >= 400));
        metrics.request_seconds.observe(began.elapsed().as_secs_f64());
    }
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let Some(origin) = origin {
        allow_origin(headers, origin, asked_headers);
    }
    let is_endless =
        headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == super::events::CONTENT_TYPE);
    let charge = state.sessions.reply_budget.charge();
    Ok(response.map_body(|_, body| Metered::new(body, charge, call, share).until(lapse, is_endless)))
}

fn allow_origin(headers: &mut HeaderMap, origin: HeaderValue, asked_headers: Option<HeaderValue>) {
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, PUT, POST, DELETE"));
    headers.insert(
        header::ACCESS_CONTROL_EXPOSE_HEADERS,
        HeaderValue::from_static(
            "mcp-session-id, etag, tidings-cursor, tidings-revision, content-range, accept-ranges",
        ),
    );
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
    if let Some(asked) = asked_headers {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, asked);
    }
}
