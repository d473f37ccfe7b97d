//! What a request says in its path and its query.

use std::{borrow::Cow, sync::Arc};

use actix_web::{HttpRequest, dev::RequestHead};
use percent_encoding::percent_decode_str;

use super::Refusal;

pub fn query_value<'a>(head: &'a RequestHead, name: &str) -> Option<Cow<'a, str>> {
    query_values(head, name).next()
}

pub fn query_values<'a>(head: &'a RequestHead, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
    let pairs = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    pairs.filter(move |(key, _)| key == name).map(|(_, value)| value)
}

/// From the raw path, because the router leaves some escapes in place and resolves others.
pub fn name_in_path(request: &HttpRequest) -> Result<Arc<str>, Refusal> {
    let encoded = request.uri().path().splitn(3, '/').nth(2).unwrap_or_default();
    let name = percent_decode_str(encoded)
        .decode_utf8()
        .map_err(|_| Refusal::bad_request("the name is not UTF-8"))?;
    Ok(name.into())
}

/// Refuses a parameter that the route does not know, which would otherwise change nothing in silence.
pub fn check_query(head: &RequestHead, known: &[&str]) -> Result<(), Refusal> {
    let mut pairs = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    pairs.find(|(name, _)| name != "tkn" && !known.contains(&&**name)).map_or(Ok(()), |(name, _)| {
        let known = [known, &["tkn"]].concat().join(", ");
        Err(Refusal::bad_request(format!("unknown query parameter {name:?}; this route knows {known}")))
    })
}

pub fn query_list(head: &RequestHead, name: &str) -> Vec<String> {
    query_values(head, name).map(Into::into).collect()
}

pub fn query_flag(head: &RequestHead, name: &str) -> Result<bool, Refusal> {
    query_value(head, name).map_or(Ok(false), |text| {
        text.parse().map_err(|_| Refusal::bad_request(format!("{name} must be true or false")))
    })
}

/// A journal cursor, under either of its names.
pub fn since(head: &RequestHead) -> Option<String> {
    ["since", "cursor"]
        .iter()
        .find_map(|name| query_value(head, name).filter(|text| !text.is_empty()))
        .map(Into::into)
}
