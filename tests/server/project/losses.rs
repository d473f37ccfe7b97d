//! What an agent hears after a call that destroyed work, and whose each change is.

use crate::support::{coding_agent::AGENTS, project::Project, *};

const FILES: &str = r#"mkdir src tests; for f in cart price tax stock user; do seq -f "${f}_%g = \"x\"" 40 >src/$f.py; done
    echo 'import cart' >tests/test_cart.py; mkdir ../backup; cp -r src ../backup"#;
const FORMATTER: &str = r#"ls src/*.py | xargs sed -i "s/\"/'/g; s/ = /=/""#;
const WORK: &str = "first = compute(1)\nsecond = compute(2)\n";

/// Runs the command that a notice gives, from a folder below the project's.
fn follow_advice(project: &Project, told: &str) {
    let advice = told.lines().find_map(|line| line.strip_prefix("To bring it back: tidings ")).expect(told);
    let mut restore = project.command(&Vec::from_iter(advice.split(' ')));
    let output = restore.current_dir(project.root.join("src")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn whatever_program_destroys_work_the_agent_hears_how_to_bring_it_back() {
    let ways = [
        ("echo src/cart.py | xargs cp /dev/null", "src/cart.py", "2 lines"),
        (r#"f=$(echo src/cart.py); echo x >"$f""#, "src/cart.py", "2 lines"),
        ("git diff | git apply -R", "src/cart.py", "2 lines"),
        ("tar -C ../backup -c src | tar -x", "src/cart.py", "2 lines"),
        ("git stash -q && git stash drop -q", "src/cart.py", "2 lines"),
        ("git commit -qam try && eval git reset -q --hard HEAD~", "src/cart.py", "2 lines"),
        ("find tests -name '*draft*' | xargs rm", "tests/draft.py", "deleted"),
    ];
    for (name, (command, victim, loss)) in AGENTS.iter().cycle().zip(ways) {
        let Some(project) = Project::committed(FILES) else { return };
        project.sh(&format!("printf '{WORK}' >>{victim}"));
        let before = project.text_of(victim);
        let agent = project.session(name, "s");
        let told = agent.shell(command);
        let opening =
            format!("Your call discarded uncommitted work that was not yours: {victim} ({loss}).\n");
        assert!(told.starts_with(&opening), "{name}, {command}: {told}");
        assert_eq!(agent.for_person.borrow().contains("tidings restore"), *name != "copilot");
        follow_advice(&project, &told);
        assert_eq!(project.text_of(victim), before, "{command}");
        agent.prompt();
        assert!(agent.shell(&format!("rm {victim}")).starts_with("BLOCKED"), "restored work is still theirs");
    }
}

#[test]
fn dropping_a_stash_later_is_a_loss() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh(&format!("printf '{WORK}' >>src/cart.py"));
    let agent = project.session("claude", "s");
    assert!(!agent.shell("git stash -q").contains("restore"));
    follow_advice(&project, &agent.shell("git stash drop -q"));
    assert!(project.text_of("src/cart.py").ends_with(WORK));
}

#[test]
fn a_stash_that_is_committed_on_another_branch_is_no_loss() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh(&format!("printf '{WORK}' >>src/cart.py"));
    let agent = project.session("claude", "s");
    agent.shell("git stash -q");
    let told = agent.shell("git switch -qc wip; git stash pop -q; git commit -qam wip; git switch -q -");
    assert!(project.sh("git show wip:src/cart.py").ends_with(WORK));
    assert!(!told.contains("uncommitted"), "{told}");
    assert_eq!(project.history(&["--lost"]), [] as [Value; 0]);
}

#[test]
fn work_that_comes_back_from_a_stash_in_conflict_is_lost_only_with_that_stash() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh("sed -i 's/^cart_5 .*/discount = coupon(order)/' src/cart.py");
    let agent = project.session("claude", "s");
    agent.shell("git stash -q");
    agent.shell("sed -i 's/^cart_5 .*/limit = 9/' src/cart.py; git commit -qam limit");
    agent.shell("git stash pop -q");
    assert!(project.text_of("src/cart.py").contains("<<<<<<<"));
    assert_eq!(agent.shell("git checkout HEAD -- src/cart.py"), "");
    let told = agent.shell("git stash drop -q");
    let opening = "Your call discarded uncommitted work that was not yours: src/cart.py (1 line).\n";
    assert!(told.starts_with(opening), "{told}");
}

/// Makes the branch `side`, which changes two files and conflicts in one of them.
const CONFLICTING_BRANCH: &str =
    "git checkout -qb side; sed -i 's/^cart_5 .*/left = 1/' src/cart.py; echo more >>src/tax.py
    git commit -qam side; git checkout -q -; sed -i 's/^cart_5 .*/right = 2/' src/cart.py; git commit -qam main";

#[test]
fn work_in_the_autostash_of_a_merge_or_rebase_is_lost_only_with_that_stash() {
    for (start, end, is_lost) in [
        ("git merge --autostash side", "git merge --abort", false),
        ("git rebase --autostash --apply side", "git rebase --skip", false),
        ("git rebase --autostash side", "git rebase --quit", false),
        ("git rebase --autostash side", "rm -r .git/rebase-merge", true),
    ] {
        let Some(project) = Project::committed(FILES) else { return };
        project.sh(CONFLICTING_BRANCH);
        project.sh(&format!("printf '{WORK}' >>src/user.py"));
        let agent = project.session("claude", "s");
        let told = agent.shell(start);
        assert!(!project.text_of("src/user.py").contains(WORK));
        assert!(!told.contains("uncommitted"), "{start}: {told}");
        let told = agent.shell(end);
        assert_eq!(told.contains(": src/user.py (2 lines)"), is_lost, "{end}: {told}");
        // What the merge itself wrote is probably the agent's, and is listed unless a commit of that moment has it.
        let mut lost = project.lost_files();
        lost.retain(|file| {
            !["src/cart.py (probably own)", "src/tax.py (probably own)"].contains(&file.as_str())
        });
        assert_eq!(lost, if is_lost { &["src/user.py"][..] } else { &[] }, "{end}");
    }
}

#[test]
fn a_merge_that_stops_early_in_a_long_command_is_that_commands_own() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh(CONFLICTING_BRANCH);
    let agent = project.session("claude", "s");
    agent.shell_while("git merge side", "echo theirs >>src/user.py");
    assert!(project.text_of("src/cart.py").contains("<<<<<<<"));
    assert!(agent.is_stopped("git checkout -- src/user.py"));
    let told = agent.shell("git merge --abort");
    assert!(!told.contains("uncommitted"), "{told}");
    assert_eq!(project.lost_files(), ["src/tax.py (probably own)"]);
}

#[test]
fn an_agent_that_harms_nobody_is_left_alone() {
    // A step that begins with `>` is the person's.
    let sequences: [&[&str]; 7] = [
        &["echo mine >>src/cart.py", "git checkout -- src/cart.py", "echo again >src/cart.py"],
        &[FORMATTER, "echo again >src/cart.py"],
        &[
            "echo 1 >src/new.py",
            "git add -A && git commit -qm mine",
            "git switch -qc other HEAD~",
            "rm -r src",
        ],
        &[r#">echo 'theirs = "y"' >>src/tax.py"#, FORMATTER],
        &[">echo theirs >>src/tax.py", "git stash -q && git stash pop -q"],
        &[">echo theirs >>src/tax.py; git commit -qam theirs", "rm src/tax.py"],
        &[">echo theirs >tests/draft.py", "git ls-files -o | xargs -I@ mv @ tests/final.py"],
    ];
    for steps in sequences {
        let Some(project) = Project::committed(FILES) else { return };
        let agent = project.session("claude", "s");
        agent.read("src/cart.py", None);
        for step in steps {
            if let Some(script) = step.strip_prefix('>') {
                project.sh(script);
                agent.prompt();
            } else {
                let told = agent.shell(step);
                assert!(
                    told.is_empty()
                        || (told.starts_with("Your command changed") && told.lines().count() == 1),
                    "{step}: {told}"
                );
            }
        }
        assert_eq!(project.history(&["--lost"]), [] as [Value; 0], "{steps:?}");
    }
}

#[test]
fn its_own_doing_is_one_line_and_others_hear_whose_it_is() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    let twin = project.session("claude", "t");
    agent.read("src/tax.py", None);
    assert_eq!(
        agent.shell(FORMATTER),
        "Your command changed 5 files: src/tax.py, src/cart.py, src/price.py and 2 more.\n"
    );
    assert_eq!(twin.prompt().matches("(by another claude session)").count(), 5);
    assert_eq!(agent.shell("git commit -qam formatted"), "");
}

#[test]
fn a_save_in_the_middle_of_a_long_command_is_told_and_guarded() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.read("src/cart.py", None);
    let told = agent.shell_while("sed -i s/cart_5/five/ src/cart.py", "sed -i s/cart_30/theirs/ src/cart.py");
    assert!(told.contains("+theirs") && !told.contains("five") && !told.contains("by "), "{told}");
    assert!(agent.write("src/cart.py", "mine").starts_with("BLOCKED"));
}

#[test]
fn a_save_while_permission_is_asked_is_not_lost_in_silence() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.read("src/cart.py", None);
    let told = agent.tool(
        "Write",
        json!({"file_path": project.root.join("src/cart.py"), "content": "mine\n"}),
        || {
            let original = project
                .sh(&format!("printf '{WORK}' >>src/cart.py; cat src/cart.py; echo mine >src/cart.py"));
            json!({"type": "update", "originalFile": original})
        },
    );
    let advice = told.lines().find_map(|line| line.strip_prefix("To bring it back: tidings ")).expect(&told);
    project.tidings(&Vec::from_iter(advice.split(' ').chain(["--force"])));
    assert!(project.text_of("src/cart.py").ends_with(WORK));
}

#[test]
fn a_commit_that_takes_in_anothers_change_says_so() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("codex", "s");
    project.sh("echo theirs >>src/tax.py");
    agent.shell("echo mine >>src/cart.py");
    let told = agent.shell("git commit -qam all");
    assert_eq!(told, "Your commit took in changes that someone else made during this session: src/tax.py.\n");
}

#[test]
fn a_commit_is_known_by_heads_move_and_not_by_its_words() {
    let Some(project) = Project::committed(&format!("{FILES}; git config alias.ci commit")) else { return };
    let agent = project.session("codex", "s");
    project.sh("echo theirs >>src/tax.py");
    agent.prompt();
    let told = agent.shell("git ci -qam all");
    assert!(told.contains("Your commit took in changes that someone else made"), "{told}");
    project.sh("echo more >>src/tax.py");
    agent.prompt();
    assert!(!agent.shell("git stash -q; git switch -qc before-commit HEAD~").contains("Your commit"));
}

#[test]
fn explain_names_the_rule_that_decided_whose_a_change_is() {
    let Some(project) = Project::committed(FILES) else { return };
    project.session("codex", "s").shell("echo mine >>src/tax.py");
    let explained = project.tidings(&["explain", "-p", "src/tax.py"]);
    assert!(explained.contains("counts as codex's, because the call named the file"), "{explained}");
}

/// Someone's work of each kind: a changed line, a line taken out, a change of spacing, and a new file.
const MIXED_WORK: &str =
    "sed -i 's/^cart_5 .*/discount = coupon(order)/' src/cart.py; sed -i /^tax_3/d src/tax.py
    sed -i 's/^user_1 /user_1   /' src/user.py; echo 'plan for today' >plan.md";

#[test]
fn work_that_a_command_sets_aside_and_brings_back_is_no_loss() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh(MIXED_WORK);
    let agent = project.session("claude", "s");
    let other = project.session("codex", "other");
    // The second is what pre-commit does around its checks.
    for (away, back) in [
        ("git stash -qu", "git stash pop -q"),
        ("git diff >../patch; git checkout-index -af", "git apply ../patch"),
    ] {
        let told = agent.shell_and(away, || {
            // This makes the server look at the files while the work is away.
            other.prompt();
            project.sh(back);
        });
        assert!(!told.contains("uncommitted"), "{away}: {told}");
    }
    let told = agent.shell("f=src/cart.py; cp $f $f.bak; git show HEAD:$f >$f");
    assert!(!told.contains("uncommitted"), "{told}");
    assert_eq!(project.history(&["--lost"]), [] as [Value; 0]);
    assert!(agent.shell("echo src/cart.py.bak | xargs rm").contains("src/cart.py.bak (deleted)"));
}

#[test]
fn a_word_that_another_file_happens_to_get_hides_no_loss() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh("echo 'timeout = 30' >>src/cart.py; echo 'total = price(item) + tax' >tests/draft.py");
    let agent = project.session("claude", "s");
    let told = agent.shell(
        "git checkout-index -af; echo 'connect(host, timeout)' >>src/user.py
        git ls-files -o | xargs -I@ mv @ tests/final.py; sed -i s/price/cost/ tests/final.py",
    );
    let opening = "Your call discarded uncommitted work that was not yours: src/cart.py (1 line).\n";
    assert!(told.starts_with(opening), "{told}");
}

#[test]
fn work_that_an_agent_brings_back_or_moves_is_not_labelled_as_its_own() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    let early = project.session("codex", "early");
    project.sh(MIXED_WORK);
    let late = project.session("codex", "late");
    agent.prompt();
    agent.shell("git stash -qu");
    assert_eq!(agent.shell("git stash pop -q").lines().count(), 1);
    agent.shell("mv plan.md today.md");
    let told = early.prompt();
    assert!(told.contains("src/cart.py") && told.contains("today.md") && !told.contains("by "), "{told}");
    assert_eq!(late.prompt(), "moved plan.md to today.md (by claude)\n");
}

#[test]
fn bringing_work_back_or_moving_it_is_not_reading_it() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.read("src/cart.py", None);
    project.sh(MIXED_WORK);
    agent.prompt();
    agent.read("src/tax.py", None);
    for command in ["git stash -qu", "git stash pop -q", "mv plan.md today.md"] {
        agent.shell(command);
    }
    for (name, is_stopped) in [("src/cart.py", true), ("today.md", true), ("src/tax.py", false)] {
        let told = agent.write(name, "mine");
        assert_eq!(told.starts_with("BLOCKED"), is_stopped, "{name}: {told}");
    }
}

/// What an agent hears when its script turns the person's `saved` into `written`.
fn told_when_replaced(saved: &[u8], written: &[u8]) -> Option<String> {
    let project = Project::committed(FILES)?;
    let agent = project.session("claude", "s");
    std::fs::write(project.root.join("data"), saved).unwrap();
    std::fs::write(project.home.join("written"), written).unwrap();
    agent.prompt();
    Some(agent.shell("echo data | xargs cp ../written"))
}

#[test]
fn text_is_compared_by_its_words_in_any_encoding() {
    let utf16 =
        |text: &str| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    let keys =
        |count| Value::from_iter((0..count).map(|number| (format!("key{number}"), format!("text {number}"))));
    for (saved, written, is_loss) in [
        (utf16(WORK), utf16(&format!("import os\n{WORK}")), false),
        (utf16(WORK), WORK.into(), false),
        (b"\0one".into(), b"\0one\0two".into(), false),
        (b"\0one".into(), b"\0another".into(), true),
        (utf16(WORK), utf16("first = compute(1)\n"), true),
        (keys(50).to_string().into(), format!("{:#}", keys(50)).into(), false),
        (format!("{:#}", keys(50)).into(), keys(50).to_string().into(), false),
        (keys(50).to_string().into(), keys(48).to_string().into(), true),
        ("七天之内提交退款申请\n".into(), "七天之内提交退货申请\n".into(), false),
    ] {
        let Some(told) = told_when_replaced(&saved, &written) else { return };
        assert_eq!(told.contains("tidings restore"), is_loss, "{told}");
    }
}

#[test]
fn what_an_edit_changes_beyond_its_quote_is_a_loss_even_in_a_file_that_was_read() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    project.sh(&format!("printf '{WORK}' >>src/cart.py"));
    agent.read("src/cart.py", None);
    let edit = |old: &str, script: &str| {
        let input =
            json!({"file_path": project.root.join("src/cart.py"), "old_string": old, "new_string": "x"});
        agent.tool("Edit", input, || json!(project.sh(script)))
    };
    assert_eq!(edit("first = compute(1)", "sed -i 's/^first.*/x/' src/cart.py"), "");
    // A line in Latin-1 is more than such a tool can read, or write back.
    project.sh(r"printf '\351\350 \340\371\n' >>src/cart.py");
    let told = edit("cart_7", r"LC_ALL=C sed -i 's/cart_7/x/; s/[^ -~]/?/g' src/cart.py");
    assert!(
        told.starts_with("Your call discarded uncommitted work that was not yours: src/cart.py (1 line)"),
        "{told}"
    );
}

#[test]
fn a_repeated_call_that_loses_work_is_listed_and_shown_even_after_a_read() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    project.sh(&format!("printf '{WORK}' >>src/cart.py"));
    assert!(agent.write("src/cart.py", "mine").starts_with("BLOCKED"));
    agent.read("src/cart.py", None);
    agent.prompt();
    assert_eq!(agent.write("src/cart.py", "mine"), "");
    assert_eq!(project.lost_files(), ["src/cart.py"]);
    assert!(agent.for_person.borrow().contains("claude discarded uncommitted work in src/cart.py (2 lines)"));
}

#[test]
fn an_agent_hears_where_its_work_is_unless_that_has_come_back() {
    let Some(project) = Project::committed(FILES) else { return };
    let owner = project.session("claude", "s");
    let other = project.session("codex", "s");
    owner.write("tests/draft.py", "first = compute(1)");
    other.shell("git stash -qu");
    other.shell("git stash pop -q");
    follow_advice(&project, &other.shell("git ls-files -o | xargs rm"));
    assert_eq!(owner.prompt(), "");

    other.shell("git stash -qu");
    let told = owner.prompt();
    assert!(
        told.starts_with("Your uncommitted work in tests/draft.py was put in a git stash by codex"),
        "{told}"
    );
    let (_, command) = told.lines().nth(1).unwrap().split_once(": ").unwrap();
    assert_eq!(project.sh(&format!("{command} >/dev/null; cat tests/draft.py")), "first = compute(1)\n");
    owner.prompt();

    other.shell("git stash drop -q; git ls-files -o | xargs rm");
    let told = owner.prompt();
    assert!(told.starts_with("Your uncommitted work in tests/draft.py was discarded by codex.\n"), "{told}");
    follow_advice(&project, &told);
    assert_eq!(project.text_of("tests/draft.py"), "first = compute(1)\n");
}

#[test]
fn a_save_that_drops_an_agents_work_is_a_diff_to_the_agent_and_is_listed() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.write("notes", "first = compute(1)");
    project.sh("echo from a stale buffer >notes");
    assert_eq!(
        agent.prompt(),
        "updated notes (you had seen it)\n@@ -1 +1 @@\n-first = compute(1)\n+from a stale buffer\n"
    );
    project.sh("echo second thoughts >notes");
    agent.prompt();
    assert_eq!(project.lost_files(), ["notes"]);
}

#[test]
fn a_stash_that_is_popped_in_another_worktree_is_no_loss() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh(&format!("git worktree add -q ../tree; printf '{WORK}' >>src/cart.py"));
    let agent = project.session("claude", "s");
    agent.shell("git stash -q");
    let told = agent.shell("git -C ../tree stash pop -q");
    assert!(!told.contains("uncommitted work"), "{told}");
    assert_eq!(project.lost_files(), [""; 0]);
}

#[test]
fn the_agent_that_drops_a_stash_is_told_though_anothers_hook_notices_first() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh(&format!("printf '{WORK}' >>src/cart.py"));
    let agent = project.session("claude", "s");
    let other = project.session("codex", "s");
    agent.shell("git stash -q");
    let told = agent.shell_and("git stash drop -q", || assert!(!other.shell("make").contains("restore")));
    assert!(told.starts_with("Your call discarded uncommitted work that was not yours"), "{told}");
}
