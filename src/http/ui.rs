//! `/ui`: the inspector's files, and its way in.

use actix_web::{
    HttpRequest, HttpResponse,
    body::MessageBody,
    http::{StatusCode, header},
    web::{Data, Path},
};

use super::{
    HttpError, HttpState,
    query::{NoParameters, Query},
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../inspect/ui/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files!(
    "style.css",
    "icon.svg",
    "main.js",
    "server.js",
    "dom.js",
    "json.js",
    "changes.js",
    "resources.js",
    "agents.js",
    "history.js",
    "diffs.js",
    "results.js",
    "commands.js",
    "filter.js",
    "status.js"
);

fn respond(name: &str, content: impl MessageBody + 'static) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(format!("{}; charset=utf-8", mime_guess::from_path(name).first_or_text_plain()))
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::REFERRER_POLICY, "no-referrer"))
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .body(content)
}

/// A page that is refused cannot ask what kind of server this is, and needs that to advise a command.
pub async fn page(state: Data<HttpState>, _: Query<NoParameters>) -> HttpResponse {
    let body = if state.is_of_project() { "<body data-of-project>" } else { "<body>" };
    respond("index.html", include_str!("../inspect/ui/index.html").replace("<body>", body))
}

pub async fn file(name: Path<String>, _: Query<NoParameters>) -> Result<HttpResponse, HttpError> {
    // Relative, as all of the page's addresses are, so that it works below a proxy's prefix.
    if name.is_empty() {
        return Ok(HttpResponse::PermanentRedirect().insert_header((header::LOCATION, "../ui")).finish());
    }
    let found = FILES.iter().find(|(known, _)| *known == *name);
    found
        .map(|(name, content)| respond(name, *content))
        .ok_or_else(|| HttpError::new(StatusCode::NOT_FOUND, "no such route"))
}

pub async fn new_ticket(state: Data<HttpState>, _: Query<NoParameters>) -> String {
    state.passes.new_ticket()
}

/// The ticket comes as a token would, so that a stranger can send no body.
pub async fn redeem(
    state: Data<HttpState>,
    _: Query<NoParameters>,
    request: HttpRequest,
) -> Result<String, HttpError> {
    let ticket = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let spent =
        || HttpError::new(StatusCode::UNAUTHORIZED, "this link has been used, or is over five minutes old");
    ticket.and_then(|ticket| state.passes.redeem(ticket)).ok_or_else(spent)
}
