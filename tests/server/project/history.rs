//! `tidings history` and `tidings restore`.

use std::fs;

use crate::support::{cli::assert_fails, project::Project, *};

const FILES: &str = "seq -f 'line %g' 30 >a; echo '*.log' >.gitignore";

/// Its id is the only entry that discarded work.
fn id_of_loss(project: &Project) -> String {
    let [entry] = &project.history(&["--lost"])[..] else { panic!("{:?}", project.history(&[])) };
    entry["id"].to_string()
}

#[test]
fn a_loss_is_listed_and_restored_with_no_server_and_nothing_is_written_to_git() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh(r"printf '\377\0binary' >tool; chmod 755 tool; ln -s a link; echo noise >x.log");
    let git = project.sh("find .git -type f | sort");
    let agent = project.session("codex", "s");
    agent.shell("echo tool link x.log | xargs rm\necho mine >own");
    project.kill_servers();

    let entry = &project.history(&[])[0];
    assert_eq!([&entry["by"], &entry["call"]], ["codex", "echo tool link x.log | xargs rm"]);
    let files = entry["files"].as_array().unwrap().iter();
    let files = Vec::from_iter(files.map(|file| json!([file["path"], file["type"], file["discarded"]])));
    assert_eq!(
        json!(files),
        json!([["link", "deleted", true], ["own", "added", null], ["tool", "deleted", true]])
    );

    let id = id_of_loss(&project);
    assert_eq!(
        project.tidings(&["restore", &id, "--lost", "--dry-run"]),
        "would restore link\nwould restore tool\n"
    );
    assert!(!project.root.join("tool").exists());
    project.tidings(&["restore", &id]);
    assert_eq!(fs::read(project.root.join("tool")).unwrap(), b"\xff\0binary");
    assert_eq!(project.sh("find tool -perm 755; readlink link; cat own"), "tool\na\nmine\n");
    assert!(project.servers().is_empty());
    assert_eq!(project.sh("find .git -type f | sort"), git);
    assert_eq!(project.sh("grep -rl noise ../.local || :"), "");
    assert_eq!(project.sh("find ../.local -path '*history*' ! -perm 700 ! -perm 600 ! -perm 400"), "");
}

#[tokio::test]
async fn later_changes_are_merged_in_and_a_conflict_needs_force() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh("sed -i 's/^line 5$/their own words/' a");
    let theirs = project.text_of("a");
    project.session("codex", "s").shell("git diff | git apply -R");
    project.kill_servers();
    let id = id_of_loss(&project);

    project.sh("echo later >>a");
    assert_eq!(project.tidings(&["restore", &id]), "restored a, with its later changes merged in\n");
    assert_eq!(project.text_of("a"), format!("{theirs}later\n"));

    project.sh("git checkout -q a; sed -i 's/^line 5$/conflicting/' a");
    let conflicting = project.text_of("a");
    assert_eq!(project.command(&["restore", &id]).output().unwrap().status.code(), Some(1));
    assert_eq!(project.text_of("a"), conflicting);
    project.tidings(&["restore", &id, "--force"]);
    assert_eq!([project.text_of("a"), project.text_of("a.orig")], [theirs, conflicting]);

    assert_fails(project.command(&["restore", "999"]), "no entry 999").await;
    assert_fails(project.command(&["restore", &id, "other"]), "nothing to put back at other").await;
    assert_fails(project.command(&["history", "../elsewhere"]), "outside the project").await;
}

#[test]
fn a_file_or_link_that_took_a_folders_place_is_named_and_left_alone() {
    for replacement in ["touch notes", "mkdir ../elsewhere; ln -s ../elsewhere notes"] {
        let Some(project) = Project::committed(FILES) else { return };
        project.sh("mkdir notes; echo their plan >notes/plan");
        project.session("codex", "s").shell(&format!("echo notes | xargs rm -r; {replacement}"));
        let id = id_of_loss(&project);
        let refused = project.command(&["restore", &id, "--lost", "--force"]).output().unwrap();
        assert_eq!(refused.status.code(), Some(1));
        assert_eq!(refused.stdout, b"left notes/plan: notes is no longer a folder; move it away first\n");
        project.sh("test ! -e notes/plan; rm notes");
        project.tidings(&["restore", &id, "--lost"]);
        assert_eq!(project.text_of("notes/plan"), "their plan\n");
    }
}

#[test]
fn a_file_that_is_made_during_a_command_is_kept() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.shell_while("true", "echo theirs >notes");
    agent.shell("echo notes | xargs rm");
    project.tidings(&["restore", &project.history(&["notes"])[0]["id"].to_string()]);
    assert_eq!(project.text_of("notes"), "theirs\n");
}

#[test]
fn what_is_too_large_to_keep_is_said_to_be() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh("dd if=/dev/null of=large bs=1048576 seek=17 2>/dev/null");
    let agent = project.session("claude", "s");
    assert!(project.tidings(&["explain", "-p", "large"]).contains("16 MiB"));
    let told = agent.shell("echo large | xargs rm");
    assert!(told.contains("cannot be brought back: large (it is over the limit of 16 MiB)"), "{told}");
}

#[test]
#[ignore = "needs user namespaces"]
fn on_a_full_disk_the_status_says_so_and_the_agent_is_warned() {
    let project = Project::new("echo a >a; mkdir -p ../.local/state");
    let agent = project.unbegun("codex", "s");
    let hook = |event: &str, fields: Value| {
        let input = String::from_utf8(agent.input(event, fields)).unwrap();
        format!("echo '{input}' | $T hook codex")
    };
    let start = hook("SessionStart", json!({"source": "startup"}));
    let prompt = hook("UserPromptSubmit", json!({"prompt": "Go."}));
    let script = format!(
        r#"T='{}'; state=../.local/state; mount -t tmpfs -o size=8m tmpfs $state; trap '$T stop' EXIT
        $T news -p; {start}; $T stop; $T news -p
        cat /dev/zero >$state/fill 2>/dev/null || :
        seq 90000 >new; {prompt}
        for try in $(seq 300); do $T status -p | grep -i 'no space' && break; sleep 0.1; done
        $T stop; rm new $state/fill; $T news -p; echo AFTERWARDS; {prompt}"#,
        process::BINARY
    );
    fs::write(project.home.join("script"), script).unwrap();
    let output = project.sh("unshare -Urm sh -e ../script");
    let (before, afterwards) = output.split_once("AFTERWARDS").unwrap();
    assert!(before.contains("No space"), "{before}");
    assert!(afterwards.contains("deleted new") || afterwards.contains("cannot say"), "{afterwards}");
}
