//! Files with a secret's name: guarding the ignored ones, and never showing what any of them holds.

use crate::support::project::Project;

const FILES: &str = "printf '.env\\n*.pem\\n.venv/\\n' >.gitignore; echo KEY= >.env.example
    mkdir -p .venv config; echo KEY=made-up | tee .env .venv/ca.pem config/server.pem";

#[test]
fn destroying_an_ignored_secret_is_stopped_without_quoting_it_or_advising_to_read_it() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    for (command, names) in [
        ("git clean -fdx", &[".env", "config/server.pem"][..]),
        ("git clean -fX", &[".env"]),
        ("git clean -fdx -e .env", &["config/server.pem"]),
        ("cp .env.example .env", &[".env"]),
        ("git mv -f .env.example .env", &[".env"]),
        ("rm -r config", &["config/server.pem"]),
        ("git clean -fd; rm -r .venv; echo MORE=1 >>.env; mv .env .env.old; git clean -fdx .venv", &[]),
    ] {
        let reason = agent.reason_to_stop(command);
        let named = reason.lines().filter_map(|line| Some(line.split_once(" (ignored by git")?.0));
        assert_eq!(Vec::from_iter(named), names, "{command}: {reason}");
        assert!(!reason.contains("made-up") && !reason.contains("read"), "{reason}");
    }
    agent.prompt();
    assert!(
        agent.shell("rm .env").starts_with("BLOCKED"),
        "the blocks of other calls do not excuse this one"
    );
    assert_eq!(agent.shell("rm .env"), "");
}

#[test]
fn a_secret_that_the_session_has_made_or_read_is_not_guarded() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.shell("cp .env.example own.pem; echo MORE=1 >>config/server.pem");
    agent.start_subagent("reader").read(".env", None);
    assert_eq!([agent.shell("rm own.pem"), agent.shell("rm .env")], ["", ""]);
    assert!(agent.is_stopped("rm config/server.pem"), "adding to it is neither");
}

#[test]
fn what_came_from_a_secret_stays_unquoted_under_any_name() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    project.sh(
        "for name in secrets.yaml prod.tfvars key.p12 .pgpass .envrc; do echo made-up $name >$name; done",
    );
    agent.prompt();
    project.sh("mv secrets.yaml moved; cp .pgpass copied");
    agent.shell("cp .env backup");
    agent.shell("mv .env env.old && echo MORE=1 >>env.old");
    agent.shell("echo 'KEY=made-up-too' | awk '{ print > \".env\" }'; echo plain text >notes");
    let history = project.tidings(&["history", "--diff"]);
    assert!(!history.contains("made-up") && history.contains("+plain text"), "{history}");
    assert!(["moved", "copied", "backup", "env.old"].iter().all(|name| history.contains(name)), "{history}");
}
