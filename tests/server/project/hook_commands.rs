//! The commands that `init` writes, in the shells that agents give them to.

use std::{
    collections::BTreeSet,
    io::Write,
    process::{Command, Stdio},
};

use crate::support::{news, project::Project, *};

const FILES: [(&str, &str); 4] = [
    ("claude", ".claude/settings.json"),
    ("codex", ".codex/hooks.json"),
    ("gemini", ".gemini/settings.json"),
    ("copilot", ".github/hooks/tidings.json"),
];

fn collect_commands(settings: &Value, found: &mut BTreeSet<String>) {
    for (key, value) in settings.as_object().into_iter().flatten() {
        match value {
            Value::String(command) if ["command", "bash"].contains(&key.as_str()) => {
                found.insert(command.clone());
            }
            Value::Array(items) => items.iter().for_each(|item| collect_commands(item, found)),
            other => collect_commands(other, found),
        }
    }
}

/// Each different command, after the name of its agent.
fn commands_of_init(project: &Project) -> Vec<(&'static str, String)> {
    project.tidings(&["init", "--no-guard", "claude", "codex", "gemini", "copilot", "opencode"]);
    let mut all = Vec::new();
    for (agent, file) in FILES {
        let mut found = BTreeSet::new();
        collect_commands(&serde_json::from_str(&project.text_of(file)).unwrap(), &mut found);
        assert_eq!(found.len(), 2, "{agent}");
        all.extend(found.into_iter().map(|command| (agent, command)));
    }
    let plugin = project.text_of(".opencode/plugins/tidings.js");
    let command = plugin.lines().find_map(|line| line.strip_prefix("const COMMAND = ")?.strip_suffix(';'));
    all.push(("opencode", serde_json::from_str(command.unwrap()).unwrap()));
    all
}

fn install(project: &Project) {
    project.sh(&format!("mkdir -p ../.cargo/bin; ln -s '{}' ../.cargo/bin/tidings", process::BINARY));
}

/// What the command prints. It has to exit 0, and print no error.
fn run_in(shell: &[&str], command: &str, project: &Project, input: &[u8]) -> String {
    let program = project.sh(&format!("command -v {}", shell[0]));
    let mut hook = Command::new(program.trim());
    hook.args(&shell[1..]).arg(command).current_dir(&project.root).env_clear();
    hook.env("PATH", "/usr/bin:/bin").env("POWERSHELL_TELEMETRY_OPTOUT", "1");
    hook.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1");
    news::isolate(&mut hook, &project.home);
    let mut hook = hook.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _ = hook.stdin.take().unwrap().write_all(input);
    let output = hook.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{shell:?} {command}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// An event that none of the agents' hooks has anything to say to.
fn idle_event(project: &Project) -> Vec<u8> {
    let folder = &project.root;
    let event = json!({"hook_event_name": "Idle", "event": "end", "session_id": "s", "sessionID": "s", "cwd": folder});
    event.to_string().into_bytes()
}

fn check_that_nothing_is_decided(shell: &[&str], runs_tidings: bool) {
    let project = Project::new("");
    let commands = commands_of_init(&project);
    for is_installed in [false, true] {
        if is_installed {
            install(&project);
        }
        for (agent, command) in &commands {
            let is_run = is_installed && runs_tidings;
            let expected = if *agent == "claude" && !is_run { "{}\n" } else { "" };
            assert_eq!(
                run_in(shell, command, &project, &idle_event(&project)),
                expected,
                "{shell:?} {command}"
            );
        }
    }
}

#[test]
fn in_sh_each_exits_0_with_and_without_tidings() {
    check_that_nothing_is_decided(&["sh", "-c"], true);
}

#[test]
#[ignore = "needs bash and zsh"]
fn in_bash_and_zsh_each_exits_0_with_and_without_tidings() {
    check_that_nothing_is_decided(&["bash", "-c"], true);
    check_that_nothing_is_decided(&["zsh", "-o", "extendedglob", "-c"], true);
}

/// Codex gives its hooks to the user's own shell.
#[test]
#[ignore = "needs fish"]
fn in_fish_the_hook_of_codex_runs() {
    let project = Project::new("");
    let agent = project.session("codex", "s");
    let (_, command) = commands_of_init(&project).into_iter().find(|(agent, _)| *agent == "codex").unwrap();
    install(&project);
    let told = run_in(&["fish", "-c"], &command, &project, &agent.input("UserPromptSubmit", json!({})));
    assert!(told.contains("added .codex/hooks.json"), "{told}");
}

#[test]
#[ignore = "needs PowerShell"]
fn in_powershell_each_exits_0_with_and_without_tidings() {
    let shell = ["pwsh", "-NoProfile", "-NonInteractive", "-Command"];
    check_that_nothing_is_decided(&shell, false);

    // Windows PowerShell 5.1 has no `||`, so all but two plain commands has to be a comment.
    let project = Project::new("");
    for (_, command) in commands_of_init(&project) {
        let tokens = "$tokens = $null; $null = [Management.Automation.Language.Parser]::ParseInput(
            [Console]::In.ReadToEnd(), [ref]$tokens, [ref]$null); $tokens.Where({ $_.Kind -ne 'Comment' }).Text -join ' '";
        let code = run_in(&shell, tokens, &project, command.as_bytes());
        assert_eq!(code.trim().trim_end_matches(" ; echo '{}'"), r#"echo "\" | Out-Null"#);
    }
    let copilot: Value = serde_json::from_str(&project.text_of(".github/hooks/tidings.json")).unwrap();
    let for_windows = copilot["hooks"]["preToolUse"][0]["powershell"].as_str().unwrap();
    assert_eq!(run_in(&shell, for_windows, &project, b""), "");
}

#[test]
fn cursor_gets_json_that_decides_nothing() {
    let project = Project::new("");
    let (_, command) = commands_of_init(&project).remove(0);
    let event =
        json!({"hook_event_name": "preToolUse", "cursor_version": "2.4", "tool_name": "Shell"}).to_string();
    assert_eq!(run_in(&["sh", "-c"], &command, &project, event.as_bytes()), "{}\n");
    install(&project);
    assert_eq!(run_in(&["sh", "-c"], &command, &project, event.as_bytes()), "{}\n");
}

#[test]
fn geminis_command_has_no_variable_and_finds_tidings_in_any_folder() {
    let mut project = Project::new("");
    let agent_input = project.session("gemini", "s").input("BeforeAgent", json!({}));
    let folder = project.home.join("it's $HOME \"#>\"");
    std::fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink(process::BINARY, folder.join("tidings")).unwrap();
    project.program = folder.join("tidings");
    let variable = regex::Regex::new(r"\$(\w|\{)").unwrap();
    for (options, file) in [(&["--user"][..], "../.gemini/settings.json"), (&[], ".gemini/settings.json")] {
        assert!(
            project
                .command(&["init", "gemini"])
                .args(options)
                .env("PATH", &folder)
                .output()
                .unwrap()
                .status
                .success()
        );
        let mut found = BTreeSet::new();
        collect_commands(&serde_json::from_str(&project.text_of(file)).unwrap(), &mut found);
        let command = found.pop_first().unwrap();
        // This is what Gemini CLI looks for.
        assert!(!variable.is_match(&command), "{command}");
        project.sh(&format!("echo {} >a", options.len()));
        assert!(run_in(&["sh", "-c"], &command, &project, &agent_input).contains(" a\\n"), "{command}");
        if !options.is_empty() {
            install(&project);
        }
    }
}

#[test]
fn the_hooks_that_release_0_3_wrote_work_and_are_brought_up_to_date() {
    let old = r#"PATH="$PATH:$HOME/.local/bin:$HOME/.cargo/bin:/usr/local/bin:/opt/homebrew/bin" tidings hook claude 2>/dev/null || true"#;
    let project = Project::new("mkdir .claude");
    let settings = json!({"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": old, "timeout": 5}]}]}});
    std::fs::write(project.root.join(".claude/settings.json"), settings.to_string()).unwrap();
    let agent = project.session("claude", "s");
    install(&project);
    project.sh("echo a >a");
    assert!(
        run_in(&["sh", "-c"], old, &project, &agent.input("UserPromptSubmit", json!({}))).contains("added a")
    );
    assert!(project.tidings(&["status", "-p"]).contains("claude: hooks last heard"));
    // Only the new command, with and without its flag, is found afterwards.
    assert!(commands_of_init(&project).iter().all(|(_, command)| command != old));
}
