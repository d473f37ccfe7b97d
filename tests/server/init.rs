//! `tidings init`, on settings as users keep them.

use std::fs;

use crate::{
    cli::assert_fails,
    support::{project::Project, *},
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
        (installed.matches("\"timeout\": 5000").count(), project.sh("stat -Lc %a .gemini/settings.json")),
        (4, "640\n".into())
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
async fn it_picks_the_agents_that_are_there_and_does_nothing_for_a_colleague_without_tidings() {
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
    assert_eq!(project.sh(&format!("exec 2>&1; PATH=; {command}")), "");
    project.tidings(&["init", "--user", "claude"]);
    assert!(project.home.join(".claude/settings.json").exists());
    project.tidings(&["init", "--remove"]);
    assert_eq!(project.sh("find . -type f"), "");
}
