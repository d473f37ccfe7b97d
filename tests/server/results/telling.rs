//! What agents hear of results.

use super::*;
use crate::support::project::Project;

#[test]
fn an_agent_hears_when_the_outcome_changes_and_a_new_session_what_stands_failed() {
    let project = Project::new("echo 1 >a");
    let agent = project.session("claude", "one");
    let command = format!("'{}' run -p tests -- sh ../check", process::BINARY);
    let without_time =
        |told: String| regex::Regex::new(r"in [\d.]+ s").unwrap().replace(&told, "in T").into_owned();
    let passed = "result tests: `sh ../check` passed in T\n";
    let failed = "result tests: `sh ../check` failed with exit code 1 in T";
    let advice = "; `tidings wait -p tests` waits for the next result\n";
    for (check, expected) in [
        ("echo 1 passed", passed.into()),
        ("echo 2 passed", String::new()),
        ("echo 1 failed in 0.1s; exit 1", format!("{failed}{advice}| 1 failed in 0.1s\n")),
        ("echo 1 failed in 10.25s; exit 1", format!("{failed}, as before{advice}")),
        ("echo 2 failed in 0.1s; exit 1", format!("{failed}{advice}| 2 failed in 0.1s\n")),
        ("echo 2 passed", passed.into()),
        ("echo 2 failed in 0.1s; exit 1", format!("{failed}{advice}| 2 failed in 0.1s\n")),
    ] {
        project.sh(&format!("echo '{check}' >../check; {command} || :"));
        assert_eq!(without_time(agent.shell("true")), expected, "{check}");
    }
    // Its own run has shown it the outcome, and going stale is no news.
    assert_eq!(agent.shell(&command), "");
    assert_eq!(agent.write("b", "2"), "");
    project.tidings(&["read", "-p", "tests"]);
    assert_eq!(agent.prompt(), "");
    let stale =
        format!("{failed}; it is stale, because b changed since it began{advice}| 2 failed in 0.1s\n");
    assert_eq!(without_time(project.unbegun("codex", "two").start("startup")), stale);
}
