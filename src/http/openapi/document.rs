//! The parts of OpenAPI 3.1 that the API needs.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema, transform::ReplaceBoolSchemas,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::http::HttpError;

const JSON: &str = "application/json";
const BYTES: &str = "application/octet-stream";

pub struct Document {
    paths: IndexMap<&'static str, IndexMap<&'static str, Operation>>,
    schemas: SchemaGenerator,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    operation_id: &'static str,
    summary: &'static str,
    parameters: Vec<Parameter>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_body: Option<RequestBody>,
    responses: BTreeMap<&'static str, Response>,
}

#[derive(Serialize)]
struct Parameter {
    name: String,
    r#in: &'static str,
    required: bool,
    schema: Value,
}

#[derive(Serialize)]
struct RequestBody {
    description: &'static str,
    required: bool,
    content: IndexMap<&'static str, MediaType>,
}

#[derive(Default, Serialize)]
struct Response {
    description: &'static str,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    headers: IndexMap<&'static str, MediaType>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    content: IndexMap<&'static str, MediaType>,
}

#[derive(Serialize)]
struct MediaType {
    schema: Schema,
}

impl MediaType {
    /// JSON Schema writes "any value" as `true`, which generators refuse.
    fn new(mut schema: Schema) -> Self {
        schema.ensure_object();
        Self { schema }
    }

    fn of_bytes() -> Self {
        Self::new(json_schema!({"type": "string", "format": "binary"}))
    }
}

/// Adds to one operation.
pub struct OperationWriter<'a> {
    operation: &'a mut Operation,
    schemas: &'a mut SchemaGenerator,
}

impl Document {
    pub fn new() -> Self {
        let mut without_true = ReplaceBoolSchemas::default();
        without_true.skip_additional_properties = true;
        let settings = SchemaSettings::draft2020_12()
            .with_transform(without_true)
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { paths: IndexMap::new(), schemas: settings.into_generator() }
    }

    /// The id becomes the name of a generated client's function. The method is in lower case. A path may end in one parameter, as `/files/{path}` does.
    pub fn add(
        &mut self,
        id: &'static str,
        method: &'static str,
        path: &'static str,
        summary: &'static str,
    ) -> OperationWriter<'_> {
        let operation = self.paths.entry(path).or_default().entry(method).or_default();
        operation.operation_id = id;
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
            "components": {"schemas": self.schemas.clone().take_definitions(true), "securitySchemes": tokens},
        });
        document.serialize(to)
    }
}

impl OperationWriter<'_> {
    pub fn query<T: JsonSchema>(self) -> Self {
        let whole = T::json_schema(self.schemas);
        for (name, schema) in whole.get("properties").and_then(Value::as_object).into_iter().flatten() {
            let required =
                whole.get("required").and_then(Value::as_array).is_some_and(|all| all.contains(&json!(name)));
            // A generated client would always send a default, and a listing's parameters are refused for a file.
            let mut schema = schema.clone();
            if let Some(keywords) = schema.as_object_mut() {
                keywords.remove("default");
            }
            let parameter = Parameter { name: name.clone(), r#in: "query", required, schema };
            self.operation.parameters.push(parameter);
        }
        self
    }

    pub fn header(self, name: &str) -> Self {
        let schema = json!({"type": "string"});
        self.operation.parameters.push(Parameter {
            name: name.into(),
            r#in: "header",
            required: false,
            schema,
        });
        self
    }

    pub fn conditional(self) -> Self {
        self.header("If-Match").header("If-None-Match")
    }

    pub fn takes<T: JsonSchema>(self, description: &'static str) -> Self {
        let content = [(JSON, MediaType::new(self.schemas.subschema_for::<T>()))].into();
        self.operation.request_body = Some(RequestBody { description, required: true, content });
        self
    }

    pub fn takes_bytes(self, description: &'static str) -> Self {
        let content = [(BYTES, MediaType::of_bytes())].into();
        self.operation.request_body = Some(RequestBody { description, required: true, content });
        self
    }

    pub fn answers_bytes(self, status: &'static str, description: &'static str) -> Self {
        let content = [(BYTES, MediaType::of_bytes())].into();
        self.operation.responses.insert(status, Response { description, content, ..Response::default() });
        self
    }

    /// Adds a header to the successful responses that have been described so far.
    pub fn gives_header<T: JsonSchema>(self, name: &'static str) -> Self {
        for (_, response) in self.operation.responses.range_mut("200".."300") {
            response.headers.insert(name, MediaType::new(self.schemas.subschema_for::<T>()));
        }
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
        response.content.insert(media_type, MediaType::new(schema));
        self
    }

    pub fn answers_empty(self, status: &'static str, description: &'static str) -> Self {
        self.operation.responses.insert(status, Response { description, ..Response::default() });
        self
    }
}
