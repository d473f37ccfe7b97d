//! Gemini CLI's events.

use std::path::PathBuf;

use serde::{Deserialize, de::IgnoredAny};

use super::{
    adapter::{Adapter, Parsed, Setup},
    calls::{self, RawJson, Tool, after, before, typed},
    claude_format::{Input, render},
};
use crate::project::hooks::event::{Call, CallKind, FileUse, Step, Use};

pub static ADAPTER: Adapter = Adapter {
    name: "gemini",
    project_file: ".gemini/settings.json",
    user_file: (".gemini", "settings.json"),
    user_variable: ("GEMINI_CLI_HOME", ".gemini"),
    project_marker: ".gemini",
    setup: Setup::Settings {
        events: &[
            ("SessionStart", None),
            ("BeforeAgent", None),
            ("BeforeTool", Some("read_file|write_file|replace|run_shell_command|mcp_.*")),
            ("AfterTool", None),
            ("SessionEnd", None),
        ],
        timeout: 5000,
    },
    trust_step: Some(
        "trust the folder when it asks. It finds a project's hooks only if it is started in the project's top folder",
    ),
    start_variable: Some("GEMINI_PROJECT_DIR"),
    has_batches: false,
    parse,
    render,
};

const SHELL: &str = "run_shell_command";
/// With more output than this, Gemini cuts or drops what a hook adds. Each leaves room for the news.
const COMMAND_OUTPUT_BYTES: usize = 34_000;
const READ_OUTPUT_BYTES: usize = 58_000;
/// Of a command's output that is longer than these together, the model sees only these.
const HEAD_BYTES: usize = 8_000;
const TAIL_BYTES: usize = 32_000;

#[derive(Deserialize)]
struct ShellArguments {
    command: String,
    dir_path: Option<PathBuf>,
    #[serde(default)]
    is_background: bool,
}

#[derive(Deserialize)]
struct FileArguments {
    file_path: PathBuf,
    start_line: Option<u64>,
    end_line: Option<u64>,
    content: Option<String>,
    old_string: Option<String>,
    new_string: Option<String>,
    #[serde(default)]
    allow_multiple: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    llm_content: RawJson,
    return_display: RawJson,
    error: Option<IgnoredAny>,
}

/// A result may also be a list of these.
#[derive(Deserialize)]
#[serde(untagged)]
enum Part {
    Plain(String),
    Text { text: String },
    Other(IgnoredAny),
}

/// What a file tool really did: it may guess the path, and mend the text.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    file_path: PathBuf,
    original_content: Option<String>,
    new_content: Option<String>,
}

fn parse(text: &str) -> serde_json::Result<Option<Parsed>> {
    let input: Input = serde_json::from_str(text)?;
    let step = match &*input.hook_event_name {
        "SessionStart" => Some(input.start()),
        "BeforeAgent" => Some(Step::Prompt),
        "BeforeTool" => Some(before(call(&input.tool(), None, None))),
        "AfterTool" => Some(after_tool(&input)),
        "SessionEnd" => Some(input.end()),
        _ => None,
    };
    Ok(input.into_parsed(step))
}

fn text_of(content: &RawJson) -> Option<String> {
    let text_of_part = |part| match part {
        Part::Plain(text) | Part::Text { text } => text + "\n",
        Part::Other(_) => String::new(),
    };
    typed(content).or_else(|| Some(typed::<Vec<Part>>(content)?.into_iter().map(text_of_part).collect()))
}

fn after_tool(input: &Input) -> Step {
    let tool = input.tool();
    let Response { llm_content, return_display, error } = typed(&input.tool_response).unwrap_or_default();
    let output = text_of(&llm_content);
    let call = match call(&tool, output.as_deref(), typed(&return_display)) {
        failed if error.is_some() && failed.kind == CallKind::FileTool => tool.failed(),
        _ if error.is_some() && tool.name == "read_file" => tool.with_files(None),
        call => call,
    };
    let mut output = output.unwrap_or_default();
    let is_heard = error.is_none()
        && output.len()
            <= if tool.name.starts_with("read_") { READ_OUTPUT_BYTES } else { COMMAND_OUTPUT_BYTES };
    if tool.name == SHELL && output.len() > HEAD_BYTES + TAIL_BYTES {
        output = calls::ends_of(&output, HEAD_BYTES, TAIL_BYTES);
    }
    after(call, &input.cwd, output, is_heard)
}

fn call(tool: &Tool<'_>, output: Option<&str>, written: Option<Written>) -> Call {
    match (tool.name, tool.arguments()) {
        (SHELL, Some(ShellArguments { command, dir_path, is_background })) => {
            let mut call = tool.command(&command, dir_path.as_deref());
            call.is_background |= is_background;
            call
        }
        (name, _) if name.starts_with("mcp_") => tool.unknown(),
        _ => tool.with_files(tool.arguments().and_then(|arguments| file(tool, arguments, output, written))),
    }
}

fn file(
    tool: &Tool<'_>,
    arguments: FileArguments,
    output: Option<&str>,
    written: Option<Written>,
) -> Option<FileUse> {
    let FileArguments { file_path, start_line, end_line, content, old_string, new_string, allow_multiple } =
        arguments;
    let written = written.unwrap_or(Written { file_path, original_content: None, new_content: content });
    let is_whole = match output {
        Some(output) => !output.trim_start().starts_with("IMPORTANT: The file content has been truncated"),
        None => start_line <= Some(1) && end_line.is_none(),
    };
    let how = match tool.name {
        "read_file" if is_whole => Use::ReadWhole,
        "read_file" => Use::Read,
        "write_file" => Use::Replace(written.new_content),
        "replace" => calls::edit(old_string, new_string, allow_multiple),
        _ => return None,
    };
    Some(FileUse { original: written.original_content, ..tool.file(written.file_path, how) })
}
