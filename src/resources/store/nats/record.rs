//! How a resource is written in the bucket.

use std::sync::Arc;

use async_nats::jetstream::kv::{Entry, Operation};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    json::Json,
    report::Timestamp,
    resources::messages::{Record, Terms},
};

const FORMAT: u64 = 1;

#[derive(Deserialize)]
struct Versioned {
    format: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    format: u64,
    description: Arc<str>,
    /// The revision that created the resource. Absent in that revision itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    place: Option<u64>,
    /// Release 0.2 passes over these two, so replicas of both releases can share a bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    holder: Option<Arc<str>>,
    #[serde(borrow)]
    value: &'a RawValue,
}

pub struct Revision {
    pub name: Arc<str>,
    pub number: u64,
    pub content: Content,
}

pub enum Content {
    Record(Record),
    Deleted,
    /// Why this version cannot read it.
    Unreadable(String),
}

/// Names are not legal keys, even percent-encoded.
pub fn key(name: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(name)
}

pub fn encode(
    description: Arc<str>,
    place: Option<u64>,
    terms: Terms,
    value: &Json,
) -> serde_json::Result<Bytes> {
    let Terms { expires, holder, .. } = terms;
    let stored = Stored {
        format: FORMAT,
        description,
        place,
        expires,
        holder,
        value: serde_json::from_slice(value.bytes())?,
    };
    Ok(serde_json::to_vec(&stored)?.into())
}

/// `None` for a key that is not one of ours.
pub fn decode(entry: &Entry) -> Option<Revision> {
    let name: Arc<str> = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(&entry.key).ok()?).ok()?.into();
    let read = || -> Result<Record, crate::failure::BoxError> {
        let Versioned { format } = serde_json::from_slice(&entry.value)?;
        if format != FORMAT {
            return Err(format!("it has format {format}, and this version reads format {FORMAT}").into());
        }
        let Stored { description, place, expires, holder, value, .. } = serde_json::from_slice(&entry.value)?;
        let place = place.unwrap_or(entry.revision);
        let values = vec![Json::of(value)?];
        Ok(Record {
            name: name.clone(),
            description,
            place,
            values,
            terms: Terms { expires, holder, note: None },
        })
    };
    let content = match entry.operation {
        Operation::Put => read().map_or_else(|cause| Content::Unreadable(cause.to_string()), Content::Record),
        _ => Content::Deleted,
    };
    Some(Revision { name, number: entry.revision, content })
}
