//! Reading files and folders over HTTP, and following them as events.

use reqwest::{Method, Response};

use crate::support::{http::Answer, *};

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers()[name].to_str().unwrap()
}

/// The next event's id and page.
async fn event(stream: &mut Response) -> (String, Value) {
    let mut text = String::new();
    while !(text.contains("data: ") && text.ends_with("\n\n")) {
        text += str::from_utf8(&soon("an event", stream.chunk()).await.unwrap().unwrap()).unwrap();
    }
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    (field("id: ").into(), serde_json::from_str(field("data: ")).unwrap())
}

#[tokio::test]
async fn a_file_comes_whole_or_in_ranges_and_never_as_a_page() {
    let server = Server::start(&["--allow-origin", "vscode-webview://x"]).await;
    server.sh(
        "printf '<b>0123456' >'a b%.html'; head -c 20000001 /dev/urandom >big; mkfifo pipe; ln -s $OUT out",
    );
    let get = async |headers: &[(&str, &str)]| {
        let request = server.request(Method::GET, &server.file("a%20b%25.html"));
        headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, *value))
            .send()
            .await
            .unwrap()
    };
    let whole = get(&[("origin", "vscode-webview://x")]).await;
    let resolved =
        server.agent().await.ok("resourceResolve", json!({"uri": server.uri("a%20b%25.html")})).await;
    let etag = header(&whole, "etag");
    assert_eq!(
        [etag, header(&whole, "content-security-policy"), header(&whole, "x-content-type-options")],
        [&resolved["etag"].to_string(), "sandbox", "nosniff"]
    );
    assert!(header(&whole, "access-control-expose-headers").contains("etag"));
    for (headers, status, body) in [
        (&[("range", "bytes=3-4")][..], 206, "01"),
        (&[("range", "bytes=-2"), ("if-range", etag)], 206, "56"),
        (&[("range", "bytes=8-99")], 206, "56"),
        (&[("range", "bytes=3-4"), ("if-range", "\"old\"")], 200, "<b>0123456"),
        (&[("range", "bytes=10-")], 416, r#"{"error":"the range lies outside the file's 10 bytes"}"#),
        (&[("if-none-match", etag)], 304, ""),
    ] {
        let response = get(headers).await;
        assert_eq!(
            (response.status().as_u16(), &*response.text().await.unwrap()),
            (status, body),
            "{headers:?}"
        );
    }
    let big = server.request(Method::GET, &server.file("big")).send().await.unwrap();
    assert!(big.bytes().await.unwrap() == std::fs::read(server.root.join("big")).unwrap());
    assert_eq!(
        header(&server.request(Method::HEAD, &server.file("big")).send().await.unwrap(), "content-length"),
        "20000001"
    );
    for (path, status, naming) in [
        ("missing", 404, "no such"),
        ("out/x", 403, "outside"),
        ("pipe", 400, "regular"),
        ("big?x=1", 400, "\"x\""),
        ("?recursive=yes", 400, "true"),
    ] {
        server.get(&server.file(path)).await.is_refusal(status, naming);
    }
}

#[tokio::test]
async fn a_listing_has_parents_first_and_a_cursor_to_follow_from() {
    let server = Server::start(&[]).await;
    server.sh("mkdir -p d/e many; echo 12 >'d/e/f é.rs'; ln -s .. d/up; cd many; seq 3000 | xargs touch");
    let list = async |query: &str| {
        let response = server.request(Method::GET, &server.file(query)).send().await.unwrap();
        let (cursor, text) = (header(&response, "tidings-cursor").to_owned(), response.text().await.unwrap());
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let describe = |line: Value| {
            format!(
                "{} {} {}",
                line["type"].as_str().unwrap(),
                line["uri"].as_str().unwrap().replace(&server.uri(""), ""),
                line["size"]
            )
        };
        (Vec::from_iter(lines.map(describe)), cursor)
    };
    let (mut lines, cursor) = list("d/?recursive=true").await;
    assert_eq!(lines.pop().unwrap(), "file /d/e/f%20%C3%A9.rs 3");
    lines.sort();
    assert_eq!(lines, ["directory /d/e 0", "symlink /d/up 2"]);
    assert_eq!(
        [
            list("").await.0.len(),
            list("?recursive=true").await.0.len(),
            list("?recursive=true&exclude=many").await.0.len(),
            list("?recursive=true&include=**/*.rs").await.0.len()
        ],
        [2, 3005, 4, 1]
    );
    server.sh("touch d/new");
    assert_eq!(
        server.page_since(&cursor).await["changes"],
        json!([{"uri": server.uri("d/new"), "type": "added"}])
    );
}

#[tokio::test]
async fn events_are_pages_and_resume_from_the_last_id() {
    let server = Server::start(&[]).await;
    let route = format!("/events?since={}&exclude=*.log", server.cursor().await);
    let mut stream = server.request(Method::GET, &route).send().await.unwrap();
    assert_eq!(event(&mut stream).await.1["changes"], json!([]));
    server.sh("touch x.log; mkdir a");
    let (id, page) = event(&mut stream).await;
    assert_eq!(
        (&page["cursor"], &page["changes"]),
        (&json!(id), &json!([{"uri": server.uri("a"), "type": "added"}]))
    );
    drop(stream);
    server.sh("mkdir b");
    let resume = async |id: &str| {
        event(&mut server.request(Method::GET, &route).header("last-event-id", id).send().await.unwrap())
            .await
            .1
    };
    assert_eq!(resume(&id).await["changes"], json!([{"uri": server.uri("b"), "type": "added"}]));
    assert_eq!(resume("stale").await["reset"], true);
    Answer::to(server.request(Method::GET, "/events?sinse=1")).await.is_refusal(400, "since");
    server.metric_reaches("waiting_calls", 0).await;
}
