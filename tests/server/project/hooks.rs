//! What an agent is told by its hooks, and what the guard stops.

use crate::support::{
    coding_agent::{AGENTS, CodingAgent},
    project::Project,
    *,
};

fn with_each_agent(script: &str, test: impl Fn(&Project, &CodingAgent<'_>)) {
    for agent in ["claude", "codex", "gemini"] {
        println!("as {agent}");
        let project = Project::new(script);
        test(&project, &project.session(agent, "s"));
    }
}

#[test]
fn anothers_edit_arrives_as_a_diff_and_blocks_an_overwrite_once() {
    with_each_agent("echo old >a", |project, agent| {
        assert_eq!(agent.read("a", None), "");
        project.sh("echo new >a");
        project.tidings(&["publish", "-p", "build", "false"]);
        assert_eq!(
            agent.shell("true"),
            "updated a (you had seen it)\n@@ -1 +1 @@\n-old\n+new\nadded resource build: false\n"
        );
        assert_eq!(agent.prompt(), "");
        assert_eq!(agent.shell("echo mine > a"), "BLOCKED updated a\n@@ -1 +1 @@\n-old\n+new\n");
        project.sh("echo newer >a");
        assert_eq!(agent.write("a", "mine"), "BLOCKED updated a\n@@ -1 +1 @@\n-old\n+newer\n");
        assert_eq!([agent.prompt(), agent.write("a", "mine"), agent.write("a", "again")], ["", "", ""]);
    });
}

#[test]
fn its_own_work_is_no_news_and_never_blocks_it() {
    with_each_agent(
        r"printf 'one\r\ntwo\r\n' >crlf; echo one >a; mkdir d; echo x >d/x; echo '*.log' >.gitignore; echo l >x.log",
        |_, agent| {
            assert_eq!(
                [
                    agent.write("b", "one"),
                    agent.edit("a", "one", "two", ""),
                    agent.edit("crlf", "two", "2", ""),
                    agent.read("x.log", Some(1))
                ],
                ["", "", "", ""]
            );
            for command in [
                "echo 1 > a; echo 2 >> b",
                "cat a | tee c",
                "cp a b; mv c e",
                "cd d && echo y > y",
                "cp -r d f; mv d g",
                "sed -i s/1/3/ a",
                "echo > x.log; cat x.log",
                "echo 4 >> a; echo 5 >> a; cat a",
                ": > a; cat a",
                "rm -r crlf g f/* [ab] x.log",
            ] {
                assert_eq!(agent.shell(command), "", "{command}");
            }
            assert_eq!(agent.prompt(), "");
        },
    );
}

#[test]
fn an_edit_or_a_partial_read_swallows_no_other_change() {
    with_each_agent(r"printf 'one\ntwo\nthree\n' | tee a b; echo c >c; echo c >>c", |project, agent| {
        let theirs = "@@ -1,3 +1,3 @@\n 1\n two\n-three\n+3\n";
        agent.read("a", None);
        project.sh("sed -i s/three/3/ a");
        assert_eq!(agent.edit("a", "one", "1", ""), format!("updated a (you had seen it)\n{theirs}"));
        assert!(agent.shell("rm a").ends_with(theirs));
        assert_eq!(
            agent.edit("b", "one", "1", "sed -i s/three/3/ b"),
            format!("updated b (you had seen it)\n{theirs}")
        );
        project.sh("echo four >>c");
        assert_eq!(agent.read("c", Some(1)), "updated c (you had seen it)\n");
        assert_eq!(agent.shell("echo > c"), "BLOCKED updated c (1 uncommitted line)\n");
        project.sh("echo five >>c");
        assert_eq!([agent.read("c", None), agent.shell("echo > c")], ["", ""]);
    });
}

#[test]
fn what_else_changes_during_a_command_is_news() {
    let project = Project::new("echo a >a; echo b >b");
    let agent = project.session("codex", "s");
    assert_eq!(
        agent.shell_while("cat a; ./build", "echo A >a; echo theirs >b; echo n >output"),
        "updated a (you had seen it)\n@@ -1 +1 @@\n-a\n+A\nupdated b\nadded output\n"
    );
    let notes = "(changed while a command ran, so it may not be yours; 1 uncommitted line)";
    assert_eq!(agent.shell("rm output"), format!("BLOCKED added output {notes}\n"));
    assert_eq!(agent.shell("rm b"), format!("BLOCKED updated b {notes}\n"));
    // The output does not bear this read out.
    agent.shell("false && cat a");
    assert!(agent.shell("echo mine >a").starts_with("BLOCKED updated a"));
}

#[test]
fn the_guard_sees_each_way_to_replace_or_delete() {
    let project = Project::new("mkdir d; echo 0 | tee other d/a; echo log >.gitignore");
    let agent = project.session("codex", "s");
    for (number, command) in [
        "echo > d/a",
        "echo | tee d/a",
        "rm d/a",
        "rm -rf d",
        "rm d/*",
        "cp other d/a",
        "mv other d/a",
        "cd d; : > a",
    ]
    .iter()
    .enumerate()
    {
        project.sh(&format!("echo {number}. >d/a"));
        assert!(agent.shell(command).starts_with("BLOCKED updated d/a"), "{command}");
    }
    project.sh("echo theirs | tee d/a d/b log");
    let deletion = json!({"command": "*** Begin Patch\n*** Delete File: d/b\n*** End Patch"});
    assert!(agent.tool("apply_patch", deletion, || panic!()).starts_with("BLOCKED added d/b"));
    for harmless in [
        "echo >> d/a",
        "echo | tee -a d/a",
        "cp d/a copy",
        "echo 'rm d/a'",
        "echo > log",
        "echo > ../outside",
    ] {
        assert!(!agent.shell(harmless).contains("BLOCKED"), "{harmless}");
    }
    let call = agent.input("PreToolUse", json!({"tool_name": "Bash", "tool_input": {"command": "rm d/a"}}));
    assert!(project.hook(&["codex", "--no-guard"], &call).stdout.is_empty());
    assert!(!project.hook(&["codex"], &call).stdout.is_empty());
}

#[test]
fn agents_hear_of_each_other_by_name_and_a_subagent_is_its_own_reader() {
    let project = Project::new("");
    let (claude, gemini) = (project.session("claude", "s"), project.session("gemini", "s"));
    assert_eq!(claude.event("SubagentStart", json!({"agent_id": "sub"})), "");
    assert_eq!([claude.write("a", "1"), gemini.shell("echo 2 > b")], ["", "added a (by claude)\n"]);
    assert_eq!(claude.write("b", "3"), "BLOCKED added b (by gemini; 1 uncommitted line)\n");
    assert_eq!(
        claude.event("PostToolUse", json!({"agent_id": "sub", "tool_name": "Glob"})),
        "added a (by another agent of this session)\nadded b (by gemini)\n"
    );
}

#[test]
fn an_unfinished_call_withholds_its_files_and_a_denied_one_has_seen_nothing() {
    let project = Project::new("echo a >a");
    let agent = project.session("claude", "s");
    let begin = |id: &str| {
        agent.event(
            "PreToolUse",
            json!({"tool_name": "Bash", "tool_input": {"command": "cat a"}, "tool_use_id": id}),
        )
    };
    project.sh("echo 1 | tee a b");
    assert_eq!([begin("x"), agent.shell("true")], ["", "added b\n"]);
    assert_eq!(agent.event("PostToolBatch", json!({"tool_calls": [{"tool_use_id": "x"}]})), "updated a\n");
    project.sh("echo 2 >a");
    assert_eq!([begin("y"), agent.shell("true"), agent.prompt()], ["", "", "updated a\n"]);
    assert!(agent.shell("rm a").starts_with("BLOCKED"));
}

#[test]
fn what_is_news_three_steps_running_is_muted_until_it_stands_still() {
    let project = Project::new("echo 0 | tee log seen");
    let agent = project.session("codex", "s");
    agent.read("seen", None);
    for (step, is_told) in [true, true, true, false, false].into_iter().enumerate() {
        project.sh(&format!("echo x >>log; echo step {step} >seen"));
        project.tidings(&["publish", "-p", "build", &step.to_string()]);
        let told = agent.shell("true");
        assert_eq!(
            ["log", "build", "updated seen"].map(|name| told.contains(name)),
            [is_told, is_told, true]
        );
    }
    assert_eq!(agent.shell("true"), "updated resource build: 4\nupdated log\n");
}

#[test]
fn news_waits_for_a_step_at_which_gemini_passes_it_on() {
    let project = Project::new("mkdir src; echo sea >src/c");
    let agent = project.session("gemini", "s");
    project.sh("echo a >a");
    assert_eq!(
        agent.tool(
            "read_file",
            json!({"file_path": "a"}),
            || json!({"llmContent": "No.", "error": {"message": "denied"}})
        ),
        ""
    );
    assert_eq!(agent.shell("seq 10000"), "");
    let guessed = || json!({"llmContent": project.sh("echo SEA >src/c"), "returnDisplay": {"filePath": project.root.join("src/c")}});
    assert_eq!(
        agent.tool("replace", json!({"file_path": "c", "old_string": "sea", "new_string": "SEA"}), guessed),
        "added a\n"
    );
}

#[test]
fn a_resumed_session_hears_what_it_missed_or_that_it_has_expired() {
    let (project, resumed) = (Project::new("echo a >a"), json!({"source": "resume"}));
    let agent = project.session("claude", "s");
    agent.read("a", None);
    assert!(project.tidings(&["stop"]).starts_with("stopped") && project.servers().is_empty());
    project.sh("echo b >a");
    project.tidings(&["news", "-p"]);
    assert!(agent.event("SessionStart", resumed.clone()).ends_with("-a\n+b\n"));
    for source in ["resume", "fork"] {
        assert!(project.unbegun("claude", source).start(source).contains("Read a file again"));
    }
}

#[test]
fn a_seen_file_that_is_written_through_another_hard_link_is_news() {
    let project = Project::new("echo a >a; ln a ../link");
    let agent = project.session("claude", "s");
    agent.read("a", None);
    project.sh("echo b >>../link");
    assert_eq!(agent.prompt(), "updated a (you had seen it)\n@@ -1 +1,2 @@\n a\n+b\n");
}

#[test]
fn the_hooks_of_claude_do_nothing_for_other_programs_and_use_up_no_news() {
    let project = Project::new("");
    let agent = project.session("claude", "s");
    project.sh("echo a >a");
    // Copilot and VS Code send the first, and Cursor the second.
    for mark in [json!({"timestamp": "2026-01-01T00:00:00Z"}), json!({"cursor_version": "2.0"})] {
        assert_eq!(agent.event("UserPromptSubmit", mark), "");
    }
    assert_eq!(agent.prompt(), "added a\n");
}

#[test]
fn each_agent_hears_of_others_edits_by_name_and_not_of_its_own() {
    let project = Project::new(r"printf 'one\ntwo\n' >a");
    let agents = AGENTS.map(|name| project.session(name, "s"));
    for (writer, listener) in agents.iter().zip(agents.iter().cycle().skip(1)) {
        project.sh(r"printf 'one\ntwo\n' >a");
        for agent in [writer, listener] {
            agent.prompt();
            agent.read("a", None);
        }
        assert_eq!(writer.edit("a", "one", "1", ""), "");
        let expected =
            format!("updated a (by {}; you had seen it)\n@@ -1,2 +1,2 @@\n-one\n+1\n two\n", writer.agent);
        assert_eq!(listener.shell("true"), expected);
    }
}

#[test]
fn the_end_of_a_session_shows_in_the_status() {
    let project = Project::new("");
    project.session("claude", "s").event("SessionEnd", json!({"reason": "other"}));
    assert!(project.tidings(&["status", "-p"]).contains("claude:s: ended"));
}

#[tokio::test]
async fn a_session_that_ends_while_no_server_runs_starts_none_and_is_shown_as_ended() {
    let project = Project::new("");
    let agent = project.session("claude", "s");
    project.session("codex", "live");
    project.tidings(&["stop"]);
    agent.event("SessionEnd", json!({"reason": "other"}));
    assert!(project.servers().is_empty());
    until("the end", async || project.tidings(&["status", "-p"]).contains("claude:s: ended")).await;
    assert!(!project.tidings(&["status", "-p"]).contains("codex:live: ended"));
}

#[test]
fn a_project_may_be_reached_through_a_link_and_a_write_may_be_large() {
    let project = Project::new("echo a >a; ln -s 'my project' ../link");
    let mut agent = project.session("claude", "s");
    agent.cwd = project.home.join("link");
    assert_eq!(
        [
            agent.read("a", None),
            agent.write("large", &"x".repeat(5 * MIB)),
            agent.shell("mkdir d; echo > d/new")
        ],
        ["", "", ""]
    );
    project.sh("echo b >a");
    assert_eq!(agent.shell("rm a large"), "BLOCKED updated a\n@@ -1 +1 @@\n-a\n+b\n");
}

#[test]
fn a_change_of_branch_is_the_branch_the_files_that_were_read_and_a_count() {
    let Some(project) = Project::committed("for n in $(seq 40); do echo $n >m$n; done") else { return };
    project.sh("git switch -qc side; sed -i 's/$/x/' m*; git commit -qam side; git switch -q main");
    let agent = project.session("claude", "s");
    agent.read("m7", None);
    project.sh("git switch -q side");
    let told = agent.prompt();
    assert!(
        told.starts_with("updated m7 (you had seen it)\n@@ -1 +1 @@\n-7\n+7x\ngit: now side at "),
        "{told}"
    );
    assert!(
        told.ends_with("\nand 39 more files, which you have not read\n") && told.lines().count() == 6,
        "{told}"
    );
}
