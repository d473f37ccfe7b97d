//! JSON-RPC 2.0: reading and writing one message. Sessions, apps and the command all use it.

use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::common::{
    failure::{ActionError, code},
    json::nests_deeper_than,
    limits::JSON_NESTING,
};

/// A value lies two levels down: in the params, in the message.
const MAX_NESTING: usize = JSON_NESTING + 2;

/// A request's id, as the peer wrote it.
#[derive(Clone, Debug, Serialize)]
pub struct RequestId(Box<RawValue>);

impl RequestId {
    pub fn null() -> Self {
        Self(RawValue::NULL.to_owned())
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }
}

pub enum Message<'a> {
    /// A notification has no id, and gets no reply.
    Call {
        id: Option<RequestId>,
        method: String,
        params: Params<'a>,
    },
    Answer(Answer<'a>),
}

/// The peer's answer to a request of ours, all of which have whole numbers as ids.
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
#[derive(Clone, Copy, Default)]
pub struct Params<'a>(Option<&'a RawValue>);

impl<'a> Params<'a> {
    /// The error names the field. Absent params count as an empty object.
    pub fn parse<T: Deserialize<'a>>(self) -> Result<T, ActionError> {
        let text = match self.0.map(RawValue::get) {
            None | Some("null") => "{}",
            Some(text) => text,
        };
        if !text.starts_with('{') {
            return Err(ActionError::invalid_params("params must be an object"));
        }
        if let Ok(parsed) = serde_json::from_str(text) {
            return Ok(parsed);
        }
        // Tracking the path costs allocations, so it is done only for the error.
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
            .map_err(|cause| ActionError::invalid_params(format!("{:.1000}", cause.to_string())))
    }
}

/// A frame that is no JSON-RPC message, and the error to answer it with.
pub struct Malformed {
    pub id: RequestId,
    pub error: ActionError,
    pub resembles: Resemblance,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Resemblance {
    Nothing,
    /// It has no method, so it was meant as an answer.
    Answer,
    /// It has only an id, which is what JavaScript makes of an answer whose result is `undefined`.
    EmptyAnswer,
}

/// The members of a message, each still as text.
#[derive(Deserialize)]
struct Members<'a> {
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

fn invalid_request(cause: &str) -> ActionError {
    ActionError::coded(code::INVALID_REQUEST, format!("Invalid request: {cause}"))
}

fn is_number_or_string(id: &RawValue) -> bool {
    id.get().starts_with(|first: char| first == '"' || first == '-' || first.is_ascii_digit())
}

fn members(frame: &[u8]) -> Result<Members<'_>, ActionError> {
    let unparsable = |cause: &dyn std::fmt::Display| {
        ActionError::coded(code::PARSE_ERROR, format!("Parse error: {cause}"))
    };
    let text = str::from_utf8(frame).map_err(|cause| unparsable(&cause))?;
    // Serde would also fill a struct from an array.
    if text.trim_start().starts_with('{')
        && let Ok(members) = serde_json::from_str(text)
    {
        return Ok(members);
    }
    serde_json::from_str::<IgnoredAny>(text).map_err(|cause| unparsable(&cause))?;
    Err(invalid_request("a frame holds one JSON-RPC object; batches are not served"))
}

pub fn parse(frame: &[u8]) -> Result<Message<'_>, Malformed> {
    let Members { jsonrpc, id, method, params, result, error } = members(frame)
        .map_err(|error| Malformed { id: RequestId::null(), error, resembles: Resemblance::Nothing })?;
    let usable_id = id.filter(|id| is_number_or_string(id));
    let invalid = |cause: &str| Malformed {
        id: usable_id.map_or_else(RequestId::null, |id| RequestId(id.to_owned())),
        error: invalid_request(cause),
        resembles: match (method, result.or(error)) {
            (Some(_), _) => Resemblance::Nothing,
            (None, Some(_)) => Resemblance::Answer,
            (None, None) => Resemblance::EmptyAnswer,
        },
    };
    if method.is_some() && id.is_some() && usable_id.is_none() {
        return Err(invalid("id must be a number or a string"));
    }
    if nests_deeper_than(frame, MAX_NESTING) {
        return Err(invalid(&format!("nested deeper than the limit of {JSON_NESTING} levels")));
    }
    if jsonrpc.map(RawValue::get) != Some("\"2.0\"") {
        return Err(invalid("\"jsonrpc\" must be \"2.0\""));
    }
    if let Some(method) = method {
        let method = serde_json::from_str(method.get()).map_err(|_| invalid("method must be a string"))?;
        return Ok(Message::Call {
            id: id.map(|id| RequestId(id.to_owned())),
            method,
            params: Params(params),
        });
    }
    let outcome = match (error, result) {
        (Some(error), _) => match serde_json::from_str(error.get()) {
            Ok(error) => Err(error),
            Err(_) => {
                Err(ActionError::new(format!("The error is not one of JSON-RPC's: {:.200}", error.get())))
            }
        },
        (None, Some(_)) => Ok(Params(result)),
        (None, None) => return Err(invalid("method must be a string")),
    };
    Ok(Message::Answer(Answer { id: id.and_then(|id| id.get().parse().ok()), outcome }))
}

#[derive(Serialize)]
struct OutgoingCall<'a, T> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    method: &'a str,
    params: &'a T,
}

#[derive(Serialize)]
struct OutgoingAnswer<'a, T> {
    jsonrpc: &'static str,
    id: &'a RequestId,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a ActionError>,
}

fn to_text(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("wire types have string keys")
}

pub fn request(id: u64, method: &str, params: &impl Serialize) -> String {
    to_text(&OutgoingCall { jsonrpc: "2.0", id: Some(id), method, params })
}

pub fn notification(method: &str, params: &impl Serialize) -> String {
    to_text(&OutgoingCall { jsonrpc: "2.0", id: None, method, params })
}

pub fn result(id: &RequestId, result: &impl Serialize) -> String {
    to_text(&OutgoingAnswer { jsonrpc: "2.0", id, result: Some(result), error: None })
}

pub fn error(id: &RequestId, error: &ActionError) -> String {
    to_text(&OutgoingAnswer::<()> { jsonrpc: "2.0", id, result: None, error: Some(error) })
}

/// A notification up to its params, for those whose value is shared by many sessions.
pub fn notification_start(method: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":"#)
}

/// A reply up to its result, for those whose value may be too large to copy.
pub fn result_start(id: &RequestId) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{},"result":"#, id.text())
}
