//! The server that a project gets by itself.

use std::{fs, os::unix::fs::PermissionsExt};

use rustix::process::{Signal, kill_process};

use crate::support::{project::Project, *};

#[tokio::test]
async fn racing_first_hooks_start_one_server_that_only_the_user_can_reach() {
    let project = Project::new("");
    let start = project.unbegun("claude", "s").input("SessionStart", json!({}));
    std::thread::scope(|threads| {
        (0..12).for_each(|_| {
            drop(threads.spawn(|| assert!(project.hook(&["claude"], &start).stdout.is_empty())))
        })
    });
    project.tidings(&["health", "-p"]);
    let [log] = &project.state_files("server.log")[..] else { panic!() };
    assert_eq!(fs::read_to_string(log).unwrap().matches("listening").count(), 1);
    assert_eq!(fs::metadata(log.parent().unwrap()).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(fs::read_dir(&project.root).unwrap().count(), 0);
    let record: Value =
        serde_json::from_slice(&fs::read(log.with_file_name("server.json")).unwrap()).unwrap();
    assert_eq!(Endpoint::new(record["address"].as_str().unwrap().into()).get("/resources").await.status, 401);
}

#[tokio::test]
async fn a_killed_or_frozen_server_costs_no_news() {
    let project = Project::new("echo a >a").expecting_failing_hooks();
    let agent = project.session("codex", "s");
    assert_eq!([agent.read("a", None), agent.write("own", "1")], ["", ""]);
    kill_process(project.servers()[0], Signal::KILL).unwrap();
    until("the server to end", async || project.servers().is_empty()).await;
    project.sh("echo b >a");
    // A hook that gives up while the next server starts leaves the news to the one after it.
    let mut told = String::new();
    until("news", async || {
        told = agent.prompt();
        !told.is_empty()
    })
    .await;
    assert_eq!([told, agent.write("own", "2")], ["updated a (you had seen it)\n@@ -1 +1 @@\n-a\n+b\n", ""]);

    let server = project.servers()[0];
    kill_process(server, Signal::STOP).unwrap();
    project.sh("echo c >c");
    assert_eq!(agent.prompt(), "");
    assert!(fs::read_to_string(project.state().join("hooks.log")).unwrap().contains("no answer"));
    kill_process(server, Signal::CONT).unwrap();
    assert_eq!(agent.prompt(), "added c\n");

    kill_process(server, Signal::STOP).unwrap();
    assert!(project.tidings(&["stop"]).starts_with("stopped") && project.servers().is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn news_that_could_not_be_printed_is_told_again() {
    let project = Project::new("").expecting_failing_hooks();
    let agent = project.session("codex", "s");
    project.sh("echo a >a");
    fs::write(project.home.join("event"), agent.input("UserPromptSubmit", json!({}))).unwrap();
    project.sh(&format!("'{}' hook codex <../event >/dev/full", process::BINARY));
    assert_eq!(agent.prompt(), "added a\n");
}

#[test]
fn junk_gets_silence_and_the_person_hears_once_that_a_folder_is_no_project() {
    let project = Project::new("").expecting_failing_hooks();
    let mut at_home = project.unbegun("claude", "s");
    at_home.cwd = project.home.clone();
    let unknown = project.unbegun("claude", "s").input("Notification", json!({}));
    for input in [&b""[..], b"\xff\x00", b"[]", b"{\"hook_event_name\": 1}", &unknown] {
        let output = project.hook(&["claude"], input);
        assert!(output.stdout.is_empty() && output.stderr.is_empty(), "{output:?}");
    }
    assert_eq!([at_home.start("startup"), at_home.prompt()], ["", ""]);
    assert_eq!(at_home.for_person.borrow().matches("home folder").count(), 1);
    assert!(project.hook(&["claude", "--later"], b"").stdout.is_empty() && project.servers().is_empty());
    assert!(fs::read_to_string(project.state().join("hooks.log")).unwrap().contains("home folder"));
}

#[test]
fn a_session_keeps_its_project_when_its_shell_moves() {
    let project = Project::new("mkdir sub; echo a >sub/a");
    let mut agent = project.session("codex", "s");
    agent.cwd.push("sub");
    assert!(agent.shell_while("cat a", "echo b >sub/a").starts_with("updated sub/a (you had seen it)"));
    assert!(
        project.command(&["publish", "-p", "n", "1"]).current_dir(&agent.cwd).status().unwrap().success()
    );
    assert_eq!((agent.prompt().as_str(), project.servers().len()), ("added resource n: 1\n", 1));
}

#[test]
fn the_project_is_the_enclosing_work_tree_and_a_worktree_is_its_own() {
    if lacks_git() {
        return;
    }
    let project =
        Project::new("git init -q; git commit -qm 1 --allow-empty; git worktree add -q tree; mkdir sub");
    let [mut inside, mut linked] = ["s", "t"].map(|id| project.unbegun("claude", id));
    for (session, folder) in [(&mut inside, "sub"), (&mut linked, "tree")] {
        session.cwd.push(folder);
        assert!(
            project.command(&["news", "-p"]).current_dir(&session.cwd).output().unwrap().status.success()
        );
        assert_eq!(session.start("startup"), "");
    }
    project.sh("echo 1 | tee a tree/b");
    assert_eq!([inside.prompt(), linked.prompt()], ["added a\n", "added b\n"]);
}

#[test]
fn a_newer_program_replaces_the_server_and_the_users_own_options_are_not_its() {
    let project = Project::new(&format!("cp '{}' ../newer", process::BINARY));
    let starting = project
        .command(&["publish", "-p", "kept", "1"])
        .env("TIDINGS_MAX_STORED", "nonsense")
        .env("TIDINGS_URL", "nonsense")
        .status();
    assert!(starting.unwrap().success());
    let older = project.servers();
    assert_eq!(project.sh("../newer read -p kept"), "1\n");
    let newer = project.servers();
    project.tidings(&["health", "-p"]);
    assert!(older != newer && newer == project.servers());
}

#[tokio::test]
async fn the_server_ends_when_it_is_idle_or_its_project_is_gone() {
    let project = Project::new("");
    project.tidings(&["health", "-p"]);
    project.tidings(&["stop"]);
    let mut idle =
        Process::spawn(project.command(&["project-server", "--idle-limit", "1s"]).arg(&project.root));
    idle.logs("it has been idle").await;
    assert!(idle.exit().await.success());
    project.tidings(&["health", "-p"]);
    fs::remove_dir(&project.root).unwrap();
    until("the server to end", async || project.servers().is_empty()).await;
}

#[tokio::test]
async fn a_server_that_stays_frozen_is_replaced() {
    let project = Project::new("").expecting_failing_hooks();
    let agent = project.session("codex", "s");
    kill_process(project.servers()[0], Signal::STOP).unwrap();
    project.sh("echo a >a");
    until("the news", async || agent.prompt() == "added a\n").await;
}

#[test]
fn a_session_whose_record_is_gone_is_told_to_read_again() {
    for damage in [
        "cd ../.local/state/tidings/*/data; dd if=/dev/null of=news.redb bs=1 seek=5000",
        "rm -r ../.local/state/tidings/*-*",
    ] {
        let project = Project::new("echo a >a");
        let agent = project.session("claude", "s");
        project.tidings(&["stop"]);
        project.sh(damage);
        project.tidings(&["health", "-p"]);
        assert!(agent.shell("true").contains("Read a file again"), "{damage}");
        assert_eq!(agent.prompt(), "");
    }
}

#[test]
fn damaged_published_values_do_not_turn_the_hooks_off() {
    let project = Project::new("");
    let agent = project.session("claude", "s");
    project.tidings(&["stop"]);
    project.sh("cp /dev/null ../.local/state/tidings/*/data/tidings.redb; echo a >a");
    project.tidings(&["health", "-p"]);
    assert_eq!(agent.prompt(), "added a\n");
}

#[tokio::test]
async fn a_server_whose_state_is_removed_ends_and_holds_nothing_of_its_starters() {
    let project = Project::new("");
    let lock = fs::File::create(project.home.join("lock")).unwrap();
    lock.lock().unwrap();
    let mut starter = process::shell(&format!("'{}' health -p 5<&0", process::BINARY));
    assert!(
        news::isolate(&mut starter, &project.home)
            .current_dir(&project.root)
            .stdin(lock)
            .output()
            .unwrap()
            .status
            .success()
    );
    drop(starter);
    let is_free = async || fs::File::open(project.home.join("lock")).unwrap().try_lock().is_ok();
    until("the lock to be free", is_free).await;
    let first = project.servers()[0];
    // A server that has just started may add a file while `rm` is at work.
    project.sh("rm -r ../.local/state || rm -r ../.local/state || rm -r ../.local/state");
    project.tidings(&["health", "-p"]);
    until("the first to end", async || process::has_ended(first)).await;
}

#[tokio::test]
async fn the_state_of_a_project_that_is_long_gone_is_removed() {
    let project = Project::new("mkdir ../gone ../recent");
    let program = process::BINARY;
    project.sh(&format!(
        "for p in gone recent; do (cd ../$p; '{program}' health -p; '{program}' stop); rmdir ../$p; done"
    ));
    project.sh("touch -h -t 202001010000 ../.local/state/tidings/gone-*/project");
    project.tidings(&["health", "-p"]);
    until("its removal", async || !project.sh("ls ../.local/state/tidings").contains("gone")).await;
    assert!(project.sh("ls ../.local/state/tidings").contains("recent"));
}

/// Release 0.2 made it: the session `s` of Claude had read `a` as `old`, and `build` was published.
#[test]
fn a_state_folder_with_news_of_format_1_opens_with_its_readers() {
    let project = Project::new("echo new >a");
    project.tidings(&["health", "-p"]);
    project.tidings(&["stop"]);
    let data = project.state_files("data").remove(0);
    sh(&data, &format!("rm -r ./* ../history; cp '{}'/tests/data/news-1/* .", env!("CARGO_MANIFEST_DIR")));
    news::move_stored_root(&data, &project.root);

    assert_eq!(project.tidings(&["read", "-p", "build"]), "true\n");
    let agent = project.unbegun("claude", "s");
    assert_eq!(agent.prompt(), "updated a (you had seen it)\n@@ -1 +1 @@\n-old\n+new\n");
    assert!(agent.write("a", "mine").starts_with("BLOCKED"));
}

#[test]
#[ignore = "needs user namespaces"]
fn in_a_sandbox_without_a_network_a_command_gives_the_true_cause_and_a_run_still_runs() {
    let project = Project::new("");
    project.tidings(&["publish", "-p", "build", "1"]);
    let sandboxed =
        |words: &str| project.sh(&format!("unshare -Urn '{}' {words} 2>&1 || echo $?", process::BINARY));
    assert!(sandboxed("read -p build").contains("cannot be reached from here"));
    let printed = sandboxed("run -p tests --watch -- sh -c 'echo ran; exit 7'");
    assert!(
        printed.starts_with("tidings: nothing was recorded: ") && printed.ends_with("\nran\n7\n"),
        "{printed}"
    );
    assert!(sandboxed("wait -p tests").ends_with("\n2\n"));
}
