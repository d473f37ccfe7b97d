//! A history that release 0.3 wrote.

use std::{fs, path::Path, time::SystemTime};

use crate::support::{project::Project, *};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/history-1");
const DAY_OF_WRITING: &str = "2026-12-31T";

/// The file's text, dated yesterday, since entries expire.
fn as_of_yesterday(name: &str) -> String {
    let yesterday = humantime::format_rfc3339(SystemTime::now() - std::time::Duration::from_secs(24 * 3600));
    let text = fs::read_to_string(Path::new(DATA).join(name)).unwrap();
    text.replace(DAY_OF_WRITING, &yesterday.to_string()[..DAY_OF_WRITING.len()])
}

#[test]
fn a_history_of_format_1_opens_with_its_entries_its_authors_and_its_stashes() {
    if lacks_git() {
        return;
    }
    let steps = "before_the_session; stash; the_persons_work; the_agents_work";
    let project = Project::new(&format!(". '{DATA}/project.sh'; {steps}"));
    project.tidings(&["health", "-p"]);
    project.tidings(&["stop"]);
    let history = project.state_files("history").remove(0);
    sh(&history, &format!("rm -r ./*; cp -R '{DATA}/history/objects' ."));
    for log in ["index.jsonl", "files.jsonl"] {
        fs::write(history.join(log), as_of_yesterday(&format!("history/{log}"))).unwrap();
    }
    let listed = as_of_yesterday("listed.jsonl");
    assert_eq!(project.tidings(&["history", "--json", "--diff"]), listed);

    assert!(project.tidings(&["history"]).contains("claude: "), "an entry without a turn names its agent");
    let undo = project.command(&["undo", "1"]).output().unwrap();
    assert!(String::from_utf8_lossy(&undo.stderr).contains("`tidings restore 1`"), "{undo:?}");

    // The first server of this release finds a file gone that only the old one had seen.
    project.sh("rm found");
    let agent = project.session("claude", "s");
    agent.prompt();
    assert!(project.tidings(&["history", "--json", "--diff"]).ends_with(&listed));
    assert!(fs::read_to_string(history.join("index.jsonl")).unwrap().starts_with("{\"format\":2}\n"));
    assert_eq!([agent.is_stopped("git checkout a"), agent.is_stopped("git checkout b")], [true, false]);
    agent.prompt();
    assert!(agent.shell("git stash drop -q").contains("c (1 line)"));

    for entry in project.history(&["--lost"]) {
        project.tidings(&["restore", &entry["id"].to_string(), "--lost"]);
    }
    assert_eq!(
        project.sh("cat found; tail -n 1 c; readlink link; test -x notes"),
        "found\nstashed work\na\n"
    );
    assert_eq!(fs::read(project.root.join("notes")).unwrap(), b"\xffplan\n");
}
