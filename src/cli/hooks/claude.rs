//! Claude Code's events.

use std::path::PathBuf;

use serde::Deserialize;

use super::{
    adapter::{Adapter, Input, after, before, typed},
    event::{Call, Replacement, Step, Use},
    shell,
};

pub static ADAPTER: Adapter = Adapter {
    name: "claude",
    settings_file: "settings.json",
    settings_variable: ("CLAUDE_CONFIG_DIR", ""),
    start_variable: Some("CLAUDE_PROJECT_DIR"),
    events: &[
        ("SessionStart", None),
        ("SubagentStart", None),
        ("UserPromptSubmit", None),
        ("PreToolUse", Some("Read|Write|Edit|NotebookEdit|Bash")),
        ("PostToolUse", None),
        ("PostToolUseFailure", None),
        ("PostToolBatch", None),
    ],
    timeout: 5,
    trust_step: "trust the folder when it asks. It finds a project's hooks only if it is started in the project's top folder",
    step,
};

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

fn step(input: &Input) -> Option<Step> {
    Some(match &*input.hook_event_name {
        "SessionStart" | "SubagentStart" => input.start(),
        "UserPromptSubmit" => Step::Prompt,
        "PreToolUse" => before(call(input, &Response::default())),
        "PostToolUse" => {
            let response = input.response().unwrap_or_default();
            after(call(input, &response), response.file.map_or(response.stdout, |file| file.content), true)
        }
        // A command that fails has still done something.
        "PostToolUseFailure" if input.tool_name == "Bash" => {
            after(call(input, &Response::default()), typed(&input.error).unwrap_or_default(), true)
        }
        "PostToolUseFailure" => after(input.call(false, None), String::new(), true),
        "PostToolBatch" => {
            Step::AfterBatch { calls: input.tool_calls.iter().map(|call| call.tool_use_id.clone()).collect() }
        }
        _ => return None,
    })
}

fn call(input: &Input, response: &Response) -> Call {
    if input.tool_name == "Bash" {
        return input.call(
            true,
            input.arguments().map(|shell::Arguments { command }| shell::files(&command, &input.cwd)),
        );
    }
    let file = |FileArguments { file_path, offset, limit, content, old_string, new_string, replace_all }| {
        let is_whole = match &response.file {
            Some(file) if file.total_lines > 0 => file.num_lines >= file.total_lines,
            _ => offset <= Some(1) && limit.is_none() && response.r#type != "file_unchanged",
        };
        let how = match &*input.tool_name {
            "Read" if is_whole => Use::Read,
            "Read" => Use::ReadPart,
            "Write" => Use::Replace(content.filter(|_| !response.user_modified)),
            "Edit" | "NotebookEdit" => {
                Use::Edit(Vec::from_iter(old_string.zip(new_string).map(|(old, new)| Replacement {
                    old,
                    new,
                    is_everywhere: replace_all,
                })))
            }
            _ => return None,
        };
        Some(vec![input.file(file_path, how)])
    };
    input.call(false, input.arguments().and_then(file))
}
