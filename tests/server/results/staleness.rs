//! What makes a result stale, and what `--watch` does about it.

use rustix::process::Pid;

use super::*;

const FILES: &str = "mkdir d; echo good >a; echo good >d/b; echo 'exit 0' >t; chmod +x t; echo good >.env
    printf '.env\\n*.log\\n' >.gitignore";

#[tokio::test]
async fn a_write_during_a_run_counts_even_if_it_is_taken_back() {
    let server = Server::with_reader(&[], FILES).await;
    for (during, after, expected) in [
        ("echo bad >a; echo good >a", ":", r#"["a"]"#),
        ("echo good >a", ":", r#"["a"]"#),
        ("mv a ../out; mv ../out/a .", ":", r#"["a"]"#),
        ("mv d ../out; mv ../out/d .", ":", r#"["d/b"]"#),
        ("chmod -x t; chmod +x t", ":", r#"["t"]"#),
        ("echo bad >.env; echo good >.env", ":", r#"[".env"]"#),
        ("echo 1 >new", "rm new", r#"["new"]"#),
        ("echo 1 >new.log", "rm new.log", r#"["new.log"]"#),
        ("mkdir temporary; echo 1 >temporary/a; echo 1 >new.log", "", ""),
        ("echo 1 >other.log; cat a d/b .env", ":", ""),
    ] {
        let mut process = held(&server, &["--include=**", "--include=.env", "--include=new.log"], HOLD).await;
        server.run(during);
        if after.is_empty() {
            assert!(standing(&server).await.contains("stale"));
            server.run("rm -r temporary new.log");
        }
        release(&server);
        process.exit().await;
        server.run(after);
        if expected.is_empty() {
            assert_eq!(
                (standing(&server).await, process.log()),
                ("passed".into(), String::new()),
                "{during}"
            );
            continue;
        }
        assert_eq!(standing(&server).await, format!("passed, stale by {expected}"), "{during}");
        let file = expected.trim_matches(['[', '"', ']']);
        let (code, printed) = wait(&server, &[]);
        assert!(code == 3 && printed.contains(&format!("because {file} changed")), "{printed}");
        assert!(process.log().contains(&format!("written during the run: {file}\n")), "{}", process.log());
    }
}

#[tokio::test]
async fn after_a_run_the_executable_bit_and_a_named_ignored_file_count_until_they_are_put_back() {
    let data = ["--data", "out/data"];
    let mut server = Server::with_reader(&data, FILES).await;
    run(&server, &["--include=**", "--include=./.env", "--include=a.log", "--include=../out/x.log"], "./t");
    let mut follower = server.follower("t").await;
    server.run("echo bad >.env");
    assert_eq!(follower.update().await["changed"], json!([".env"]));
    server.run("echo good >.env; echo 1 >../out/x.log");
    assert_eq!(follower.update().await["stale"], false);
    for (change, back, file) in [
        ("chmod -x t", "chmod +x t", "t"),
        ("chmod +x .env", "chmod -x .env", ".env"),
        ("mv .env ../out", "mv ../out/.env .", ".env"),
        ("touch a.log", "rm a.log", "a.log"),
    ] {
        let stale = format!(r#"passed, stale by ["{file}"]"#);
        server.run(change);
        assert_eq!(standing(&server).await, stale);
        server.restart(&data).await;
        assert_eq!(standing(&server).await, stale);
        server.run(back);
        assert_eq!(standing(&server).await, "passed", "{back}");
    }
    assert_eq!(server.told().await, [""; 0]);

    let many = Vec::from_iter((0..=100).map(|number| format!("--include={number}.log")));
    let refused =
        running(&server, &Vec::from_iter(many.iter().map(String::as_str)), "true").output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("over the limit of 100 ignored files"));
}

#[tokio::test]
async fn a_file_that_becomes_ignored_or_cannot_be_looked_at_is_not_taken_for_unchanged() {
    let server = Server::with_reader(&[], FILES).await;
    run(&server, &["--include=a"], "true");
    server.run("echo a >.gitignore; echo bad >a");
    assert_eq!(standing(&server).await, r#"passed, stale by ["a"]"#);

    let server = Server::start_unprivileged("mkdir root/d; echo good >root/d/b").await;
    run(&server, &[], "true");
    let mut watch = server.mirror(json!({"uri": server.uri(""), "recursive": true})).await;
    server.sh("echo bad >d/b");
    watch.batch().await;
    server.sh("chmod 0 d");
    assert_eq!(standing(&server).await, r#"passed, stale by ["d/b"]"#);
    server.sh("chmod 755 d");
}

/// Release 0.3 made it: the reader `r` had seen `a` as `old`, and `sh t` had passed.
#[tokio::test]
async fn news_of_format_2_opens_with_its_readers_and_its_results() {
    let server = Server::start_with(&["--data", "out/data"], |scratch| {
        let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/news-2");
        sh(
            scratch,
            &format!("cp -R '{stored}' out/data; cd root; echo new >a; echo 'exit 0' >t; chmod +x t"),
        );
        news::move_stored_root(&scratch.join("out/data"), &scratch.join("root"));
        tidings(&[])
    })
    .await;
    let news = server.news(json!({"reader": "r"})).await;
    assert!(
        news["text"].as_str().unwrap().contains("updated a (you had seen it)\n@@ -1 +1 @@\n-old\n+new\n")
    );
    assert_eq!(news::files_of(&news), ["updated a"]);
    assert!(standing(&server).await.starts_with(r#"passed, stale by ["a""#));
    run(&server, &[], "./t");
    server.sh("chmod -x t");
    assert_eq!(standing(&server).await, r#"passed, stale by ["t"]"#);
}

#[tokio::test]
async fn a_new_file_that_is_edited_during_two_runs_is_not_taken_for_output() {
    let server = Server::with_reader(&[], "echo 'exit 0' >new").await;
    let mut watcher = held(&server, &["--watch"], &format!("sh new; code=$?; {HOLD}; exit $code")).await;
    for edit in ["exit 0 # better", "exit 1"] {
        server.run(&format!("echo '{edit}' >new"));
        release(&server);
        assert_eq!(watcher.line().await, "held");
    }
    release(&server);
    assert_eq!(wait(&server, &[]).0, 1);
}

#[tokio::test]
async fn watching_pauses_when_files_are_written_during_three_runs_in_a_row() {
    let server = Server::with_reader(&[], "").await;
    let watcher =
        Process::spawn(&mut running(&server, &["--watch"], "echo run >>../out/runs; echo 1 >report"));
    watcher.logs("three runs in a row: report\nIf the command writes them, add them to .gitignore").await;
    let runs = || server.run("cat ../out/runs").lines().count();
    assert_eq!((wait(&server, &[]).0, runs()), (3, 3));
    server.run("echo report >.gitignore");
    assert_eq!((wait(&server, &[]).0, runs()), (0, 4));
}

async fn a_fix_gets_past_a_hung_run(launch: impl FnOnce(&Server) -> Command) {
    let hang = "trap '' TERM; sleep 600 & echo $! >../out/pid; echo held; wait";
    let server = Server::with_reader(&[], &format!("cat >t <<'END'\n{hang}\nEND")).await;
    let mut watcher = Process::spawn(&mut launch(&server));
    assert_eq!(watcher.line().await.trim(), "held");
    let child = Pid::from_raw(server.run("cat ../out/pid").trim().parse().unwrap()).unwrap();
    server.run("echo 'exit 0' >new; mv new t");
    assert_eq!(wait(&server, &["--timeout", "50s"]).0, 0);
    until("the child's end", async || has_ended(child)).await;
}

#[tokio::test]
async fn a_stale_run_that_hangs_is_stopped_with_its_children() {
    a_fix_gets_past_a_hung_run(|server| running(server, &["--watch"], "sh t; exit $?")).await;
}

#[tokio::test]
#[ignore = "needs util-linux's script, and ps"]
async fn a_stale_run_that_hangs_is_stopped_with_its_children_on_a_terminal() {
    a_fix_gets_past_a_hung_run(|server| {
        let run = format!(
            "exec '{}' run t --url {} --watch -- sh -c 'sh t; exit $?'",
            process::BINARY,
            server.url("")
        );
        let mut command = process::command("script");
        command.args(["-qec", &run, "/dev/null"]).current_dir(&server.root);
        command
    })
    .await;
}
