//! The tools that every server has.

use std::sync::Arc;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    arguments::{Arguments, loose, loose_list},
    schema,
};
use crate::{
    access::Principal,
    common::{
        failure::ActionError,
        json::{Json, escaped_length},
        limits::{KIB, MIB, OUTBOUND_MESSAGE_BYTES},
    },
    core::Core,
    journal::{ChangesPage, ChangesRequest},
    resources::{Consistency, ResourceDescriptor},
};

/// The TypeScript SDK gives up on a call after 60 s.
pub const MAX_WAIT_MS: u64 = 50_000;
/// A page is sent twice, as text and as structured content, and clients refuse 25,000 tokens.
const PAGE_BYTES: usize = 32 * KIB;
/// The Python SDK fails on a larger event.
const EVENT_BYTES: usize = MIB;
const ENVELOPE_BYTES: usize = 4 * KIB;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ChangesSince {
    /// The cursor from your last call. Leave it out the first time.
    cursor: Option<String>,
    /// What `/changes` calls it.
    #[schemars(skip)]
    since: Option<String>,
    /// If nothing has changed yet, wait up to this many milliseconds for a change.
    #[schemars(range(max = 60_000))]
    #[serde(default, deserialize_with = "loose")]
    wait_ms: Option<u64>,
    /// The most changes to return. A page also ends where it would get long.
    #[schemars(range(min = 1))]
    #[serde(default, deserialize_with = "loose")]
    limit: Option<u64>,
    /// Give only what matches these globs or paths, and no resources.
    #[serde(default, deserialize_with = "loose_list")]
    include: Option<Vec<String>>,
    /// Leave out what matches these globs or paths.
    #[serde(default, deserialize_with = "loose_list")]
    exclude: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
struct ListResources {
    /// Take the last known list, if the server says that it cannot be sure of the newest.
    #[serde(default, deserialize_with = "loose")]
    stale: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct ResourceList {
    resources: Vec<ResourceDescriptor>,
}

#[derive(Deserialize, JsonSchema)]
struct ReadResource {
    /// A name from list_resources or changes_since.
    name: String,
    /// Take the last known value, if the server says that it cannot be sure of the newest.
    #[serde(default, deserialize_with = "loose")]
    stale: Option<bool>,
}

pub fn built_in() -> [Tool; 3] {
    let tool = |name, description| {
        Tool::new(name, description, JsonObject::new()).annotate(ToolAnnotations::new().read_only(true))
    };
    [
        tool(
            "changes_since",
            "Lists every file and folder that was added, updated or deleted since a cursor, and the resources that \
             changed, for keeping an exact copy. To learn what you need to know, use what_changed instead. Call it once \
             without a cursor, and then with the one that it returns. If `more` is true, call again at once with the new \
             cursor. If `reset` is true, the history is lost: treat everything as changed.",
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
            "Gives the current value of one named resource, and its revision if it is published. Call it when you \
             need that state, and again whenever changes_since names the resource. It does not read files.",
        )
        .with_input_schema::<ReadResource>(),
    ]
    .map(|mut tool| {
        tool.input_schema = schema::plain(&tool.input_schema).into();
        tool.output_schema = tool.output_schema.map(|output| schema::plain(&output).into());
        tool
    })
}

/// `None` if no built-in tool has this name.
pub async fn call(
    core: &Arc<Core>,
    principal: &Principal,
    name: &str,
    arguments: &Arguments,
) -> Option<Result<Json, ActionError>> {
    Some(match name {
        "changes_since" => changes_since(core, principal, arguments).await,
        "list_resources" => list_resources(core, principal, arguments).await,
        "read_resource" => read_resource(core, principal, arguments).await,
        _ => return None,
    })
}

async fn changes_since(
    core: &Core,
    principal: &Principal,
    arguments: &Arguments,
) -> Result<Json, ActionError> {
    let ChangesSince { cursor, since, wait_ms, limit, include, exclude } = arguments.parse()?;
    let request = ChangesRequest {
        since: [cursor, since].into_iter().flatten().find(|cursor| !cursor.is_empty()),
        wait_ms: wait_ms.map(|wait_ms| wait_ms.min(MAX_WAIT_MS)),
        limit,
        include: include.unwrap_or_default(),
        exclude: exclude.unwrap_or_default(),
        max_bytes: Some(PAGE_BYTES),
        ..ChangesRequest::now()
    };
    let page = core.journal.changes(principal, request).await;
    page.map(|page| Json::of_message(&page)).map_err(|error| ActionError::new(error.to_string()))
}

async fn read_resource(
    core: &Core,
    principal: &Principal,
    arguments: &Arguments,
) -> Result<Json, ActionError> {
    let ReadResource { name, stale } = arguments.parse()?;
    Ok(Json::of_message(&core.resources.read(principal, &name, Consistency::stale_if(stale)).await?))
}

async fn list_resources(
    core: &Core,
    principal: &Principal,
    arguments: &Arguments,
) -> Result<Json, ActionError> {
    let ListResources { stale } = arguments.parse()?;
    let resources = core.resources.list(principal, Consistency::stale_if(stale)).await?;
    Ok(Json::of_message(&ResourceList { resources }))
}

/// A failure is a result too, because clients show the model only those.
pub fn result(outcome: Result<Json, ActionError>) -> CallToolResult {
    let result = outcome.and_then(|output| {
        // The revisions with sessions allow only an object as structured content.
        if !output.bytes().starts_with(b"{") {
            return Ok(CallToolResult::success(vec![ContentBlock::text(as_text(&output)?)]));
        }
        let limit = [EVENT_BYTES, OUTBOUND_MESSAGE_BYTES]
            .into_iter()
            .find(|limit| output.len() + ENVELOPE_BYTES <= *limit);
        let text = if output.len() + escaped_length(output.bytes()) + ENVELOPE_BYTES
            <= limit.ok_or_else(ActionError::too_large)?
        {
            output.text().into_owned()
        } else {
            format!(
                "{:.200}… (cut short: all {} bytes are in structuredContent)",
                output.text(),
                output.len()
            )
        };
        let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
        result.structured_content = serde_json::from_slice(output.bytes()).ok();
        Ok(result)
    });
    result.unwrap_or_else(|error| {
        CallToolResult::error(vec![ContentBlock::text(Json::of_message(&error).text())])
    })
}

pub fn as_text(value: &Json) -> Result<String, ActionError> {
    let fits = escaped_length(value.bytes()) + ENVELOPE_BYTES <= OUTBOUND_MESSAGE_BYTES;
    fits.then(|| value.text().into_owned()).ok_or_else(ActionError::too_large)
}
