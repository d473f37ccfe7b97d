//! Probes and metrics.

use actix_web::{HttpResponse, http::StatusCode, web::Data};

use super::{
    HttpError, HttpState,
    query::{NoParameters, Query},
};

pub async fn health(_: Query<NoParameters>) -> &'static str {
    "ok\n"
}

pub async fn readiness(state: Data<HttpState>, _: Query<NoParameters>) -> Result<&'static str, HttpError> {
    if state.sessions.stopping.is_cancelled() {
        return Err(HttpError::shutting_down());
    }
    if let Some(kind) = state.core.supervisor.failing() {
        return Err(HttpError::unavailable(format!("a {kind} actor keeps failing; see the log")));
    }
    if !state.core.publisher.is_available() {
        return Err(HttpError::unavailable("the store is unavailable; see the log"));
    }
    Ok("ready\n")
}

pub async fn metrics(state: Data<HttpState>, _: Query<NoParameters>) -> Result<HttpResponse, HttpError> {
    let text = state.core.supervisor.metrics().render();
    let text = text.map_err(|error| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text))
}
