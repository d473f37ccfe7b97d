//! The parts of OpenAPI 3.1 that the API needs.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde::Serialize;
use serde_json::{Value, json};

use crate::http::HttpError;

const JSON: &str = "application/json";

pub struct Document {
    paths: IndexMap<&'static str, IndexMap<&'static str, Operation>>,
    schemas: SchemaGenerator,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    summary: &'static str,
    parameters: Vec<Parameter>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_body: Option<Body>,
    responses: BTreeMap<&'static str, Body>,
}

#[derive(Serialize)]
struct Parameter {
    name: String,
    r#in: &'static str,
    required: bool,
    schema: Value,
}

/// A request's body, or a response.
#[derive(Default, Serialize)]
struct Body {
    description: &'static str,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    content: IndexMap<&'static str, MediaType>,
}

#[derive(Serialize)]
struct MediaType {
    schema: Schema,
}

/// Adds to one operation.
pub struct OperationWriter<'a> {
    operation: &'a mut Operation,
    schemas: &'a mut SchemaGenerator,
}

impl Document {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { paths: IndexMap::new(), schemas: settings.into_generator() }
    }

    /// The method is in lower case. A path may end in one parameter, as `/files/{path}` does.
    pub fn add(
        &mut self,
        method: &'static str,
        path: &'static str,
        summary: &'static str,
    ) -> OperationWriter<'_> {
        let operation = self.paths.entry(path).or_default().entry(method).or_default();
        operation.summary = summary;
        if let Some((_, name)) = path.strip_suffix('}').and_then(|start| start.rsplit_once('{')) {
            let schema = json!({"type": "string"});
            operation.parameters.push(Parameter { name: name.into(), r#in: "path", required: true, schema });
        }
        OperationWriter { operation, schemas: &mut self.schemas }
            .answers::<HttpError>("default", "A refusal, with its cause")
    }
}

impl Serialize for Document {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let tokens = json!({
            "header": {"type": "http", "scheme": "bearer"},
            "query": {"type": "apiKey", "in": "query", "name": "tkn"},
        });
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": "Tidings", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")},
            "security": [{"header": []}, {"query": []}, {}],
            "paths": self.paths,
            "components": {"schemas": self.schemas.definitions(), "securitySchemes": tokens},
        });
        document.serialize(to)
    }
}

impl OperationWriter<'_> {
    pub fn query<T: JsonSchema>(self) -> Self {
        let whole = T::json_schema(self.schemas);
        for (name, schema) in whole.get("properties").and_then(Value::as_object).into_iter().flatten() {
            let parameter =
                Parameter { name: name.clone(), r#in: "query", required: false, schema: schema.clone() };
            self.operation.parameters.push(parameter);
        }
        self
    }

    /// `If-Match` and `If-None-Match`.
    pub fn conditional(self) -> Self {
        for name in ["If-Match", "If-None-Match"] {
            let schema = json!({"type": "string"});
            self.operation.parameters.push(Parameter {
                name: name.into(),
                r#in: "header",
                required: false,
                schema,
            });
        }
        self
    }

    pub fn takes<T: JsonSchema>(self) -> Self {
        let schema = self.schemas.subschema_for::<T>();
        self.operation.request_body.get_or_insert_default().content.insert(JSON, MediaType { schema });
        self
    }

    pub fn takes_bytes(self, media_type: &'static str) -> Self {
        let content = MediaType { schema: json_schema!({}) };
        self.operation.request_body.get_or_insert_default().content.insert(media_type, content);
        self
    }

    pub fn answers<T: JsonSchema>(self, status: &'static str, description: &'static str) -> Self {
        self.answers_as::<T>(status, JSON, description)
    }

    /// For a stream, the type is that of each item.
    pub fn answers_as<T: JsonSchema>(
        self,
        status: &'static str,
        media_type: &'static str,
        description: &'static str,
    ) -> Self {
        let schema = self.schemas.subschema_for::<T>();
        let response = self.operation.responses.entry(status).or_default();
        response.description = description;
        response.content.insert(media_type, MediaType { schema });
        self
    }

    pub fn answers_empty(self, status: &'static str, description: &'static str) -> Self {
        self.operation.responses.insert(status, Body { description, ..Body::default() });
        self
    }
}
