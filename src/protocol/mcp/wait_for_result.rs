//! The tool `wait_for_result`.

use std::time::Duration;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    arguments::{Arguments, loose},
    schema,
    tools::{self, MAX_WAIT_MS},
};
use crate::{
    access::Principal, common::failure::ActionError, core::Core, news::outcomes::word_answer,
    wire::results::Awaited,
};

pub const NAME: &str = "wait_for_result";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WaitForResult {
    /// The result's name, as list_resources gives it.
    name: String,
    /// Give up after this many milliseconds. The default is the most.
    #[serde(default, deserialize_with = "loose")]
    #[schemars(range(max = 50_000))]
    wait_ms: Option<u64>,
}

pub fn tool() -> Tool {
    let description = "Waits for a command that the user runs with `tidings run`, such as the tests, and tells how it \
        went for the files as they are now, with the end of a failure's output. Call it after you have edited files, \
        in place of polling. It runs nothing itself: if it says that the result is stale, run the command.";
    let mut tool = Tool::new(NAME, description, JsonObject::new())
        .annotate(ToolAnnotations::new().read_only(true))
        .with_input_schema::<WaitForResult>();
    tool.input_schema = schema::plain(&tool.input_schema).into();
    tool
}

pub async fn call(core: &Core, principal: &Principal, arguments: &Arguments) -> CallToolResult {
    match wait(core, principal, arguments).await {
        Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
        Err(refusal) => tools::result(Err(refusal)),
    }
}

async fn wait(core: &Core, principal: &Principal, arguments: &Arguments) -> Result<String, ActionError> {
    let WaitForResult { name, wait_ms } = arguments.parse()?;
    let longest = Duration::from_millis(wait_ms.unwrap_or(MAX_WAIT_MS).min(MAX_WAIT_MS));
    let awaited = core.results.wait(principal, &name, longest).await;
    let Awaited { is_settled, result } = awaited.map_err(|cause| ActionError::new(cause.to_string()))?;
    Ok(if is_settled {
        word_answer(&name, &result)
    } else {
        "A run is still going on or due. Call this again to go on waiting.".into()
    })
}
