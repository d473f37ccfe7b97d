//! A tool's arguments: kept as text until a tool wants them, and then read as models write them.

use std::{fmt::Display, str::FromStr};

use rmcp::model::JsonObject;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Value, value::RawValue};

use crate::common::{
    failure::ActionError,
    json::{Json, count_marks},
    limits::KIB,
};

/// `rmcp` copies a message several times as a tree, at a hundred times the size of its text.
const WRAP_FROM_BYTES: usize = 64 * KIB;
const MAX_OTHER_VALUES: usize = 20_000;
const WRAPPER: &str = "tidings/json";

/// Hides large arguments from `rmcp` in one string, and refuses a message that is large otherwise.
pub fn bound_message(mut message: Vec<u8>) -> Result<Vec<u8>, String> {
    #[derive(Deserialize)]
    struct Call<'a> {
        #[serde(borrow)]
        params: Params<'a>,
    }
    #[derive(Deserialize)]
    struct Params<'a> {
        #[serde(borrow)]
        arguments: &'a RawValue,
    }
    if message.len() < WRAP_FROM_BYTES {
        return Ok(message);
    }
    let arguments = serde_json::from_slice(&message).ok().map(|Call { params }| params.arguments.get());
    if let Some(arguments) = arguments.filter(|arguments| arguments.starts_with('{')) {
        let start = arguments.as_ptr().addr() - message.as_ptr().addr();
        let place = start..start + arguments.len();
        let wrapped = format!(r#"{{"{WRAPPER}":{}}}"#, Json::of_message(arguments).text());
        message.splice(place, wrapped.into_bytes());
    }
    if count_marks(&message, b",[{") > MAX_OTHER_VALUES {
        Err(format!("over the limit of {MAX_OTHER_VALUES} JSON values beside a tool's arguments"))
    } else {
        Ok(message)
    }
}

/// A tool's arguments are an object, so any other input of an action is its one member.
#[derive(Deserialize)]
pub struct Wrapped<'a> {
    #[serde(borrow)]
    pub input: &'a RawValue,
}

pub struct Arguments(pub Box<RawValue>);

impl Arguments {
    pub fn new(arguments: Option<JsonObject>) -> Result<Self, ActionError> {
        let mut arguments = arguments.unwrap_or_default();
        let text = match arguments.remove(WRAPPER) {
            Some(Value::String(text)) => RawValue::from_string(text),
            _ => serde_json::value::to_raw_value(&arguments),
        };
        text.map(Self).map_err(ActionError::invalid_params)
    }

    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ActionError> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(self.0.get()))
            .map_err(ActionError::invalid_params)
    }
}

/// A number or a flag, which may also come in quotes, as `100.0`, or as `""` for none.
pub fn loose<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<Option<T>, D::Error> {
    let text = <&RawValue>::deserialize(from)?.get().trim_matches('"').trim();
    let whole = text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    match whole.map_or(text, |(whole, _)| whole) {
        "" | "null" => Ok(None),
        text => text
            .parse()
            .map(Some)
            .map_err(|cause| D::Error::custom(format!("{text:.40} cannot be used: {cause}"))),
    }
}

/// A list of texts, which may also come as its one item, or as JSON in a string.
pub fn loose_list<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    let written = <&RawValue>::deserialize(from)?.get();
    match serde_json::from_str::<String>(written) {
        Ok(one) if one.is_empty() => Ok(None),
        Ok(one) => Ok(Some(serde_json::from_str(&one).unwrap_or_else(|_| vec![one]))),
        Err(_) => serde_json::from_str(written).map_err(|_| D::Error::custom("it must be a list of strings")),
    }
}
