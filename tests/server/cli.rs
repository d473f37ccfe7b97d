//! The command line.

use std::io::Write;

use crate::support::{
    cli::{assert_fails, client, run, stdout},
    process::tidings,
    *,
};

#[tokio::test]
async fn a_server_that_cannot_start_says_why_in_one_line() {
    let server = Server::start(&[]).await;
    server.sh("echo t >token; ln -s ../root $OUT/link");
    // Bound but not listening, so it refuses connections and no other test can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = socket.local_addr().unwrap();
    for (arguments, naming) in [
        ("missing", "missing"),
        ("root/token", "Not a directory"),
        ("/", "whole machine"),
        (&format!("root --listen {}", server.address), "in use"),
        ("root --listen 0.0.0.0:0", "--token"),
        ("root --listen 0.0.0.0:0 --publish-token p", "--token"),
        ("root --listen nonsense", "HOST:PORT"),
        ("root --token-file out/link/token", "inside the root"),
        ("root --token-file out/none", "out/none"),
        ("root --token=", "empty"),
        ("root --token t --publish-token t", "the same"),
        ("root --data out/../root/new/data", "inside the root"),
        ("root --data out/data --nats nats://127.0.0.1:1", "together"),
        (&format!("root --listen 127.0.0.1:0 --nats {closed}"), "Connection refused"),
        ("root --app-id mcp", "app id"),
        ("root --file a=x --file a=y", "twice"),
        ("root --file nameless", "NAME=PATH"),
        ("root --poll sometimes", "--poll"),
        ("root --stall-timeout 0s", "--stall-timeout"),
        ("root --workers 0", "--workers"),
        ("root --allow-origin *", "--allow-origin"),
        ("root --nope", "--nope"),
    ] {
        let mut command = tidings(&["serve"]);
        command
            .args(arguments.split(' '))
            .env("TIDINGS_LISTEN", "127.0.0.1:0")
            .current_dir(server.root.parent().unwrap());
        assert_fails(command, naming).await;
    }
    assert_eq!(mirror::on_disk(&server.root).len(), 2);
}

#[tokio::test]
async fn options_are_read_from_the_environment() {
    let server = Server::start_with(&["--app-name", "Flag"], |_| {
        let mut command = process::command(process::BINARY);
        let variables = [
            ("TOKEN", "t"),
            ("APP_NAME", "Variable"),
            ("ANNOUNCE", "0"),
            ("FILE", "a=x,b=y"),
            ("JOURNAL_EXCLUDE", "{x,y},z"),
        ];
        command.envs(variables.map(|(name, value)| (format!("TIDINGS_{name}"), value)));
        command
    })
    .await;
    let hello = server.greeted("?tkn=t").await.1["params"].take();
    assert_eq!((&hello["app"]["name"], &hello["resources"][1]["name"]), (&json!("Flag"), &json!("b")));
    let cursor = stdout(&server, &["changes", "--token", "t"]).await;
    server.sh("touch x y z w");
    let changes =
        stdout(&server, &["changes", "--token", "t", "--since", cursor.split_whitespace().nth(1).unwrap()])
            .await;
    assert!(changes.starts_with(&format!("added    {}/w\ncursor ", server.root.display())), "{changes}");
    for command in [&["list"][..], &["watch", "."]] {
        assert_fails(client(&server, command), "--token").await;
    }
}

#[tokio::test]
async fn watch_prints_changes_and_keeps_names_from_steering_the_terminal() {
    let server = Server::start(&[]).await;
    let mut text = Process::spawn(&mut client(&server, &["watch", ".", "-r", "--exclude", "target"]));
    let mut json =
        Process::spawn(&mut client(&server, &["watch", &server.uri(""), "--json", "--include", "*.rs"]));
    tokio::join!(text.logs("watching file://"), json.logs("watching file://"));
    server.sh(r#"mkdir -p target/x "$(printf 'a\033[2J\nb')" 'z y.rs'"#);
    assert_eq!([text.line().await, text.line().await], [r"added    a\u001b[2J\u000ab", "added    z y.rs"]);
    assert_eq!(json.line().await, json!({"uri": server.uri("z%20y.rs"), "type": "added"}).to_string());
    assert_fails(client(&server, &["watch", "missing"]), "no such file").await;
    assert_fails(client(&server, &["watch", "/"]), "outside").await;
}

#[tokio::test]
async fn watch_reconnects_and_says_when_it_may_have_missed_changes() {
    let options = ["--reconnect-grace", "1m", "--stall-timeout", "400ms"];
    let mut server = Server::start(&options).await;
    let mut watch = Process::spawn(&mut client(&server, &["watch", "."]));
    watch.logs("watching").await;
    watch.signal(rustix::process::Signal::STOP);
    server.metric_reaches("sessions", 0).await;
    server.sh("mkdir meanwhile");
    watch.signal(rustix::process::Signal::CONT);
    assert_eq!(watch.line().await, "added    meanwhile");
    assert!(!watch.log().contains("missed"));
    server.restart(&[]).await;
    watch.logs("may have missed").await;
    server.sh("mkdir later");
    assert_eq!(watch.line().await, "added    later");
}

#[tokio::test]
async fn resources_are_published_listed_read_and_removed() {
    let server = Server::start(&[]).await;
    stdout(&server, &["publish", "a://b", "{\"x\": \"\u{9b}\"}", "--description", "Its text"]).await;
    stdout(&server, &["publish", "n", "-1"]).await;
    assert_eq!(stdout(&server, &["list"]).await, "a://b  Its text\nn\n");
    assert_eq!(stdout(&server, &["read", "a://b"]).await, "{\"x\":\"\\u009b\"}\n");
    stdout(&server, &["remove", "a://b"]).await;
    assert_eq!(
        stdout(&server, &["list", "--json"]).await,
        "{\"name\":\"n\",\"description\":\"\",\"subscribable\":true}\n"
    );
    for (command, naming) in [
        (&["read", "x"][..], "not found"),
        (&["remove", "x"], "not found"),
        (&["follow", "x"], "x"),
        (&["publish", "n", "{"], "not JSON"),
    ] {
        assert_fails(client(&server, command), naming).await;
    }
}

#[tokio::test]
async fn follow_prints_what_publish_streams_and_resubscribes_by_itself() {
    let mut server = Server::start(&[]).await;
    server.put("r", "0").await;
    let mut follow = Process::spawn(&mut client(&server, &["follow", "r"]));
    assert_eq!(follow.line().await, "0");
    let mut publish = Process::spawn(&mut client(&server, &["publish", "r"]));
    for (written, printed) in [("\u{feff}1\r\n", "1"), ("{\r\n \"a\": 2\r\n}", "{\"a\":2}")] {
        publish.child.stdin.as_ref().unwrap().write_all(written.as_bytes()).unwrap();
        assert_eq!(follow.line().await, printed);
    }
    drop(publish.child.stdin.take());
    assert!(publish.exit().await.success());
    server.put("r?description=new", "3").await;
    assert_eq!(follow.line().await, "3");
    server.delete("r").await;
    server.put("r", "4").await;
    assert_eq!(follow.line().await, "4");
    server.restart(&[]).await;
    Endpoint::new(server.address.clone()).put("r", "5").await;
    assert_eq!(follow.line().await, "5");
}

#[tokio::test]
async fn health_tells_whether_the_server_is_ready() {
    let mut server = Server::start(&["--token", "t"]).await;
    assert_eq!(stdout(&server, &["health"]).await, "ready\n");
    server.process.child.kill().unwrap();
    server.process.exit().await;
    assert_fails(client(&server, &["health"]), "cannot reach").await;
}

#[tokio::test]
async fn a_command_that_waits_ends_with_its_reader() {
    let server = Server::start(&[]).await;
    server.put("r", "0").await;
    for command in ["follow r", "watch ."] {
        let script = format!(r#""$0" {command} --url {} | head -0"#, server.url(""));
        assert!(
            Process::spawn(process::command("sh").args(["-c", &script, process::BINARY]))
                .exit()
                .await
                .success()
        );
    }
}

#[tokio::test]
async fn an_empty_variable_is_as_if_unset() {
    let server = Server::start_with(&[], |_| {
        let mut command = process::command(process::BINARY);
        command.envs(
            ["DATA", "POLL", "NATS", "FILE", "ANNOUNCE", "WORKERS", "TOKEN_FILE"]
                .map(|name| (format!("TIDINGS_{name}"), "")),
        );
        command
    })
    .await;
    assert_eq!(server.put("r", "0").await.status, 201);
}

#[tokio::test]
async fn publishing_an_empty_stdin_says_so() {
    let server = Server::start(&[]).await;
    let output = process::tidings(&["publish", "r", "--url", &server.url("")]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("nothing was published"));
}

#[tokio::test]
async fn a_path_that_the_root_lacks_is_taken_from_the_current_folder() {
    let server = Server::start(&[]).await;
    server.sh("mkdir -p package/src");
    let watch = || process::tidings(&["watch", "src", "--url", &server.url("")]);
    let mut watching = Process::spawn(watch().current_dir(server.root.join("package")));
    watching.logs("package/src").await;
    server.sh("mkdir package/src/d");
    assert_eq!(watching.line().await, "added    src/d");
    let mut outside = watch();
    outside.current_dir(&server.outside);
    assert_fails(outside, "root/src").await;
}

#[tokio::test]
async fn news_prints_its_text_and_a_wait_in_vain_exits_124() {
    let server = Server::start(&[]).await;
    server.sh("mkdir d; echo 1 >d/a");
    let mut seeing = client(&server, &["news", "--seen", "a"]);
    seeing.current_dir(server.root.join("d"));
    let first = run(seeing).await;
    assert!(first.stdout.is_empty() && String::from_utf8_lossy(&first.stderr).contains("fresh"), "{first:?}");
    server.sh("echo 2 >d/a");
    assert!(
        stdout(&server, &["news", "--peek", "--json"]).await.starts_with(r#"{"reader":"cli","fresh":false"#)
    );
    assert!(stdout(&server, &["news", "--wait", "1h"]).await.ends_with("-1\n+2\n"));
    assert_eq!(run(client(&server, &["news", "--wait", "50ms"])).await.status.code(), Some(124));
}

#[tokio::test]
async fn watch_can_wait_once_for_a_path_that_does_not_exist_yet() {
    let server = Server::start(&[]).await;
    let path = format!("{}/later/out.txt", server.root.display());
    assert_eq!(
        run(client(&server, &["watch", &path, "--allow-missing", "--timeout", "200ms"])).await.status.code(),
        Some(124)
    );
    let mut watch = Process::spawn(&mut client(&server, &["watch", &path, "--allow-missing", "--once"]));
    watch.logs("watching").await;
    server.sh("mkdir later; echo 1 >later/out.txt");
    assert!(watch.line().await.ends_with("later/out.txt") && watch.exit().await.success());
}

#[tokio::test]
#[ignore = "needs bash, zsh and fish"]
async fn each_shell_completes_commands_and_options() {
    let bash = r#"source <("$0" completions bash)
        offer() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _tidings tidings "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        offer tidings ''; offer tidings serve --max-"#;
    let fish =
        "$argv[1] completions fish | source; complete -C 'tidings '; complete -C 'tidings serve --max-'";
    // zsh completes only on a terminal, so this loads the function and shows what it holds.
    let zsh =
        r#"autoload compinit; compinit -D -u; source <("$0" completions zsh); functions $_comps[tidings]"#;
    for (shell, script) in [("bash", bash), ("fish", fish), ("zsh", zsh)] {
        let (home, mut command) = (tempfile::tempdir().unwrap(), process::command(shell));
        command
            .args(["-c", script, process::BINARY])
            .env("HOME", home.path())
            .env("TIDINGS_FILE", "secret=x");
        let output = run(command).await;
        let offered = String::from_utf8_lossy(&output.stdout);
        assert!(offered.contains("explain") && offered.contains("--max-upload"), "{shell}: {output:?}");
        assert!(!offered.contains("project-server") && !offered.contains("secret"), "{shell}: {offered}");
    }
}
