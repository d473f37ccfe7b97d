//! A JSON value as text, serialised once and shared by everyone who is sent it.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use serde::{Serialize, de::IgnoredAny};

use crate::common::limits::JSON_NESTING;

/// Valid JSON without white space. Key order and the digits of numbers are as they were written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json(Bytes);

impl Serialize for Json {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let raw: &serde_json::value::RawValue =
            serde_json::from_slice(&self.0).map_err(serde::ser::Error::custom)?;
        raw.serialize(to)
    }
}

/// Some consecutive values of a shared list, without a copy of them.
#[derive(Clone)]
pub struct JsonSlice {
    all: Arc<[Json]>,
    range: Range<usize>,
}

impl JsonSlice {
    pub fn new(values: impl Into<Arc<[Json]>>) -> Self {
        let all = values.into();
        Self { range: 0..all.len(), all }
    }

    /// Takes the first `count` values off.
    pub fn split_to(&mut self, count: usize) -> Self {
        let start = self.range.start;
        self.advance(count);
        Self { all: self.all.clone(), range: start..self.range.start }
    }

    /// Drops the first `count` values.
    pub fn advance(&mut self, count: usize) {
        self.range.start = self.range.end.min(self.range.start + count);
    }
}

impl std::ops::Deref for JsonSlice {
    type Target = [Json];

    fn deref(&self) -> &[Json] {
        &self.all[self.range.clone()]
    }
}

/// A message's text, in the middle of which a value may stand that is shared and not copied.
pub struct SplicedText {
    pub before: Bytes,
    pub value: Bytes,
    pub after: Bytes,
}

impl SplicedText {
    pub fn around(before: impl Into<Bytes>, value: &Json, after: impl Into<Bytes>) -> Self {
        Self { before: before.into(), value: value.0.clone(), after: after.into() }
    }

    pub fn bytes(&self) -> usize {
        self.before.len() + self.value.len() + self.after.len()
    }
}

impl From<String> for SplicedText {
    fn from(whole: String) -> Self {
        Self { before: Bytes::new(), value: whole.into(), after: Bytes::new() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("not JSON: the bytes are not UTF-8; save the text as UTF-8")]
    NotText,
    #[error("not JSON: {0}")]
    Syntax(#[source] serde_json::Error),
    #[error("cannot be written as JSON: {0}")]
    Unserialisable(#[source] serde_json::Error),
    #[error("nested deeper than the limit of {JSON_NESTING} levels")]
    TooDeep,
}

/// The text in a user's file or request body, less its byte order mark.
pub fn decode_text(bytes: &[u8]) -> Option<std::borrow::Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then_some(text)
}

/// It depends on the value alone, so it is the same on every replica.
#[derive(Clone, Copy, PartialEq)]
pub struct ValueTag(u128);

impl std::fmt::Display for ValueTag {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:032x}", self.0)
    }
}

impl Json {
    pub fn parse(bytes: &[u8]) -> Result<Self, JsonError> {
        let text = decode_text(bytes).ok_or(JsonError::NotText)?;
        serde_json::from_str::<IgnoredAny>(&text).map_err(JsonError::Syntax)?;
        Self::compact(text.as_bytes().to_vec())
    }

    pub fn of<T: Serialize + ?Sized>(value: &T) -> Result<Self, JsonError> {
        // A `RawValue` inside keeps its white space, so this needs compacting too.
        Self::compact(serde_json::to_vec(value).map_err(JsonError::Unserialisable)?)
    }

    /// For the server's own messages, whose types always serialise.
    pub fn of_message<T: Serialize + ?Sized>(message: &T) -> Self {
        Self(serde_json::to_vec(message).expect("wire types have string keys").into())
    }

    fn compact(mut text: Vec<u8>) -> Result<Self, JsonError> {
        if nests_deeper_than(&text, JSON_NESTING) {
            return Err(JsonError::TooDeep);
        }
        let mut strings = Strings::default();
        text.retain(|&byte| strings.holds(byte) || !byte.is_ascii_whitespace());
        Ok(Self(text.into_boxed_slice().into()))
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn etag(&self) -> ValueTag {
        ValueTag(xxhash_rust::xxh3::xxh3_128(self.bytes()))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

pub fn nests_deeper_than(text: &[u8], limit: usize) -> bool {
    if memchr::memchr2_iter(b'[', b'{', text).nth(limit).is_none() {
        return false;
    }
    let mut strings = Strings::default();
    let mut depth = 0usize;
    text.iter().filter(|&&byte| !strings.holds(byte)).any(|byte| {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > limit
    })
}

/// How many of these bytes stand outside the strings of a JSON text.
pub fn count_marks(text: &[u8], marks: &[u8]) -> usize {
    let mut strings = Strings::default();
    text.iter().filter(|byte| !strings.holds(**byte) && marks.contains(byte)).count()
}

/// The length of a text once it is the inside of a JSON string.
pub fn escaped_length(text: &[u8]) -> usize {
    let of_byte = |byte: &u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 0x08 | 0x0c => 2,
        ..0x20 => 6,
        _ => 1,
    };
    text.iter().map(of_byte).sum()
}

/// Fed a JSON text byte by byte, tells which bytes are part of a string.
#[derive(Default)]
enum Strings {
    #[default]
    Outside,
    Inside,
    Escaped,
}

impl Strings {
    fn holds(&mut self, byte: u8) -> bool {
        *self = match (&*self, byte) {
            (Self::Outside, b'"') => Self::Inside,
            (Self::Outside, _) => return false,
            (Self::Inside, b'"') => Self::Outside,
            (Self::Inside, b'\\') => Self::Escaped,
            _ => Self::Inside,
        };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_key_order_digits_and_strings_but_not_white_space() {
        let written =
            "\u{feff}{ \"z\" : 12345678901234567890123.10,\r\n\t\"a\": \"x \\\" [ \\\\\" , \"b\": [ ] }\n";
        let json = Json::parse(written.as_bytes()).unwrap();
        assert_eq!(json.text(), r#"{"z":12345678901234567890123.10,"a":"x \" [ \\","b":[]}"#);
    }

    #[test]
    fn brackets_in_strings_are_not_nesting() {
        assert!(Json::of(&"[".repeat(500)).is_ok());
    }

    #[test]
    fn refuses_what_is_not_one_value() {
        for text in [&b""[..], b"{", b"1 2", b"\"\xff\"", b"{'a':1}"] {
            assert!(Json::parse(text).is_err(), "{text:?}");
        }
    }
}
