//! `tidings undo` and `tidings redo`, and the turns that `tidings history` shows.

use std::fs;

use crate::support::{coding_agent::AGENTS, project::Project, *};

const FILES: &str = "seq -f 'line %g' 30 | tee a b c";

/// All that a command prints, which must fail and change nothing.
fn refusal(project: &Project, arguments: &[&str]) -> String {
    let before = project.tree();
    let output = project.command(arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert_eq!(project.tree(), before);
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn newest_turn(project: &Project) -> String {
    project.history(&[]).iter().find_map(|entry| entry["turn"].as_u64()).unwrap().to_string()
}

/// The lines of an undo that are about its files.
fn file_lines(printed: &str) -> Vec<&str> {
    printed.lines().filter_map(|line| line.strip_prefix("  ")).collect()
}

#[test]
fn a_turn_of_any_agent_is_undone_and_redone_without_a_server_and_the_turn_before_stays() {
    for name in AGENTS {
        let Some(project) = Project::committed(FILES) else { return };
        project.sh("echo theirs >>a; echo 'echo run' >tool; chmod 750 tool; ln -s a link; git add -A");
        let agent = project.session(name, "s");
        agent.prompt();
        agent.write("first", "of the turn before");
        let before = project.tree();
        agent.prompt();
        agent.edit("a", "line 5", "five", "");
        agent.shell("mkdir -p new/folder; mv b tool link new/folder; rm c; mkdir c; echo inside >c/file");
        project.kill_servers();
        let after = project.tree();
        let git = project.sh("find .git -type f -exec cksum {} +");

        assert!(project.tidings(&["undo", "--dry-run"]).contains("would delete c/file"));
        assert_eq!(project.tree(), after);
        let printed = project.tidings(&["undo"]);
        assert_eq!(project.tree(), before, "{name}");
        assert!(!project.root.join("new").exists());
        let (_, redo) = printed.trim_end().rsplit_once("tidings ").unwrap();
        project.tidings(&Vec::from_iter(redo.split(' ')));
        assert_eq!(project.tree(), after);
        assert_eq!(project.sh("find .git -type f -exec cksum {} +"), git);
        assert!(project.servers().is_empty());
    }
}

#[test]
fn each_undo_goes_further_back_and_a_whole_session_comes_back_with_one_redo() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    let mut trees = Vec::new();
    for turn in 0..3 {
        trees.push(project.tree());
        agent.prompt();
        agent.start_subagent("helper").shell(&format!("echo subagent {turn} >>a"));
        agent.shell(&format!("echo turn {turn} >>a"));
    }
    let last = project.tree();
    agent.prompt();
    agent.shell("echo probe >probe");
    agent.shell("rm probe");

    let printed = project.tidings(&["undo", "--session"]);
    assert_eq!(project.tree(), trees[0]);
    project.tidings(&["redo", printed.trim_end().rsplit(' ').next().unwrap()]);
    assert_eq!(project.tree(), last);
    for tree in trees.iter().rev() {
        agent.prompt();
        agent.shell(&format!("'{}' undo", process::BINARY));
        assert_eq!(project.tree(), *tree);
    }
    assert!(refusal(&project, &["undo"]).contains("no turn is left"));
    assert!(refusal(&project, &["undo", "1"]).contains("`tidings redo 1`"));
}

#[test]
fn a_turn_that_goes_on_after_an_undo_is_undone_from_there() {
    let Some(project) = Project::committed(FILES) else { return };
    let before = project.tree();
    let agent = project.session("claude", "s");
    for line in ["first", "second"] {
        agent.shell(&format!("echo {line} >>a"));
        project.tidings(&["undo"]);
        assert_eq!(project.tree(), before);
    }
}

#[test]
fn a_conflict_changes_nothing_and_is_named() {
    for (later, conflict) in [
        ("sed -i s/five/5/ a", "conflict in a: a later change touches the same lines"),
        ("rm a", "conflict in a: it has been deleted or moved since"),
        ("echo more >>new", "conflict in new: it would be deleted, but has changed since"),
        ("mv new elsewhere", "conflict in new: it has been moved to elsewhere since"),
        ("echo other >b", "conflict in b: another file has taken its name since"),
        ("mkdir b; touch b/file", "conflict in b: a folder"),
    ] {
        let Some(project) = Project::committed(FILES) else { return };
        let agent = project.session("codex", "s");
        agent.shell("sed -i 's/line 5$/five/' a c; rm b; echo made >new");
        project.sh(later);
        agent.prompt();
        let printed = refusal(&project, &["undo"]);
        assert!(printed.contains(conflict) && printed.contains("no file was changed"), "{printed}");
    }
}

#[test]
fn what_is_only_probable_is_marked_and_what_is_left_is_named() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("codex", "s");
    agent.shell(
        "dd if=/dev/null of=large bs=1048576 seek=17 2>/dev/null; echo named >>a; echo b | xargs sed -i 1d",
    );
    agent.shell_while("make", "echo typed >notes");
    project.sh("sed -i 1s/.*/later/ a");
    assert_eq!(
        file_lines(&project.tidings(&["undo"])),
        [
            "restored a, keeping the changes of others",
            "restored b  (probably the agent's change)",
            "left large: it was not kept, because it is over the limit of 16 MiB",
            "left the change to notes in entry 2: its author is unknown, and it came during: make",
            "(`tidings restore ID PATH` takes back a change that is left)",
        ]
    );
    assert_eq!(project.sh("git status -s"), " M a\n?? large\n?? notes\n");
}

#[test]
#[ignore = "needs user namespaces"]
fn if_one_file_cannot_be_written_no_other_changes() {
    let Some(project) = Project::committed("mkdir z; seq 3 | tee a z/b") else { return };
    project.session("codex", "s").shell("sed -i 1d a z/b; echo made >new");
    let before = project.tree();
    let read_only = "mount --bind z z; mount -o remount,bind,ro z";
    let printed = project.sh(&format!("unshare -Urm sh -ec '{read_only}; ! {} undo 2>&1'", process::BINARY));
    assert!(printed.contains("no file was changed, because of z/b: Read-only"), "{printed}");
    assert_eq!(project.tree(), before);
}

#[test]
fn a_new_file_whose_copy_is_damaged_is_not_deleted() {
    let Some(project) = Project::committed(FILES) else { return };
    project.session("codex", "s").shell("echo made >new");
    project.kill_servers();
    sh(&project.state_files("history")[0], "for copy in objects/*; do echo noise >$copy; done");
    assert_eq!(file_lines(&project.tidings(&["undo"])), ["left new: its copy in the history is damaged"]);
    assert_eq!(project.text_of("new"), "made\n");
}

#[test]
fn a_running_call_refuses_the_undo_of_its_own_turn_only() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.shell("echo first >>a");
    agent.prompt();
    agent.shell("echo second >>b");
    agent.shell_and("make", || {
        assert!(refusal(&project, &["undo"]).contains("still running"));
        project.tidings(&["undo", "1"]);
    });
    assert_eq!(project.sh("git status -s"), " M b\n");

    // The agent is killed in the middle of a call.
    assert!(!agent.is_stopped("make"));
    project.tidings(&["stop"]);
    assert!(project.tidings(&["undo"]).contains("never reported its end"));
    assert_eq!(project.sh("git status -s"), "");
}

#[test]
fn a_failed_patch_holds_up_no_undo_and_an_interrupted_commands_changes_are_named() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("codex", "s");
    let patch = json!({"command": "*** Begin Patch\n*** Update File: a\n@@\n-missing\n+new\n*** End Patch"});
    agent.event(
        "PreToolUse",
        json!({"tool_name": "apply_patch", "tool_input": patch, "tool_use_id": "failed"}),
    );
    project::moment();
    agent.shell("echo first >>a");
    project.tidings(&["undo"]);

    agent.shell("echo second >>a");
    assert!(!agent.is_stopped("./migrate"));
    project.sh("echo halfway >>b");
    // This hook makes sure that the server has seen the write, as a moment's wait would.
    project.session("claude", "other").prompt();
    agent.prompt();
    let printed = project.tidings(&["undo"]);
    assert!(printed.contains("left the change to b") && printed.contains("./migrate"), "{printed}");
    assert_eq!(project.sh("git status -s"), " M b\n");
}

#[test]
fn a_turn_that_moved_head_is_refused_until_git_has_taken_that_back() {
    for (calls, advice) in [
        (&["echo mine >>a", "git commit -qam mine"][..], "git reset"),
        (&["echo mine >>a; git commit -qam mine"], "git reset"),
        // A reset here would take the other branch's own commit off.
        (&["git switch -q other", "echo mine >>a"], "git switch main"),
    ] {
        let Some(project) = Project::committed(FILES) else { return };
        project.sh("git switch -qc other; echo theirs >>b; git commit -qam theirs; git switch -q main");
        let agent = project.session("codex", "s");
        agent.shell("echo earlier >earlier");
        let before = project.tree();
        agent.prompt();
        for call in calls {
            agent.shell(call);
        }
        let printed = refusal(&project, &["undo"]);
        assert!(printed.contains("HEAD moved during this turn"), "{printed}");
        let [_, git, _, undo, _] = printed.split('`').collect::<Vec<_>>()[..] else { panic!("{printed}") };
        assert!(git.starts_with(advice), "{printed}");
        project.sh(git);
        project.tidings(&Vec::from_iter(undo.split(' ').skip(1)));
        assert_eq!(project.tree(), before);
    }
}

#[test]
fn another_branch_refuses_the_undo_and_the_persons_commit_does_not() {
    let Some(project) = Project::committed(FILES) else { return };
    let before = project.tree();
    project.session("codex", "s").shell("echo mine >>a");
    project.sh("git commit -qam theirs; git switch -qc other");
    assert!(refusal(&project, &["undo"]).contains("`git switch main`"));
    project.sh("git switch -q main");
    project.tidings(&["undo"]);
    assert_eq!(project.tree(), before);
    assert_eq!(project.sh("git log --format=%s"), "theirs\nfirst\n");
}

#[test]
fn turns_that_overlap_are_both_listed_and_one_has_to_be_named() {
    let Some(project) = Project::committed(FILES) else { return };
    let [one, two] = [project.session("claude", "one"), project.session("codex", "two")];
    one.prompt();
    two.shell("echo two >>b");
    one.shell("echo one >>a");
    let printed = refusal(&project, &["undo"]);
    assert!(printed.contains("claude-one") && printed.contains("codex-two"), "{printed}");
    project.tidings(&["undo", &newest_turn(&project)]);
    project.tidings(&["undo"]);
    assert_eq!(project.sh("git status -s"), "");
}

#[test]
fn neither_a_restore_nor_an_undo_is_a_loss_and_the_next_real_loss_is() {
    for has_server in [true, false] {
        let Some(project) = Project::committed(FILES) else { return };
        let agent = project.session("claude", "s");
        agent.shell("echo first work >>a");
        agent.prompt();
        agent.shell("echo second work >>b; echo made >new");
        if !has_server {
            project.tidings(&["stop"]);
        }
        project.tidings(&["undo"]);
        project.tidings(&["restore", "1"]);
        project.tidings(&["news", "-p"]);
        assert!(!agent.prompt().contains("tidings restore"));
        assert_eq!(project.lost_files(), [""; 0]);
        assert!(project.history(&["new"])[0]["restore"] == "undo");

        project.tidings(&["redo", "2"]);
        agent.prompt();
        project.sh("rm new; git checkout -q b");
        agent.prompt();
        assert_eq!(project.lost_files(), ["b", "new"]);
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn in_a_sandbox_that_cannot_write_the_history_an_undo_is_still_noted() {
    let Some(project) = Project::committed(FILES) else { return };
    let [agent, other] = [project.session("codex", "s"), project.session("claude", "other")];
    let before = project.tree();
    for line in ["first work", "second work"] {
        other.prompt();
        other.shell(&format!("echo {line} >>a"));
    }
    let sandboxed = format!(
        "unshare -Urm sh -ec 'mount --bind ../.local ../.local; mount -o remount,bind,ro ../.local; {} undo'",
        process::BINARY
    );
    for _ in 0..2 {
        let told =
            agent.tool("Bash", json!({"command": "tidings undo | tail"}), || json!(project.sh(&sandboxed)));
        assert!(!told.contains("discarded"), "{told}");
    }
    assert_eq!(project.tree(), before);
    assert!(project.state_files("history/restores.jsonl").is_empty());
    assert_eq!(project.lost_files(), [""; 0]);
}

#[test]
#[ignore = "needs script, from util-linux"]
fn on_a_terminal_it_asks_first_and_has_colour() {
    let Some(project) = Project::committed(FILES) else { return };
    project.session("codex", "s").shell("echo mine >>a");
    let on_terminal = |answer: &str, words: &str| {
        project.sh(&format!("echo {answer} | TERM=xterm script -qc '{} {words}' /dev/null", process::BINARY))
    };
    let printed = on_terminal("n", "undo");
    assert!(printed.contains("will restore") && printed.contains("Change 1 file? [y/N]"), "{printed}");
    assert_eq!(project.sh("git status -s"), " M a\n");
    on_terminal("y", "undo");
    assert_eq!(project.sh("git status -s"), "");
    on_terminal("n", "redo 1 --yes");
    assert_eq!(project.sh("git status -s"), " M a\n");
    assert!(on_terminal("", "history").contains("\x1b[") && !project.tidings(&["history"]).contains('\x1b'));
}

#[test]
fn the_history_is_grouped_by_turn_and_keeps_no_key() {
    let Some(project) = Project::committed(FILES) else { return };
    let [one, two] = [project.session("claude", "0000-9f3c1a"), project.session("codex", "two")];
    for line in 0..3 {
        project.sh(&format!("echo {line} >>notes"));
        two.prompt();
    }
    one.event(
        "UserPromptSubmit",
        json!({"prompt": "Use sk-live-4eC39HqLyjWDarjtT1zdp7dc\nfor \u{1b}[2J it"}),
    );
    one.shell("echo 1 >>a");
    two.shell("echo 2 >>b");
    // A turn goes on after the server has been replaced.
    project.kill_servers();
    project.tidings(&["news", "-p"]);
    let since = project::moment();
    one.shell("echo 3 >>c");

    let listed = project.command(&["history"]).env("TZ", "UTC-3").output().unwrap().stdout;
    let listed = String::from_utf8(listed).unwrap();
    let time = regex::Regex::new(r"(\d{4}-\d\d-\d\d )?(\d\d):\d\d:\d\d").unwrap();
    assert_eq!(
        time.replace_all(&listed, "TIME"),
        r#"turn 4  TIME  claude-9f3c1a  "Use *** for \u001b[2J it"
  6  TIME  echo 3 >>c
      updated c  +1 -0
  4  TIME  echo 1 >>a
      updated a  +1 -0
turn 5  TIME  codex-two  "Go."
  5  TIME  echo 2 >>b
      updated b  +1 -0
1-3  TIME  3 saves outside any agent's call: notes
"#
    );
    let utc_hour: u32 = project.history(&[])[2]["at"].as_str().unwrap()[11..13].parse().unwrap();
    assert_eq!(time.captures_iter(&listed).nth(2).unwrap()[2].parse(), Ok((utc_hour + 3) % 24));
    assert_eq!(project.sh("grep -rl 4eC39 ../.local || :"), "");

    let ids = |arguments: &[&str]| {
        json!(Vec::from_iter(project.history(arguments).iter().map(|entry| &entry["id"])))
    };
    for session in ["claude-9f3c1a", "0000-9f3c1a", "claude:0000-9f3c1a", "claude"] {
        assert_eq!(ids(&["--session", session]), json!([6, 4]));
    }
    assert_eq!([ids(&["-n", "2"]), ids(&["--since", &since])], [json!([6, 5]), json!([6])]);
    let newest = &project.history(&[])[0];
    assert_eq!(json!([newest["session"], newest["turn"]]), json!(["claude:0000-9f3c1a", 4]));
}

#[test]
fn an_undo_that_is_killed_halfway_loses_nothing_and_can_be_run_again() {
    const COUNT: usize = 600;
    let project = Project::new("");
    let write_all = |top: &str, end: &str| {
        for number in 0..COUNT {
            fs::write(project.root.join(format!("{number:03}")), format!("{top}\nfile {number}\n{end}\n"))
                .unwrap();
        }
    };
    write_all("top", "one");
    let agent = project.session("codex", "s");
    // A call that names its files is known to have written them, however busy the machine is.
    let edit_all = |script: &str| {
        for hundred in 0..COUNT / 100 {
            agent.shell(&format!("sed -i {script} {hundred}??"));
        }
    };
    // With a save between the turn's changes, a file that is done would conflict with the later change.
    edit_all("s/one/two/");
    write_all("theirs", "two");
    edit_all("s/two/three/");
    project.tidings(&["stop"]);
    let with_turn = project.tree();
    write_all("theirs", "one");
    let without_turn = project.tree();

    for attempt in 0.. {
        assert!(attempt < 50, "the undo was never caught halfway");
        write_all("theirs", "three");
        let first = project.text_of("000");
        let mut undo = project.command(&["undo"]).stdout(std::process::Stdio::null()).spawn().unwrap();
        while project.text_of("000") == first {
            assert!(undo.try_wait().unwrap().is_none_or(|status| status.success()));
        }
        undo.kill().unwrap();
        undo.wait().unwrap();
        let tree = project.tree();
        assert!(with_turn.iter().all(|(name, file)| [file, &without_turn[name]].contains(&&tree[name])));
        if with_turn.iter().any(|(name, file)| tree[name] == *file) {
            break;
        }
        let _ = project.command(&["redo", "1"]).output();
    }
    project.tidings(&["undo"]);
    assert_eq!(project.tree(), without_turn);
}
