//! A call that reaches into another checkout of the repository is guarded and recorded there.

use std::path::PathBuf;

use crate::support::{
    coding_agent::AGENTS,
    project::Project,
    worktrees::{lacks_merge_tree, of_worktrees},
    *,
};

const WORK: &str = "echo 'a line that the person has not committed' >>cart.py";
const MAIN: &str = "'../my project'";

/// A repository whose main checkout has a server and the person's work, and a worktree of it.
fn with_worktree(place: &str) -> Option<(Project, PathBuf)> {
    let project = Project::committed("seq 9 | tee cart.py >tax.py")?;
    project.sh(&format!("git worktree add -q {place}; {WORK}"));
    project.tidings(&["news", "-p"]);
    let top = project.root.join(place).canonicalize().unwrap();
    Some((project, top))
}

#[test]
fn every_agent_is_stopped_once_from_discarding_work_in_the_main_checkout() {
    for agent in AGENTS {
        let Some((project, top)) = with_worktree("../tree") else { return };
        let session = project.session_in(&top, agent, "s");
        let command = format!("cd {MAIN} && git reset -q --hard");
        assert!(session.shell(&command).starts_with("BLOCKED updated cart.py"), "{agent}");
        assert!(!session.shell(&command).contains("BLOCKED"), "{agent}");
        assert_eq!(project.lost_files(), ["cart.py"], "{agent}");
    }
}

#[test]
fn each_part_of_a_call_is_judged_in_its_own_checkout() {
    let Some((project, top)) = with_worktree(".claude/worktrees/tree") else { return };
    project.sh_in(&top, "echo 'other work of that person' >>tax.py");
    for (number, (command, main_file, own_file)) in [
        ("git -C ../../.. checkout cart.py", true, false),
        ("rm ../../../cart.py", true, false),
        ("git commit -qam saved && cd ../../.. && git checkout .", true, false),
        ("git checkout . && git -C ../../.. checkout .", true, true),
        ("git checkout .; git -C ../../.. status", false, true),
        ("cd ../../.. && git commit -qam saved && git reset --hard", false, false),
        ("git -C ../../.. checkout tax.py && git checkout cart.py", false, false),
    ]
    .into_iter()
    .enumerate()
    {
        let session = project.session_in(&top, "claude", format!("s{number}").leak());
        let reason = session.reason_to_stop(command);
        let named = ["cart.py", "tax.py"].map(|name| reason.contains(&format!("updated {name}")));
        assert_eq!(named, [main_file, own_file], "{command}: {reason}");
        assert_eq!(reason.contains("Those files are in the main checkout"), main_file, "{command}");
        session.prompt();
    }
    let in_main = project.session("claude", "main");
    assert!(in_main.reason_to_stop("cd .claude/worktrees/tree; git checkout .").contains("updated tax.py"));
}

#[test]
fn a_scripts_loss_in_another_checkout_is_told_with_a_command_that_works_from_here() {
    let Some((project, top)) = with_worktree("../tree") else { return };
    let claude = project.session_in(&top, "claude", "s");
    project.sh("echo 'git checkout -q .' >../tidy.sh");
    let told = claude.shell(&format!("cd {MAIN} && sh ../tidy.sh"));
    let opening = format!(
        "In the main checkout {:?}:\nYour call discarded uncommitted work that was not yours: cart.py",
        project.root
    );
    assert!(told.starts_with(&opening), "{told}");
    let (_, advice) = told.trim_end().split_once("To bring it back: tidings").unwrap();
    assert!(claude.for_person.borrow().ends_with(advice));
    project.sh_in(&top, &format!("'{}' {advice}", process::BINARY));
    assert!(project.text_of("cart.py").contains("the person"));
}

#[test]
fn a_visitor_gets_no_news_and_its_other_calls_are_nothing_to_that_checkout() {
    let Some((project, top)) = with_worktree("../tree") else { return };
    let claude = project.session_in(&top, "claude", "s");
    assert_eq!(claude.shell(&format!("echo first >>{MAIN}/tax.py")), "");
    assert_eq!(claude.event("UserPromptSubmit", json!({"prompt": "Second."})), "");
    assert_eq!(claude.shell_and("sh -c :; touch own", || drop(project.sh("echo saved >notes"))), "");
    assert_eq!(claude.shell(&format!("echo second >>{MAIN}/tax.py")), "");
    assert!(claude.is_stopped(&format!("rm {MAIN}/notes")));
    assert!(!claude.is_stopped(&format!("git -C {MAIN} checkout tax.py")));
    claude.prompt();
    assert!(project.tidings(&["undo", "--yes"]).contains("Second."));
    assert!(project.text_of("tax.py").ends_with("9\nfirst\n"));
    claude.read("../my project/cart.py", None);
    assert_eq!(claude.write("../my project/cart.py", "all new"), "");
    claude.event("SessionEnd", json!({"reason": "other"}));
    assert!(project.tidings(&["status", "-p"]).contains("claude:s: ended"));
}

#[tokio::test]
async fn a_session_that_only_reaches_into_a_worktree_makes_it_live_by_changing_it() {
    let Some((project, top)) = with_worktree("../tree").filter(|_| !lacks_merge_tree()) else { return };
    let codex = project.session("codex", "s");
    codex.shell("cat ../tree/cart.py");
    assert_eq!(project.servers().len(), 1, "a read starts no server");
    project.tidings_in(&top, &["news", "-p"]);
    codex.shell("cd ../tree && awk 1 cart.py");
    assert_eq!(project.worktree_row(&top)["isLive"], false);
    let told = codex.shell("cd ../tree && echo mine >>cart.py");
    project.until_compared(&[&project.root, &top]).await;
    let told = told + &codex.shell("ls");
    assert!(told.contains(&format!("In the worktree {top:?}:\nYour changes conflict")), "{told}");
    assert_eq!(
        of_worktrees(&told),
        "Your changes conflict with the main checkout (codex, uncommitted) in cart.py, line 10.\n"
    );
}

#[tokio::test]
async fn a_session_that_ends_after_leaving_a_worktree_is_no_longer_live_there() {
    let Some((project, top)) = with_worktree("../tree") else { return };
    let mut claude = project.session("claude", "s");
    claude.cwd = top.clone();
    project.tidings_in(&top, &["news", "-p"]);
    claude.prompt();
    until("a live worktree", async || project.worktree_row(&top)["isLive"] == true).await;
    claude.cwd = project.root.clone();
    claude.event("SessionEnd", json!({"reason": "other"}));
    until("its end", async || project.worktree_row(&top)["isLive"] == false).await;
}

#[tokio::test]
async fn a_frozen_server_elsewhere_costs_only_its_own_verdict() {
    let Some((project, top)) = with_worktree("../tree") else { return };
    let project = project.expecting_failing_hooks();
    rustix::process::kill_process(project.servers()[0], rustix::process::Signal::STOP).unwrap();
    project.sh_in(&top, WORK);
    let claude = project.session_in(&top, "claude", "s");
    assert!(claude.is_stopped(&format!("git checkout . && git -C {MAIN} checkout .")));
    assert!(!claude.is_stopped(&format!("git -C {MAIN} checkout .")));
    assert!(claude.for_person.borrow().contains("goes ahead unguarded (the server of"));
    until("a new server", async || claude.is_stopped(&format!("git -C {MAIN} checkout cart.py"))).await;
}
