//! Checking an action's input against its schema.

use jsonschema::{PatternOptions, Validator};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::common::failure::{ActionError, code};

const MAX_ISSUES: usize = 20;
/// A short pattern can compile to megabytes. Beyond these, an input is left to its app to check.
const MAX_PATTERNS: usize = 32;
const PATTERN_BYTES: usize = 256 * crate::common::limits::KIB;

pub enum InputCheck {
    Compiled(Box<Validator>),
    /// An app's schema that has patterns, which are compiled for each call so that they hold no memory.
    WithPatterns(Value),
    LeftToTheApp,
}

/// One way in which an input does not fit.
#[derive(Serialize)]
pub struct Issue {
    pub path: Vec<String>,
    pub message: String,
}

pub fn invalid_input(issues: &[Issue]) -> ActionError {
    let each: Vec<_> =
        issues.iter().map(|issue| format!("at /{}: {}", issue.path.join("/"), issue.message)).collect();
    ActionError::coded(code::INVALID_INPUT, format!("Invalid input {}", each.join("; "))).data(issues)
}

impl InputCheck {
    /// The error says what is wrong with the schema.
    pub fn exact(schema: &Value) -> Result<Self, String> {
        jsonschema::validator_for(schema)
            .map(|validator| Self::Compiled(validator.into()))
            .map_err(|error| error.to_string())
    }

    /// An app checks its own input, so this check must only never refuse what the app would take. Tesseron's
    /// SDK describes the input as it is after the defaults are filled in, so those are not required.
    pub fn of_app(mut schema: Value) -> Result<Self, String> {
        make_defaults_optional(&mut schema);
        match count_patterns(&schema) {
            0 => Self::exact(&schema),
            1..=MAX_PATTERNS => Ok(Self::WithPatterns(schema)),
            _ => Ok(Self::LeftToTheApp),
        }
    }

    pub fn check(&self, input: &Value) -> Result<(), ActionError> {
        match self {
            Self::Compiled(validator) => check_with(validator, input),
            Self::WithPatterns(schema) => {
                let bounded = PatternOptions::regex().size_limit(PATTERN_BYTES).dfa_size_limit(PATTERN_BYTES);
                let validator = jsonschema::options().with_pattern_options(bounded).build(schema);
                validator.map_or(Ok(()), |validator| check_with(&validator, input))
            }
            Self::LeftToTheApp => Ok(()),
        }
    }
}

fn check_with(validator: &Validator, input: &Value) -> Result<(), ActionError> {
    let issues = validator.iter_errors(input).take(MAX_ISSUES).map(|error| Issue {
        path: error.instance_path().iter().map(|step| step.to_string()).collect(),
        // Masked, so that a large input is not sent back once for each fault in it.
        message: error.masked().to_string(),
    });
    let issues = Vec::from_iter(issues);
    if issues.is_empty() { Ok(()) } else { Err(invalid_input(&issues)) }
}

fn make_defaults_optional(schema: &mut Value) {
    match schema {
        Value::Object(keywords) => {
            let properties = keywords.get("properties").and_then(Value::as_object).into_iter().flatten();
            let with_default = properties.filter(|(_, property)| property.get("default").is_some());
            let optional = Vec::from_iter(with_default.map(|(name, _)| Value::from(name.as_str())));
            if let Some(Value::Array(required)) = keywords.get_mut("required") {
                required.retain(|name| !optional.contains(name));
            }
            for value in keywords.values_mut() {
                make_defaults_optional(value);
            }
        }
        Value::Array(schemas) => {
            for schema in schemas {
                make_defaults_optional(schema);
            }
        }
        _ => {}
    }
}

fn count_patterns(schema: &Value) -> usize {
    let own = usize::from(schema.get("pattern").is_some_and(Value::is_string))
        + schema.get("patternProperties").and_then(Value::as_object).map_or(0, Map::len);
    let members = schema.as_object().into_iter().flat_map(Map::values);
    own + members.chain(schema.as_array().into_iter().flatten()).map(count_patterns).sum::<usize>()
}
