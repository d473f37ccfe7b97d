//! The tool `what_changed`.

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    arguments::{Arguments, loose, loose_list},
    schema, tools,
};
use crate::{access::Principal, common::failure::ActionError, core::Core, news::NewsRequest};

pub const NAME: &str = "what_changed";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct WhatChanged {
    /// Your name as a reader. Leave it out unless an earlier answer gave you one.
    reader: Option<String>,
    /// Files that you have just read or written whole. They are no news now, and later changes to them come as diffs.
    #[serde(deserialize_with = "loose_list")]
    seen: Option<Vec<String>>,
    /// Tell only what matches these globs or paths. The rest stays news.
    #[serde(deserialize_with = "loose_list")]
    include: Option<Vec<String>>,
    /// Leave out what matches these globs or paths. It stays news.
    #[serde(deserialize_with = "loose_list")]
    exclude: Option<Vec<String>>,
    /// If nothing has changed yet, wait up to this many milliseconds for a change.
    #[serde(deserialize_with = "loose")]
    #[schemars(range(max = 50_000))]
    wait_ms: Option<u64>,
    /// The size of the answer. The default is 4000.
    #[serde(deserialize_with = "loose")]
    #[schemars(range(min = 200, max = 100_000))]
    max_bytes: Option<usize>,
    /// Answer, but tell the same again next time.
    #[serde(deserialize_with = "loose")]
    peek: Option<bool>,
}

pub fn tool() -> Tool {
    let description = "Tells which files, resources and git branch have really changed since you last asked: edits by \
        the user, by other agents and by tools, without ignored files or saves that changed nothing. Call it at the start \
        of each turn, and before you overwrite a file that you read earlier. Pass the files that you have read or written \
        as `seen`, so that your own work is left out and others' changes to them come as diffs. To sleep until something \
        changes, set waitMs.";
    let mut tool = Tool::new(NAME, description, JsonObject::new())
        .annotate(ToolAnnotations::new().read_only(true))
        .with_input_schema::<WhatChanged>();
    tool.input_schema = schema::plain(&tool.input_schema).into();
    tool
}

/// Only text, since some clients show the model nothing but the structured content when there is any.
pub async fn call(
    core: &Core,
    principal: &Principal,
    own_reader: Option<&str>,
    arguments: &Arguments,
) -> CallToolResult {
    let answer = async {
        let WhatChanged { reader, seen, include, exclude, wait_ms, max_bytes, peek } = arguments.parse()?;
        let reader = reader.filter(|name| !name.is_empty()).or(own_reader.map(Into::into));
        let seen = seen.map(|paths| paths.into_iter().map(Into::into).collect());
        let request = NewsRequest { reader, seen, include, exclude, wait_ms, max_bytes, peek };
        let (news, receipt) =
            core.news.ask(principal, request).await.map_err(|cause| ActionError::new(cause.to_string()))?;
        receipt.confirm();
        Ok(match (news.fresh, news.text) {
            (true, text) => {
                let reader = crate::common::json::Json::of_message(&news.reader);
                let notice = "is fresh, so what changed before now is not known. Pass that name as `reader` next time.";
                format!("The reader {} {notice}\n{text}", reader.text()).trim_end().into()
            }
            (false, text) if text.is_empty() => "Nothing has changed.".into(),
            (false, text) => text,
        })
    };
    answer.await.map_or_else(
        |refusal| tools::result(Err(refusal)),
        |text| CallToolResult::success(vec![ContentBlock::text(text)]),
    )
}
