//! Gemini CLI's events.

use std::path::PathBuf;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{
    adapter::{Adapter, Input, after, before, typed},
    event::{Call, Replacement, Step, Use},
    shell,
};

pub static ADAPTER: Adapter = Adapter {
    name: "gemini",
    settings_file: "settings.json",
    settings_variable: ("GEMINI_CLI_HOME", ".gemini"),
    start_variable: Some("GEMINI_PROJECT_DIR"),
    events: &[
        ("SessionStart", None),
        ("BeforeAgent", None),
        ("BeforeTool", Some("read_file|write_file|replace|run_shell_command")),
        ("AfterTool", None),
    ],
    timeout: 5000,
    trust_step: "trust the folder when it asks. It finds a project's hooks only if it is started in the project's top folder",
    step,
};

/// With more output than this, Gemini cuts or drops what a hook adds. Each leaves room for the news.
const COMMAND_OUTPUT_BYTES: usize = 34_000;
const READ_OUTPUT_BYTES: usize = 58_000;

#[derive(Deserialize)]
struct Command {
    command: String,
    dir_path: Option<PathBuf>,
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
    llm_content: Option<Box<RawValue>>,
    return_display: Option<Box<RawValue>>,
    error: Option<IgnoredAny>,
}

/// What a file tool really did: it may guess the path, and mend the text.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    file_path: PathBuf,
    new_content: Option<String>,
}

fn step(input: &Input) -> Option<Step> {
    Some(match &*input.hook_event_name {
        "SessionStart" => input.start(),
        "BeforeAgent" => Step::Prompt,
        "BeforeTool" => before(call(input, None, None)),
        "AfterTool" => {
            let Response { llm_content, return_display, error } = input.response().unwrap_or_default();
            let output: Option<String> = typed(&llm_content);
            let (call, output) =
                (call(input, output.as_deref(), typed(&return_display)), output.unwrap_or_default());
            let is_heard = error.is_none()
                && output.len() <= if call.is_command { COMMAND_OUTPUT_BYTES } else { READ_OUTPUT_BYTES };
            after(
                if error.is_some() && !call.is_command { input.call(false, None) } else { call },
                output,
                is_heard,
            )
        }
        _ => return None,
    })
}

fn call(input: &Input, output: Option<&str>, written: Option<Written>) -> Call {
    if input.tool_name == "run_shell_command" {
        let files = |Command { command, dir_path }| {
            shell::files(&command, &input.cwd.join(dir_path.unwrap_or_default()))
        };
        return input.call(true, input.arguments().map(files));
    }
    let file = |FileArguments {
                    file_path,
                    start_line,
                    end_line,
                    content,
                    old_string,
                    new_string,
                    allow_multiple,
                }| {
        let (path, content) =
            written.map_or((file_path, content), |written| (written.file_path, written.new_content));
        let is_whole = match output {
            Some(output) => {
                !output.trim_start().starts_with("IMPORTANT: The file content has been truncated")
            }
            None => start_line <= Some(1) && end_line.is_none(),
        };
        let how = match &*input.tool_name {
            "read_file" if is_whole => Use::Read,
            "read_file" => Use::ReadPart,
            "write_file" => Use::Replace(content),
            "replace" => {
                Use::Edit(Vec::from_iter(old_string.zip(new_string).map(|(old, new)| Replacement {
                    old,
                    new,
                    is_everywhere: allow_multiple,
                })))
            }
            _ => return None,
        };
        Some(vec![input.file(path, how)])
    };
    input.call(false, input.arguments().and_then(file))
}
