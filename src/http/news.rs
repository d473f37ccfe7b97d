//! `/news`.

use actix_web::{
    HttpRequest, HttpResponse,
    http::StatusCode,
    web::{Data, Payload},
};
use serde::de::DeserializeOwned;

use super::{
    Refusal, Site, body,
    query::{check_query, name_in_path},
};
use crate::{access::Principal, json::decode_text, news::NewsError, roots::AccessError};

impl From<NewsError> for Refusal {
    fn from(error: NewsError) -> Self {
        match error {
            NewsError::Seen(_, AccessError::Outside | AccessError::Unreadable) => {
                Self::new(StatusCode::FORBIDDEN, error)
            }
            NewsError::Unavailable(_) => Self::unavailable(error),
            _ => Self::bad_request(error),
        }
    }
}

/// No body is an empty object.
pub async fn parse<T: DeserializeOwned>(
    site: &Site,
    request: &HttpRequest,
    payload: Payload,
) -> Result<T, Refusal> {
    check_query(request.head(), &[])?;
    let body = body::whole(payload, site.sessions.stall_timeout).await?;
    let text = decode_text(&body).ok_or_else(|| Refusal::bad_request("the body is not UTF-8"))?;
    let text = Some(text.trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
    let unusable =
        |cause: &dyn std::fmt::Display| Refusal::bad_request(format!("the body cannot be used: {cause}"));
    if !text.starts_with('{') {
        return Err(unusable(&"it must be a JSON object"));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let parsed = serde_path_to_error::deserialize(&mut json).map_err(|cause| unusable(&cause))?;
    json.end().map(|()| parsed).map_err(|cause| unusable(&cause))
}

pub async fn post(
    site: Data<Site>,
    principal: Principal,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Refusal> {
    let asking = site.services().news.ask(&principal, parse(&site, &request, payload).await?);
    let (news, receipt) = site.unless_stopping(asking).await??;
    // Had the connection closed, this handler would have been dropped by now.
    receipt.confirm();
    Ok(HttpResponse::Ok().insert_header(("cache-control", "no-store")).json(news))
}

pub async fn delete(
    site: Data<Site>,
    principal: Principal,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    check_query(request.head(), &[])?;
    let name = name_in_path(&request)?;
    match site.unless_stopping(site.services().news.forget(&principal, &name)).await?? {
        true => Ok(HttpResponse::NoContent().finish()),
        false => Err(Refusal::new(StatusCode::NOT_FOUND, format!("Reader not found: {name}"))),
    }
}
