//! What news keeps of resources' values, and how it words a change to one. It does no I/O.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::{
    content::Content,
    outcomes,
    quoting::{escape, name},
};
use crate::common::{
    json::Json,
    limits::MIB,
    run_result::{RunResult, RunState},
};

/// A larger value is not quoted, and is told by the fields that changed.
const QUOTED_BYTES: usize = 500;
const QUOTED_FIELD_BYTES: usize = 80;
/// A larger one is only named.
const COMPARED_BYTES: usize = MIB;
const COMPARED_DEPTH: usize = 4;
/// The values that readers still know, though they have been replaced.
const REPLACED_BYTES: usize = 16 * MIB;

#[derive(Clone)]
pub enum Value {
    Plain(Json),
    /// The last run that has ended.
    Result {
        ended: Arc<RunResult>,
        is_running_again: bool,
    },
}

#[derive(Default)]
pub struct Values {
    present: HashMap<Arc<str>, Value>,
    /// Oldest first.
    replaced: VecDeque<(Content, Json)>,
    replaced_bytes: usize,
}

impl Values {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.present.get(name)
    }

    pub fn results(&self) -> impl Iterator<Item = (&Arc<str>, &RunResult)> {
        self.present.iter().filter_map(|(name, value)| Some((name, value.result()?)))
    }

    pub fn remove(&mut self, name: &str) {
        self.present.remove(name);
    }

    /// Returns the content for the ledger, or `None` if this value is no news. Of a result only the end of a run is.
    pub fn set(&mut self, name: Arc<str>, value: Json) -> Option<Content> {
        let Some(result) = RunResult::of(&value) else {
            let content = Content::of_bytes(value.bytes());
            if value.len() <= COMPARED_BYTES {
                self.present.insert(name, Value::Plain(value));
            } else {
                self.present.remove(&name);
            }
            return Some(content);
        };
        if result.state == RunState::Running {
            if let Some(Value::Result { is_running_again, .. }) = self.present.get_mut(&name) {
                *is_running_again = true;
            }
            return None;
        }
        let content = outcomes::content_of(&result);
        self.present.insert(name, Value::Result { ended: Arc::new(result), is_running_again: false });
        Some(content)
    }

    /// Keeps a value that has just been replaced, to compare a later one with.
    pub fn keep_replaced(&mut self, content: Content, value: Json) {
        self.replaced_bytes += value.len().max(QUOTED_BYTES);
        self.replaced.push_back((content, value));
        while self.replaced_bytes > REPLACED_BYTES
            && let Some((_, oldest)) = self.replaced.pop_front()
        {
            self.replaced_bytes -= oldest.len().max(QUOTED_BYTES);
        }
    }

    pub fn replaced(&self, content: &Content) -> Option<Json> {
        self.replaced.iter().rfind(|(kept, _)| kept == content).map(|(_, value)| value.clone())
    }
}

impl Value {
    pub fn result(&self) -> Option<&RunResult> {
        if let Self::Result { ended, .. } = self { Some(ended) } else { None }
    }

    pub fn is_large(&self) -> bool {
        matches!(self, Self::Plain(value) if value.len() >= QUOTED_BYTES)
    }

    /// The value as it is now, if that is small enough to quote.
    pub fn small(&self) -> Option<Json> {
        let value = match self {
            Self::Plain(value) => value.clone(),
            Self::Result { is_running_again: true, .. } => return None,
            Self::Result { ended, .. } => Json::of_message(ended),
        };
        (value.len() < QUOTED_BYTES).then_some(value)
    }
}

/// What differs between two objects, as in `jobs.lint is now "failed", log changed`. `None` if they are no objects.
pub fn word_fields(known: &Json, now: &Json) -> Option<String> {
    let mut changes = Vec::new();
    compare_objects(&known.text(), &now.text(), "", COMPARED_DEPTH, &mut changes)?;
    let mut text = String::new();
    for (index, change) in changes.iter().enumerate() {
        if text.len() + change.len() > QUOTED_BYTES {
            text += &format!("and {} other fields changed", changes.len() - index);
            break;
        }
        text += &format!("{change}, ");
    }
    Some(text.trim_end_matches(", ").to_owned()).filter(|text| !text.is_empty())
}

fn compare_objects(
    known: &str,
    now: &str,
    prefix: &str,
    depth: usize,
    changes: &mut Vec<String>,
) -> Option<()> {
    let known: IndexMap<String, &RawValue> = serde_json::from_str(known).ok()?;
    let now: IndexMap<String, &RawValue> = serde_json::from_str(now).ok()?;
    for (field, value) in &now {
        let before = known.get(field).map(|before| before.get());
        if before == Some(value.get()) {
            continue;
        }
        let path = format!("{prefix}{}", name(field.as_bytes()));
        if let Some(before) = before.filter(|_| depth > 1)
            && compare_objects(before, value.get(), &format!("{path}."), depth - 1, changes).is_some()
        {
            continue;
        }
        if value.get().len() <= QUOTED_FIELD_BYTES {
            let mut change = format!("{path} is now ");
            escape(value.get(), &mut change, &[]);
            changes.push(change);
        } else {
            changes.push(format!("{path} {}", if before.is_some() { "changed" } else { "is new" }));
        }
    }
    for field in known.keys().filter(|field| !now.contains_key(*field)) {
        changes.push(format!("{prefix}{} is gone", name(field.as_bytes())));
    }
    Some(())
}
