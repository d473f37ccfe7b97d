//! OpenCode's events, as the plugin beside this file passes them on.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{
    Invocation,
    adapter::{Adapter, Parsed, Setup},
    calls::{self, RawJson, Tool, after, before},
    patch::patched_files,
};
use crate::project::hooks::event::{Call, CallKind, FileUse, Step, Use, Verdict};

pub static ADAPTER: Adapter = Adapter {
    name: "opencode",
    project_file: ".opencode/plugins/tidings.js",
    user_file: (".config/opencode", "plugins/tidings.js"),
    user_variable: ("XDG_CONFIG_HOME", "opencode"),
    project_marker: ".opencode",
    setup: Setup::OwnFile(plugin),
    trust_step: None,
    start_variable: None,
    has_batches: false,
    parse,
    render,
};

/// Its own tools that write nothing. Any other is an MCP server's or a plugin's.
const READING_TOOLS: &[&str] = &[
    "read",
    "glob",
    "grep",
    "list",
    "lsp",
    "task",
    "skill",
    "question",
    "todoread",
    "todowrite",
    "webfetch",
    "websearch",
    "codesearch",
    "invalid",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum EventName {
    Start,
    Prompt,
    Before,
    After,
    Failed,
    End,
}

#[derive(Deserialize)]
struct Input {
    event: EventName,
    cwd: PathBuf,
    #[serde(rename = "sessionID")]
    session: String,
    /// The session at the top, if this is a subagent's.
    root: Option<String>,
    #[serde(default)]
    tool: String,
    #[serde(rename = "callID")]
    call_id: Option<String>,
    args: RawJson,
    /// An MCP tool's result has none, and takes no news.
    output: Option<String>,
    prompt: Option<String>,
}

#[derive(Deserialize)]
struct ShellArguments {
    command: String,
    workdir: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PatchArguments {
    patch_text: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileArguments {
    file_path: PathBuf,
    content: Option<String>,
    old_string: Option<String>,
    new_string: Option<String>,
    #[serde(default)]
    replace_all: bool,
}

fn parse(text: &str) -> serde_json::Result<Option<Parsed>> {
    let Input { event, cwd, session, root, tool, call_id, args, output, prompt } =
        serde_json::from_str(text)?;
    let tool = Tool { name: &tool, id: call_id.as_deref(), arguments: &args, cwd: &cwd };
    let step = match event {
        EventName::Start => Step::Start { has_context: false },
        EventName::Prompt => Step::Prompt,
        EventName::Before => before(call(&tool)),
        EventName::After => after(call(&tool), &cwd, output.clone().unwrap_or_default(), output.is_some()),
        EventName::Failed => match call(&tool) {
            command if command.kind == CallKind::Command => after(command, &cwd, String::new(), false),
            _ => after(tool.failed(), &cwd, String::new(), false),
        },
        EventName::End => Step::End,
    };
    let subagent = root.is_some().then(|| session.clone());
    Ok(Some(Parsed {
        event_name: String::new(),
        session: root.unwrap_or(session),
        subagent,
        cwd,
        step,
        prompt,
    }))
}

fn call(tool: &Tool<'_>) -> Call {
    match tool.name {
        "bash" if let Some(ShellArguments { command, workdir }) = tool.arguments() => {
            tool.command(&command, workdir.as_deref())
        }
        "apply_patch" if let Some(PatchArguments { patch_text }) = tool.arguments() => {
            tool.with_files(patched_files(tool, &patch_text))
        }
        "read" | "write" | "edit" => tool.with_files(tool.arguments().map(|arguments| file(tool, arguments))),
        name if READING_TOOLS.contains(&name) => tool.with_files(None),
        _ => tool.unknown(),
    }
}

fn file(
    tool: &Tool<'_>,
    FileArguments { file_path, content, old_string, new_string, replace_all }: FileArguments,
) -> FileUse {
    let how = match tool.name {
        "write" => Use::Replace(content),
        "edit" => calls::edit(old_string, new_string, replace_all),
        _ => Use::Read,
    };
    tool.file(file_path, how)
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Output {
    Context { context: String, for_person: String },
    Denial { block: String },
}

fn render(_: &str, verdict: Verdict) -> serde_json::Result<String> {
    match verdict {
        Verdict::Silence => Ok(String::new()),
        Verdict::Tell { for_model, for_person } => {
            serde_json::to_string(&Output::Context { context: for_model, for_person })
        }
        Verdict::Block(block) => serde_json::to_string(&Output::Denial { block }),
    }
}

fn plugin(invocation: &Invocation) -> String {
    let command = serde_json::to_string(&invocation.shell_command("opencode", true)).unwrap_or_default();
    include_str!("opencode.js").replace("\"tidings hook opencode\"", &command)
}
