//! The degrees of evidence, and what discarding a change of each degree costs.

use crate::support::project::Project;

const FILES: &str = "mkdir src; for f in cart price tax stock; do seq -f \"${f}_%g = 0\" 20 >src/$f.py; done";
/// Its words mention the file, but do not plainly write it.
const SCRIPT: &str = r#"awk 'BEGIN { print "added = by(script)" >>"src/cart.py" }'"#;

fn assert_quiet(told: &str) {
    assert!(!told.contains("BLOCKED") && !told.contains("uncommitted"), "{told}");
}

#[test]
fn a_sure_change_is_discarded_without_a_word_and_a_probable_one_is_listed() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.shell("echo 'sure = 1' >>src/tax.py");
    agent.shell("echo src/price.py | xargs sed -i 's/ = /=/'");
    assert_quiet(&agent.shell_then_tests(SCRIPT));
    let explained = project.tidings(&["explain", "-p", "src/cart.py"]);
    assert!(
        explained.contains("counts as probably claude's, because the command mentioned the file"),
        "{explained}"
    );
    assert_quiet(&agent.shell("git checkout -q ."));
    assert_eq!(project.lost_files(), ["src/cart.py (probably own)"]);
    assert_eq!(*agent.for_person.borrow(), "");
    assert!(
        project
            .tidings(&["history", "--lost"])
            .contains("discarded uncommitted work, probably the agent's own")
    );
    project.tidings(&["restore", &project.history(&["--lost"])[0]["id"].to_string(), "--lost"]);
    assert!(project.text_of("src/cart.py").ends_with("added = by(script)\n"));
}

#[test]
fn the_advice_after_a_loss_leaves_the_agents_own_discard_in_place() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.shell(SCRIPT);
    project.sh("echo theirs >>src/tax.py");
    assert!(agent.shell("eval git checkout -q .").contains("tidings restore 3 --lost"));
    assert_eq!(project.tidings(&["restore", "3", "--lost"]), "restored src/tax.py\n");
    assert_eq!(project.tidings(&["restore", "3", "src/cart.py", "--lost"]), "restored src/cart.py\n");
}

#[test]
fn a_file_that_appears_in_the_middle_of_a_run_may_not_be_the_agents() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.shell_while("./tests", "echo 'a plan for today' >design.md");
    let reason = agent.reason_to_stop("git clean -f");
    assert!(
        reason.starts_with("Tidings stopped this call: it would destroy changes that may not be yours"),
        "{reason}"
    );
    let told = agent.shell("git ls-files -o | xargs rm");
    assert!(
        told.starts_with("Your call discarded uncommitted work that may not be yours: design.md"),
        "{told}"
    );
}

#[test]
fn more_typing_during_a_short_call_is_still_guarded() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    project.sh("echo 'first = line' >>src/cart.py");
    agent.read("src/cart.py", None);
    let told = agent.shell_and("./lint", || drop(project.sh("echo 'more = typing' >>src/cart.py")));
    assert!(told.contains("+more = typing"), "{told}");
    assert!(agent.reason_to_stop("rm src/cart.py").contains("may not be yours"));
}

#[test]
fn any_command_may_rewrite_output_but_only_its_own_session_deletes_it_freely() {
    let Some(project) = Project::committed(&format!("{FILES}; echo 'echo $* >report.xml' >tests")) else {
        return;
    };
    let agent = project.session("claude", "s");
    let other = project.session("codex", "s");
    for outcome in ["all passed", "two failures"] {
        assert_quiet(&agent.shell(&format!("sh tests {outcome}")));
    }
    assert!(other.is_stopped("rm report.xml"));
    other.prompt();
    assert_quiet(&other.shell("sh tests one error"));
    assert_quiet(&agent.shell("rm report.xml"));
    assert_eq!(project.lost_files(), [""; 0]);
}

#[test]
fn after_clear_only_a_discard_through_git_is_stopped() {
    for name in ["claude", "codex", "gemini"] {
        let Some(project) = Project::committed(FILES) else { return };
        let beside = project.session(name, "beside");
        beside.write("theirs.py", "print(theirs)");
        let old = project.session(name, "old");
        old.write("scratch.py", "print(probe)");
        old.write("src/tax.py", "rate = lookup(country)");
        old.write("src/cart.py", "total = sum(prices)");
        let middle = old.clear("middle");
        project.tidings(&["stop"]);
        project.tidings(&["news", "-p"]);
        let agent = middle.clear("new");
        // Codex names no cleared session, and a server that has just started knows of none that made a call.
        let agent = if name == "codex" { middle } else { agent };
        assert_quiet(
            &(agent.shell("rm scratch.py && git status") + &agent.write("src/tax.py", "other = way")),
        );
        assert_eq!(project.lost_files(), ["src/tax.py", "scratch.py"], "{name}");
        assert_eq!(*agent.for_person.borrow(), "");
        let discard = "git checkout src/cart.py";
        assert_eq!(
            agent.shell(discard),
            "BLOCKED updated src/cart.py (from before the /clear; 1 uncommitted line)\n"
        );
        assert_quiet(&agent.shell(discard));
        assert!(agent.shell("rm theirs.py").starts_with("BLOCKED"), "{name}");
    }
}

#[test]
fn to_a_subagent_its_sessions_work_is_someone_elses_only_through_git() {
    let Some(project) = Project::committed(FILES) else { return };
    let parent = project.session("claude", "s");
    let [one, two] = ["one", "two"].map(|id| parent.start_subagent(id));
    parent.write("plan.md", "the parent's plan");
    one.write("src/cart.py", "total = sum(prices)");
    two.write("src/tax.py", "rate = lookup(country)");
    let reason = two.reason_to_stop("git checkout .");
    assert!(
        reason.contains("src/cart.py (by another agent of this session; 1 uncommitted line)"),
        "{reason}"
    );
    assert!(two.is_stopped("git clean -f"));
    assert!(!two.is_stopped("git checkout src/tax.py") && !two.is_stopped("rm plan.md"));
    assert!(!parent.is_stopped("git checkout ."));
    parent.prompt();
    two.prompt();
    assert!(
        two.shell("eval git checkout -q .")
            .starts_with("Your call discarded uncommitted work that was not yours: src/cart.py")
    );
    assert!(
        one.prompt().starts_with(
            "Your uncommitted work in src/cart.py was discarded by another agent of this session"
        )
    );
}
