//! The `/resources` routes.

use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::*;

#[tokio::test]
async fn put_registers_publishes_and_replaces() {
    let (server, name) = (Server::start(&[]).await, "todos%3A%2F%2Fall%2525");
    assert_eq!(server.put(&format!("{name}?description=First+one"), "1").await.status, 201);
    let mut agent = server.follower("todos://all%25").await;
    for (query, value) in [("", 2), ("?description=First%20one", 3)] {
        assert_eq!(server.put(&format!("{name}{query}"), value.to_string()).await.status, 204);
        assert_eq!(agent.update().await, value);
    }
    assert_eq!(server.put(&format!("{name}?description=Second"), "4").await.status, 204);
    let listed = json!([{"name": "todos://all%25", "description": "Second", "subscribable": true}]);
    assert_eq!(
        agent.notification("resources/list_changed").await,
        json!({"resources": listed, "ended": ["s"]})
    );
    assert_eq!(
        (agent.read("todos://all%25").await, server.get(&format!("/resources/{name}")).await.text),
        (Ok(json!(4)), "4".into())
    );
    assert_eq!(server.delete(name).await.status, 204);
    server.delete(name).await.is_refusal(404, "todos://all");
    server.get(&format!("/resources/{name}")).await.is_refusal(404, "todos://all");
}

#[tokio::test]
async fn a_value_arrives_as_it_was_written_less_the_white_space() {
    let server = Server::start(&[]).await;
    server.put("r", "null").await;
    let mut agent = server.follower("r").await;
    server
        .put("r", "\u{feff}{\r\n \"z\": 123456789012345678901234567890.10,\r\n \"a\": \"x y\"\r\n}\r\n")
        .await;
    assert!(
        agent
            .frame()
            .await
            .unwrap()
            .contains(r#""value":{"z":123456789012345678901234567890.10,"a":"x y"}}"#)
    );
}

#[tokio::test]
async fn what_is_not_json_changes_nothing() {
    let server = Server::start(&[]).await;
    server.put("r", "1").await;
    for body in [&b"{"[..], b"", b"1 2", b"\"\xe9\""] {
        server.put("r?description=new", body).await.is_refusal(400, "not JSON");
        server.put("other", body).await.is_refusal(400, "not JSON");
    }
    assert_eq!((server.names().await, server.get("/resources/r").await.text), (vec!["r".into()], "1".into()));
}

#[tokio::test]
async fn a_stream_is_published_up_to_its_bad_line() {
    let server = Server::start(&[]).await;
    assert_eq!(server.post("r", "\u{feff}0\r\n\r\n1").await.status, 204);
    let mut agent = server.follower("r").await;
    server.post("r", "2\n\n3\n{oops\n4\n").await.is_refusal(400, "line 4");
    assert_eq!([agent.update().await, agent.update().await, agent.read("r").await.unwrap()], [2, 3, 3]);
}

#[tokio::test]
async fn each_line_is_published_as_it_arrives() {
    let server = Server::start(&[]).await;
    server.put("r", "0").await;
    let (mut agent, mut publisher) =
        (server.follower("r").await, TcpStream::connect(&server.address).await.unwrap());
    publisher
        .write_all(b"POST /resources/r HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n")
        .await
        .unwrap();
    for (chunk, value) in [("3\r\n1\n2\r\n", 1), ("2\r\n3\n\r\n", 23)] {
        publisher.write_all(chunk.as_bytes()).await.unwrap();
        assert_eq!(agent.update().await, value);
    }
}

#[tokio::test]
async fn a_name_that_the_library_owns_cannot_be_published_to() {
    let (host, endpoint) = listen(app()).await;
    host.resource(constant("own", json!(1))).await.unwrap();
    for answer in
        [endpoint.put("own", "2").await, endpoint.post("own", "2").await, endpoint.delete("own").await]
    {
        answer.is_refusal(409, "belongs");
    }
    assert_eq!(endpoint.get("/resources/own").await.text, "1");
}

#[tokio::test]
async fn a_subscriber_that_stops_reading_delays_no_one_and_is_told_what_it_skipped() {
    let server = Server::start(&["--stall-timeout", "10m"]).await;
    server.put("r", "0").await;
    let (mut stalled, mut healthy) = (server.follower("r").await, server.follower("r").await);
    let padding = "x".repeat(10_000);
    for round in 0..30 {
        let numbers = round * 100..(round + 1) * 100;
        assert_eq!(
            server
                .post(
                    "r",
                    numbers.clone().map(|number| format!("[{number},\"{padding}\"]\n")).collect::<String>()
                )
                .await
                .status,
            204
        );
        for number in numbers {
            assert_eq!(healthy.update().await[0], number);
        }
    }
    let (mut delivered, mut skipped) = (0, 0);
    while delivered + skipped < 3000 {
        let update = stalled.notification("resources/updated").await;
        skipped += update["skipped"].as_i64().unwrap_or(0);
        assert_eq!(update["value"][0], delivered + skipped);
        delivered += 1;
    }
    assert!(skipped > 0);
    assert_eq!(server.metric("updates_skipped_total").await, skipped);
}
