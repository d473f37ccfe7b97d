//! Codex's events.

use super::{
    adapter::{Adapter, Parsed, Setup},
    calls::{Tool, after, before, ends_of, typed},
    claude_format::{Input, render},
    patch::patched_files,
};
use crate::project::hooks::{
    event::{Call, Step},
    shell::Arguments,
};

pub static ADAPTER: Adapter = Adapter {
    name: "codex",
    project_file: ".codex/hooks.json",
    user_file: (".codex", "hooks.json"),
    user_variable: ("CODEX_HOME", ""),
    project_marker: ".codex",
    setup: Setup::Settings {
        events: &[
            ("SessionStart", None),
            ("SubagentStart", None),
            ("UserPromptSubmit", None),
            ("PreToolUse", Some("Bash|apply_patch|mcp__.*")),
            ("PostToolUse", None),
            ("SubagentStop", None),
            ("SessionEnd", None),
        ],
        timeout: 3,
    },
    trust_step: Some(
        "start `codex` here once, and trust the folder and each hook when it asks. Until then `codex exec` skips them without a word",
    ),
    start_variable: None,
    has_batches: false,
    parse,
    render,
};

/// Codex may cut a longer output again after its hook has seen it, and then keeps the two ends.
const UNCUT_BYTES: usize = 30_000;
const END_BYTES: usize = 12_000;

fn parse(text: &str) -> serde_json::Result<Option<Parsed>> {
    let input: Input = serde_json::from_str(text)?;
    let step = step(&input);
    Ok(input.into_parsed(step))
}

fn step(input: &Input) -> Option<Step> {
    Some(match &*input.hook_event_name {
        "SessionStart" | "SubagentStart" => input.start(),
        "UserPromptSubmit" => Step::Prompt,
        "PreToolUse" if input.tool_target_is_remote => return None,
        // The call has neither read nor written a file here, and the news is told all the same.
        "PostToolUse" if input.tool_target_is_remote => {
            after(input.tool().with_files(None), &input.cwd, String::new(), true)
        }
        "PreToolUse" if !input.review_only => before(call(&input.tool())),
        "PostToolUse" => {
            let output: String = typed(&input.tool_response).unwrap_or_default();
            let shown =
                if output.len() > UNCUT_BYTES { ends_of(&output, END_BYTES, END_BYTES) } else { output };
            after(call(&input.tool()), &input.cwd, shown, true)
        }
        "SessionEnd" => input.end(),
        "SubagentStop" if input.agent_id.is_some() => Step::End,
        _ => return None,
    })
}

fn call(tool: &Tool<'_>) -> Call {
    match (tool.name, tool.arguments()) {
        ("Bash", Some(Arguments { command })) => tool.command(&command, None),
        ("apply_patch", Some(Arguments { command })) => tool.with_files(patched_files(tool, &command)),
        (name, _) if name.starts_with("mcp__") => tool.unknown(),
        _ => tool.with_files(None),
    }
}
