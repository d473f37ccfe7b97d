//! A resource's name as an MCP URI.

use std::sync::Arc;

use percent_encoding::{AsciiSet, percent_decode_str, utf8_percent_encode};

use crate::roots::uri;

const URI_PREFIX: &str = "tidings://resources/";
const ESCAPED_IN_NAME: &AsciiSet = &uri::ESCAPED.add(b'/');

pub fn name_in(uri: &str) -> Option<Arc<str>> {
    Some(percent_decode_str(uri.strip_prefix(URI_PREFIX)?).decode_utf8().ok()?.into())
}

pub fn uri_of(name: &str) -> String {
    format!("{URI_PREFIX}{}", utf8_percent_encode(name, ESCAPED_IN_NAME))
}
