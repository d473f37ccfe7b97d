//! The history when copies are damaged, the disk is full, files become ignored, or the project moves.

use std::fs;

use crate::support::{
    project::{Project, moment},
    *,
};

const FILES: &str = "seq -f 'line %g' 30 >a; mkdir src; echo committed >src/b";
const DAMAGE: &str = "for copy in ../.local/state/tidings/*/history/objects/*; do echo rot >\"$copy\"; done";

#[test]
fn work_that_was_there_at_the_start_survives_becoming_ignored_and_being_emptied() {
    for (script, is_loss) in
        [("echo notes >.gitignore; f=notes; : >$f", true), ("echo notes >.gitignore", false)]
    {
        let Some(project) = Project::committed(FILES) else { return };
        project.sh("echo their plan >notes");
        let agent = project.session("claude", "s");
        let when = moment();
        assert_eq!(agent.shell(&format!("eval '{script}'")).contains("tidings restore"), is_loss, "{script}");
        project.sh("rm notes");
        let entry = &project.history(&["notes"])[0];
        assert_eq!(entry["files"][0]["ignored"], true);
        for arguments in [["--at", &when], [&entry["id"].to_string(), "--force"]] {
            project.tidings(&[&["restore"][..], &arguments, &["notes"]].concat());
            assert_eq!(project.sh("cat notes; rm notes"), "their plan\n");
        }
    }
}

#[test]
fn a_file_behind_a_folder_that_became_a_link_is_deleted_and_not_taken_for_the_links_target() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh("mkdir notes ../twin; echo their plan >notes/plan; echo outside >../twin/plan");
    let told = project.session("claude", "s").shell("echo notes | xargs rm -r; ln -s ../twin notes");
    assert!(told.contains("notes/plan (deleted)"), "{told}");
    assert_eq!(project.sh("grep -rl outside ../.local || :"), "");
}

#[test]
fn a_damaged_copy_is_made_again_while_the_file_is_there() {
    for restarts in [false, true] {
        let Some(project) = Project::committed(FILES) else { return };
        project.sh("echo their plan >notes");
        let agent = project.session("claude", "s");
        if restarts {
            project.kill_servers();
        }
        project.sh(DAMAGE);
        project.tidings(&["news", "-p"]);
        agent.shell("echo notes | xargs rm");
        project.tidings(&["restore", "1", "--lost"]);
        assert_eq!(project.text_of("notes"), "their plan\n");
    }
}

#[test]
fn nobody_is_advised_to_restore_from_a_copy_that_is_damaged() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh("echo their plan >notes");
    let told = project.session("claude", "s").shell_and("echo notes | xargs rm", || drop(project.sh(DAMAGE)));
    assert!(
        told.contains("notes (its copy in the history is damaged)") && !told.contains("restore"),
        "{told}"
    );
}

#[test]
fn a_forced_restore_saves_what_only_a_damaged_copy_holds() {
    let Some(project) = Project::committed(FILES) else { return };
    project.session("claude", "s").write("a", "the only copy");
    project.kill_servers();
    project.sh(DAMAGE);
    assert_eq!(project.tidings(&["restore", "1", "--force"]), "restored a; what it held is in a.orig\n");
    assert_eq!(project.text_of("a.orig"), "the only copy\n");
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn what_happens_while_the_disk_is_full_is_written_once_there_is_room() {
    if !has_own_mounts() {
        return;
    }
    let Some(project) = Project::committed(FILES) else { return };
    let disk = project.small_state_disk();
    let agent = project.session("claude", "s");
    disk.fill();
    project.sh("seq 9000 >notes");
    let told = agent.shell("echo notes | xargs rm");
    assert!(
        told.contains("tidings restore") && told.contains("works only once the history can be written"),
        "{told}"
    );
    disk.make_room().await;
    project.kill_servers();
    project.tidings(&["restore", &project.history(&["--lost"])[0]["id"].to_string()]);
    assert_eq!(project.text_of("notes"), project.sh("seq 9000"));
}

#[test]
fn a_project_that_is_moved_keeps_its_history_and_a_new_one_in_its_place_gets_its_own() {
    for has_successor in [false, true] {
        let Some(mut project) = Project::committed(FILES) else { return };
        project.sh("echo their plan >notes; echo their line >>a");
        project.session("claude", "s").shell("echo notes | xargs rm");
        let listed = project.history(&[]);
        let moved = project.home.join("moved");
        fs::rename(&project.root, &moved).unwrap();
        if has_successor {
            fs::create_dir(&project.root).unwrap();
            project.kill_servers();
            project.tidings(&["news", "-p"]);
            assert_eq!(project.history(&[]), [] as [Value; 0]);
        }
        project.root = moved;
        assert_eq!(project.history(&[]), listed, "without a server");
        let agent = project.session("claude", "t");
        assert!(agent.is_stopped("git checkout a"));
        assert_eq!(project.history(&[]), listed, "with a server");
        project.tidings(&["restore", "1"]);
        assert_eq!(project.text_of("notes"), "their plan\n");
    }
}

#[test]
fn minifying_a_file_is_no_loss_and_regenerating_a_table_is_one() {
    let rows = json!(Vec::from_iter((0..2000).map(|id| json!({"id": id, "name": format!("user{id}")}))));
    let mut random = fastrand::Rng::with_seed(1);
    let mut table = || {
        String::from_iter(
            (0..60_000)
                .map(|cell| format!("{}{}", random.u32(..1000), if cell % 30 == 29 { '\n' } else { ',' })),
        )
    };
    for (before, after, is_loss) in [(format!("{rows:#}"), rows.to_string(), false), (table(), table(), true)]
    {
        // The unoptimised build may take longer for this than a hook waits, and then tells it at the next step.
        let Some(project) = Project::committed(FILES).map(Project::expecting_failing_hooks) else { return };
        fs::write(project.root.join("data"), before).unwrap();
        fs::write(project.home.join("new"), after).unwrap();
        let agent = project.session("claude", "s");
        let mut told = agent.shell("echo data | xargs cp ../new");
        while project.history(&[]).is_empty() {
            told += &agent.prompt();
        }
        told += &agent.prompt();
        assert_eq!(told.contains("Your call discarded"), is_loss, "{told}");
        assert!(!told.contains("could not check"), "{told}");
    }
}
