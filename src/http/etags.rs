//! The headers of conditional requests.

use actix_web::{HttpRequest, http::header};

use crate::common::conditions::Conditions;

/// With quotes or, as `resourceResolve` gives them, without. Only `If-None-Match` lets a weak tag match.
pub fn etags(request: &HttpRequest, name: header::HeaderName) -> Option<Vec<String>> {
    let mut tags = Vec::new();
    for list in request.headers().get_all(&name) {
        for tag in list.to_str().unwrap_or_default().split(',').map(str::trim) {
            let tag = if name == header::IF_NONE_MATCH { tag.trim_start_matches("W/") } else { tag };
            tags.push(tag.trim_matches('"').into());
        }
    }
    request.headers().contains_key(&name).then_some(tags)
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
