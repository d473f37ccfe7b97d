//! Calls that the guard cannot check, because git or the server is slow or fails.

use rustix::process::{Signal, kill_process};

use crate::support::{
    project::{Git, Project},
    *,
};

const FILES: &str = "seq -f 'line %g' 30 | tee a >b";

#[test]
fn while_git_fails_calls_go_through_and_are_counted_and_the_person_hears_once() {
    let Some(project) = Project::committed(FILES) else { return };
    project.set_git(Git::Failing);
    project.sh("echo their line >>a");
    let agent = project.session("claude", "s");
    assert_eq!([agent.is_stopped("git checkout a"), agent.is_stopped("git reset --hard")], [false; 2]);
    assert_eq!(
        agent.for_person.take().matches("unguarded (git failed: fatal: dubious ownership)").count(),
        1
    );
    let status = project.tidings(&["status", "-p"]);
    assert!(status.contains("unguarded calls: 2,") && status.contains("TROUBLE"), "{status}");

    project.set_git(Git::Sound);
    assert!(agent.is_stopped("git checkout a"));
    assert!(!project.tidings(&["status", "-p"]).contains("TROUBLE"));
}

#[test]
fn work_that_goes_while_git_fails_is_kept_and_told_as_unchecked() {
    let Some(project) = Project::committed(FILES) else { return };
    project.set_git(Git::Sound);
    project.sh("echo their line >>a");
    let agent = project.session("claude", "s");
    let told = agent.shell_and("git checkout-index -af", || project.set_git(Git::Failing));
    assert!(told.starts_with("Tidings could not check whether your call discarded"), "{told}");
    project.tidings(&["restore", "1", "--lost", "--force"]);
    assert!(project.text_of("a").ends_with("their line\n"));
}

#[tokio::test]
async fn while_git_hangs_a_discard_is_stopped_once_and_git_is_ended_after_its_timeout() {
    let Some(project) = Project::committed(FILES).map(Project::expecting_failing_hooks) else { return };
    project.set_git(Git::Sound);
    let agent = project.session("codex", "s");
    project.set_git(Git::Hanging);
    project.sh("echo more >>b; git commit -qam more; echo their line >>a");
    let reset = || agent.tool("Bash", json!({"command": "git reset --hard"}), || json!(""));
    let first = reset();
    assert!(first.starts_with("BLOCKED Tidings stopped this call: it could not check in time"), "{first}");
    assert!(!reset().starts_with("BLOCKED"));
    assert!(agent.for_person.borrow().contains("unguarded"));

    let hung = project.text_of("../git/hung");
    let first_hung = rustix::process::Pid::from_raw(hung.lines().next().unwrap().parse().unwrap()).unwrap();
    project.set_git(Git::Sound);
    until("git's end", async || rustix::process::test_kill_process(first_hung).is_err()).await;
    until("the guard", async || agent.is_stopped("git checkout a") && agent.is_stopped("echo >a")).await;
}

#[test]
fn a_call_that_the_server_does_not_answer_for_goes_through_and_is_told_and_counted() {
    let project = Project::new("echo a >a").expecting_failing_hooks();
    let agent = project.session("claude", "s");
    let server = project.servers()[0];
    kill_process(server, Signal::STOP).unwrap();
    assert!(!agent.is_stopped("rm a"));
    kill_process(server, Signal::CONT).unwrap();
    assert!(agent.for_person.borrow().contains("unguarded (the project's server gave no answer within 2 s)"));
    let status = project.tidings(&["status", "-p"]);
    assert!(status.contains("unguarded calls: ") && status.contains("within 2 s"), "{status}");
}
