//! The status, explanations, the debug log, and the inspector's way in.

use reqwest::Method;

use crate::support::{
    http::Answer,
    mcp::McpSession,
    process::{BINARY, command, tidings},
    project::Project,
    *,
};

/// What `tidings explain` prints below the path, with the root left out.
fn explained(server: &Server, path: &str) -> String {
    let output =
        tidings(&["explain", path, "--url", &server.url("")]).current_dir(&server.root).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap().replace(&format!("{}/", server.root.display()), "");
    Vec::from_iter(text.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
        .join(" | ")
}

const ARRIVES: &str = "watches yes | journal yes | news yes";

fn nowhere(why: &str) -> String {
    format!("watches no: {why} | journal no: {why} | news no: {why}")
}

#[tokio::test]
async fn explain_gives_each_reason_and_is_borne_out() {
    let server = Server::start(&["--journal-exclude", "*.tmp", "--journal-exclude", "**/cache"]).await;
    server.sh(
        "mkdir -p src/cache real out; printf '# logs\\n*.log\\n' >src/.gitignore; echo /out/ >.gitignore
        ln -s real link; ln -s ../out away; ln -s loop loop; mkfifo pipe; printf 'a\\0b' >binary
        touch plain src/a.log src/cache/c real/f 'a b+c'; dd if=/dev/null of=long bs=1024 seek=300 2>/dev/null; dd if=/dev/null of=huge bs=1048576 seek=17 2>/dev/null",
    );
    let (root, beside) = (server.root.display(), server.outside.join("f").display().to_string());
    for (path, expected) in [
        ("plain", ARRIVES.into()),
        ("a b+c", ARRIVES.into()),
        (".", ARRIVES.into()),
        (
            "new/deep/file",
            format!("{ARRIVES} | note nothing is there now; this is how a new file would fare"),
        ),
        (&beside, nowhere(&format!("it is outside the roots ({root})"))),
        ("src/a.log", "watches yes | journal yes | news no: it is ignored by src/.gitignore:2: *.log".into()),
        ("out", "watches yes | journal yes | news no: it is ignored by .gitignore:1: /out/".into()),
        (
            "src/cache/c",
            "watches yes | journal no: it is excluded by --journal-exclude **/cache | news yes".into(),
        ),
        ("away/f", nowhere("the link away leads outside the roots")),
        ("loop", nowhere("the link loop leads in a circle")),
        (
            "link/f",
            format!(
                "{ARRIVES} | note it is behind the link link, so a change is reported as real/f; a watch of a folder above the link does not follow it"
            ),
        ),
        ("pipe", "watches yes | journal yes | news no: it is a socket, a pipe or a device".into()),
        ("binary", format!("{ARRIVES} | note it is not text, so news has no diff")),
        ("long", format!("{ARRIVES} | note at 300.0 KiB it is over 256.0 KiB, so news has no diff")),
        (
            "huge",
            format!(
                "{ARRIVES} | note at 17.0 MiB it is over 16.0 MiB, so news compares its size and times, and has no diff"
            ),
        ),
    ] {
        assert_eq!(explained(&server, path), expected, "{path}");
    }
    server.metric_reaches("watched_directories", 0).await;

    let (cursor, _) = (server.cursor().await, server.told().await);
    let told = server
        .told_after("for file in src/a.log src/cache/c link/f away/f; do echo more >>$file; done")
        .await;
    assert_eq!(told.len(), 2, "{told:?}");
    assert!(told[0].ends_with("real/f") && told[1].ends_with("src/cache/c"), "{told:?}");
    let page = server.page_since(&cursor).await;
    let mut journal = Vec::from_iter(
        page["changes"].as_array().unwrap().iter().map(|change| change["uri"].as_str().unwrap()),
    );
    journal.sort_unstable();
    assert_eq!(journal, [server.uri("real/f"), server.uri("src/a.log")]);
    assert_eq!(server.get("/explain?path=src/a.log").await.json()["news"]["obstacle"]["kind"], "ignored");
    server.get("/explain").await.is_refusal(400, "?path=");
}

#[tokio::test]
async fn what_cannot_be_read_is_explained_and_in_the_status() {
    let server = Server::start_unprivileged("cd root; mkdir locked blind; touch locked/f blind/f secret; chmod 000 locked secret; chmod 111 blind").await;
    assert_eq!(explained(&server, "locked/f"), nowhere("the server may not enter a folder above it"));
    assert_eq!(explained(&server, "blind/f"), nowhere("the server may not read the folder blind"));
    assert!(
        explained(&server, "secret").starts_with(&format!("{ARRIVES} | note the server may not read it"))
    );
    server.cursor().await;
    let unreadable = ["blind", "locked"].map(|folder| server.root.join(folder));
    assert_eq!(
        server.get("/status").await.json()["roots"][0]["unreadable"],
        json!({"total": 2, "items": unreadable})
    );
    server.sh("chmod 755 locked blind");
}

#[tokio::test]
async fn polling_that_was_asked_for_is_explained() {
    let server = Server::start(&["--poll", "200ms"]).await;
    assert_eq!(explained(&server, "."), format!("{ARRIVES} | note its folder is polled: --poll is 200ms"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs user namespaces"]
async fn polling_that_could_not_be_helped_is_explained() {
    let server = process::with_two_kernel_watches(&[]).await;
    assert!(explained(&server, "c/d").contains("polled: the kernel's limit on watches is reached"));
    server.cursor().await;
    let polled = &server.get("/status").await.json()["roots"][0]["polled"][0];
    assert!(
        polled["folders"] == 3 && polled["why"].as_str().unwrap().contains("max_user_watches"),
        "{polled}"
    );
    let server = process::with_two_kernel_watches(&["--poll", "never"]).await;
    assert!(explained(&server, "c/d").starts_with("watches no: polling is off, and the kernel's limit"));
    let server =
        Server::start_unshared(&[], "touch out/conf root/conf; mount --bind out/conf root/conf").await;
    assert!(
        explained(&server, "conf").ends_with("polled: a file that is mounted raises no events in its folder")
    );
}

#[tokio::test]
async fn the_status_shows_roots_limits_apps_and_sessions_and_starts_nothing() {
    let server = Server::start(&["--max-stored", "100", "--attach", "no such app"]).await;
    server.sh("mkdir d; touch a d/b d/c");
    assert_eq!(server.get("/status").await.json()["roots"][0]["state"], "idle");
    assert_eq!(server.metric("watched_directories").await, 0);

    server.put("build", string_of(90)).await;
    let mut agent = server.agent_named("two\nlines \u{1b}[2J").await;
    agent.subscribe("build", "s").await;
    let channel = agent.create_watch(json!({"uri": server.uri(""), "recursive": true})).await;
    agent.ok("subscribe", json!({"channel": channel})).await;
    let mcp = McpSession::open(&server, "*/*").await;
    mcp.call("resources/subscribe", json!({"uri": "tidings://resources/build"})).await;
    until("the app to be missed", async || {
        server.get("/status").await.json()["apps"][0]["absence"].is_string()
    })
    .await;

    let status = server.get("/status").await.json();
    let (root, sessions) = (&status["roots"][0], &status["sessions"]["items"]);
    assert_eq!(json!([root["state"], root["files"], root["folders"]]), json!(["watching", 3, 2]));
    assert_eq!(
        json!([sessions[0]["protocol"], sessions[0]["resources"]["items"]]),
        json!(["MCP", ["tidings://resources/build"]])
    );
    assert_eq!(
        json!([sessions[1]["resources"]["items"], sessions[1]["watches"]["items"]]),
        json!([["build"], [server.uri("")]])
    );
    let text = server.get("/status?format=text").await.text;
    assert!(text.contains("limits that are near: 1\n  stored bytes (--max-stored): 90 of 100\n"), "{text}");
    assert!(text.contains("\n  two\\nlines \\u{1b}[2J (AHP): heard "), "{text}");
    assert!(text.contains("no such app: waited for: no running app"), "{text}");
}

#[test]
fn the_status_shows_what_an_agent_was_told_and_stopped_from() {
    let project = Project::new("echo one >a; echo one >b");
    let agent = project.session("claude", "s1");
    let reader = || {
        let status: Value = serde_json::from_str(&project.tidings(&["status", "-p", "--json"])).unwrap();
        status["readers"]["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|reader| reader["name"] != "cli")
            .unwrap()
            .clone()
    };
    agent.read("a", None);
    project.sh("echo two >a; echo two >b");
    let before = reader();
    assert_eq!(
        json!([before["behind"], before["stale"]["items"], before["follows"]["items"]]),
        json!([2, ["a"], ["a"]])
    );
    assert!(agent.write("a", "three").starts_with("BLOCKED"));
    assert_eq!(reader()["blocked"][0]["files"], json!(["a"]));
    agent.prompt();
    agent.read("a", None);
    let after = reader();
    assert!(after["lastTold"]["text"].as_str().unwrap().contains("updated b"), "{after}");
    assert_eq!(json!([after["behind"], after["stale"]["total"]]), json!([0, 0]));
}

#[tokio::test]
async fn the_debug_log_has_each_request_in_its_sessions_span_and_no_secret() {
    let server =
        Server::start(&["--log-level", "debug", "--token", "hush-1", "--publish-token", "hush-2"]).await;
    let publisher = server.with_token("hush-2");
    publisher.put("build", r#""hush-3""#).await;
    server.get("/resources?tkn=hush-1").await;
    let mut agent = publisher.agent_named("ada").await;
    agent.read("build").await.unwrap();
    agent
        .call("resources/subscribe", json!({"name": "build", "subscriptionId": "s", "follow": "hush-4"}))
        .await
        .unwrap_err();
    drop(agent);
    server.process.logs(r#"client="ada"}: ended"#).await;
    McpSession::open(&publisher, "*/*")
        .await
        .call("resources/read", json!({"uri": "tidings://resources/none"}))
        .await;
    server.process.logs("refused code=-32002").await;
    let log = server.process.log();
    assert!(log.contains(r#"client="ada"}: request method="resources/read" name="build""#), "{log}");
    assert!(log.contains(r#"client="ada"}: refused code=-32602"#), "{log}");
    assert!(!log.contains("hush"), "{log}");
}

#[tokio::test]
async fn a_ticket_works_once_and_its_pass_only_reads_what_the_page_shows() {
    let server = Server::start(&["--token", "agent", "--publish-token", "publisher"]).await;
    let post =
        async |token: &str, route| Answer::to(server.with_token(token).request(Method::POST, route)).await;
    let ticket = post("agent", "/ui/tickets").await.text;
    assert_eq!(server.with_token(&ticket).get("/status").await.status, 401);
    let page = server.with_token(&post(&ticket, "/ui/passes").await.text);
    post(&ticket, "/ui/passes").await.is_refusal(401, "has been used");
    for (route, status) in
        [("/status", 200), ("/resources", 200), (&server.file(""), 401), ("/metrics", 401), ("/changes", 401)]
    {
        assert_eq!(page.get(route).await.status, status, "{route}");
    }
    assert_eq!(page.put("a", "1").await.status, 401);
    assert_eq!(Answer::to(page.request(Method::POST, "/ui/tickets")).await.status, 401);
    assert_eq!(page.dial("", &[]).await.err(), Some(401));
}

#[tokio::test]
async fn a_temporary_stream_takes_the_journal_along_unless_someone_has_a_cursor() {
    let server = Server::start(&[]).await;
    let open = async || server.request(Method::GET, "/events?temporary=true").send().await.unwrap();
    let stream = open().await;
    assert_eq!(server.metric("watched_directories").await, 1);
    drop(stream);
    server.metric_reaches("watched_directories", 0).await;

    let (stream, cursor) = (open().await, server.cursor().await);
    drop(stream);
    server.metric_reaches("waiting_calls", 0).await;
    server.sh("touch a");
    assert_eq!(server.page_since(&cursor).await["changes"][0]["uri"], server.uri("a"));
}

#[tokio::test]
#[ignore = "needs script(1)"]
async fn a_long_listing_shows_its_progress_on_a_terminal() {
    // Stands in for a server with a tree too large to make in a test.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut on_terminal = command("script");
    let mut process =
        Process::spawn(on_terminal.args(["-qec", &format!("'{BINARY}' changes --url {url}"), "/dev/null"]));
    let answer = |(mut stream, _): (std::net::TcpStream, _), body: Value| {
        use std::io::{BufRead, Write};
        std::io::BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}").unwrap();
    };
    let waiting = listener.accept().unwrap();
    let status = json!({"roots": [{"state": "listing", "files": 7, "folders": 3}], "isHashing": false});
    (0..2).for_each(|_| answer(listener.accept().unwrap(), status.clone()));
    answer(waiting, json!({"cursor": "c", "changes": [], "resources": [], "more": false, "reset": false}));
    let line = process.line().await;
    assert!(line.contains("listing: 7 files in 3 folders so far\r\u{1b}[Kcursor   c"), "{line:?}");
}

#[tokio::test]
async fn a_seen_ignored_file_a_missing_folder_and_the_home_folder_are_explained_as_they_fare() {
    let server = Server::with_reader(&[], "printf '*.log\ndist/\n' >.gitignore; touch a.log b.log").await;
    server.news(json!({"reader": "r", "seen": ["a.log"]})).await;
    let seen = format!(
        "{ARRIVES} | note it is ignored by .gitignore:1: *.log, so only the readers that have seen it are told: r"
    );
    assert_eq!(explained(&server, "a.log"), seen);
    assert!(explained(&server, "dist/").contains("news no: it is ignored by .gitignore:2: dist/"));
    let at_home = server.get("/explain?path=~/x").await.json();
    assert_eq!(
        (&at_home["path"], &at_home["news"]["obstacle"]["kind"]),
        (&json!(server.outside.join("x")), &json!("outside"))
    );
    let query =
        ["a.log", "b.log", "c"].map(|name| format!("path={}/{name}", server.root.display())).join("&");
    let reasons = server.get(&format!("/explain/news?{query}")).await.json();
    assert_eq!([0, 1, 2].map(|index| reasons[index].is_string()), [false, true, false]);
}

/// On macOS, `/tmp` is such a link.
#[test]
fn a_path_through_a_link_above_the_project_is_explained() {
    let project = Project::new("echo '*.log' >.gitignore; ln -s . ../above; ln -s .. away");
    let explained = |path: &str| {
        project.tidings(&["explain", "-p", &format!("{}/above/my project/{path}", project.home.display())])
    };
    assert!(explained("a.log").contains("it is ignored by"), "{}", explained("a.log"));
    assert!(explained("away/x").contains("away leads outside the roots"), "{}", explained("away/x"));
}
