//! An action as the application describes it.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{
    ActionContext,
    input_check::{InputCheck, Issue, invalid_input},
};
use crate::common::{failure::BoxError, json::Json};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

type Handler = Arc<dyn Fn(Value, ActionContext) -> BoxFuture<'static, Result<Json, BoxError>> + Send + Sync>;

/// Why an action's input schema cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("it is not a JSON object")]
    NotJsonObject,
    #[error("it must describe an object, such as a struct with named fields")]
    NotOfAnObject,
    #[error("{0}")]
    Invalid(String),
}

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

    pub(crate) fn compile(self) -> Result<Compiled, SchemaError> {
        let mut schema = self.schema_object()?;
        if schema.entry("type").or_insert_with(|| "object".into()) != "object" {
            return Err(SchemaError::NotOfAnObject);
        }
        let check = InputCheck::exact(&Value::Object(schema.clone())).map_err(SchemaError::Invalid)?;
        Ok(self.with_check(schema, check))
    }

    /// An app's action may take an input of any type.
    pub(crate) fn compile_for_app(self) -> Result<Compiled, SchemaError> {
        let mut schema = self.schema_object()?;
        let check = InputCheck::of_app(Value::Object(schema.clone())).map_err(SchemaError::Invalid)?;
        if !["anyOf", "oneOf", "enum", "const"].iter().any(|keyword| schema.contains_key(*keyword)) {
            schema.entry("type").or_insert_with(|| "object".into());
        }
        Ok(self.with_check(schema, check))
    }

    fn schema_object(&self) -> Result<Map<String, Value>, SchemaError> {
        match &self.schema {
            Value::Object(schema) => Ok(schema.clone()),
            Value::Bool(true) => Ok(Map::new()),
            _ => Err(SchemaError::NotJsonObject),
        }
    }

    fn with_check(self, input_schema: Map<String, Value>, check: InputCheck) -> Compiled {
        let descriptor = ActionDescriptor {
            name: self.name.into(),
            description: self.description.into(),
            input_schema: input_schema.into(),
            timeout_ms: self.timeout.map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX)),
        };
        Compiled {
            descriptor,
            check,
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
            handler: self.handler,
        }
    }
}

impl fmt::Debug for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Action").field("name", &self.name).finish_non_exhaustive()
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionDescriptor {
    pub name: Arc<str>,
    pub description: Arc<str>,
    pub input_schema: Arc<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
}

#[cfg(feature = "mcp")]
impl ActionDescriptor {
    pub fn takes_no_object(&self) -> bool {
        self.input_schema.get("type").is_some_and(|kind| kind != "object")
    }
}

pub struct Compiled {
    pub descriptor: ActionDescriptor,
    pub(super) timeout: Duration,
    check: InputCheck,
    handler: Handler,
}

impl Compiled {
    pub(super) async fn run(self: Arc<Self>, input: Value, context: ActionContext) -> Result<Json, BoxError> {
        self.check.check(&input)?;
        (self.handler)(input, context).await
    }
}

fn step(segment: &serde_path_to_error::Segment) -> Option<String> {
    use serde_path_to_error::Segment;
    match segment {
        Segment::Seq { index } => Some(index.to_string()),
        Segment::Map { key } | Segment::Enum { variant: key } => Some(key.clone()),
        Segment::Unknown => None,
    }
}
