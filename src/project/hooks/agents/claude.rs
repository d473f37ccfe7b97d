//! Claude Code's events.

use std::path::PathBuf;

use serde::{Deserialize, de::IgnoredAny};

use super::{
    adapter::{Adapter, Parsed, Setup},
    calls::{self, Tool, after, before, typed},
    claude_format::{Input, render},
};
use crate::{
    git::checkout::top_above,
    project::hooks::event::{Call, CallKind, FileUse, Step, Use},
};

pub static ADAPTER: Adapter = Adapter {
    name: "claude",
    project_file: ".claude/settings.json",
    user_file: (".claude", "settings.json"),
    user_variable: ("CLAUDE_CONFIG_DIR", ""),
    project_marker: ".claude",
    setup: Setup::Settings {
        events: &[
            ("SessionStart", None),
            ("SubagentStart", None),
            ("UserPromptSubmit", None),
            ("PreToolUse", Some("Read|Write|Edit|NotebookEdit|Bash|Monitor|ExitWorktree|mcp__.*")),
            ("PostToolUse", None),
            ("PostToolUseFailure", None),
            ("PostToolBatch", None),
            ("SubagentStop", None),
            ("SessionEnd", None),
        ],
        timeout: 5,
    },
    trust_step: Some(
        "trust the folder when it asks. It finds a project's hooks only if it is started in the project's top folder",
    ),
    start_variable: Some("CLAUDE_PROJECT_DIR"),
    has_batches: true,
    parse,
    render,
};

/// Of an output that it has saved to a file, the model sees only so much.
const PREVIEW_BYTES: usize = 2000;

/// Copilot, VS Code and Cursor also run the hooks in Claude's settings, and would drop the answer.
#[derive(Deserialize)]
struct Sender {
    timestamp: Option<IgnoredAny>,
    cursor_version: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct ShellArguments {
    command: String,
    #[serde(default)]
    run_in_background: bool,
}

#[derive(Deserialize)]
struct ExitWorktreeArguments {
    action: String,
    #[serde(default)]
    discard_changes: bool,
}

#[derive(Deserialize)]
struct FileArguments {
    #[serde(alias = "notebook_path")]
    file_path: PathBuf,
    offset: Option<u64>,
    limit: Option<u64>,
    content: Option<String>,
    old_string: Option<String>,
    new_string: Option<String>,
    #[serde(default)]
    replace_all: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    r#type: String,
    file: Option<FileRead>,
    stdout: String,
    /// Of a search.
    content: Option<String>,
    persisted_output_path: Option<IgnoredAny>,
    background_task_id: Option<IgnoredAny>,
    #[serde(alias = "original_file")]
    original_file: Option<String>,
    /// The user changed the proposed text before accepting it.
    user_modified: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FileRead {
    content: String,
    num_lines: u64,
    total_lines: u64,
}

pub fn is_from_cursor(text: &str) -> bool {
    serde_json::from_str::<Sender>(text).is_ok_and(|sender| sender.cursor_version.is_some())
}

fn parse(text: &str) -> serde_json::Result<Option<Parsed>> {
    let Sender { timestamp, cursor_version } = serde_json::from_str(text)?;
    if timestamp.is_some() || cursor_version.is_some() {
        return Ok(None);
    }
    let input: Input = serde_json::from_str(text)?;
    let step = step(&input);
    Ok(input.into_parsed(step))
}

fn step(input: &Input) -> Option<Step> {
    let tool = input.tool();
    Some(match &*input.hook_event_name {
        "SessionStart" | "SubagentStart" => input.start(),
        "UserPromptSubmit" => Step::Prompt,
        "PreToolUse" => before(call(&tool, &Response::default())),
        "PostToolUse" => {
            let response = typed(&input.tool_response).unwrap_or_default();
            after(call(&tool, &response), &input.cwd, shown(tool.name, response), true)
        }
        "PostToolUseFailure" => match call(&tool, &Response::default()) {
            failed if failed.kind == CallKind::FileTool => {
                after(tool.failed(), &input.cwd, String::new(), true)
            }
            _ if tool.name == "Read" => after(tool.with_files(None), &input.cwd, String::new(), true),
            // A command that fails has still done something.
            command => after(command, &input.cwd, typed(&input.error).unwrap_or_default(), true),
        },
        "PostToolBatch" => {
            Step::AfterBatch { calls: input.tool_calls.iter().map(|call| call.tool_use_id.clone()).collect() }
        }
        "SessionEnd" => input.end(),
        "SubagentStop" if input.agent_id.is_some() => Step::End,
        _ => return None,
    })
}

fn shown(tool: &str, response: Response) -> String {
    match response.file {
        Some(file) => file.content,
        None if response.persisted_output_path.is_some() => {
            calls::ends_of(&response.stdout, PREVIEW_BYTES, 0)
        }
        None if tool == "Grep" => response.content.unwrap_or_default(),
        None => response.stdout,
    }
}

fn call(tool: &Tool<'_>, response: &Response) -> Call {
    match (tool.name, tool.arguments()) {
        ("Bash" | "Monitor", Some(ShellArguments { command, run_in_background })) => {
            let mut call = tool.command(&command, None);
            call.is_background |=
                run_in_background || response.background_task_id.is_some() || tool.name == "Monitor";
            call
        }
        ("ExitWorktree", _) => exit_worktree(tool),
        (name, _) if name.starts_with("mcp__") => tool.unknown(),
        _ => tool.with_files(tool.arguments().and_then(|arguments| file(tool, arguments, response))),
    }
}

/// Without `discard_changes`, Claude Code itself refuses to remove a worktree that has changes.
fn exit_worktree(tool: &Tool<'_>) -> Call {
    let discards = tool.arguments().is_some_and(|ExitWorktreeArguments { action, discard_changes }| {
        action == "remove" && discard_changes
    });
    match top_above(tool.cwd).filter(|top| discards && top.join(".git").is_file()) {
        Some(top) => Call { files: vec![tool.file(top, Use::Delete)], ..tool.unknown() },
        None => tool.with_files(None),
    }
}

fn file(tool: &Tool<'_>, arguments: FileArguments, response: &Response) -> Option<FileUse> {
    let FileArguments { file_path, offset, limit, content, old_string, new_string, replace_all } = arguments;
    let is_whole = match &response.file {
        Some(file) if file.total_lines > 0 => file.num_lines >= file.total_lines,
        _ => offset <= Some(1) && limit.is_none() && response.r#type != "file_unchanged",
    };
    let how = match tool.name {
        "Read" if is_whole => Use::ReadWhole,
        "Read" => Use::Read,
        "Write" => Use::Replace(content.filter(|_| !response.user_modified)),
        "Edit" | "NotebookEdit" => calls::edit(old_string, new_string, replace_all),
        _ => return None,
    };
    Some(FileUse { original: response.original_file.clone(), ..tool.file(file_path, how) })
}
