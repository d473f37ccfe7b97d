//! The headers of conditional requests.

use actix_web::{HttpRequest, http::header};

use crate::conditions::Conditions;

/// With quotes or, as `resourceResolve` gives them, without.
pub fn etags(request: &HttpRequest, name: header::HeaderName) -> Option<Vec<String>> {
    let lists = request.headers().get_all(&name).map(|list| list.to_str().unwrap_or_default());
    let tags = lists
        .flat_map(|list| list.split(','))
        .map(|tag| tag.trim().trim_start_matches("W/").trim_matches('"').into());
    request.headers().contains_key(&name).then(|| tags.collect())
}

pub fn conditions(request: &HttpRequest) -> Conditions {
    Conditions {
        if_match: etags(request, header::IF_MATCH),
        if_none_match: etags(request, header::IF_NONE_MATCH).unwrap_or_default(),
    }
}

pub fn etag_header(etag: impl ToString) -> header::ETag {
    header::ETag(header::EntityTag::new_strong(etag.to_string()))
}
