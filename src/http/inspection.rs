//! `/status` and `/explain`.

use std::{ffi::OsString, fmt::Display, os::unix::ffi::OsStringExt};

use actix_web::{HttpRequest, HttpResponse, http::StatusCode, web::Data};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::{error::HttpError, query::Query, state::HttpState};
use crate::inspect::{self, Limit};

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Text,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusQuery {
    #[serde(default)]
    format: Format,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExplainQuery {
    /// The file or folder.
    // It is read from the raw query, since a file's name need not be UTF-8.
    #[serde(rename = "path")]
    #[schemars(required)]
    _path: Option<String>,
    #[serde(default)]
    format: Format,
}

fn answer(format: Format, body: impl Serialize + Display) -> HttpResponse {
    let mut response = HttpResponse::Ok();
    response.insert_header(("cache-control", "no-store"));
    match format {
        Format::Json => response.json(body),
        Format::Text => response.content_type("text/plain; charset=utf-8").body(body.to_string()),
    }
}

pub async fn status(state: Data<HttpState>, Query(query): Query<StatusQuery>) -> HttpResponse {
    let (unsent, max_unsent) = state.sessions.reply_budget.usage();
    let limits = vec![
        Limit::new("sessions (--max-sessions)", state.connections.sessions.in_use(), state.max_sessions),
        #[cfg(feature = "mcp")]
        Limit::new("MCP sessions (--max-sessions)", state.mcp.open_sessions(), state.max_sessions),
        Limit::new("sessions and calls together", state.connections.in_use(), state.connections.limit),
        Limit::new("unsent bytes (--max-unsent)", unsent, max_unsent),
    ];
    answer(query.format, inspect::status(&state.core, &state.apps, limits).await)
}

pub async fn explain(
    state: Data<HttpState>,
    Query(query): Query<ExplainQuery>,
    request: HttpRequest,
) -> Result<HttpResponse, HttpError> {
    let encoded = request.query_string().split('&').find_map(|pair| pair.strip_prefix("path="));
    let encoded =
        encoded.ok_or_else(|| HttpError::bad_request("name the file with ?path="))?.replace('+', " ");
    let path = OsString::from_vec(percent_decode_str(&encoded).collect());
    let explanation = state.unless_stopping(inspect::explain(&state.core, path.into())).await?;
    let explanation =
        explanation.map_err(|cause| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, cause))?;
    Ok(answer(query.format, explanation))
}

#[cfg(feature = "news")]
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PathsQuery {
    /// An absolute path; up to 100 times.
    #[serde(default)]
    #[schemars(length(max = 100))]
    path: Vec<std::path::PathBuf>,
}

/// The inspector asks this of the rows that it shows.
#[cfg(feature = "news")]
pub async fn explain_news(
    state: Data<HttpState>,
    Query(PathsQuery { path }): Query<PathsQuery>,
) -> Result<HttpResponse, HttpError> {
    if path.len() > 100 {
        return Err(HttpError::bad_request("over the limit of 100 paths"));
    }
    Ok(HttpResponse::Ok().json(state.unless_stopping(inspect::why_not_news(&state.core, path)).await?))
}
