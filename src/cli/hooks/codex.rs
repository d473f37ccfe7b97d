//! Codex's events, and its patches.

use super::{
    adapter::{Adapter, Input, after, before},
    event::{Call, FileUse, Replacement, Step, Use},
    shell,
};

pub static ADAPTER: Adapter = Adapter {
    name: "codex",
    settings_file: "hooks.json",
    settings_variable: ("CODEX_HOME", ""),
    start_variable: None,
    events: &[
        ("SessionStart", None),
        ("SubagentStart", None),
        ("UserPromptSubmit", None),
        ("PreToolUse", Some("Bash|apply_patch")),
        ("PostToolUse", None),
    ],
    timeout: 5,
    trust_step: "start `codex` here once, and trust the folder and each hook when it asks. Until then `codex exec` skips them without a word",
    step,
};

fn step(input: &Input) -> Option<Step> {
    Some(match &*input.hook_event_name {
        "SessionStart" | "SubagentStart" => input.start(),
        "UserPromptSubmit" => Step::Prompt,
        "PreToolUse" => before(call(input)),
        "PostToolUse" => after(call(input), input.response().unwrap_or_default(), true),
        _ => return None,
    })
}

fn call(input: &Input) -> Call {
    match (&*input.tool_name, input.arguments()) {
        ("Bash", Some(shell::Arguments { command })) => {
            input.call(true, Some(shell::files(&command, &input.cwd)))
        }
        ("apply_patch", Some(shell::Arguments { command })) => {
            input.call(false, Some(patched_files(input, &command)))
        }
        _ => input.call(false, None),
    }
}

fn patched_files(input: &Input, patch: &str) -> Vec<FileUse> {
    let (mut files, hunk) = (Vec::<FileUse>::new(), || Replacement {
        old: String::new(),
        new: String::new(),
        is_everywhere: false,
    });
    for line in patch.lines() {
        let header = line.strip_prefix("*** ").and_then(|header| header.trim_end().split_once(": "));
        match (header, files.last_mut().map(|file| &mut file.how)) {
            (Some(("Add File", path)), _) => files.push(input.file(path, Use::Replace(Some(String::new())))),
            (Some(("Update File", path)), _) => files.push(input.file(path, Use::Edit(vec![hunk()]))),
            (Some(("Delete File", path)), _) => files.push(input.file(path, Use::Delete)),
            (Some(("Move to", path)), Some(source)) => {
                *source = Use::MoveAway;
                files.push(input.file(path, Use::Replace(None)));
            }
            _ if line.starts_with("*** ") => {}
            (_, Some(Use::Replace(Some(text)))) => {
                text.extend(line.strip_prefix('+').into_iter().flat_map(|line| [line, "\n"]))
            }
            (_, Some(Use::Edit(hunks))) if line.starts_with("@@") => hunks.push(hunk()),
            (_, Some(Use::Edit(hunks))) => {
                let (Some(Replacement { old, new, .. }), (sign, text)) =
                    (hunks.last_mut(), line.split_at_checked(1).unwrap_or_default())
                else {
                    continue;
                };
                old.extend([text, "\n"].into_iter().filter(|_| sign != "+"));
                new.extend([text, "\n"].into_iter().filter(|_| sign != "-"));
            }
            _ => {}
        }
    }
    for file in &mut files {
        if let Use::Edit(hunks) = &mut file.how {
            hunks.retain(|hunk| hunk.old != hunk.new);
        }
    }
    files
}
