//! Bounds an app's schema with its references written out. A short one can stand for a chain that
//! overflows the stack, or for a tree that doubles with each level.

use serde_json::Value;

use crate::common::limits::{APP_ACTION_BYTES, APP_SCHEMA_DEPTH};

/// What a value costs beside its text.
const VALUE_BYTES: usize = 8;

/// Takes the schema's size from `room`.
pub fn check(schema: &Value, room: &mut usize) -> Result<(), &'static str> {
    SchemaCheck { whole: schema, entered: vec!["#"], room }.visit(schema, 0)
}

/// For all of an app's schemas.
pub const ROOM: usize = 4 * APP_ACTION_BYTES;

struct SchemaCheck<'a> {
    whole: &'a Value,
    entered: Vec<&'a str>,
    room: &'a mut usize,
}

impl<'a> SchemaCheck<'a> {
    fn visit(&mut self, value: &'a Value, depth: usize) -> Result<(), &'static str> {
        let text_bytes = match value {
            Value::Object(members) => members.keys().map(String::len).sum(),
            _ => value.as_str().map_or(0, str::len),
        };
        let room = self.room.checked_sub(VALUE_BYTES + text_bytes).filter(|_| depth <= APP_SCHEMA_DEPTH);
        *self.room = room.ok_or(
            "with its references written out, it is over the limit of 100 levels, or of 4 MiB in an app",
        )?;
        for (keyword, member) in value.as_object().into_iter().flatten() {
            match (keyword.as_str(), member.as_str()) {
                ("$ref", Some(reference)) if !self.entered.contains(&reference) => {
                    let pointer = reference
                        .strip_prefix('#')
                        .map(|pointer| percent_encoding::percent_decode_str(pointer).decode_utf8_lossy());
                    let target = pointer
                        .and_then(|pointer| self.whole.pointer(&pointer))
                        .ok_or("a $ref is no JSON Pointer into the schema")?;
                    self.entered.push(reference);
                    self.visit(target, depth + 1)?;
                    self.entered.pop();
                }
                ("$dynamicRef" | "$recursiveRef", Some(_)) => return Err("it has a dynamic reference"),
                ("$id", Some(_)) if !std::ptr::eq(value, self.whole) => {
                    return Err("a part of it has an $id");
                }
                _ => self.visit(member, depth + 1)?,
            }
        }
        value.as_array().into_iter().flatten().try_for_each(|item| self.visit(item, depth + 1))
    }
}
