//! What agents in a repository's checkouts hear of each other, and what the status shows.

use std::path::{Path, PathBuf};

use crate::support::{
    coding_agent::CodingAgent,
    project::{Git, Project},
    worktrees::{lacks_merge_tree, of_worktrees},
    *,
};

const FILES: &str =
    "mkdir src; seq -f 'cart %g' 40 >src/cart.py; seq -f 'tax %g' 40 >src/tax.py; echo shop >README.md";

/// A repository with the worktrees `feat-a` and `feat-b`.
struct Checkouts {
    project: Project,
    a: PathBuf,
    b: PathBuf,
}

impl Checkouts {
    fn with(script: &str) -> Option<Self> {
        if lacks_merge_tree() {
            return None;
        }
        let project = Project::committed(&format!("{FILES}\n{script}"))?;
        Some(Self { a: project.worktree("feat-a"), b: project.worktree("feat-b"), project })
    }

    fn sessions(&self) -> [CodingAgent<'_>; 2] {
        [self.project.session_in(&self.a, "codex", "a"), self.project.session_in(&self.b, "claude", "b")]
    }

    async fn until_compared(&self) {
        self.project.until_compared(&[&self.project.root, &self.a, &self.b]).await;
    }

    /// What the agent hears of other checkouts from its command, or else at its next prompt.
    async fn after(&self, agent: &CodingAgent<'_>, command: &str) -> String {
        let told = agent.shell(command);
        self.until_compared().await;
        of_worktrees(&(told + &agent.prompt()))
    }
}

fn set_line(number: usize, text: &str) -> String {
    format!("sed -i '{number}s/.*/{text}/' src/cart.py")
}

async fn until_not_compared(project: &Project, top: &Path, what: &str) {
    let line = format!("    not compared: {what}\n");
    until(what, async || project.tidings_in(top, &["status", "-p"]).contains(&line)).await;
}

#[tokio::test]
async fn a_conflict_is_told_once_to_both_sides_and_again_when_it_comes_back() {
    let Some(all) = Checkouts::with("") else { return };
    let [codex, claude] = all.sessions();
    let bystander = all.project.session_in(&all.b, "gemini", "other");
    codex.shell("sed -i '5,7s/.*/theirs/' src/cart.py");
    assert_eq!(all.after(&claude, "sed -i -e '30s/.*/far/' -e '1{h;s/.*/first/;G;}' src/cart.py").await, "");
    let told = "Your changes conflict with worktree feat-a (codex, uncommitted) in src/cart.py, lines 6-8.\n";
    assert_eq!(all.after(&claude, &set_line(7, "mine")).await, told);
    assert_eq!(
        of_worktrees(&codex.shell("ls")),
        "Your changes conflict with worktree feat-b (claude, gemini, uncommitted) in src/cart.py, lines 5-7.\n"
    );
    assert_eq!(of_worktrees(&bystander.prompt()), "");
    codex.shell("git commit -qam theirs");
    assert_eq!(all.after(&claude, &set_line(7, "still mine")).await, "");
    all.project.tidings_in(&all.b, &["stop"]);
    all.project.tidings_in(&all.b, &["news", "-p"]);
    assert_eq!(all.after(&claude, "ls").await, "", "a new server knows what has been told");
    assert_eq!(all.after(&claude, &set_line(7, "cart 6")).await, "");
    assert_eq!(all.after(&claude, &set_line(7, "mine")).await, told.replace("uncommitted", "committed"));
}

#[tokio::test]
async fn a_conflict_that_the_next_call_removes_is_not_told() {
    let Some(all) = Checkouts::with("") else { return };
    let [codex, claude] = all.sessions();
    claude.shell(&set_line(5, "mine"));
    codex.shell(&set_line(5, "theirs"));
    all.until_compared().await;
    assert_eq!(all.after(&claude, &set_line(5, "cart 5")).await, "");
}

#[tokio::test]
async fn a_conflict_with_a_worktree_that_has_been_removed_is_not_told() {
    let Some(all) = Checkouts::with("") else { return };
    let [codex, claude] = all.sessions();
    claude.shell(&set_line(5, "mine"));
    codex.shell(&set_line(5, "theirs"));
    all.until_compared().await;
    all.project.sh("git worktree remove --force ../feat-a");
    assert_eq!(of_worktrees(&claude.prompt()), "");
}

#[tokio::test]
async fn a_change_that_a_script_commits_and_a_subagents_are_the_sessions_own() {
    let Some(all) = Checkouts::with("") else { return };
    let [codex, claude] = all.sessions();
    codex.shell("echo theirs | tee -a src/cart.py >>src/tax.py");
    all.project.sh("echo 'echo mine >>src/cart.py; git commit -qam mine' >../fix.sh");
    assert!(all.after(&claude, "sh ../fix.sh").await.ends_with(" in src/cart.py, line 41.\n"));
    let mut subagent = all.project.unbegun("claude", "b");
    subagent.cwd = all.b.clone();
    subagent.subagent = Some("helper");
    subagent.event("SubagentStart", json!({}));
    assert!(all.after(&subagent, "echo mine >>src/tax.py").await.ends_with(" in src/tax.py, line 41.\n"));
    assert!(of_worktrees(&claude.prompt()).ends_with("uncommitted) in src/tax.py, line 41.\n"));
}

#[tokio::test]
async fn a_renamed_file_is_told_under_the_name_that_the_session_knows() {
    let Some(all) = Checkouts::with("") else { return };
    let [codex, claude] = all.sessions();
    codex.shell(&format!("{}; mv src/cart.py 'src/new\ncart.py'; rm src/tax.py", set_line(5, "theirs")));
    assert_eq!(
        all.after(&claude, &format!("{}; echo mine >>src/tax.py", set_line(5, "mine"))).await,
        "Your changes conflict with worktree feat-a (codex, uncommitted) in src/cart.py, line 5; src/tax.py.\n"
    );
    assert!(codex.prompt().ends_with(" in \"src/new\\ncart.py\", line 5; src/tax.py.\n"));
}

#[tokio::test]
async fn the_main_checkout_is_always_live_and_a_worktree_only_while_a_session_is() {
    let Some(Checkouts { project, a, b }) = Checkouts::with("") else { return };
    let unused = project.worktree("unused");
    for top in [&project.root, &a, &unused] {
        project.sh_in(top, &set_line(5, "theirs"));
    }
    let ending = project.session_in(&a, "claude", "a");
    let claude = project.session_in(&b, "claude", "b");
    project.until_compared(&[&a, &b, &project.root]).await;
    ending.event("SessionEnd", json!({"reason": "other"}));
    // The markers conflict with those of live checkouts only.
    project.until_compared(&[&b, &project.root]).await;
    let told = claude.shell(&set_line(5, "mine"));
    project.until_compared(&[&b, &project.root]).await;
    assert_eq!(
        of_worktrees(&(told + &claude.prompt())),
        "Your changes conflict with the main checkout (uncommitted) in src/cart.py, line 5.\n"
    );
    project.sh("rm marker-* ../feat-a/marker-* ../feat-b/marker-*");
    let rows = "worktrees: 4
  my project (the main checkout): on main, no live agent, 1 uncommitted file, 1 conflict
    with feat-b (uncommitted): src/cart.py, line 5
  feat-a: on feat-a, no live agent, 1 uncommitted file
    not compared: any file, because no session is live there
  feat-b: on feat-b, claude, 1 uncommitted file, 1 conflict
    with my project (uncommitted): src/cart.py, line 5
  unused: on unused, no live agent, uncommitted files unknown
    not compared: any file, because no session is live there
";
    until("the rows", async || project.tidings(&["status", "-p"]).contains(rows)).await;
}

#[tokio::test]
async fn a_hook_starts_the_servers_of_the_live_checkouts() {
    let Some(Checkouts { project, a, b }) = Checkouts::with("") else { return };
    let codex = project.session_in(&a, "codex", "a");
    codex.shell(&set_line(5, "theirs"));
    until("the main checkout's server", async || project.servers().len() == 2).await;
    project.until_compared(&[&a, &project.root]).await;
    project.kill_servers();
    project.sh("rm src/tax.py");
    let claude = project.session_in(&b, "claude", "b");
    let mut told = claude.shell(&format!("{}; echo mine >>src/tax.py", set_line(5, "mine")));
    until("both conflicts", async || {
        told += &claude.shell("ls");
        told.contains("feat-a (codex, uncommitted) in src/cart.py")
            && told.contains("main checkout (uncommitted) in src/tax.py")
    })
    .await;
}

#[tokio::test]
async fn new_commits_of_the_base_are_told_at_the_next_prompt_if_they_matter() {
    let Some(all) = Checkouts::with("") else { return };
    let [codex, claude] = all.sessions();
    claude.read("src/tax.py", Some(10));
    claude.shell(&set_line(5, "mine"));
    let commit = async |script: &str| {
        all.project.sh(&format!("{script}; git commit -qam more"));
        all.until_compared().await;
    };
    commit("echo more >>README.md").await;
    assert_eq!(of_worktrees(&claude.prompt()), "");
    commit("echo more | tee -a src/tax.py >>src/cart.py").await;
    assert_eq!(of_worktrees(&claude.shell("ls")), "");
    assert_eq!(
        of_worktrees(&claude.prompt()),
        "main is 2 commits ahead, and changed src/cart.py, which you have changed, and src/tax.py, which you have read.\n"
    );
    commit("echo more >>README.md").await;
    assert_eq!(of_worktrees(&(claude.prompt() + &codex.prompt())), "");
    // The other worktree takes the conflicting commit in, which makes it no second conflict.
    all.project
        .sh(&format!("{}; git commit -qam more; git -C ../feat-a merge -q main", set_line(5, "theirs")));
    all.until_compared().await;
    assert_eq!(of_worktrees(&claude.prompt()), "Your changes conflict with main in src/cart.py, line 5.\n");
    let merge = "git commit -qam mine; git merge -q main >/dev/null || git checkout -q --ours src/cart.py";
    all.project.sh_in(&all.b, merge);
    all.until_compared().await;
    assert_eq!(
        all.project.conflicts(&all.b, &all.project.root),
        [""; 0],
        "the merge is resolved, though not committed"
    );
}

#[tokio::test]
async fn what_a_session_takes_in_from_the_base_is_not_its_change() {
    let Some(all) = Checkouts::with("") else { return };
    let [codex, claude] = all.sessions();
    codex.shell(&format!("{}; echo theirs >README.md", set_line(5, "theirs")));
    claude.shell("echo mine >>README.md; git show HEAD:README.md >README.md");
    all.project.sh(&format!("{}; echo base >README.md; git commit -qam base", set_line(5, "base")));
    assert_eq!(all.after(&claude, "git rebase -q main").await, "");
    assert_eq!(all.project.conflicts(&all.b, &all.a), ["README.md", "src/cart.py"]);
    all.project.sh(&format!("{}; git commit -qam more", set_line(30, "base")));
    assert_eq!(all.after(&claude, "ls").await, "");
}

#[tokio::test]
async fn files_are_taken_as_git_would_add_and_merge_them() {
    let script = "printf 'one\\r\\ntwo\\r\\nthree\\r\\n' >old.txt; git add -A; git commit -qm crlf
        printf '* text=auto eol=crlf\\nlog merge=union\\n' >.gitattributes; echo 1 >log; echo 1 >local; ln -s one link";
    let Some(all) = Checkouts::with(script) else { return };
    let _sessions = all.sessions();
    all.project.sh_in(
        &all.a,
        "sed -i '1s/^/a/' src/cart.py old.txt; echo a | tee -a log >local; git commit -qam a; ln -sfn a link",
    );
    all.project.sh_in(&all.b, "git update-index --skip-worktree local; sed -i '3s/^/b/' src/cart.py old.txt; echo b | tee -a log >local; ln -sfn b link");
    all.until_compared().await;
    assert_eq!(all.project.conflicts(&all.b, &all.a), ["link"]);
}

#[tokio::test]
async fn nothing_is_written_to_git_and_no_filter_or_merge_driver_runs() {
    let Some(all) = Checkouts::with(
        "printf 'model filter=big\\nlock merge=own\\n' >.gitattributes; echo 1 | tee model >lock",
    ) else {
        return;
    };
    let Checkouts { project, a, b } = &all;
    project.sh(
        "git config filter.big.clean 'touch ~/ran; cat'; git config --global merge.own.driver 'touch ~/ran'",
    );
    let listing = "cd ..; find 'my project' feat-a feat-b -type f ! -name 'marker-*' -exec cksum {} + | sort";
    project.sh("echo a | tee ../feat-a/model ../feat-a/lock ../feat-a/new; echo b | tee ../feat-b/model ../feat-b/lock ../feat-b/new");
    let before = project.sh(listing);
    let _sessions = all.sessions();
    all.until_compared().await;
    assert_eq!(project.conflicts(b, a), ["new"]);
    assert_eq!(
        project.worktree_row(b)["notCompared"],
        json!([
            "model, because git would run a filter",
            "lock with worktree feat-a, because git would run a merge driver"
        ])
    );
    assert_eq!(project.sh(listing), before);
    assert!(!project.home.join("ran").exists());
    assert_eq!(project.state_files("worktrees/snapshots").len(), 3);
    project.tidings_in(b, &["stop"]);
    assert_eq!(project.state_files("worktrees/snapshots").len(), 2, "the copies go with the server");
}

#[tokio::test]
async fn a_file_over_the_limit_is_named_as_not_compared() {
    let Some(all) = Checkouts::with("") else { return };
    let _sessions = all.sessions();
    all.project.sh_in(&all.a, "dd if=/dev/null of=huge bs=1048576 seek=17 2>/dev/null");
    until_not_compared(&all.project, &all.a, "huge, because of the limits on size").await;
}

#[tokio::test]
async fn beyond_5000_uncommitted_files_the_largest_is_named_as_not_compared() {
    let Some(all) = Checkouts::with("") else { return };
    let _sessions = all.sessions();
    all.project
        .sh_in(&all.a, "mkdir many; cd many; seq -f '%g.txt' 5000 | xargs touch; echo text >../largest");
    until_not_compared(&all.project, &all.a, "largest, because of the limits on size").await;
}

#[tokio::test]
async fn other_kinds_of_repository_are_compared_too() {
    if lacks_merge_tree() {
        return;
    }
    let clone = "git init -qb main ../origin; cd ../origin; seq 9 >old; git add -A; git commit -qm 1; git commit -qm 2 --allow-empty; cd -";
    for (kind, start) in [
        ("SHA-256", "git init -qb main --object-format=sha256".to_owned()),
        (
            "a reftable, where git has that",
            "git init -qb main --ref-format=reftable || git init -qb main".into(),
        ),
        ("shallow", format!("{clone}; git clone -q --depth 1 \"file://$HOME/origin\" .")),
    ] {
        let project = Project::new(&format!("{start}\n{FILES}; git add -A; git commit -qm first"));
        let sparse = project.worktree("sparse");
        project.sh_in(&sparse, "git sparse-checkout set --sparse-index docs");
        let claude = project.session_in(&sparse, "claude", "s");
        project.sh(&format!("{}; echo theirs >README.md; git commit -qam more", set_line(5, "theirs")));
        let told = claude.shell("echo mine >README.md");
        project.until_compared(&[&project.root, &sparse]).await;
        assert_eq!(project.conflicts(&sparse, &project.root), ["README.md"], "{kind}");
        assert!((told + &claude.prompt()).contains("conflict with main in README.md, line 1."), "{kind}");
    }
}

#[tokio::test]
async fn without_a_main_checkout_the_worktrees_are_still_compared() {
    let Some(project) = Project::committed(FILES).filter(|_| !lacks_merge_tree()) else { return };
    project.sh("git clone -q --bare . ../bare/.git; cd ../bare; git worktree add -q one/shop; git worktree add -q --detach two/shop");
    let tops = ["one", "two"].map(|name| project.home.join("bare").join(name).join("shop"));
    let codex = project.session_in(&tops[0], "codex", "a");
    let claude = project.session_in(&tops[1], "claude", "b");
    codex.shell(&set_line(5, "theirs"));
    let told = claude.shell(&set_line(5, "mine"));
    project.until_compared(&[&tops[0], &tops[1]]).await;
    let other = tops[0].display();
    assert_eq!(
        of_worktrees(&(told + &claude.prompt())),
        format!("Your changes conflict with worktree {other} (codex, uncommitted) in src/cart.py, line 5.\n")
    );
    until_not_compared(&project, &tops[1], "the base, because the repository has no main checkout").await;
    assert_eq!(project.servers().len(), 2);
}

#[tokio::test]
async fn with_an_old_or_failing_git_the_status_says_so_and_all_else_works() {
    let Some(project) = Project::committed(FILES) else { return };
    project.set_git(Git::Old);
    let top = project.worktree("feat-a");
    let claude = project.session_in(&top, "claude", "s");
    claude.read("src/tax.py", None);
    claude.shell(&set_line(5, "mine"));
    until_not_compared(&project, &top, "any file, because git 2.34.1 is too old, and 2.38 is needed").await;
    project.sh("echo more >>src/tax.py; git commit -qam more; echo work >>README.md");
    until("the base's commit", async || {
        claude.prompt().contains("main is 1 commit ahead, and changed src/tax.py")
    })
    .await;
    project.tidings(&["news", "-p"]);
    assert!(claude.is_stopped("git -C '../my project' checkout ."));
    project.set_git(Git::Failing);
    project.sh("git commit -qam again");
    until_not_compared(&project, &top, "the base, because git failed: fatal: dubious ownership").await;
}

#[tokio::test]
async fn a_git_that_hangs_holds_up_no_hook() {
    let Some(all) = Checkouts::with("") else { return };
    all.project.set_git(Git::Sound);
    let [codex, claude] = all.sessions();
    all.until_compared().await;
    all.project.set_git(Git::Hanging);
    codex.write("new.py", "theirs");
    until("a git that hangs", async || all.project.home.join("git/hung").exists()).await;
    // A hook that had to wait for it would give up, which fails the test.
    assert_eq!(of_worktrees(&(codex.prompt() + &claude.prompt())), "");
    all.project.sh("kill -s KILL -- $(sed 's/^/-/' ../git/hung) 2>/dev/null || :");
}
