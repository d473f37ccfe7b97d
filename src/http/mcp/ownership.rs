//! A session's id, as its client gets it, holds a mark that fits only its owner.

use std::hash::{BuildHasher, RandomState};

use actix_web::{
    HttpMessage,
    dev::{ServiceRequest, ServiceResponse},
    http::header::{HeaderName, HeaderValue},
};

use crate::{
    access::{Owner, Principal},
    protocol::mcp::SESSION_HEADER,
};

const NAME: HeaderName = HeaderName::from_static(SESSION_HEADER);

/// A keyed hash, so that nothing has to be kept for each session.
#[derive(Clone, Default)]
pub struct Marks(RandomState);

pub fn owner_of(request: &ServiceRequest) -> Owner {
    request.extensions().get::<Principal>().map_or(Owner::Nobody, Principal::owner)
}

impl Marks {
    fn mark(&self, id: &str, owner: &Owner) -> String {
        format!(".{:016x}", self.0.hash_one((id, owner)))
    }

    /// Another's session becomes one that does not exist.
    pub fn remove(&self, request: &mut ServiceRequest, owner: &Owner) {
        let Some(marked) = request.headers().get(NAME).map(|id| id.to_str().unwrap_or_default()) else {
            return;
        };
        let id = marked
            .rfind('.')
            .map(|dot| marked.split_at(dot))
            .filter(|(id, mark)| *mark == self.mark(id, owner));
        let id = id
            .and_then(|(id, _)| HeaderValue::from_str(id).ok())
            .unwrap_or(HeaderValue::from_static("unknown"));
        request.headers_mut().insert(NAME, id);
    }

    pub fn add(&self, response: &mut ServiceResponse, owner: &Owner) {
        let id = response.headers().get(NAME).and_then(|id| id.to_str().ok());
        if let Some(marked) =
            id.and_then(|id| HeaderValue::try_from(format!("{id}{}", self.mark(id, owner))).ok())
        {
            response.headers_mut().insert(NAME, marked);
        }
    }
}
