//! `/status` and `/explain`.

use std::{ffi::OsString, fmt::Display, os::unix::ffi::OsStringExt};

use actix_web::{HttpRequest, HttpResponse, http::StatusCode, web::Data};
use percent_encoding::percent_decode_str;
use serde::Serialize;

use super::{
    Refusal, Site,
    query::{check_query, query_value},
};
use crate::inspect::{self, Limit};

fn answer(request: &HttpRequest, body: impl Serialize + Display) -> Result<HttpResponse, Refusal> {
    let mut response = HttpResponse::Ok();
    response.insert_header(("cache-control", "no-store"));
    match query_value(request.head(), "format").as_deref() {
        None | Some("json") => Ok(response.json(body)),
        Some("text") => Ok(response.content_type("text/plain; charset=utf-8").body(body.to_string())),
        Some(_) => Err(Refusal::bad_request("format must be json or text")),
    }
}

pub async fn status(site: Data<Site>, request: HttpRequest) -> Result<HttpResponse, Refusal> {
    check_query(request.head(), &["format"])?;
    let (metrics, (unsent, most_unsent)) =
        (site.services().supervisor.metrics(), site.sessions.reply_budget.usage());
    let limits = vec![
        Limit::new(
            "sessions (--max-sessions)",
            metrics.sessions.get().try_into().unwrap_or(0),
            site.max_sessions,
        ),
        #[cfg(feature = "mcp")]
        Limit::new(
            "MCP sessions (--max-sessions)",
            metrics.mcp_sessions.get().try_into().unwrap_or(0),
            site.max_sessions,
        ),
        Limit::new("sessions and calls together", site.connections.in_use(), site.connections.limit),
        Limit::new("unsent bytes (--max-unsent)", unsent, most_unsent),
    ];
    answer(&request, inspect::status(site.services(), &site.publisher, &site.apps, limits).await)
}

pub async fn explain(site: Data<Site>, request: HttpRequest) -> Result<HttpResponse, Refusal> {
    check_query(request.head(), &["path", "format"])?;
    // As bytes, since a file's name need not be UTF-8.
    let encoded = request.query_string().split('&').find_map(|pair| pair.strip_prefix("path="));
    let encoded = encoded.ok_or_else(|| Refusal::bad_request("name the file with ?path="))?.replace('+', " ");
    let path = OsString::from_vec(percent_decode_str(&encoded).collect());
    let explanation = site.unless_stopping(inspect::explain(site.services(), path.into())).await?;
    answer(&request, explanation.map_err(|cause| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, cause))?)
}
