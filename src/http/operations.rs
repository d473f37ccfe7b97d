//! Probes and metrics.

use actix_web::{HttpResponse, http::StatusCode, web::Data};

use super::{Refusal, Site};

pub async fn health() -> &'static str {
    "ok\n"
}

pub async fn readiness(site: Data<Site>) -> Result<&'static str, Refusal> {
    if site.sessions.stopping.is_cancelled() {
        return Err(Refusal::shutting_down());
    }
    if let Some(kind) = site.services().supervisor.failing() {
        return Err(Refusal::unavailable(format!("a {kind} actor keeps failing; see the log")));
    }
    if !site.publisher.is_available() {
        return Err(Refusal::unavailable("the store is unavailable; see the log"));
    }
    Ok("ready\n")
}

pub async fn metrics(site: Data<Site>) -> Result<HttpResponse, Refusal> {
    let text = site.services().supervisor.metrics().render();
    let text = text.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text))
}
