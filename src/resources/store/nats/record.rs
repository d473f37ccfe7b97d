//! What is written in the bucket, and under which keys.

use std::sync::Arc;

use async_nats::jetstream::kv::{Entry, Operation};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    common::{failure::BoxError, json::Json, report::Timestamp},
    resources::{
        Revision,
        messages::{Event, Record, Terms},
        store::decision::Stored,
    },
};

const FORMAT: u64 = 1;
/// No name's key has a dot, so every release passes over the keys that have one.
pub const EPOCH_KEY: &str = "tidings.epoch";

/// One of 256 keys, so that they do not pile up as replicas come and go. Two replicas that share a key
/// sometimes need a second barrier.
pub fn random_barrier_key() -> String {
    format!("tidings.barrier.{}", uuid::Uuid::new_v4().as_bytes()[0])
}

#[derive(Deserialize)]
struct Versioned {
    format: u64,
}

#[derive(Serialize, Deserialize)]
struct EpochPayload {
    format: u64,
    epoch: Revision,
}

#[derive(Serialize, Deserialize)]
struct ValuePayload<V> {
    format: u64,
    description: Arc<str>,
    /// The sequence of the message that created the resource. Absent in that message itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    place: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    holder: Option<Arc<str>>,
    value: V,
}

/// What a replica remembers of a key's last message. The default is a key that has never had one.
#[derive(Clone, Default)]
pub struct Known {
    pub sequence: u64,
    pub state: KeyState,
}

#[derive(Clone, Default)]
pub enum KeyState {
    #[default]
    Absent,
    Present(Stored),
    /// Why this version cannot read it.
    Unreadable(String),
}

/// Names are not legal keys, even percent-encoded.
pub fn key(name: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(name)
}

/// `None` for a key that is no resource's.
pub fn name_of(key: &str) -> Option<Arc<str>> {
    Some(String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(key).ok()?).ok()?.into())
}

pub fn encode(description: Arc<str>, place: Option<u64>, terms: Terms, value: &Json) -> Bytes {
    let Terms { expires, holder, .. } = terms;
    Json::of_message(&ValuePayload { format: FORMAT, description, place, expires, holder, value })
        .bytes()
        .clone()
}

/// Also gives what the registry has to hear of the entry.
pub fn decode(name: &Arc<str>, entry: &Entry, epoch: Revision) -> (Known, Option<Event>) {
    let sequence = entry.revision;
    if entry.operation != Operation::Put {
        return (Known { sequence, state: KeyState::Absent }, Some(Event::Removed(name.clone())));
    }
    match read_record(name, entry, epoch) {
        Ok(record) => {
            (Known { sequence, state: KeyState::Present(Stored::of(&record)) }, Some(Event::Stored(record)))
        }
        Err(cause) => (Known { sequence, state: KeyState::Unreadable(cause.to_string()) }, None),
    }
}

fn read_record(name: &Arc<str>, entry: &Entry, epoch: Revision) -> Result<Record, BoxError> {
    check_format(&entry.value)?;
    let payload: ValuePayload<&RawValue> = serde_json::from_slice(&entry.value)?;
    Ok(Record {
        name: name.clone(),
        description: payload.description,
        place: payload.place.unwrap_or(entry.revision),
        revision: epoch.plus(entry.revision),
        values: vec![Json::of(payload.value)?],
        terms: Terms { expires: payload.expires, holder: payload.holder, note: None },
    })
}

pub fn encode_epoch(epoch: Revision) -> Bytes {
    Json::of_message(&EpochPayload { format: FORMAT, epoch }).bytes().clone()
}

pub fn decode_epoch(payload: &[u8]) -> Result<Revision, BoxError> {
    let read = || -> Result<EpochPayload, BoxError> {
        check_format(payload)?;
        Ok(serde_json::from_slice(payload)?)
    };
    Ok(read().map_err(|cause| format!("its key {EPOCH_KEY} cannot be read: {cause}"))?.epoch)
}

fn check_format(payload: &[u8]) -> Result<(), BoxError> {
    let Versioned { format } = serde_json::from_slice(payload)?;
    if format != FORMAT {
        return Err(format!("it has format {format}, and this version reads format {FORMAT}").into());
    }
    Ok(())
}
