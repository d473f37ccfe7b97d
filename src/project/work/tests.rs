//! The tracker on a real repository, with its notices in an order that a server gives only by chance.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use super::tracker::Tracker;
use crate::{
    news::notices::{FileNotice, ListingCause},
    project::history::History,
};

#[test]
fn work_that_goes_with_a_move_of_head_has_an_entry_though_no_write_was_heard_of_yet() {
    if Command::new("git").arg("--version").output().is_err() {
        return eprintln!("skipped, because git is not installed");
    }
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap().join("root");
    let run = |script: &str| {
        let commit = "commit() { git add a; git -c user.name=t -c user.email=t@example.com commit -qm $1; }";
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", &format!("{commit}; mkdir -p root; cd root; {script}")])
            .current_dir(scratch.path());
        shell
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("GIT_CONFIG_NOSYSTEM", "1");
        assert!(shell.status().unwrap().success());
    };
    run("git init -qb main; echo 1 >a; commit 1; echo 2 >a; commit 2; echo work >a");
    let history = History::new(scratch.path().join("history"), root);
    let mut tracker = Tracker::open(history.clone());
    let look = |tracker: &mut Tracker| {
        tracker.keep_for_hook(&[], Instant::now() + Duration::from_secs(60));
        tracker.settle(|_| false);
    };
    tracker.notice(FileNotice::Listed {
        bases: vec!["".into()],
        files: vec!["a".into()],
        cause: ListingCause::Start,
    });
    look(&mut tracker);
    run("git reset -q --hard HEAD~");
    look(&mut tracker);
    let entries = history.entries().unwrap();
    let before = entries[0].files[0].before.as_ref().unwrap();
    assert_eq!(history.contents().read(before, 100).unwrap(), "work\n");
}
