//! Knowing that the hooks work, and taking all of it away again.

use crate::support::{project::Project, *};

fn agent_lines(project: &Project, path: &str) -> Vec<String> {
    let output = project.command(&["status", "-p"]).env("PATH", path).output().unwrap();
    let status = String::from_utf8(output.stdout).unwrap();
    let seconds = regex::Regex::new(r"\d+ s ago").unwrap();
    let lines = status.lines().skip_while(|line| !line.starts_with("agents: "));
    lines.map(|line| seconds.replace(line.trim(), "just now").into_owned()).collect()
}

#[test]
fn the_status_says_of_each_agent_that_is_set_up_whether_its_hooks_are_heard() {
    let project = Project::new(&format!("mkdir ../bin; ln -s '{}' ../bin/tidings", process::BINARY));
    let path = project.home.join("bin").display().to_string();
    assert_eq!(agent_lines(&project, &path), ["agents: 0; `tidings init` sets up their hooks"]);
    project.tidings(&["init", "codex", "opencode"]);
    project.tidings(&["init", "--user", "claude"]);
    let lines = agent_lines(&project, &path);
    assert!(lines[1].starts_with("claude: hooks never heard; trust the folder"), "{lines:?}");
    assert!(
        lines[2].starts_with("codex: hooks never heard; start `codex` here once, and trust"),
        "{lines:?}"
    );
    assert_eq!(lines[3..], ["opencode: hooks never heard; start `opencode` here, or restart it"]);

    project.session("codex", "s");
    // The answer outlasts the server, and the session's reader.
    project.tidings(&["stop"]);
    project.sh("rm ../.local/state/tidings/*/data/news.redb");
    assert_eq!(agent_lines(&project, &path)[2], "codex: hooks last heard just now");
    let status: Value = serde_json::from_str(&project.tidings(&["status", "-p", "--json"])).unwrap();
    assert!(status["isOfProject"] == true && status["agents"][0]["lastHeard"].is_null());
    assert!(status["agents"][1]["lastHeard"].is_string() && status["agents"][1]["remedy"].is_null());

    project::moment();
    project.tidings(&["init", "codex", "--no-guard"]);
    assert!(agent_lines(&project, &path)[2].contains("just now; they have changed since, so start `codex`"));
    project.sh("echo '{ tidings' >.codex/hooks.json");
    assert!(agent_lines(&project, &path)[2].contains(".codex/hooks.json cannot be read: "));
    if !["/usr/local/bin/tidings", "/opt/homebrew/bin/tidings"]
        .iter()
        .any(|file| std::fs::exists(file).unwrap())
    {
        assert_eq!(
            agent_lines(&project, "/nowhere")[3],
            "opencode: hooks never heard; put `tidings` on your PATH"
        );
    }
}

#[test]
fn the_status_and_an_empty_history_point_to_the_checkout_in_which_an_agent_works() {
    let script = format!("mkdir ../bin; ln -s '{}' ../bin/tidings; echo 1 >a", process::BINARY);
    let Some(main) = Project::committed(&script) else { return };
    let path = format!("{}/bin:{}", main.home.display(), std::env::var("PATH").unwrap());
    main.tidings(&["init", "claude"]);
    main.sh("git worktree add -q ../tree");
    let tree = Project::at(main.home.join("tree"), main.home.clone());
    let lines = agent_lines(&tree, &path);
    assert!(lines[1].starts_with("claude: hooks never heard; only another checkout has them"), "{lines:?}");

    main.sh("git add -A; git commit -qm hooks; git -C ../tree merge -q main");
    tree.session("claude", "s").shell("echo 2 >a");
    assert_eq!(agent_lines(&tree, &path)[1], "claude: hooks last heard just now");
    let place = tree.root.display();
    let expected = format!("claude: hooks heard in {place}, but never here. If it has run here too: trust");
    let lines = agent_lines(&main, &path);
    assert!(lines[1].starts_with(&expected), "{lines:?}");

    let hint = format!("The checkout {place} has a history of its own.");
    for command in ["history", "undo"] {
        let notes = String::from_utf8(main.command(&[command]).output().unwrap().stderr).unwrap();
        assert!(notes.contains(&hint), "{notes}");
    }
    assert_eq!(tree.text_of("a"), "2\n");
}

#[test]
fn stop_forget_deletes_the_state_and_the_history_but_not_another_folders() {
    let project = Project::new("echo 1 >a");
    assert!(project.tidings(&["stop", "--forget", "-p"]).contains("there is no state"));
    project.tidings(&["init", "claude"]);
    project.session("claude", "s").shell("echo secret >a");
    assert!(project.tidings(&["init", "--remove"]).contains("`tidings stop --forget` deletes them"));
    assert!(project.command(&["stop"]).env("TIDINGS_FORGET", "true").output().unwrap().status.success());
    assert!(!project.history(&["-p"]).is_empty());

    // The history moves with its folder, so forgetting a new project in its place leaves it.
    project.sh("cd ..; mv 'my project' moved; mkdir 'my project'");
    assert!(project.tidings(&["stop", "--forget"]).contains("deleted the state of"));
    let moved = Project::at(project.home.join("moved"), project.home.clone());
    assert!(!moved.history(&[]).is_empty());

    moved.tidings(&["health", "-p"]);
    assert!(moved.tidings(&["stop", "--forget"]).starts_with("stopped the server"));
    assert!(moved.servers().is_empty() && moved.history(&[]).is_empty());
    assert_eq!(moved.sh("find ../.local/state -type f; cat a"), "secret\n");
}

#[test]
fn the_commands_of_the_history_take_p() {
    let project = Project::new("echo 1 >a");
    project.session("claude", "s").shell("echo 2 >a");
    let id = project.history(&["-p"])[0]["id"].to_string();
    for (arguments, text) in
        [(&["undo", "-p"][..], "1\n"), (&["redo", "-p", &id], "2\n"), (&["restore", "-p", &id], "1\n")]
    {
        project.tidings(arguments);
        assert_eq!(project.text_of("a"), text);
    }
}
