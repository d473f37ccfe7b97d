//! `tidings init`, on settings as users keep them.

use std::{fs, os::unix::fs::MetadataExt};

use crate::support::{
    cli::assert_fails,
    project::{Git, Project},
    *,
};

const SETTINGS: &str = "\u{feff}{\r\n\t// mine\r\n\t\"model\": \"x\",\r\n\t\"hooks\": {\r\n\t\t\"AfterTool\": [\r\n\t\t\t{ \"hooks\": [{ \"type\": \"command\", \"command\": \"fmt\" }] }\r\n\t\t]\r\n\t}\r\n}\r\n";

#[test]
fn it_keeps_all_else_and_can_be_undone() {
    let project = Project::new(
        "mkdir .gemini; touch ../real.json; chmod 640 ../real.json; ln -s ../../real.json .gemini/settings.json",
    );
    let file = project.home.join("real.json");
    let read = || fs::read_to_string(&file).unwrap();
    fs::write(&file, SETTINGS).unwrap();
    assert!(
        project.tidings(&["init", "gemini", "--dry-run"]).contains("tidings hook gemini")
            && read() == SETTINGS
    );
    assert!(project.tidings(&["init", "gemini"]).contains("trust the folder"));
    let installed = read();
    assert!(
        installed.starts_with("\u{feff}{\r\n\t// mine")
            && installed.contains("\"fmt\"")
            && !installed.replace("\r\n", "").contains('\n'),
        "{installed}"
    );
    assert_eq!(
        (installed.matches("\"timeout\": 5000").count(), file.metadata().unwrap().mode() & 0o777),
        (5, 0o640)
    );
    assert!(project.tidings(&["init", "gemini"]).contains("nothing to change") && read() == installed);
    project.tidings(&["init", "gemini", "--no-guard"]);
    assert_eq!(read().split(" --no-guard").collect::<Vec<_>>().len(), 2);
    project.tidings(&["init", "gemini"]);
    assert_eq!(read(), installed);
    project.tidings(&["init", "--remove"]);
    assert_eq!(read(), SETTINGS);
}

#[tokio::test]
async fn a_file_that_cannot_be_parsed_stops_it_before_anything_is_written() {
    for broken in ["{\"a\": ", "[]", "{\"hooks\": []}", "{\"hooks\": {\"BeforeTool\": {}}}", "{a: 1}"] {
        let project = Project::new(&format!("mkdir .gemini; echo '{broken}' >.gemini/settings.json"));
        assert_fails(project.command(&["init", "claude", "gemini"]), ".gemini/settings.json").await;
        assert_eq!(project.sh("ls -A; cat .gemini/*"), format!(".gemini\n{broken}\n"));
    }
}

#[tokio::test]
async fn it_picks_the_agents_that_are_there_and_leaves_no_empty_folder() {
    let project = Project::new("mkdir ../bin");
    let init = |arguments: &[&str]| {
        let mut command = project.command(arguments);
        command.env("PATH", project.home.join("bin"));
        command
    };
    assert_fails(init(&["init"]), "name one").await;
    project.sh("touch ../bin/codex; mkdir .claude");
    let output = init(&["init"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("PATH"));
    assert_eq!(project.sh("ls .[cg]*/*"), ".claude/settings.json\n.codex/hooks.json\n");
    let settings: Value =
        serde_json::from_slice(&fs::read(project.root.join(".codex/hooks.json")).unwrap()).unwrap();
    let command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    assert!(command.contains("tidings hook codex"));
    project.tidings(&["init", "--user", "claude"]);
    assert!(project.home.join(".claude/settings.json").exists());
    let printed = project.tidings(&["init", "--remove"]);
    assert!(printed.contains("`tidings init claude --remove --user` takes them out"), "{printed}");
    assert_eq!(project.sh("ls -A"), "");
    project.tidings(&["init", "--remove", "--user"]);
    assert_eq!(project.sh("ls -A .."), "bin\nmy project\n");
}

#[test]
fn it_finds_adds_upgrades_and_removes_all_five() {
    let project = Project::new(
        "mkdir -p .claude .codex .gemini .github/copilot .opencode; echo '{}' >.github/copilot/settings.json",
    );
    // As release 0.2 wrote it.
    let older = r#"{"hooks": {"PreToolUse": [{"matcher": "Read|Write|Edit|NotebookEdit|Bash", "hooks": [{"type": "command", "command": "tidings hook claude 2>/dev/null || true", "timeout": 5}]}]}}"#;
    fs::write(project.root.join(".claude/settings.json"), older).unwrap();
    let printed = project.tidings(&["init"]);
    assert_eq!(printed.matches("wrote the hooks").count(), 5, "{printed}");
    let settings: Value = serde_json::from_str(&project.text_of(".claude/settings.json")).unwrap();
    let [entry] = &settings["hooks"]["PreToolUse"].as_array().unwrap()[..] else { panic!("{settings}") };
    assert!(entry["matcher"].as_str().unwrap().contains("Monitor"));
    assert_eq!(project.tidings(&["init"]).matches("nothing to change").count(), 5);
    project.tidings(&["init", "--remove"]);
    assert_eq!(
        project.sh("find .github/* -type f; ls -A . .github"),
        ".github/copilot/settings.json\n.:\n.github\n\n.github:\ncopilot\n"
    );
}

#[test]
fn it_spares_a_hook_of_the_users_that_only_mentions_it() {
    let project = Project::new("mkdir .claude");
    let own = json!({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "./audit --expect 'tidings hook claude'"}]}]}});
    fs::write(project.root.join(".claude/settings.json"), own.to_string()).unwrap();
    project.tidings(&["init", "claude"]);
    project.tidings(&["init", "claude", "--remove"]);
    assert_eq!(serde_json::from_str::<Value>(&project.text_of(".claude/settings.json")).unwrap(), own);
}

#[test]
fn it_writes_through_a_link_that_leads_nowhere_yet_and_keeps_the_owner() {
    let project = Project::new(
        "mkdir .claude .gemini ../dotfiles; ln -s ../../dotfiles/claude.json .claude/settings.json",
    );
    // Only root can give a file away.
    project.sh("echo '{}' >.gemini/settings.json; chown 4321:4322 .gemini/* || :");
    let owner = || {
        project.root.join(".gemini/settings.json").metadata().map(|file| (file.uid(), file.gid())).unwrap()
    };
    let before = owner();
    project.tidings(&["init", "claude", "gemini"]);
    project.sh("test -L .claude/settings.json; grep -q 'hook claude' ../dotfiles/*");
    assert_eq!(owner(), before);
}

#[test]
fn the_users_own_hooks_work_without_the_shells_path() {
    let project = Project::new("");
    let agent = project.session("claude", "s");
    project.tidings(&["init", "--user", "claude"]);
    let settings: Value = serde_json::from_str(&project.text_of("../.claude/settings.json")).unwrap();
    let command = settings["hooks"]["UserPromptSubmit"][0]["hooks"][0]["command"].as_str().unwrap();
    fs::write(project.home.join("event"), agent.input("UserPromptSubmit", json!({}))).unwrap();
    assert!(project.sh(&format!("echo a >a; exec <../event; PATH=; {command}")).contains("added a"));
}

#[test]
fn it_minds_worktrees() {
    let Some(project) = Project::committed("") else { return };
    assert!(
        project
            .tidings(&["init", "claude"])
            .contains("until you commit these files, or run `tidings init --user`")
    );
    project.sh("git worktree add -q ../tree");
    assert!(
        project
            .command(&["init", "codex"])
            .current_dir(project.home.join("tree"))
            .output()
            .unwrap()
            .status
            .success()
    );
    assert!(project.root.join(".codex/hooks.json").exists());
}

#[test]
fn it_warns_of_worktrees_unless_git_says_that_the_files_are_tracked() {
    let Some(project) = Project::committed("") else { return };
    let warns = || project.tidings(&["init", "claude"]).contains("A new worktree");
    assert!(warns());
    project.sh("git add -A");
    assert!(!warns());
    project.set_git(Git::Failing);
    assert!(warns());
}
