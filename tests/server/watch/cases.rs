//! Situations in which other file watchers miss or invent changes.

use std::{
    ffi::OsStr,
    fs,
    io::Write,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::PathBuf,
};

use rustix::process::Signal;

use crate::support::{
    process::{BINARY, command},
    *,
};

async fn watching(before: &str, descriptor: Value) -> (Server, Mirror) {
    let server = Server::start(&[]).await;
    server.sh(before);
    let mirror = server.mirror(descriptor).await;
    (server, mirror)
}

/// Each step is a script, and the changes that it must give.
async fn case(before: &str, descriptor: Value, steps: &[(&str, &[&str])]) -> Server {
    let (server, mut mirror) = watching(before, descriptor).await;
    for (script, expected) in steps {
        server.sh(script);
        assert_eq!(mirror.changes().await, *expected, "after {script}");
    }
    server
}

fn make_files(folder: &std::path::Path, count: usize) {
    (0..count).for_each(|number| fs::write(folder.join(format!("f{number}")), "").unwrap());
}

#[tokio::test]
async fn folders_made_in_one_go_come_parents_first_and_are_watched() {
    let folders = ["A 1", "A 1/2", "A 1/2/3", "A 1/2/3/4", "A 1/2/3/4/5"];
    case(":", json!({}), &[("mkdir -p 1/2/3/4/5", &folders), ("touch 1/2/3/4/5/f", &["A 1/2/3/4/5/f"])])
        .await;
}

#[tokio::test]
async fn a_file_made_at_once_in_a_new_folder_is_added_once() {
    let (server, mut mirror) = watching(":", json!({})).await;
    // They stay open. A process that another test starts inherits them for a moment, so a close could come late.
    let mut files = Vec::new();
    for number in 0..50 {
        fs::create_dir(server.root.join(number.to_string())).unwrap();
        let mut file = fs::File::create(server.root.join(format!("{number}/f"))).unwrap();
        std::io::Write::write_all(&mut file, b"x").unwrap();
        files.push(file);
        assert_eq!(mirror.changes().await, [format!("A {number}"), format!("A {number}/f")]);
    }
}

#[tokio::test]
async fn the_mirror_equals_the_disk_after_a_loop_a_large_copy_and_moves() {
    let (server, mut mirror) = watching(":", json!({})).await;
    make_files(&server.root, 20_000);
    mirror.equals_disk().await;
    for folder in (0..200).map(|number| server.outside.join(format!("tree/{}/{number}", number % 10))) {
        fs::create_dir_all(&folder).unwrap();
        make_files(&folder, 100);
    }
    for script in [
        "cp -r $OUT/tree copy",
        "mv $OUT/tree/3 in",
        "mv in renamed",
        "touch renamed/3/new",
        "mv renamed $OUT",
        "rm -r copy",
    ] {
        server.sh(script);
        mirror.equals_disk().await;
    }
    server.metric_reaches("watched_directories", 1).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn nothing_is_lost_when_the_kernels_queue_overflows() {
    let (server, mut mirror) = watching("mkdir old moved; echo 1 >old/f; touch moved/g", json!({})).await;
    server.process.signal(Signal::STOP);
    make_files(&server.root, 40_000);
    server.sh("mkdir late; echo 2 >old/f; mv moved there; mkdir moved");
    server.process.signal(Signal::CONT);
    mirror.equals_disk().await;
    assert!(server.metric("rescans_total").await > 0);
    mirror.changes().await;
    server.sh("touch late/f moved/f there/f");
    assert_eq!(mirror.changes().await, ["A late/f", "A moved/f", "A there/f"]);
    assert_eq!(server.process.kernel_watches().len(), 5);
}

#[tokio::test]
async fn the_last_of_many_quick_writes_is_reported() {
    let (server, mut mirror) = watching("touch f", json!({"delivery": {"maxLatencyMs": 0}})).await;
    for writes in [1, 5, 6, 50, 5000] {
        for number in 0..writes {
            fs::write(server.root.join("f"), format!("{number} of {writes}")).unwrap();
        }
        mirror.equals_disk().await;
    }
}

#[tokio::test]
async fn a_write_that_leaves_size_and_mtime_alone_is_reported() {
    let again = "touch -r f $OUT/time; echo c >f; touch -r $OUT/time f";
    case("echo a >f", json!({}), &[("echo b >f", &["U f"]), (again, &["U f"])]).await;
}

#[tokio::test]
async fn a_single_file_survives_saves_by_rename() {
    let server = Server::start(&[]).await;
    server.sh("touch f");
    let mut mirror = server.mirror(json!({"uri": server.uri("f"), "recursive": false})).await;
    for (script, letter) in [
        ("echo 1 >t; mv t f", 'U'),
        ("echo 2 >t; mv t f", 'U'),
        ("echo 3 >t; mv t f", 'U'),
        ("rm f", 'D'),
        ("echo 4 >t; mv t f", 'A'),
    ] {
        server.sh(script);
        assert_eq!(mirror.batch().await, [(letter, "f".into())]);
    }
}

#[tokio::test]
async fn a_file_removed_and_made_again_is_never_only_added() {
    case("touch f", json!({}), &[("rm f; echo x >f", &["U f"])]).await;
}

#[tokio::test]
async fn appends_are_updates_and_reading_is_no_change() {
    let append: (_, &[_]) = ("echo x >>f", &["U f"]);
    case(
        ":",
        json!({}),
        &[("touch f", &["A f"]), append, append, append, ("cat f >$OUT/copy; ls >$OUT/list", &[])],
    )
    .await;
}

#[tokio::test]
async fn a_file_that_stays_open_is_reported_at_each_write() {
    let (server, mut mirror) = watching("touch log", json!({})).await;
    let mut log = fs::File::options().append(true).open(server.root.join("log")).unwrap();
    for _ in 0..3 {
        log.write_all(b"line\n").unwrap();
        assert_eq!(mirror.changes().await, ["U log"]);
    }
}

#[tokio::test]
async fn included_files_are_deleted_with_their_folders() {
    let (before, includes) =
        ("mkdir foo bar; touch foo/a.go bar/a.go", json!({"includes": {"items": ["**/*.go"]}}));
    case(before, includes, &[("rm -r foo", &["D foo/a.go"]), ("mv bar $OUT", &["D bar/a.go"])]).await;
}

#[tokio::test]
async fn a_renamed_folder_is_reported_with_its_descendants_and_stays_watched() {
    let steps: [(_, &[_]); 2] = [("mv a b", &["D a/f", "D a", "A b", "A b/f"]), ("echo x >>b/f", &["U b/f"])];
    case("mkdir a; touch a/f", json!({}), &steps).await;
}

#[tokio::test]
async fn a_folder_that_was_away_for_a_moment_is_reported_with_its_descendants() {
    let (server, mut mirror) = watching("mkdir a; touch a/f", json!({})).await;
    server.process.signal(Signal::STOP);
    server.sh("mv a $OUT/a; mv $OUT/a a");
    server.process.signal(Signal::CONT);
    let mut changes = mirror.changes().await;
    changes.sort();
    assert_eq!(changes, ["U a", "U a/f"]);
}

#[tokio::test]
async fn a_file_and_a_folder_can_swap_places() {
    let (server, mut mirror) = watching("touch x", json!({})).await;
    server.sh("rm x; mkdir x; touch x/f");
    assert_eq!(mirror.changes().await, ["U x", "A x/f"]);
    server.sh("rm -r x; touch x");
    assert_eq!(mirror.changes().await, ["D x/f", "U x"]);
}

#[tokio::test]
async fn a_served_root_that_goes_is_reported_and_watched_again() {
    for leaving in ["cd ..; rm -r root", "cd ..; mv root $OUT/moved"] {
        let (server, mut mirror) = watching("touch f", json!({})).await;
        // No event tells of a root that is removed while it is some process's working directory.
        let _resident = Process::spawn(command("cat").current_dir(&server.root));
        server.sh(leaving);
        mirror.equals_disk().await;
        assert!(mirror.replica.files.is_empty());
        server.sh("mkdir root; touch root/g");
        assert_eq!(mirror.changes().await, ["A", "A g"]);
        server.sh("touch h");
        assert_eq!(mirror.changes().await, ["A h"]);
        #[cfg(target_os = "linux")]
        assert_eq!(server.process.kernel_watches().len(), 1);
    }
}

#[tokio::test]
async fn a_watched_folder_comes_back_after_its_ancestor_has_moved() {
    let server = Server::start(&[]).await;
    server.sh("mkdir -p a/b; touch a/b/f");
    let mut mirror = server.mirror(json!({"uri": server.uri("a/b")})).await;
    server.sh("mv a z");
    assert_eq!(mirror.batch().await, [('D', "a/b/f".into()), ('D', "a/b".into())]);
    server.sh("mkdir -p a/b; touch a/b/g");
    assert_eq!(mirror.changes_marked_in("a/b").await, ["A a/b", "A a/b/g"]);
}

#[tokio::test]
async fn a_folder_removed_and_made_again_is_watched() {
    case("mkdir d", json!({}), &[("rm -r d; mkdir d", &["U d"]), ("touch d/f", &["A d/f"])]).await;
}

#[tokio::test]
async fn links_are_entries_and_cycles_cost_nothing() {
    let (server, mut mirror) = watching("mkdir a b; ln -s .. a/up; ln -s .. b/up", json!({})).await;
    server.sh("touch f; ln -s $OUT out; touch $OUT/unseen");
    assert_eq!(mirror.changes().await, ["A f", "A out"]);
    #[cfg(target_os = "linux")]
    assert_eq!(server.process.kernel_watches().len(), 3);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_excluded_folder_costs_no_kernel_watch() {
    let server = Server::start(&[]).await;
    (0..5000).for_each(|number| fs::create_dir_all(server.root.join(format!(".cache/{number}"))).unwrap());
    let _mirror = server.mirror(json!({"excludes": {"items": ["**/.cache/**"]}})).await;
    assert_eq!(server.process.kernel_watches().len(), 1);
}

#[tokio::test]
async fn an_exclude_holds_for_folders_made_later() {
    case(
        ":",
        json!({"excludes": {"items": ["**/build"]}}),
        &[("mkdir -p p/build/x; touch p/build/x/f", &["A p"])],
    )
    .await;
}

#[tokio::test]
async fn an_unreadable_folder_is_an_entry_until_it_can_be_read() {
    let server =
        Server::start_unprivileged("mkdir root/locked; touch root/locked/secret; chmod 000 root/locked")
            .await;
    let mut mirror = server.mirror(json!({})).await;
    mirror.replica.files.remove(&PathBuf::from("locked/secret"));
    server.sh("touch f");
    assert_eq!(mirror.changes().await, ["A f"]);
    assert_refused(
        mirror.agent.call("resourceList", json!({"uri": server.uri("locked")})).await,
        -32009,
        "permission",
    );
    fs::set_permissions(server.root.join("locked"), fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(mirror.changes().await, ["U locked", "A locked/secret"]);
    // Permission that comes and goes faster than it is looked at hides nothing for good.
    let set_mode =
        |mode| fs::set_permissions(server.root.join("locked"), fs::Permissions::from_mode(mode)).unwrap();
    for number in 0..300 {
        fs::write(server.root.join(format!("locked/{number}")), "").unwrap();
        set_mode(0o000);
        std::thread::yield_now();
        set_mode(0o755);
    }
    mirror.equals_disk().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn folders_that_the_kernel_refuses_are_polled_with_one_warning() {
    let server = process::with_two_kernel_watches(&[]).await;
    let mut mirror = server.mirror(json!({})).await;
    assert_eq!(
        (server.metric("watched_directories").await, server.metric("polled_directories").await),
        (2, 3)
    );
    for script in ["touch a/f b/f c/d/f", "echo x >c/d/f; mkdir c/e; touch c/e/g", "rm -r a b"] {
        server.sh(script);
        mirror.equals_disk().await;
    }
    assert_eq!(server.process.log().matches("fs.inotify.max_user_watches").count(), 1);
    // The watch that `a` gave back goes to a folder that was polled.
    server.metric_reaches("polled_directories", 2).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn without_polling_a_watch_that_the_kernel_cannot_cover_is_refused() {
    let server = process::with_two_kernel_watches(&["--poll", "never"]).await;
    let created = server
        .agent()
        .await
        .call("createResourceWatch", json!({"uri": server.uri(""), "recursive": true}))
        .await;
    assert_refused(created, -32603, "fs.inotify.max_user_watches");
    server.metric_reaches("watched_directories", 0).await;
}

#[tokio::test]
#[ignore = "needs bindfs, unshare and user namespaces"]
async fn a_mount_that_raises_no_events_is_polled() {
    // In namespaces of the server's own, so that the mount and its daemon end with it.
    let server = Server::start_with(&[], |_| {
        let mut mounted = command("unshare");
        let script = r#"bindfs --no-allow-other out root && exec "$0" "$@""#;
        mounted.args(["-Urmp", "--kill-child", "sh", "-c", script, BINARY]);
        mounted
    })
    .await;
    let mut mirror = server.mirror(json!({})).await;
    server.sh("mkdir $OUT/behind-its-back");
    assert_eq!(mirror.batch().await, [('A', "behind-its-back".into())]);
    assert_eq!(server.process.log().matches("FUSE").count(), 1);
}

#[tokio::test]
async fn polling_everywhere_takes_no_kernel_watch() {
    let server = Server::start(&["--poll", "20ms"]).await;
    server.sh("mkdir a; echo 1 >a/f");
    let mut mirror = server.mirror(json!({})).await;
    for script in [
        "echo 2 >a/f",
        "mv a b; mkdir -p a/c; touch a/c/g",
        "rm -r b",
        "cd ..; rm -r root",
        "mkdir -p root/x",
    ] {
        server.sh(script);
        mirror.equals_disk().await;
    }
    #[cfg(target_os = "linux")]
    assert_eq!((server.process.kernel_watches().len(), server.metric("polled_directories").await), (0, 2));
}

#[tokio::test]
async fn a_watch_that_is_not_recursive_sees_only_direct_children() {
    case("mkdir d", json!({"recursive": false}), &[("touch f d/g", &["A f"])]).await;
}

#[tokio::test]
async fn any_legal_name_is_reported_with_a_uri_that_can_be_read() {
    let (server, mut mirror) = watching(":", json!({})).await;
    let longest = "n".repeat(255);
    let mut names = vec![&b"a b#c?d%41"[..], b"new\nline\\\"", "é😀".as_bytes(), b"...", longest.as_bytes()];
    // A Mac's disk takes only UTF-8.
    if cfg!(target_os = "linux") {
        names.push(b"\xff\xfe");
    }
    for name in names {
        // A shell writes it, since a process that another test starts could inherit it here and close it late.
        server.sh("printf text >$OUT/t");
        fs::rename(server.outside.join("t"), server.root.join(OsStr::from_bytes(name))).unwrap();
        let action = mirror.agent.notification("action").await;
        assert_eq!(mirror.apply(&action), [('A', OsStr::from_bytes(name).into())]);
        let uri = &action["action"]["changes"]["items"][0]["uri"];
        assert_eq!(mirror.agent.ok("resourceRead", json!({"uri": uri})).await["data"], "text");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_client_that_reads_nothing_costs_memory_for_paths_and_not_for_changes() {
    let server = Server::start(&["--stall-timeout", "10m"]).await;
    let folder = server.root.join("d".repeat(250));
    fs::create_dir(&folder).unwrap();
    let mut mirror = server.mirror(json!({"delivery": {"maxLatencyMs": 0}})).await;
    let mut files: Vec<_> =
        (0..1000).map(|number| fs::File::create(folder.join(number.to_string())).unwrap()).collect();
    let before = server.process.kibibytes("VmRSS");
    for _ in 0..200 {
        files.iter_mut().for_each(|file| file.write_all(b"x").unwrap());
    }
    drop(files);
    // Unfolded, the changes come to over 60 MiB.
    let growth = server.process.kibibytes("VmHWM") - before;
    assert!(growth < 16 * 1024, "grew by {growth} KiB");
    mirror.changes().await;
    mirror.equals_disk().await;
}

#[tokio::test]
async fn patterns_from_other_tools_mean_what_they_mean_there() {
    for (side, patterns, files, expected) in [
        ("includes", &["**/*.js", "!**/*.min.js"][..], "a.js a.min.js", &["A a.js"][..]),
        ("includes", &["*.@(js|ts)"], "a.js a.ts a.md", &["A a.js", "A a.ts"]),
        ("includes", &["[äö].txt"], "ä.txt a.txt", &["A ä.txt"]),
        ("excludes", &["/dist"], "dist/f src/dist/f", &["A src/dist/f"]),
        ("excludes", &["$ROOT/dist"], "f dist/f", &["A f"]),
    ] {
        let server = Server::start(&[]).await;
        server.sh("mkdir -p dist src/dist");
        let patterns = patterns.iter().map(|pattern| pattern.replace("$ROOT", server.root.to_str().unwrap()));
        let items: Vec<_> = patterns.chain((side == "includes").then(|| "~~*".into())).collect();
        let mut mirror = server.mirror(json!({side: {"items": items}})).await;
        server.sh(&format!("touch {files}"));
        assert_eq!(mirror.changes().await, expected);
    }
}

#[tokio::test]
async fn source_code_is_not_taken_for_video() {
    let server = Server::start(&[]).await;
    server.sh(r"echo 'let a = 1' >a.ts; printf 'G\0\377' >film.ts; echo '{}' >a.json");
    let mut agent = server.agent().await;
    for method in ["resourceRead", "resourceResolve"] {
        for (file, expected) in [
            ("a.ts", Value::Null),
            ("film.ts", json!("video/vnd.dlna.mpeg-tts")),
            ("a.json", json!("application/json")),
        ] {
            assert_eq!(agent.ok(method, json!({"uri": server.uri(file)})).await["contentType"], expected);
        }
    }
}
