//! An action as the application describes it, and the check of its input.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::ActionContext;
use crate::{
    failure::{ActionError, BoxError, code},
    json::Json,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_ISSUES: usize = 20;

type Handler = Arc<dyn Fn(Value, ActionContext) -> BoxFuture<'static, Result<Json, BoxError>> + Send + Sync>;

/// Something that agents can ask the application to do.
#[must_use = "an action does nothing until it is registered"]
pub struct Action {
    pub(crate) name: String,
    description: String,
    schema: Value,
    timeout: Option<Duration>,
    handler: Handler,
}

impl Action {
    /// An action whose input schema is derived from the handler's input, which must be a struct or
    /// a map. The handler runs on the runtime that started the host, and only on input that fits.
    pub fn new<I, O, F, Fut>(name: impl Into<String>, handler: F) -> Self
    where
        I: DeserializeOwned + JsonSchema,
        O: Serialize,
        F: Fn(I, ActionContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O, BoxError>> + Send + 'static,
    {
        let handler = move |input: Value, context| match serde_path_to_error::deserialize(input) {
            Ok(input) => handler(input, context).map(|output| Ok(Json::of(&output?)?)).boxed(),
            Err(error) => {
                let issue = Issue {
                    path: error.path().iter().filter_map(step).collect(),
                    message: error.inner().to_string(),
                };
                std::future::ready(Err(invalid_input(&[issue]).into())).boxed()
            }
        };
        let schema = schemars::schema_for!(I).to_value();
        Self {
            name: name.into(),
            description: String::new(),
            schema,
            timeout: None,
            handler: Arc::new(handler),
        }
    }

    pub(crate) fn of_json(
        name: String,
        handler: impl Fn(Value, ActionContext) -> BoxFuture<'static, Result<Json, BoxError>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self {
            name,
            description: String::new(),
            schema: true.into(),
            timeout: None,
            handler: Arc::new(handler),
        }
    }

    /// Replaces the derived schema with a JSON Schema that is known only at run time. The handler's
    /// input is then usually a [`serde_json::Value`]. Remote `$ref`s are not fetched.
    pub fn input_schema(self, schema: Value) -> Self {
        Self { schema, ..self }
    }

    /// Tells agents what the action does, and when to use it.
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// How long the handler may run. The default is 60 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Fails with the reason why the schema cannot be used.
    pub(crate) fn compile(self) -> Result<Compiled, String> {
        let mut input_schema = match self.schema {
            Value::Object(schema) => schema,
            Value::Bool(true) => Map::new(),
            _ => return Err("it is not a JSON object".into()),
        };
        // MCP clients reject a whole list of tools over one schema without this.
        if input_schema.entry("type").or_insert_with(|| "object".into()) != "object" {
            return Err("it must describe an object, such as a struct with named fields".into());
        }
        let validator = jsonschema::validator_for(&Value::Object(input_schema.clone()))
            .map_err(|error| error.to_string())?;
        let descriptor = Descriptor {
            name: self.name.into(),
            description: self.description.into(),
            input_schema: input_schema.into(),
            timeout_ms: self.timeout.map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX)),
        };
        Ok(Compiled {
            descriptor,
            validator,
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
            handler: self.handler,
        })
    }
}

impl fmt::Debug for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Action").field("name", &self.name).finish_non_exhaustive()
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub name: Arc<str>,
    pub description: Arc<str>,
    pub input_schema: Arc<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
}

pub struct Compiled {
    pub descriptor: Descriptor,
    pub(super) timeout: Duration,
    validator: jsonschema::Validator,
    handler: Handler,
}

impl Compiled {
    pub(super) async fn run(self: Arc<Self>, input: Value, context: ActionContext) -> Result<Json, BoxError> {
        let issues = self.validator.iter_errors(&input).take(MOST_ISSUES).map(|error| Issue {
            path: error.instance_path().iter().map(|step| step.to_string()).collect(),
            // Masked, so that a large input is not sent back once for each fault in it.
            message: error.masked().to_string(),
        });
        let issues: Vec<_> = issues.collect();
        if !issues.is_empty() {
            return Err(invalid_input(&issues).into());
        }
        (self.handler)(input, context).await
    }
}

/// One way in which an input does not fit.
#[derive(Serialize)]
struct Issue {
    path: Vec<String>,
    message: String,
}

fn step(segment: &serde_path_to_error::Segment) -> Option<String> {
    use serde_path_to_error::Segment;
    match segment {
        Segment::Seq { index } => Some(index.to_string()),
        Segment::Map { key } | Segment::Enum { variant: key } => Some(key.clone()),
        Segment::Unknown => None,
    }
}

fn invalid_input(issues: &[Issue]) -> ActionError {
    let each: Vec<_> =
        issues.iter().map(|issue| format!("at /{}: {}", issue.path.join("/"), issue.message)).collect();
    ActionError::coded(code::INVALID_INPUT, format!("Invalid input {}", each.join("; "))).data(issues)
}
