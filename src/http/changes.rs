//! `/changes`: the journal over HTTP.

use actix_web::{HttpResponse, web::Data};

use super::{
    HttpError, HttpState,
    query::{Query, first_cursor},
};
use crate::{
    access::Principal,
    journal::{ChangesRequest, JournalError},
};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ChangesQuery {
    /// The cursor of an earlier page. Without it, the page only has a cursor for now.
    since: Option<String>,
    /// Another name for `since`.
    cursor: Option<String>,
    /// How long to wait for a first change, up to 60,000.
    #[schemars(range(max = 60_000))]
    wait_ms: Option<u64>,
    /// The most changes and names in a page. The default is 1,000.
    #[schemars(range(min = 1))]
    limit: Option<u64>,
    /// Gives only what matches these globs, and no resources.
    #[serde(default)]
    include: Vec<String>,
    /// Leaves out what matches these globs.
    #[serde(default)]
    exclude: Vec<String>,
}

pub async fn get(
    state: Data<HttpState>,
    principal: Principal,
    Query(query): Query<ChangesQuery>,
) -> Result<HttpResponse, HttpError> {
    let asked = ChangesRequest {
        since: first_cursor([query.since, query.cursor]),
        wait_ms: query.wait_ms,
        limit: query.limit,
        include: query.include,
        exclude: query.exclude,
        ..ChangesRequest::now()
    };
    let page = state.unless_stopping(state.core.journal.changes(&principal, asked)).await??;
    Ok(HttpResponse::Ok().insert_header(("cache-control", "no-store")).json(page))
}

impl From<JournalError> for HttpError {
    fn from(error: JournalError) -> Self {
        if matches!(error, JournalError::Watch(_)) {
            Self::unavailable(error)
        } else {
            Self::bad_request(error)
        }
    }
}
