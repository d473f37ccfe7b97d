//! What a request says in its path and its query.

use std::sync::Arc;

use actix_web::{FromRequest, HttpRequest, dev::RequestHead};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, de::DeserializeOwned};

use super::error::HttpError;

/// A route's query parameters. Give the type `deny_unknown_fields`, or a misspelt parameter would
/// change nothing in silence.
pub struct Query<T>(pub T);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParameters {}

impl<T: DeserializeOwned> FromRequest for Query<T> {
    type Error = HttpError;
    type Future = std::future::Ready<Result<Self, HttpError>>;

    fn from_request(request: &HttpRequest, _: &mut actix_web::dev::Payload) -> Self::Future {
        std::future::ready(parse_query(request.head()).map(Self))
    }
}

/// Every route also takes the token as `tkn`, which is left out here.
pub fn parse_query<T: DeserializeOwned>(head: &RequestHead) -> Result<T, HttpError> {
    let pairs = head.uri.query().unwrap_or_default().split('&');
    let query = pairs.filter(|pair| pair.split('=').next() != Some("tkn")).collect::<Vec<_>>().join("&");
    serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(query.as_bytes())).map_err(
        |error| {
            let cause = error.inner().to_string().replace('`', "\"");
            HttpError::bad_request(match cause.strip_prefix("unknown field") {
                Some(rest) => {
                    format!("unknown query parameter{}", rest.replace("no fields", "none but \"tkn\""))
                }
                None => format!("the query parameter {} cannot be used: {cause}", error.path()),
            })
        },
    )
}

/// From the raw path, because the router leaves some escapes in place and resolves others.
pub fn name_in_path(request: &HttpRequest) -> Result<Arc<str>, HttpError> {
    let encoded = request.uri().path().splitn(3, '/').nth(2).unwrap_or_default();
    match percent_decode_str(encoded).decode_utf8() {
        Ok(name) => Ok(name.into()),
        Err(_) => Err(HttpError::bad_request("the name is not UTF-8")),
    }
}

/// The first of a journal cursor's names that has a value.
pub fn first_cursor<const N: usize>(cursors: [Option<String>; N]) -> Option<String> {
    cursors.into_iter().flatten().find(|cursor| !cursor.is_empty())
}
