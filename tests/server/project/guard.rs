//! Which calls are stopped before they run, and which are left alone.

use std::fs;

use crate::support::{
    coding_agent::{AGENTS, CodingAgent},
    project::Project,
    *,
};

const FILES: &str = "mkdir docs; seq -f 'line %g' 30 >plan; echo spare >draft; echo inner >docs/page";

/// Before each command, someone changes `plan`, which the agent had read.
fn assert_guarded(stopped: &[&str], passed: &[&str]) {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.read("plan", None);
    for (number, command) in stopped.iter().chain(passed).enumerate() {
        project.sh(&format!("echo theirs {number} >>plan"));
        assert_eq!(agent.is_stopped(command), stopped.contains(command), "{command}");
        agent.prompt();
    }
}

#[test]
fn it_sees_through_wrappers_inner_shells_and_changes_of_folder() {
    assert_guarded(
        &[
            "echo | tee plan",
            "rm p*",
            "mv draft plan",
            "timeout 10 cp draft plan",
            "env LC_ALL=C nice -n 5 rm plan",
            "echo x | sudo -n tee plan",
            "bash -euo pipefail -c 'rm plan'",
            "make >& plan",
            "cd missing 2>/dev/null; echo x >plan",
            "pushd docs && ls && popd && echo x >plan",
            r#"echo "gone: $(rm -v plan)""#,
        ],
        &[
            "echo >>plan",
            "echo | tee -a plan",
            "timeout 10 cp plan copy",
            "cat plan >&2",
            "mkdir fresh; cd fresh; echo x >plan",
            "pushd docs && echo x >plan && popd",
            "echo 'gone: $(rm -v plan)'",
            "cat <<ONE <<'TWO'\nfirst\nONE\nrm plan\nTWO",
            "rm -r docs draft",
            "echo > ../outside",
        ],
    );
}

#[test]
fn it_stops_git_from_discarding_and_never_from_keeping() {
    assert_guarded(
        &[
            "git checkout -- plan",
            "git checkout .",
            "git restore .",
            "git reset --hard",
            "git -C docs reset --hard HEAD",
            "git switch -f main",
            "git rm -f plan",
            "git mv -f draft plan",
            "git checkout $commit -- plan",
            "git checkout $word plan",
            "git checkout -f $branch",
            "git switch -f $branch",
            "git restore -s $commit plan",
            "git reset --hard $commit",
        ],
        &[
            "git stash",
            "git commit -am x",
            "git add -A",
            "git restore --staged plan",
            "git checkout -b new",
            "git checkout $branch",
            "git checkout -- docs",
            "git clean -fd",
            "git reset",
        ],
    );
}

#[test]
fn a_huge_file_or_a_costly_glob_in_the_command_does_not_switch_it_off() {
    let Some(project) = Project::committed(&format!("{FILES}; echo 'dump\nl' >.gitignore")) else { return };
    project.sh("dd if=/dev/null of=dump bs=1073741824 seek=2 2>/dev/null; mkdir l; for i in 1 2 3 4 5 6 7 8 9; do ln -s . l/$i; done");
    let agent = project.session("claude", "s");
    project.sh("echo theirs >>plan");
    assert!(agent.is_stopped("sed -n 1,5p dump; rm plan"));
    assert!(agent.is_stopped("rm plan; ls l/*/*/*/*/*/*/*/x"));
}

#[test]
fn work_from_before_the_session_stops_each_agent_once() {
    for name in AGENTS {
        let Some(project) = Project::committed(FILES) else { return };
        project.sh("echo theirs >>plan; echo new >docs/new");
        let agent = project.session(name, "s");
        assert_eq!(agent.shell("git checkout plan"), "BLOCKED updated plan (1 uncommitted line)\n", "{name}");
        assert_eq!(agent.shell("rm -r docs"), "BLOCKED added docs/new (1 uncommitted line)\n", "{name}");
        assert_eq!(agent.shell("rm -r docs"), "", "{name}");
        assert_eq!(project.history(&["--lost"])[0]["files"][0]["path"], "docs/new", "{name}");
    }
}

#[test]
fn a_block_holds_for_the_whole_batch() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    project.sh("echo theirs >>plan");
    assert_eq!([agent.is_stopped("rm plan"), agent.is_stopped("echo >plan")], [true, true]);
    agent.event("PostToolBatch", json!({"tool_calls": [{"tool_use_id": "asked"}]}));
    assert!(!agent.is_stopped("rm plan"));
}

#[test]
fn a_read_counts_as_far_as_the_model_was_shown() {
    let is_read_by = |read: &dyn Fn(&CodingAgent<'_>, &str) -> String| {
        let project = Project::committed("seq 100000 105000 >rows")?;
        let agent = project.session("claude", "s");
        project.sh("sed -i s/^104000$/theirs/ rows");
        read(&agent, &project.text_of("rows"));
        Some(!agent.is_stopped("echo mine >rows"))
    };
    let shown = |command: &'static str, response: fn(&str) -> Value| {
        is_read_by(&move |agent, text| agent.tool("Bash", json!({"command": command}), || response(text)))
    };
    assert_ne!(shown("cat rows", |text| json!({"stdout": text[..20_000]})), Some(true));
    assert_ne!(shown("cat rows", |text| json!({"stdout": text, "persistedOutputPath": "x"})), Some(true));
    assert_ne!(shown("sleep 999; cat rows", |_| json!({"stdout": ""})), Some(true));
    assert_ne!(is_read_by(&|agent, _| agent.shell("nl -ba rows | sed -n '1,9000p'")), Some(false));
    assert_ne!(
        is_read_by(&|agent, _| agent.shell("head -3000 rows") + &agent.shell("tail -n +3001 rows")),
        Some(false)
    );
}

#[test]
fn hooks_that_are_set_up_twice_keep_the_diff_true() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.read("plan", None);
    project.sh("sed -i 's/^line 21$/theirs/' plan");
    let input =
        json!({"file_path": project.root.join("plan"), "old_string": "line 20", "new_string": "mine"});
    let call = json!({"tool_name": "Edit", "tool_input": input, "tool_use_id": "twice"});
    for _ in 0..2 {
        agent.event("PreToolUse", call.clone());
    }
    project.sh("sed -i 's/^line 20$/mine/' plan");
    for _ in 0..2 {
        agent.event("PostToolUse", call.clone());
    }
    let reason = agent.write("plan", "mine");
    assert_eq!(
        Vec::from_iter(reason.lines().filter(|line| line.starts_with(['-', '+']))),
        ["-line 21", "+theirs"]
    );
}

#[test]
fn a_large_download_does_not_make_it_wait() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.read("plan", None);
    project.sh("echo theirs >>plan; mkdir data");
    for number in 0..600 {
        fs::File::create(project.root.join(format!("data/{number}")))
            .unwrap()
            .set_len(15_000_000 + number)
            .unwrap();
    }
    assert!(agent.is_stopped("echo mine >plan"));
}

#[test]
fn removing_a_worktree_with_work_in_it_is_stopped() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh("git worktree add -q ../tree; echo theirs >../tree/new");
    assert!(
        project.command(&["news", "-p"]).current_dir(project.home.join("tree")).status().unwrap().success()
    );
    assert!(project.session("claude", "s").is_stopped("git worktree remove --force ../tree"));
}

#[test]
fn other_tools_are_guarded_as_their_plain_twins() {
    let Some(project) = Project::committed(FILES) else { return };
    let claude = project.session("claude", "s");
    let codex = project.session("codex", "s");
    project.sh("echo theirs >>plan");
    assert!(claude.tool("Monitor", json!({"command": "rm plan"}), || panic!()).starts_with("BLOCKED"));

    // A lone surrogate is what is left of an emoji that was cut in half.
    let call = json!({"tool_name": "Bash", "tool_input": {"command": "rm plan; echo HALF"}});
    let call = String::from_utf8(codex.input("PreToolUse", call)).unwrap().replace("HALF", "\\ud83d");
    assert!(project.hook(&["codex", "--no-guard"], call.as_bytes()).stdout.is_empty());
    assert!(!project.hook(&["codex"], call.as_bytes()).stdout.is_empty());

    project.sh("echo more >>plan");
    let patch = json!({"command": "*** Begin Patch\n  *** Delete File: plan\n*** End Patch"});
    codex.event("PreToolUse", json!({"tool_name": "apply_patch", "tool_input": patch, "review_only": true}));
    assert!(codex.tool("apply_patch", patch, || panic!()).starts_with("BLOCKED"));

    let gemini = project.session("gemini", "s");
    let parts = json!({"llmContent": [format!("--- plan ---\n\n{}", project.text_of("plan"))]});
    gemini.tool("read_many_files", json!({"include": ["plan"]}), || parts);
    assert_eq!(gemini.write("plan", "mine"), "");
}

#[test]
fn a_background_commands_later_write_is_its_own() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    let input = json!({"command": "make >build.txt", "run_in_background": true});
    agent.tool("Bash", input, || json!({"backgroundTaskId": project.sh("echo started >build.txt")}));
    project.sh("echo done >>build.txt");
    agent.shell("true");
    assert!(!agent.is_stopped("rm build.txt"));
}

#[test]
fn files_that_git_has_just_checked_out_are_no_work_in_any_kind_of_repository() {
    for options in ["", "--object-format=sha256", "--ref-format=reftable"] {
        if lacks_git() {
            return;
        }
        // An older git lacks some of these formats, and then makes an ordinary repository.
        let project = Project::new(&format!(
            "git init -qb main {options} || git init -qb main; echo '*.txt text eol=crlf' >.gitattributes
            seq 3 >a.txt; git add -A; git commit -qm one; seq 4 >a.txt; git commit -qam two"
        ));
        let agent = project.session("claude", "s");
        // The first scan does not wait for quiet, so it could find the file written and the index not yet.
        agent.prompt();
        // Dating the index back makes git's stamp of the file too recent to be trusted.
        project.sh("git checkout -q HEAD~; touch -t 200001010000 .git/index");
        assert!(!agent.is_stopped("git reset --hard"), "{options}");
        assert_eq!(project.history(&[]), [] as [Value; 0], "{options}");
        project.sh("echo theirs >>a.txt");
        assert!(agent.is_stopped("git reset --hard"), "{options}");
    }
}

#[test]
fn an_earlier_command_of_the_line_excuses_only_what_it_saves() {
    assert_guarded(
        &[
            "echo 1 >>draft; git add draft && git commit -qm x && git checkout -- .",
            "git stash push -- draft && git restore .",
            "git fetch; git reset --hard origin/main",
            "git add missing && make && git commit -am x; git reset --hard",
            "git switch main && (git status || git checkout -f)",
            "git checkout -- $other plan",
        ],
        &[
            "git commit -am \"$(date)\" && git reset --hard",
            "touch new; git add new plan && git commit -m x; git reset --hard",
            "git checkout missing && make && git reset --hard",
            "git switch main || (git status && git reset --hard)",
            "mv plan old && git checkout .",
        ],
    );
}

#[test]
fn a_recursive_pattern_reaches_every_level_and_an_empty_word_names_nothing() {
    let Some(project) = Project::committed("mkdir -p a/b/c; echo 1 | tee a/b/c/deep.md top") else { return };
    let agent = project.session("claude", "s");
    agent.shell_while("sed -i '' -e s/1/2/ top", "echo theirs >a/b/c/new.md");
    assert!(agent.is_stopped("rm **/*.md"));
}

#[test]
fn leaving_a_worktree_and_discarding_its_changes_is_guarded_as_removing_it_is() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh("git worktree add -q ../trees/feature; echo .env >>.git/info/exclude; echo theirs | tee ../trees/feature/new ../trees/feature/.env");
    let top = project.home.join("trees/feature");
    assert!(project.command(&["news", "-p"]).current_dir(&top).status().unwrap().success());
    assert!(project.session("claude", "outside").is_stopped("git worktree remove -f feature"));
    let mut agent = project.unbegun("claude", "s");
    agent.cwd = top;
    agent.start("startup");
    let exit = |input| agent.tool("ExitWorktree", input, || json!({}));
    assert_eq!([exit(json!({"action": "keep"})), exit(json!({"action": "remove"}))], ["", ""]);
    let discard = json!({"action": "remove", "discard_changes": true});
    assert!(exit(discard.clone()).starts_with("BLOCKED added new"));
    assert_eq!(exit(discard), "");
}

#[test]
fn a_call_that_codex_runs_on_another_machine_is_left_alone() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("codex", "s");
    project.sh("echo theirs >>plan");
    let remote = |command| json!({"tool_name": "Bash", "tool_input": {"command": command}, "tool_target_is_remote": true});
    assert_eq!(agent.event("PreToolUse", remote("rm plan")), "");
    let mut read = remote("cat plan");
    read["tool_response"] = json!(project.text_of("plan"));
    assert_eq!(agent.event("PostToolUse", read), "updated plan\n");
    assert!(agent.is_stopped("rm plan"), "it has read the other machine's file");
}

#[test]
fn what_git_wrote_into_a_conflict_is_nobodys_work_but_resolving_it_is() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh(
        "git switch -qc side; sed -i 's/^line 1$/left/; /^line 9$/d' plan; git commit -qam side; git switch -q main
        sed -i 's/^line 1$/right/' plan; git commit -qam main; git merge side >/dev/null || :",
    );
    let agent = project.session("claude", "s");
    assert_eq!(agent.shell("git checkout -q --theirs plan"), "");
    project.sh("git checkout -q -m plan; sed -i '1,5d' plan; sed -i '1{h;s/.*/a third way/;G;}' plan");
    assert!(agent.is_stopped("git checkout --ours plan"));
}

#[test]
fn a_filtered_file_that_was_only_touched_holds_no_work() {
    let filter = "git config filter.rot.clean 'tr a-z b-za'; git config filter.rot.smudge 'tr b-za a-z'";
    let Some(project) =
        Project::committed(&format!("{filter}; echo '*.dat filter=rot' >.gitattributes; echo model >m.dat"))
    else {
        return;
    };
    let agent = project.session("claude", "s");
    project.sh("touch -t 200001010000 m.dat");
    assert!(!agent.shell("git checkout -q .").contains("uncommitted"));
    project.sh("echo other >m.dat");
    assert!(agent.is_stopped("git checkout ."));
}
