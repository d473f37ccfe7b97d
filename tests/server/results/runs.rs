//! A run from its start to its end: its output, its signals, and the server's restart.

use reqwest::Method;
use rustix::process::{Pid, Signal};

use super::*;
use crate::support::{http::Answer, mcp::McpSession};

#[tokio::test]
async fn a_result_goes_stale_on_a_save_and_fresh_when_that_is_undone() {
    let server = Server::with_reader(&[], "mkdir src docs; echo 1 >src/a; echo '*.log' >.gitignore").await;
    assert_eq!(wait(&server, &[]).0, 2);
    let output =
        running(&server, &["--exclude", "docs/**"], r"printf '\033[31mred\033[0m\n'; echo no >&2; exit 4")
            .output()
            .unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..], &output.stderr[..]),
        (Some(4), &b"\x1b[31mred\x1b[0m\n"[..], &b"no\n"[..])
    );
    let failed = result(&server).await;
    assert_eq!(
        (&failed["exitCode"], &failed["output"], &failed["command"][0]),
        (&json!(4), &json!("red\nno\n"), &json!("sh"))
    );
    let (code, printed) = wait(&server, &[]);
    assert!(
        code == 1
            && printed.starts_with("t failed with exit code 4 in ")
            && printed.ends_with(" s\nred\nno\n"),
        "{printed}"
    );

    let mut follower = server.follower("t").await;
    server.run("touch src/a; echo 1 >a.log; echo 1 >docs/b");
    assert_eq!(standing(&server).await, "failed");
    server.run("echo 2 >src/a");
    assert_eq!(follower.update().await["changed"], json!(["src/a"]));
    assert_eq!(wait(&server, &[]).0, 3);
    server.run("echo 1 >src/a");
    assert_eq!(follower.update().await["stale"], false);
    server.run("rm src/a");
    assert_eq!(standing(&server).await, r#"failed, stale by ["src/a"]"#);

    assert_eq!(run(&server, &[], "true"), Some(0));
    assert_eq!(wait(&server, &[]).0, 0);
    server.put("t", "1").await;
    server.run("echo 3 >src/a");
    assert_eq!((result(&server).await, wait(&server, &[]).0), (json!(1), 2));
}

#[tokio::test]
async fn a_save_during_a_run_makes_it_stale_and_a_wait_lasts_as_long_as_the_run() {
    let server = Server::start(&[]).await;
    let mut process = held(&server, &[], HOLD).await;
    assert_eq!(wait(&server, &["--timeout", "100ms"]), (124, "t is still running\n".into()));
    server.sh("echo 1 >a");
    let mcp = McpSession::open(&server, "*/*").await;
    let waiting = mcp.call("tools/call", json!({"name": "wait_for_result", "arguments": {"name": "t"}}));
    let (answer, ()) = tokio::join!(waiting, async { release(&server) });
    let text = answer["content"][0]["text"].as_str().unwrap();
    assert!(
        text.contains("` passed in ") && text.ends_with("it is stale, because a changed since it began"),
        "{text}"
    );
    assert!(process.exit().await.success());
}

#[tokio::test]
async fn of_two_runs_at_once_the_later_one_counts() {
    let server = Server::start(&[]).await;
    let mut earlier = held(&server, &[], &format!("{HOLD}; exit 9")).await;
    assert_eq!(run(&server, &[], "true"), Some(0));
    release(&server);
    assert_eq!(earlier.exit().await.code(), Some(9));
    assert!(earlier.log().contains("nothing was recorded: another run"));
    assert_eq!(standing(&server).await, "passed");
}

#[tokio::test]
async fn a_run_that_is_stopped_or_killed_is_interrupted_and_leaves_no_child() {
    let server = Server::start(&[]).await;
    for (signal, code) in [(Signal::TERM, Some(7)), (Signal::KILL, None)] {
        let script = "trap 'exit 7' TERM; sleep 600 & echo $! >../out/pid; echo held; wait";
        let mut command = running(&server, &[], script);
        // As in a job that has no terminal, also when the tests have one.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut process = Process::spawn(&mut command);
        process.line().await;
        process.signal(signal);
        assert_eq!(process.exit().await.code(), code);
        assert_eq!(wait(&server, &[]), (1, "t was interrupted\n".into()));
        let child = Pid::from_raw(server.run("cat ../out/pid").trim().parse().unwrap()).unwrap();
        until("the child's end", async || has_ended(child)).await;
    }
}

#[tokio::test]
async fn a_result_and_a_run_outlast_kill_9_of_the_server() {
    let data = ["--data", "out/data"];
    let mut server = Server::with_reader(&data, "echo 1 >a").await;
    run(&server, &[], "true");
    server.restart(&data).await;
    assert_eq!(standing(&server).await, "passed");
    server.process.signal(Signal::KILL);
    server.run("echo 2 >a");
    server.restart(&data).await;
    assert_eq!(standing(&server).await, r#"passed, stale by ["a"]"#);

    let mut process = held(&server, &[], &format!("{HOLD}; exit 1")).await;
    // A new reader is stored at once, and the run's baseline with it.
    server.news(json!({"reader": "another"})).await;
    server.restart(&data).await;
    release(&server);
    process.exit().await;
    assert_eq!(standing(&server).await, "failed");

    server.run("rm ../out/data/news.redb");
    server.restart(&data).await;
    assert_eq!(standing(&server).await, "failed, stale by []");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_gigabyte_of_output_that_is_not_text_passes_through_in_little_memory() {
    use std::io::Read;

    let server = Server::start(&[]).await;
    let script =
        r"head -c 1000000000 /dev/zero; printf 'caf\351 end'; grep VmHWM /proc/$PPID/status >../out/memory";
    let mut child = running(&server, &[], script).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = child.stdout.take().unwrap();
    assert_eq!(
        std::io::copy(&mut stdout.by_ref().take(1_000_000_000), &mut std::io::sink()).unwrap(),
        1_000_000_000
    );
    let mut end = Vec::new();
    stdout.read_to_end(&mut end).unwrap();
    assert!(child.wait().unwrap().success() && end == b"caf\xe9 end");
    assert_eq!(result(&server).await["output"], "caf\u{fffd} end");
    assert!(server.run("tr -cd 0-9 <../out/memory").parse::<usize>().unwrap() < 100_000);
}

#[tokio::test]
async fn a_result_keeps_the_end_of_the_output_and_a_missing_program_fails() {
    let server = Server::start(&[]).await;
    run(&server, &[], "seq -f %.0f 100000");
    let output = result(&server).await["output"].take();
    assert!(output.as_str().unwrap().len() == 4000 && output.as_str().unwrap().ends_with("\n100000\n"));
    let missing = tidings(&["run", "t", "--url", &server.url(""), "--", "no-such-program"]).output().unwrap();
    assert_eq!((missing.status.code(), standing(&server).await), (Some(127), "failed".into()));
}

#[tokio::test]
async fn a_scoped_tokens_run_names_only_what_it_may_read() {
    let options = ["--signing-key-file", "out/key", "--data", "out/data"];
    let mut server = Server::start_signed(&options[2..]).await;
    server.sh("mkdir mine theirs");
    let granted = token("a", |token| token.read(server.root.join("mine")).publish("t").follow("t"));
    run(&server, &["--token", &granted], "true");
    server.restart(&options).await;
    let caller = server.with_token(&granted);
    server.sh("echo 1 >theirs/a");
    assert_eq!(standing(&caller).await, "passed, stale by []");
    server.sh("echo 1 >mine/a");
    assert_eq!(standing(&caller).await, r#"passed, stale by ["mine/a"]"#);
    let other = token("b", |token| token.publish("other"));
    assert!(
        running(&server, &["--token", &other], "true").output().unwrap().stderr.ends_with(b"(HTTP 403)\n")
    );
    assert_eq!(wait(&server, &["--token", &other]).0, 2);
}

#[tokio::test]
async fn there_are_at_most_256_results_with_commands_of_64_kib() {
    let server = Server::with_reader(&[], "").await;
    let begin = async |name: &str, word: &str| {
        let request = server.request(Method::POST, &format!("/runs/{name}"));
        Answer::to(request.json(&json!({"command": [word]}))).await
    };
    begin("long", &"x".repeat(64 * 1024)).await.is_refusal(400, "65536 bytes");
    assert_eq!(begin("long", &"x".repeat(64 * 1024 - 1)).await.status, 200);
    for number in 1..256 {
        assert_eq!(begin(&number.to_string(), "true").await.status, 200);
    }
    let one_more = running(&server, &[], "echo ran").output().unwrap();
    assert!(
        String::from_utf8_lossy(&one_more.stderr).contains("over the limit of 256 results"),
        "{one_more:?}"
    );
}
