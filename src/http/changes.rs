//! `/changes`: the journal over HTTP.

use actix_web::{HttpRequest, HttpResponse, web::Data};

use super::{
    Refusal, Site,
    query::{query_list, query_value, since},
};
use crate::{
    access::Principal,
    sources::journal::{ChangesRequest, JournalError},
};

pub async fn get(
    site: Data<Site>,
    principal: Principal,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let number = |name: &str| {
        let not_a_number =
            |_| Refusal::bad_request(format!("{name} must be a whole number, and not a negative one"));
        query_value(request.head(), name).map(|text| text.parse().map_err(not_a_number)).transpose()
    };
    let asked = ChangesRequest {
        since: since(request.head()),
        wait_ms: number("waitMs")?,
        limit: number("limit")?,
        include: query_list(request.head(), "include"),
        exclude: query_list(request.head(), "exclude"),
        ..ChangesRequest::now()
    };
    let page = site.unless_stopping(site.services().journal.changes(&principal, asked)).await??;
    Ok(HttpResponse::Ok().insert_header(("cache-control", "no-store")).json(page))
}

impl From<JournalError> for Refusal {
    fn from(error: JournalError) -> Self {
        if matches!(error, JournalError::Watch(_)) {
            Self::unavailable(error)
        } else {
            Self::bad_request(error)
        }
    }
}
