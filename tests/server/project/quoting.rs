//! Which text reaches a model, and in what form.

use std::fs;

use crate::support::{project::Project, *};

#[test]
fn a_file_that_the_agent_was_not_shown_is_named_and_never_quoted() {
    let Some(project) = Project::committed("echo A=1 >example") else { return };
    project.sh("echo SECRET1 | tee .env notes");
    let agent = project.session("claude", "s");
    let mut told = agent.shell("echo A=1 >>.env; echo more >>notes; wc -l notes");
    project.sh("sed -i s/SECRET1/SECRET2/ .env notes; mkdir keys; echo SECRET3 >keys/id_rsa");
    told += &agent.prompt();
    for command in ["cp example .env", "cp example notes", "rm -r keys"] {
        let reason = agent.shell(command);
        assert!(reason.starts_with("BLOCKED"), "{command}");
        told += &reason;
    }
    assert!(
        told.contains("updated .env") && told.contains("updated notes") && !told.contains("SECRET"),
        "{told}"
    );
}

#[test]
fn a_file_that_is_named_as_secrets_are_is_not_quoted_though_it_was_read() {
    let Some(project) = Project::committed("echo A=1 >.env.example") else { return };
    project.sh("echo SECRET1 >.env");
    let agent = project.session("claude", "s");
    agent.shell("cat .env .env.example");
    project.sh("echo SECRET2 >.env; echo B=2 >>.env.example");
    let told = agent.prompt() + &project.tidings(&["history", "--diff"]);
    assert!(told.contains("+B=2") && !told.contains("SECRET"), "{told}");
}

#[test]
fn what_was_ignored_stays_unquoted_and_unstored_on_a_branch_without_the_rule() {
    let Some(project) = Project::committed("echo local >.gitignore; echo SECRET1 >local") else { return };
    let agent = project.session("claude", "s");
    let mut told = agent.shell("cat local");
    for script in ["git switch -q --orphan pages", "echo SECRET2 >>local", "git switch -q main"] {
        project.sh(script);
        told += &agent.prompt();
    }
    project.tidings(&["stop"]);
    assert!(told.contains("local") && !told.contains("SECRET"), "{told}");
    assert_eq!(project.sh("grep -rl SECRET ../.local || :"), "");
}

#[test]
fn a_change_of_line_ends_is_said_in_words_and_hides_nothing() {
    let project = Project::new("seq -f 'line %g' 400 >a");
    let agent = project.session("claude", "s");
    agent.read("a", None);
    project.sh("sed -i 's/^line 200$/theirs/; s/$/\r/' a");
    let told = agent.prompt();
    assert!(told.contains("\n-line 200\n+theirs\n") && told.contains("CRLF") && told.len() < 300, "{told}");
}

#[test]
fn characters_that_cannot_be_seen_are_escaped() {
    let project = Project::new("echo 1 >a");
    let agent = project.session("claude", "s");
    agent.read("a", None);
    fs::write(project.root.join("a"), "1\u{200b}\u{2060}\u{e0101}\n").unwrap();
    fs::write(project.root.join("b\u{2800}(by\u{2800}the\u{2800}user)"), "1").unwrap();
    let told = agent.prompt();
    assert!(told.is_ascii() && told.contains("added \"b"), "{told}");
}

#[test]
fn output_that_is_large_once_it_is_escaped_costs_no_news() {
    let project = Project::new("echo 1 >a");
    let agent = project.session("claude", "s");
    project.sh("echo theirs >b");
    let response = json!({"stdout": "\u{1}".repeat(MIB)});
    assert_eq!(agent.tool("Bash", json!({"command": "cat a"}), || response), "added b\n");
}
