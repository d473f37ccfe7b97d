//! Reading one JSON-RPC 2.0 message.

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    failure::{ActionError, code},
    json::nests_deeper_than,
    limits::{JSON_NESTING, NAME_BYTES},
};

/// A value lies two levels down: in the params, in the message.
const FRAME_NESTING: usize = JSON_NESTING + 2;

/// A request's id, as the peer wrote it. A notification has none, and gets no reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Id(Option<Box<str>>);

impl Id {
    fn null() -> Self {
        Self(Some("null".into()))
    }

    pub fn text(&self) -> Option<&str> {
        self.0.as_deref()
    }

    pub fn is_notification(&self) -> bool {
        self.0.is_none()
    }
}

pub enum Message<'a> {
    Call { id: Id, method: String, params: Params<'a> },
    Answer(Answer<'a>),
}

/// The peer's answer to a request of the server's, all of which have whole numbers as ids.
pub struct Answer<'a> {
    pub id: Option<u64>,
    pub outcome: Result<Params<'a>, ActionError>,
}

impl<'a> Answer<'a> {
    pub fn parse<T: Deserialize<'a>>(&self) -> Result<T, ActionError> {
        self.outcome.clone()?.parse()
    }
}

/// Params, or a result, not yet parsed.
#[derive(Clone, Copy)]
pub struct Params<'a>(Option<&'a RawValue>);

impl<'a> Params<'a> {
    /// The error names the field.
    pub fn parse<T: Deserialize<'a>>(self) -> Result<T, ActionError> {
        let text = self.0.map(RawValue::get).filter(|&text| text != "null").unwrap_or("{}");
        if !text.starts_with('{') {
            return Err(ActionError::invalid_params("params must be an object"));
        }
        // Tracking the path costs allocations, so it is done only for the error.
        serde_json::from_str(text).or_else(|_| {
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
                .map_err(ActionError::invalid_params)
        })
    }
}

/// Refuses an id or a name that a client chose and the server would keep, if it is too long.
pub fn check_length(field: &str, text: &str) -> Result<(), ActionError> {
    if text.len() > NAME_BYTES {
        return Err(ActionError::invalid_params(format!("{field} is over the limit of {NAME_BYTES} bytes")));
    }
    Ok(())
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

pub fn parse(frame: &[u8]) -> Result<Message<'_>, (Id, ActionError)> {
    let unparsable = |cause: &dyn std::fmt::Display| {
        (Id::null(), ActionError::coded(code::PARSE_ERROR, format!("Parse error: {cause}")))
    };
    let invalid = |id, cause: &str| {
        (id, ActionError::coded(code::INVALID_REQUEST, format!("Invalid request: {cause}")))
    };
    let text = str::from_utf8(frame).map_err(|error| unparsable(&error))?;
    let envelope = serde_json::from_str::<Envelope>(text).ok().filter(|_| text.trim_start().starts_with('{'));
    let Some(Envelope { jsonrpc, id, method, params, result, error }) = envelope else {
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| unparsable(&error))?;
        return Err(invalid(Id::null(), "a frame holds one JSON-RPC object; batches are not served"));
    };
    let id = id.map(RawValue::get);
    if id.is_some_and(|id| {
        !id.starts_with(|first: char| first == '"' || first == '-' || first.is_ascii_digit())
    }) && method.is_some()
    {
        return Err(invalid(Id::null(), "id must be a number or a string"));
    }
    let reply_to = || {
        id.filter(|id| !id.starts_with(['{', '[', 't', 'f'])).map_or_else(Id::null, |id| Id(Some(id.into())))
    };
    if nests_deeper_than(frame, FRAME_NESTING) {
        return Err(invalid(reply_to(), &format!("nested deeper than the limit of {JSON_NESTING} levels")));
    }
    if jsonrpc.map(RawValue::get) != Some("\"2.0\"") {
        return Err(invalid(reply_to(), "\"jsonrpc\" must be \"2.0\""));
    }
    let outcome = match (method.map(|method| serde_json::from_str(method.get())), error) {
        (Some(Ok(method)), _) => {
            return Ok(Message::Call { id: Id(id.map(Into::into)), method, params: Params(params) });
        }
        (None, Some(error)) => {
            Err(serde_json::from_str(error.get()).unwrap_or_else(|_| ActionError::coded(0, error.get())))
        }
        (None, None) if result.is_some() => Ok(Params(result)),
        _ => return Err(invalid(reply_to(), "method must be a string")),
    };
    Ok(Message::Answer(Answer { id: id.and_then(|id| id.parse().ok()), outcome }))
}
