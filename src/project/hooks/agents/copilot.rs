//! GitHub Copilot CLI's events. They do not carry their names, so each is known by its fields.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    Invocation,
    adapter::{Adapter, Parsed, Setup},
    calls::{self, RawJson, Tool, after, before},
    patch::patched_files,
};
use crate::project::hooks::{
    event::{Call, CallKind, FileUse, Step, Use, Verdict},
    shell::Arguments,
};

pub static ADAPTER: Adapter = Adapter {
    name: "copilot",
    project_file: ".github/hooks/tidings.json",
    user_file: (".copilot", "hooks/tidings.json"),
    user_variable: ("COPILOT_HOME", ""),
    project_marker: ".github/copilot",
    setup: Setup::OwnFile(hooks_file),
    trust_step: Some(
        "trust the folder when it asks. Until then `copilot -p` skips a project's hooks without a word",
    ),
    start_variable: Some("COPILOT_PROJECT_DIR"),
    has_batches: false,
    parse,
    render,
};

const EVENTS: [&str; 8] = [
    "sessionStart",
    "subagentStart",
    "userPromptSubmitted",
    "preToolUse",
    "postToolUse",
    "postToolUseFailure",
    "subagentStop",
    "sessionEnd",
];

/// VS Code runs the same file, and names the event.
#[derive(Deserialize)]
struct Sender {
    #[serde(alias = "hookEventName")]
    hook_event_name: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input {
    session_id: String,
    cwd: PathBuf,
    agent_id: Option<String>,
    parent_agent_id: Option<String>,
    agent_name: Option<IgnoredAny>,
    source: Option<String>,
    prompt: RawJson,
    tool_name: Option<String>,
    tool_args: RawJson,
    tool_result: Option<ToolResult>,
    error: Option<IgnoredAny>,
    reason: Option<IgnoredAny>,
    stop_reason: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult {
    #[serde(default)]
    text_result_for_llm: String,
}

#[derive(Deserialize)]
struct FileArguments {
    path: PathBuf,
    file_text: Option<String>,
    old_str: Option<String>,
    new_str: Option<String>,
}

fn parse(text: &str) -> serde_json::Result<Option<Parsed>> {
    if serde_json::from_str::<Sender>(text)?.hook_event_name.is_some() {
        return Ok(None);
    }
    let mut input: Input = serde_json::from_str(text)?;
    let Some(step) = step(&mut input) else { return Ok(None) };
    // A subagent has a session id of its own, but its work is its parent's.
    let subagent = input.agent_id.filter(|_| input.parent_agent_id.is_some());
    Ok(Some(Parsed {
        event_name: String::new(),
        session: input.parent_agent_id.unwrap_or(input.session_id),
        subagent,
        cwd: input.cwd,
        step,
        prompt: super::calls::typed(&input.prompt),
    }))
}

fn step(input: &mut Input) -> Option<Step> {
    if let Some(name) = &input.tool_name {
        let tool = Tool { name, id: None, arguments: &input.tool_args, cwd: &input.cwd };
        let mut call = call(&tool);
        return Some(match input.tool_result.take() {
            Some(result) => after(call, &input.cwd, result.text_result_for_llm, true),
            None if input.error.is_some() => {
                // A patch that fails keeps its earlier parts, and any other tool has done nothing.
                call.files.retain(|_| name == "apply_patch");
                for file in &mut call.files {
                    file.how = Use::Modify;
                }
                after(call, &input.cwd, String::new(), true)
            }
            None if call.kind == CallKind::Reading && call.files.is_empty() => return None,
            None => before(call),
        });
    }
    match input {
        Input { source: Some(source), .. } => Some(Step::Start { has_context: source == "resume" }),
        Input { reason: Some(_), .. } | Input { agent_name: Some(_), stop_reason: Some(_), .. } => {
            Some(Step::End)
        }
        Input { agent_name: Some(_), .. } => Some(Step::Start { has_context: false }),
        Input { prompt: Some(_), .. } => Some(Step::Prompt),
        _ => None,
    }
}

fn call(tool: &Tool<'_>) -> Call {
    match tool.name {
        "bash" if let Some(Arguments { command }) = tool.arguments() => tool.command(&command, None),
        "apply_patch" => {
            tool.with_files(patched_files(tool, &tool.arguments::<String>().unwrap_or_default()))
        }
        // An MCP server's tools have its name and a hyphen before theirs.
        name if name.contains('-') || name == "write_bash" => tool.unknown(),
        _ => tool.with_files(tool.arguments().and_then(|arguments| file(tool, arguments))),
    }
}

fn file(
    tool: &Tool<'_>,
    FileArguments { path, file_text, old_str, new_str }: FileArguments,
) -> Option<FileUse> {
    let how = match tool.name {
        // It does not say whether it has shown all of a file, but its output does.
        "view" => Use::Read,
        "create" => Use::Replace(file_text),
        "edit" => calls::edit(old_str, new_str, false),
        _ => return None,
    };
    Some(tool.file(path, how))
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Output {
    Context { additional_context: String },
    Denial { permission_decision: &'static str, permission_decision_reason: String },
}

fn render(_: &str, verdict: Verdict) -> serde_json::Result<String> {
    match verdict {
        Verdict::Tell { for_model, .. } if !for_model.is_empty() => {
            serde_json::to_string(&Output::Context { additional_context: for_model })
        }
        Verdict::Block(reason) => serde_json::to_string(&Output::Denial {
            permission_decision: "deny",
            permission_decision_reason: reason,
        }),
        _ => Ok(String::new()),
    }
}

#[derive(Serialize)]
struct HooksFile {
    version: u8,
    hooks: IndexMap<&'static str, [Handler; 1]>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Handler {
    r#type: &'static str,
    bash: String,
    /// Tidings does not run on Windows, where a hook that fails would deny the call.
    powershell: &'static str,
    timeout_sec: u8,
}

fn hooks_file(invocation: &Invocation) -> String {
    let handler = |event| Handler {
        r#type: "command",
        bash: invocation.shell_command("copilot", event == "preToolUse"),
        powershell: "exit 0",
        timeout_sec: 5,
    };
    let file =
        HooksFile { version: 1, hooks: EVENTS.into_iter().map(|event| (event, [handler(event)])).collect() };
    serde_json::to_string_pretty(&file).unwrap_or_default() + "\n"
}
