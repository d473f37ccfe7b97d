//! `/changes`: the journal over HTTP.

use actix_web::{HttpRequest, HttpResponse, web::Data};

use super::{
    Refusal, Site,
    query::{query_value, query_values},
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
    let since = ["since", "cursor"]
        .iter()
        .find_map(|name| query_value(request.head(), name).filter(|text| !text.is_empty()));
    let since = since.map(Into::into);
    let patterns = |name| query_values(request.head(), name).map(Into::into).collect();
    let changes = site.services().journal.changes(
        &principal,
        ChangesRequest {
            since,
            wait_ms: number("waitMs")?,
            limit: number("limit")?,
            include: patterns("include"),
            exclude: patterns("exclude"),
            most_bytes: None,
        },
    );
    match site.unless_stopping(changes).await? {
        Ok(page) => Ok(HttpResponse::Ok().insert_header(("cache-control", "no-store")).json(page)),
        Err(error @ JournalError::Watch(_)) => Err(Refusal::unavailable(error)),
        Err(error) => Err(Refusal::bad_request(error)),
    }
}
