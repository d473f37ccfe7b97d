//! What RFC 9110 asks of every route, and parameters that are misspelt.

use reqwest::Method;

use crate::support::{http::Answer, *};

#[tokio::test]
async fn a_misspelt_parameter_is_named_on_every_route() {
    let server = Server::start(&["--writable"]).await;
    server.sh("echo 1 >a");
    server.put("r", "1").await;
    let file = server.file("a");
    let readable =
        ["/healthz", "/readyz", "/metrics", "/status", "/explain", "/changes", "/events", "/resources"];
    let others = [
        (Method::GET, &*file),
        (Method::PUT, &file),
        (Method::DELETE, &file),
        (Method::GET, "/resources/r"),
        (Method::PUT, "/resources/r"),
        (Method::POST, "/resources/r"),
        (Method::DELETE, "/resources/r"),
        (Method::POST, "/news"),
        (Method::DELETE, "/news/r"),
        (Method::POST, "/mcp"),
        (Method::POST, "/ui/tickets"),
        (Method::GET, "/results/r"),
        (Method::POST, "/runs/r"),
        (Method::GET, "/openapi.json"),
    ];
    for (method, route) in readable.map(|route| (Method::GET, route)).into_iter().chain(others) {
        Answer::to(server.request(method, &format!("{route}?sinse=1")).body("{}"))
            .await
            .is_refusal(400, "sinse");
    }
    assert_eq!(server.dial("?sinse=1", &[]).await.err(), Some(400));
}

#[tokio::test]
async fn ranges_tags_and_wrong_methods_are_answered_as_the_standard_has_it() {
    let server = Server::start(&[]).await;
    server.sh("echo 0123456789 >a; touch empty");
    let ask = async |method, route: &str, header: (&str, &str)| {
        server.request(method, route).header(header.0, header.1).body("2").send().await.unwrap()
    };
    assert_eq!(ask(Method::HEAD, &server.file("a"), ("range", "bytes=0-1")).await.status(), 200);
    assert_eq!(ask(Method::GET, &server.file("empty"), ("range", "bytes=-5")).await.status(), 200);
    let wrong = ask(Method::POST, "/changes", ("accept", "*/*")).await;
    assert_eq!((wrong.status().as_u16(), wrong.headers()["allow"].to_str().unwrap()), (405, "GET, HEAD"));
    assert_eq!(ask(Method::GET, "/", ("accept", "*/*")).await.headers()["upgrade"], "websocket");

    let stored = ask(Method::PUT, "/resources/r", ("accept", "*/*")).await;
    let weak = format!("W/{}", stored.headers()["etag"].to_str().unwrap());
    assert_eq!(ask(Method::PUT, "/resources/r", ("if-match", &weak)).await.status(), 412);
    assert_eq!(ask(Method::GET, "/resources/r", ("if-none-match", &weak)).await.status(), 304);
}
