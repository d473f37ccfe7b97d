//! `tidings restore --at`.

use crate::support::{
    cli::assert_fails,
    project::{Project, moment},
};

const FILES: &str = "mkdir src; for name in edited deleted untouched; do echo committed >src/$name; done";

/// What the command prints, and its exit code.
fn restore(project: &Project, arguments: &[&str]) -> (String, i32) {
    let output = project.command(&[&["restore", "--at"], arguments].concat()).output().unwrap();
    (String::from_utf8(output.stdout).unwrap(), output.status.code().unwrap())
}

#[test]
fn a_folder_gets_the_bytes_that_it_had_and_nothing_is_deleted() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    agent.shell(r"printf 'one\r\n\377' >src/edited");
    let when = moment();
    agent.shell("echo two >src/edited; rm src/deleted; echo later >src/new");
    project.kill_servers();
    project.sh("echo unseen >src/edited");

    let expected = "restored src/deleted\n\
        restored src/edited; what it held is in src/edited.orig\n\
        left src/new: it did not exist then, and a restore deletes nothing\n";
    assert_eq!(
        restore(&project, &[&when, "src", "--dry-run"]),
        (expected.replace("restored", "would restore").replace("held is", "held would be"), 0)
    );
    assert_eq!(project.sh("ls src"), "edited\nnew\nuntouched\n");
    assert_eq!(restore(&project, &[&when, "src"]), (expected.into(), 0));
    assert_eq!(std::fs::read(project.root.join("src/edited")).unwrap(), b"one\r\n\xff");
    assert_eq!(project.sh("cd src; cat deleted edited.orig new"), "committed\nunseen\nlater\n");
}

#[test]
fn content_that_the_history_has_is_replaced_without_a_backup() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("claude", "s");
    let when = moment();
    agent.shell("echo mine >src/edited");
    assert_eq!(
        restore(&project, &[&when, "."]),
        ("restored src/edited; what it held is in the history\n".into(), 0)
    );
    assert_eq!(project.sh("git status --porcelain"), "");
}

#[test]
fn a_committed_file_comes_back_though_it_changed_while_no_server_ran() {
    let Some(project) = Project::committed(FILES) else { return };
    project.session("claude", "s");
    let when = moment();
    project.tidings(&["stop"]);
    project.sh("echo pulled >src/edited; git commit -qam pulled");
    project.session("claude", "t");
    assert_eq!(restore(&project, &[&when, "src/edited"]).1, 0);
    assert_eq!(project.text_of("src/edited"), "committed\n");
}

#[test]
fn a_time_at_which_no_server_ran_gets_the_nearest_known_times_and_no_guess() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh("echo first >notes");
    project.session("claude", "s");
    project.tidings(&["stop"]);
    project.sh("echo unseen >notes");
    let when = moment();
    project.sh("echo last >notes");
    project.session("claude", "t");

    let (printed, code) = restore(&project, &[&when, "notes"]);
    assert_eq!((code, project.text_of("notes").as_str()), (1, "last\n"));
    let times =
        printed.strip_prefix("left notes: it is not known what it held then; the nearest known times are ");
    let (earlier, later) = times.expect(&printed).trim().split_once(" and ").unwrap();
    for (time, text) in [(earlier, "first\n"), (later, "last\n")] {
        assert_eq!((restore(&project, &[time, "notes"]).1, project.text_of("notes").as_str()), (0, text));
    }
    assert_eq!(restore(&project, &[&when, "src"]).1, 1, "nobody knows which files the folder had");
}

#[tokio::test]
async fn what_is_no_time_or_no_entry_is_refused() {
    let project = Project::new("");
    assert_fails(project.command(&["restore", "notes"]), "not the number of an entry").await;
    for (time, cause) in [("soon", "a duration ago"), ("2999-01-01T00:00:00Z", "has not come yet")] {
        let output = project.command(&["restore", "--at", time, "notes"]).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}
