//! JSON Patches between values, each made once for all the subscribers that want it.
//!
//! The library is given one level at a time, with each member as its text. So numbers keep their
//! digits, and what has not changed is compared but never parsed.

use std::collections::{BTreeMap, HashMap};

use json_patch::{PatchOperation, jsonptr::PointerBuf};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, value::RawValue};

use crate::json::Json;

/// No patch is half the size of a smaller value.
const MIN_VALUE_BYTES: usize = 80;
/// Each level reads its text again, so a change deeper down replaces what holds it.
const MAX_DEPTH: usize = 12;
/// A list or an object that has more members is replaced whole, which bounds the memory that a patch takes.
const MAX_MEMBERS: usize = 200_000;
/// What an operation takes beside its path and its value.
const OPERATION_BYTES: usize = 36;

/// The patches to the values of one batch.
#[derive(Default)]
pub struct Patches(Mutex<HashMap<[usize; 2], MadePatch>>);

struct MadePatch {
    /// The keys are addresses, so this one must not be given to another value.
    _before: Json,
    patch: Option<Json>,
}

impl Patches {
    /// `None` unless it is much smaller than `after`, which must be of this batch.
    pub fn between(&self, before: &Json, after: &Json) -> Option<Json> {
        if after.len() < MIN_VALUE_BYTES {
            return None;
        }
        let key = [before, after].map(|value| value.bytes().as_ptr().addr());
        let mut made = self.0.lock();
        made.entry(key)
            .or_insert_with(|| MadePatch { _before: before.clone(), patch: patch(before, after) })
            .patch
            .clone()
    }
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Operation {
    Add { path: PointerBuf, value: Box<RawValue> },
    Remove { path: PointerBuf },
    Replace { path: PointerBuf, value: Box<RawValue> },
}

struct PatchWriter {
    operations: Vec<Operation>,
    /// How many more bytes the patch may take.
    room: usize,
}

fn patch(before: &Json, after: &Json) -> Option<Json> {
    let mut writer = PatchWriter { operations: Vec::new(), room: after.len() / 2 };
    writer.compare(
        PointerBuf::new(),
        str::from_utf8(before.bytes()).ok()?,
        str::from_utf8(after.bytes()).ok()?,
    )?;
    // A patch nests its values two levels deeper, and the limit on nesting holds for messages too.
    Json::of(&writer.operations).ok()
}

/// Two objects, or two lists, with each member as its text.
fn one_level(before: &str, after: &str) -> Option<[Value; 2]> {
    let text = |member: &RawValue| Value::from(member.get());
    if before.starts_with('{') && after.starts_with('{') {
        let old: BTreeMap<String, &RawValue> = serde_json::from_str(before).ok()?;
        let new: BTreeMap<String, &RawValue> = serde_json::from_str(after).ok()?;
        let differing = |these: &BTreeMap<String, &RawValue>, others: &BTreeMap<String, &RawValue>| {
            let members = these
                .iter()
                .filter(|(key, member)| others.get(*key).map(|other| other.get()) != Some(member.get()));
            Value::from_iter(members.map(|(key, member)| (key.clone(), text(member))))
        };
        (old.len().max(new.len()) <= MAX_MEMBERS).then(|| [differing(&old, &new), differing(&new, &old)])
    } else if before.starts_with('[') && after.starts_with('[') {
        let mut old: Vec<&RawValue> = serde_json::from_str(before).ok()?;
        let mut new: Vec<&RawValue> = serde_json::from_str(after).ok()?;
        // Without their common end, an item that comes or goes in the middle moves no others.
        while old.last().zip(new.last()).is_some_and(|(one, other)| one.get() == other.get()) {
            old.pop();
            new.pop();
        }
        let differing = |these: &[&RawValue], others: &[&RawValue]| {
            let is_same =
                |index: usize| others.get(index).is_some_and(|other| other.get() == these[index].get());
            Value::from_iter(
                (0..these.len()).map(|index| if is_same(index) { Value::Null } else { text(these[index]) }),
            )
        };
        (old.len().max(new.len()) <= MAX_MEMBERS).then(|| [differing(&old, &new), differing(&new, &old)])
    } else {
        None
    }
}

impl PatchWriter {
    /// `None` once the patch is too large.
    fn compare(&mut self, path: PointerBuf, before: &str, after: &str) -> Option<()> {
        if before == after {
            return Some(());
        }
        let Some([old, new]) = (path.count() < MAX_DEPTH).then(|| one_level(before, after)).flatten() else {
            let value = self.value_at(&path, after)?;
            self.operations.push(Operation::Replace { path, value });
            return Some(());
        };
        for operation in json_patch::diff(&old, &new).0 {
            let inner = path.concat(operation.path());
            match operation {
                PatchOperation::Replace(replace) => {
                    self.compare(
                        inner,
                        old.pointer(replace.path.as_str())?.as_str()?,
                        replace.value.as_str()?,
                    )?;
                }
                PatchOperation::Add(add) => {
                    let value = self.value_at(&inner, add.value.as_str()?)?;
                    self.operations.push(Operation::Add { path: inner, value });
                }
                PatchOperation::Remove(_) => {
                    self.room = self.room.checked_sub(OPERATION_BYTES + inner.as_str().len())?;
                    self.operations.push(Operation::Remove { path: inner });
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn value_at(&mut self, path: &PointerBuf, text: &str) -> Option<Box<RawValue>> {
        self.room = self.room.checked_sub(OPERATION_BYTES + path.as_str().len() + text.len())?;
        RawValue::from_string(text.into()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patch_of(before: &str, after: &str) -> Option<String> {
        let padded = |text: &str| {
            Json::parse(format!(r#"{{"v":{text},"pad":"{}"}}"#, "x".repeat(300)).as_bytes()).unwrap()
        };
        patch(&padded(before), &padded(after)).map(|patch| patch.text().into_owned())
    }

    #[test]
    fn numbers_keep_their_digits_and_keys_are_escaped() {
        assert_eq!(
            patch_of(r#"{"a/~":12345678901234567890123}"#, r#"{"a/~":12345678901234567890124}"#).unwrap(),
            r#"[{"op":"replace","path":"/v/a~1~0","value":12345678901234567890124}]"#
        );
    }

    #[test]
    fn an_item_that_comes_or_goes_is_one_operation() {
        assert_eq!(patch_of("[1,2,3]", "[0,1,2,3]").unwrap(), r#"[{"op":"add","path":"/v/0","value":0}]"#);
        assert_eq!(patch_of("[1,2,3]", "[1,3]").unwrap(), r#"[{"op":"remove","path":"/v/1"}]"#);
        assert_eq!(patch_of("[1]", "[1]").unwrap(), "[]");
    }

    #[test]
    fn a_patch_that_is_not_much_smaller_is_not_made() {
        assert_eq!(patch_of("1", &format!("\"{}\"", "y".repeat(400))), None);
    }
}
