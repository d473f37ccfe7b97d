//! JSON Patches between values, each made once for all the subscribers that want it.
//!
//! Values are compared one level at a time, with each member as a slice of its text. So numbers keep their
//! digits, and nothing is copied but what goes into the patch.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

use parking_lot::Mutex;
use serde::{
    Deserializer, Serialize,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::common::json::Json;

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
enum Operation<'a> {
    Add { path: String, value: &'a RawValue },
    Remove { path: String },
    Replace { path: String, value: &'a RawValue },
}

fn patch(before: &Json, after: &Json) -> Option<Json> {
    let mut writer = PatchWriter { operations: Vec::new(), room: after.len() / 2 };
    let before = serde_json::from_slice(before.bytes()).ok()?;
    let after = serde_json::from_slice(after.bytes()).ok()?;
    writer.compare(String::new(), 0, before, after)?;
    // A patch nests its values two levels deeper, and the limit on nesting holds for messages too.
    Json::of(&writer.operations).ok()
}

/// One level of an object or a list.
enum Members<'a> {
    Object(BTreeMap<String, &'a RawValue>),
    List(Vec<&'a RawValue>),
}

impl<'a> Members<'a> {
    /// `None` for any other value, and for one with too many members, of which the rest is then not read.
    fn of(value: &'a RawValue) -> Option<Self> {
        if !value.get().starts_with(['{', '[']) {
            return None;
        }
        value.deserialize_any(MembersVisitor).ok()
    }
}

struct MembersVisitor;

impl<'a> Visitor<'a> for MembersVisitor {
    type Value = Members<'a>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object or a list")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        let mut members = BTreeMap::new();
        while let Some((key, member)) = source.next_entry()? {
            if members.len() == MAX_MEMBERS {
                return Err(Error::custom("too many members"));
            }
            members.insert(key, member);
        }
        Ok(Members::Object(members))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = source.next_element()? {
            if items.len() == MAX_MEMBERS {
                return Err(Error::custom("too many items"));
            }
            items.push(item);
        }
        Ok(Members::List(items))
    }
}

/// A member in which two values differ.
struct Difference<'a> {
    /// Its key or its index, as a part of a JSON Pointer.
    step: String,
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
}

/// In the order in which they can be applied. `None` if the values cannot be compared member by member.
fn differences<'a>(before: &'a RawValue, after: &'a RawValue) -> Option<Vec<Difference<'a>>> {
    let mut found = Vec::new();
    let mut note = |step: &dyn fmt::Display, before: Option<&'a RawValue>, after: Option<&'a RawValue>| {
        if before.map(RawValue::get) != after.map(RawValue::get) {
            let step = step.to_string().replace('~', "~0").replace('/', "~1");
            found.push(Difference { step, before, after });
        }
    };
    match (Members::of(before)?, Members::of(after)?) {
        (Members::Object(mut old), Members::Object(new)) => {
            for (key, member) in new {
                note(&key, old.remove(&key), Some(member));
            }
            for (key, member) in old {
                note(&key, Some(member), None);
            }
        }
        (Members::List(mut old), Members::List(mut new)) => {
            // Without their common end, an item that comes or goes in the middle moves no others.
            while old.last().zip(new.last()).is_some_and(|(one, other)| one.get() == other.get()) {
                old.pop();
                new.pop();
            }
            for (index, item) in new.iter().enumerate() {
                note(&index, old.get(index).copied(), Some(item));
            }
            // Each removal moves the next item to the same index.
            for item in old.iter().skip(new.len()) {
                note(&new.len(), Some(item), None);
            }
        }
        _ => return None,
    }
    Some(found)
}

struct PatchWriter<'a> {
    operations: Vec<Operation<'a>>,
    /// How many more bytes the patch may take.
    room: usize,
}

impl<'a> PatchWriter<'a> {
    /// `None` once the patch is too large.
    fn compare(
        &mut self,
        path: String,
        depth: usize,
        before: &'a RawValue,
        after: &'a RawValue,
    ) -> Option<()> {
        if before.get() == after.get() {
            return Some(());
        }
        let differences = if depth < MAX_DEPTH { differences(before, after) } else { None };
        let Some(differences) = differences else {
            return self.push(Operation::Replace { path, value: after });
        };
        for Difference { step, before, after } in differences {
            let path = format!("{path}/{step}");
            match (before, after) {
                (Some(before), Some(after)) => self.compare(path, depth + 1, before, after)?,
                (None, Some(value)) => self.push(Operation::Add { path, value })?,
                (_, None) => self.push(Operation::Remove { path })?,
            }
        }
        Some(())
    }

    fn push(&mut self, operation: Operation<'a>) -> Option<()> {
        let bytes = match &operation {
            Operation::Add { path, value } | Operation::Replace { path, value } => {
                path.len() + value.get().len()
            }
            Operation::Remove { path } => path.len(),
        };
        self.room = self.room.checked_sub(OPERATION_BYTES + bytes)?;
        self.operations.push(operation);
        Some(())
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
