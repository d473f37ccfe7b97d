//! Tokens, origins and hosts.

use reqwest::Method;

use crate::support::{http::Answer, *};

async fn status(server: &Server, method: Method, route: &str, headers: &[(&str, &str)]) -> u16 {
    let request = headers
        .iter()
        .fold(server.request(method, route), |request, (name, value)| request.header(*name, *value));
    Answer::to(request.body("1")).await.status
}

const READ_ROUTES: [&str; 5] = ["/resources", "/metrics", "/changes", "/mcp", "/unknown"];

#[tokio::test]
async fn everything_but_the_probes_needs_a_token_and_none_reaches_the_log() {
    let options = [
        "--token",
        "agent+secret",
        "--publish-token",
        "publish-secret",
        "--log-level",
        "trace",
        "--log-format",
        "json",
    ];
    let mut server = Server::start(&options).await;
    for (query, header, is_let_in) in [
        ("", "", false),
        ("?tkn=agent", "Bearer agent+secret2", false),
        ("", "Basic agent+secret", false),
        ("", "bearer agent+secret", true),
        ("", "Bearer publish-secret", true),
        ("?agent=a&tkn=agent%2Bsecret", "", true),
        ("?tkn=agent+secret", "", true),
    ] {
        let headers = [("authorization", header)];
        assert_eq!(server.dial(query, &headers).await.err(), (!is_let_in).then_some(401), "{query} {header}");
        for route in READ_ROUTES {
            assert_eq!(
                status(&server, Method::GET, &format!("{route}{query}"), &headers).await != 401,
                is_let_in,
                "{route}"
            );
        }
    }
    assert_eq!(status(&server, Method::POST, "/mcp", &[]).await, 401);
    assert_eq!([server.get("/healthz").await.status, server.get("/readyz").await.status], [200, 200]);
    server.process.signal(rustix::process::Signal::TERM);
    server.process.exit().await;
    let log = server.process.log();
    assert!(!log.contains("secret") && log.contains("shutting down"));
    assert!(
        log.lines()
            .all(|line| serde_json::from_str::<Value>(line).is_ok_and(|line| line["level"].is_string()))
    );
}

#[tokio::test]
async fn a_token_can_come_as_a_subprotocol_and_is_not_echoed() {
    let server = Server::start(&["--token", "a+b/c=???"]).await;
    // The WebSocket library refuses an answer that chooses none of the offered subprotocols.
    for (offered, refusal) in [
        ("tidings, tidings.bearer.YStiL2M9Pz8_", None),
        ("tidings.bearer.YStiL2M9Pz8_,tesseron-gateway", None),
        ("tidings, tidings.bearer.YStiL2M9Pz8", Some(401)),
        ("tidings, tidings.bearer.!", Some(401)),
        ("tidings", Some(401)),
    ] {
        assert_eq!(server.dial("", &[("sec-websocket-protocol", offered)]).await.err(), refusal, "{offered}");
    }
    let handshake = [
        ("connection", "upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="),
        ("sec-websocket-protocol", "tidings.bearer.YStiL2M9Pz8_, tidings"),
    ];
    let mut request = server.request(Method::GET, "/");
    for (name, value) in handshake {
        request = request.header(name, value);
    }
    assert_eq!(request.send().await.unwrap().headers()["sec-websocket-protocol"], "tidings");
}

#[tokio::test]
async fn the_agents_token_never_publishes() {
    let both = ["--token", "a", "--publish-token", "p"];
    for (options, expected) in [
        (&both[..], [401, 403, 201]),
        (&both[..2], [401, 403, 401]),
        (&both[2..], [401, 401, 201]),
        (&[], [201, 204, 204]),
    ] {
        let server = Server::start(options).await;
        for (query, expected) in ["", "?tkn=a", "?tkn=p"].into_iter().zip(expected) {
            assert_eq!(server.put(&format!("r{query}"), "1").await.status, expected, "{options:?} {query}");
        }
        assert_eq!(
            server.get("/resources").await.status,
            if options.contains(&"--token") { 401 } else { 200 }
        );
    }
    let server = Server::start(&both).await;
    for answer in [server.post("r?tkn=a", "1").await, server.delete("r?tkn=a").await] {
        answer.is_refusal(403, "--publish-token");
    }
}

#[tokio::test]
async fn a_foreign_origin_or_host_is_refused() {
    let server = Server::start(&["--allow-origin", "https://App.example:443/"]).await;
    let (own, local) = (server.url(""), server.address.replace("127.0.0.1", "localhost"));
    for (header, value, is_let_in) in [
        ("origin", &*own, true),
        ("origin", "https://app.example", true),
        ("origin", "http://app.example", false),
        ("origin", "https://app.example.evil.test", false),
        ("origin", "http://localhost:1", false),
        ("origin", "null", false),
        ("host", &local, true),
        ("host", "[::1]:80", true),
        ("host", "evil.test", false),
        ("host", "127.0.0.1.evil.test", false),
    ] {
        assert_eq!(server.dial("", &[(header, value)]).await.err(), (!is_let_in).then_some(403), "{value}");
        for route in READ_ROUTES {
            assert_eq!(
                status(&server, Method::GET, route, &[(header, value)]).await != 403,
                is_let_in,
                "{route} {value}"
            );
        }
    }
    let preflight = server
        .request(Method::OPTIONS, "/resources/r")
        .header("origin", "https://app.example")
        .send()
        .await
        .unwrap();
    assert_eq!(preflight.headers()["access-control-allow-origin"], "https://app.example");
}

#[tokio::test]
async fn with_a_token_any_host_name_will_do() {
    let server = Server::start_with(&["--token-file", "out/token"], |scratch| {
        std::fs::write(scratch.join("out/token"), "\u{feff}from-a-file\r\n").unwrap();
        process::command(process::BINARY)
    })
    .await;
    let proxied = [("host", "tidings.example"), ("origin", "https://tidings.example")];
    assert!(server.dial("?tkn=from-a-file", &proxied).await.is_ok());
    assert_eq!(server.dial("?tkn=from-a-file", &proxied[1..]).await.err(), Some(403));
}

#[tokio::test]
async fn an_editors_own_scheme_can_be_allowed_as_an_origin() {
    let server = Server::start(&["--allow-origin", "vscode-file://vscode-app"]).await;
    assert!(server.dial("", &[("origin", "vscode-file://vscode-app")]).await.is_ok());
    for other in ["vscode-file://other", "other://vscode-app", "vscode-file://vscode-app:1", "null"] {
        assert_eq!(server.dial("", &[("origin", other)]).await.err(), Some(403), "{other}");
    }
}
