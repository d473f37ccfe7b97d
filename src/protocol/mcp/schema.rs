//! Schemas as strict clients take them. Some drop every tool over one schema that they dislike.
//!
//! Only what is listed changes. An action's input is still checked against its own schema.

use rmcp::model::JsonObject;
use serde_json::Value;

/// References are written out, which could otherwise double a schema with each level.
const MAX_EXPANSIONS: usize = 1000;
const STANDARD_FORMATS: [&str; 10] =
    ["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid"];

pub fn plain(schema: &JsonObject) -> JsonObject {
    let mut plain = rewritten(schema);
    plain.insert("type".into(), "object".into());
    plain.entry("properties").or_insert_with(|| JsonObject::new().into());
    plain
}

/// For an input that is not an object.
pub fn wrapped(schema: &JsonObject) -> JsonObject {
    let properties = JsonObject::from_iter([("input".into(), rewritten(schema).into())]);
    JsonObject::from_iter([
        ("type".into(), "object".into()),
        ("properties".into(), properties.into()),
        ("required".into(), ["input"].into()),
    ])
}

fn rewritten(schema: &JsonObject) -> JsonObject {
    let whole = Value::Object(schema.clone());
    Rewriter { whole: &whole, expanding: vec!["#".into()], expansions: 0 }.rewrite(&whole)
}

struct Rewriter<'a> {
    whole: &'a Value,
    expanding: Vec<String>,
    expansions: usize,
}

impl Rewriter<'_> {
    fn rewrite(&mut self, schema: &Value) -> JsonObject {
        let mut plain = JsonObject::new();
        let mut merged = JsonObject::new();
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let value = match (keyword.as_str(), value) {
                ("$defs" | "definitions" | "$schema", _) | ("default", Value::Null) => continue,
                ("format", format) if !STANDARD_FORMATS.iter().any(|standard| format == standard) => continue,
                ("$ref", Value::String(reference)) => {
                    merged.extend(self.expand(reference));
                    continue;
                }
                ("type" | "enum", Value::Array(choices)) => {
                    let null = if keyword == "type" { "null".into() } else { Value::Null };
                    match &choices.iter().filter(|choice| **choice != null).cloned().collect::<Vec<_>>()[..] {
                        [] => value.clone(),
                        [only] if keyword == "type" => only.clone(),
                        several => several.into(),
                    }
                }
                ("anyOf" | "oneOf" | "allOf", Value::Array(choices)) => {
                    let choices = choices.iter().map(|choice| self.rewrite(choice));
                    let choices: Vec<_> = choices
                        .filter(|choice| choice.get("type").is_none_or(|kind| kind != "null"))
                        .collect();
                    match join(keyword, choices) {
                        Ok(one) => {
                            merged.extend(one);
                            continue;
                        }
                        Err(choices) => choices.into(),
                    }
                }
                ("properties" | "patternProperties", Value::Object(properties)) => {
                    let allowed = properties.iter().filter(|(_, property)| **property != false);
                    allowed
                        .map(|(name, property)| (name.clone(), self.rewrite(property).into()))
                        .collect::<JsonObject>()
                        .into()
                }
                ("prefixItems" | "items", Value::Array(items)) => {
                    items.iter().map(|item| self.rewrite(item)).collect()
                }
                ("items", Value::Bool(true))
                | ("items" | "additionalProperties" | "not", Value::Object(_)) => self.rewrite(value).into(),
                _ => value.clone(),
            };
            plain.insert(keyword.clone(), value);
        }
        merged.extend(plain);
        merged
    }

    fn expand(&mut self, reference: &str) -> JsonObject {
        let Some(target) = reference.strip_prefix('#').and_then(|pointer| self.whole.pointer(pointer)) else {
            return JsonObject::new();
        };
        self.expansions += 1;
        if self.expansions > MAX_EXPANSIONS || self.expanding.iter().any(|outer| outer == reference) {
            return target.get("type").map(|kind| ("type".into(), kind.clone())).into_iter().collect();
        }
        self.expanding.push(reference.into());
        let expanded = self.rewrite(target);
        self.expanding.pop();
        expanded
    }
}

/// The one schema that the choices come to: the only one, or an `enum` of constants of one type.
fn join(keyword: &str, mut choices: Vec<JsonObject>) -> Result<JsonObject, Vec<JsonObject>> {
    if choices.len() <= 1 {
        return Ok(choices.pop().unwrap_or_default());
    }
    let constants = |choice: &JsonObject| {
        let constants = choice
            .get("const")
            .map(|one| vec![one.clone()])
            .or_else(|| choice.get("enum")?.as_array().cloned());
        constants.filter(|_| keyword != "allOf" && choice.get("type") == choices[0].get("type"))
    };
    match choices.iter().map(constants).collect::<Option<Vec<_>>>().zip(choices[0].get("type").cloned()) {
        Some((all, kind)) => {
            Ok(JsonObject::from_iter([("type".into(), kind), ("enum".into(), all.concat().into())]))
        }
        None => Err(choices),
    }
}
