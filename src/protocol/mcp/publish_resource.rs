//! The tool `publish_resource`.

use std::sync::Arc;

use rmcp::model::{JsonObject, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    arguments::{Arguments, loose},
    schema,
};
use crate::{
    access::Principal,
    common::{failure::ActionError, json::Json},
    core::Core,
    resources::{
        Revision,
        store::{Change, Terms, Write},
    },
    wire::tesseron::Published,
};

pub const NAME: &str = "publish_resource";

/// A misspelt condition would make the write unconditional, so unknown fields are refused.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(description = "")]
struct PublishResource {
    /// The resource's name. It need not exist yet.
    name: Arc<str>,
    /// The new value, which can be any JSON.
    value: Box<RawValue>,
    /// Write only if the resource still has this revision, from read_resource. 0 means that it must not exist.
    #[serde(default, deserialize_with = "loose")]
    if_revision: Option<Revision>,
}

pub fn tool() -> Tool {
    let description = "Sets the value of a named resource, for other agents to read, and gives its new revision. To \
        change a value that others may change too, call read_resource first and pass its revision as ifRevision. If \
        someone has written in between, nothing is changed, and you can read again.";
    let mut tool = Tool::new(NAME, description, JsonObject::new()).with_input_schema::<PublishResource>();
    tool.input_schema = schema::plain(&tool.input_schema).into();
    tool
}

/// The tool is for those who were given a token to publish with. An action of its name takes its place.
pub fn is_offered(core: &Core, principal: &Principal) -> bool {
    let has_token = match principal {
        Principal::Publisher => core.keyring.tokens().publishers.is_some(),
        Principal::Scoped(grants) => grants.may_publish_some_name(),
        Principal::Agent | Principal::Stranger => false,
    };
    has_token && !core.actions.contains(principal, NAME)
}

pub async fn call(core: &Core, principal: &Principal, arguments: &Arguments) -> Result<Json, ActionError> {
    let PublishResource { name, value, if_revision } = arguments.parse()?;
    let value = Json::of(&value).map_err(|cause| ActionError::invalid_params(format!("value is {cause}")))?;
    let change = Change::Put { description: None, values: vec![value], terms: Terms::new(principal, None) };
    let written =
        core.publisher.write(principal, Write { if_revision, ..Write::new(name, change) }, None).await?;
    Ok(Json::of_message(&Published { revision: written.revision() }))
}
