//! The tools that every server has.

use std::sync::Arc;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    access::Principal,
    failure::ActionError,
    json::Json,
    limits::OUTBOUND_MESSAGE_BYTES,
    protocol::Services,
    resources::Descriptor,
    sources::journal::{ChangesPage, ChangesRequest},
};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ChangesSince {
    /// The cursor from your last call. Leave it out the first time.
    cursor: Option<String>,
    /// If nothing has changed yet, wait up to this many milliseconds for a change.
    #[schemars(range(max = 60_000))]
    wait_ms: Option<u64>,
    /// The most changes to return. The default is 1000.
    #[schemars(range(min = 1))]
    limit: Option<u64>,
}

#[derive(JsonSchema)]
struct ListResources {}

#[derive(Serialize, JsonSchema)]
struct ResourceList {
    resources: Vec<Descriptor>,
}

#[derive(Deserialize, JsonSchema)]
struct ReadResource {
    /// A name from list_resources or changes_since.
    name: String,
}

pub fn built_in() -> [Tool; 3] {
    let tool = |name, description| {
        Tool::new(name, description, JsonObject::new()).annotate(ToolAnnotations::new().read_only(true))
    };
    [
        tool(
            "changes_since",
            "Tells which files were added, updated or deleted, and which resources changed, since your last call. \
             Call it once without a cursor when you start work, and keep the cursor that it returns. Call it with \
             that cursor at the start of each turn, and before you edit a file that you read earlier: a file in \
             `changes` is stale, so read it again. To sleep until something changes, such as the output of a build, \
             set waitMs. If `more` is true, call again at once with the new cursor. If `reset` is true, the history \
             is lost: treat everything that you have read as stale.",
        )
        .with_input_schema::<ChangesSince>()
        .with_output_schema::<ChangesPage>(),
        tool(
            "list_resources",
            "Lists the application's live state by name, with what each resource holds. Call it to find out what \
             read_resource can give you. It does not list files.",
        )
        .with_input_schema::<ListResources>()
        .with_output_schema::<ResourceList>(),
        tool(
            "read_resource",
            "Gives the current value of one named resource. Call it when you need that state, and again whenever \
             changes_since names the resource. It does not read files.",
        )
        .with_input_schema::<ReadResource>(),
    ]
}

/// `None` if no built-in tool has this name.
pub async fn call(
    services: &Arc<Services>,
    principal: &Principal,
    name: &str,
    arguments: &Value,
) -> Option<Result<Json, ActionError>> {
    Some(match name {
        "changes_since" => changes_since(services, principal, arguments).await,
        "list_resources" => {
            Ok(Json::of_message(&ResourceList { resources: services.resources.descriptors(principal) }))
        }
        "read_resource" => read_resource(services, principal, arguments).await,
        _ => return None,
    })
}

fn parse<T: DeserializeOwned>(arguments: &Value) -> Result<T, ActionError> {
    serde_path_to_error::deserialize(arguments).map_err(ActionError::invalid_params)
}

async fn changes_since(
    services: &Services,
    principal: &Principal,
    arguments: &Value,
) -> Result<Json, ActionError> {
    let ChangesSince { cursor, wait_ms, limit } = parse(arguments)?;
    let page = services.journal.changes(principal, ChangesRequest { since: cursor, wait_ms, limit }).await;
    page.map(|page| Json::of_message(&page)).map_err(|error| ActionError::new(error.to_string()))
}

async fn read_resource(
    services: &Services,
    principal: &Principal,
    arguments: &Value,
) -> Result<Json, ActionError> {
    #[derive(Serialize)]
    struct Read<'a> {
        value: &'a serde_json::value::RawValue,
    }
    let value = services.resources.read(principal, &parse::<ReadResource>(arguments)?.name).await?;
    let value = serde_json::from_slice(value.bytes()).map_err(|_| ActionError::internal())?;
    Ok(Json::of_message(&Read { value }))
}

/// A failure is a result too, because clients show the model only those.
pub fn result(outcome: Result<Json, ActionError>) -> CallToolResult {
    match outcome.and_then(within_limit) {
        Ok(output) => {
            let mut result = CallToolResult::success(vec![ContentBlock::text(output.text())]);
            // The revisions with sessions allow only an object here.
            result.structured_content = serde_json::from_slice(output.bytes()).ok().filter(Value::is_object);
            result
        }
        Err(error) => CallToolResult::error(vec![ContentBlock::text(Json::of_message(&error).text())]),
    }
}

pub fn within_limit(value: Json) -> Result<Json, ActionError> {
    (value.len() <= OUTBOUND_MESSAGE_BYTES).then_some(value).ok_or_else(ActionError::too_large)
}
