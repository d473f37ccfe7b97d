//! Following a pattern, removals, and values that expire.

use crate::support::{nats::Nats, process::tidings, resources::following, *};

/// The next notification, as `NAME=VALUE` or `NAME removed`.
async fn heard(agent: &mut SocketSession) -> String {
    let message = agent.next().await;
    let name = message["params"]["name"].as_str().unwrap_or_default();
    match message["method"].as_str().unwrap() {
        "resources/updated" => format!("{name}={}", message["params"]["value"]),
        "resources/removed" => format!("{name} removed"),
        _ => panic!("{message}"),
    }
}

#[tokio::test]
async fn a_pattern_gives_present_values_and_then_each_name_that_the_token_may_follow() {
    let server = Server::start_signed(&["--publish-token", "p"]).await;
    let publisher = server.with_token("p");
    for name in ["agents/a1", "agents/b1", "other"] {
        publisher.put(name, "1").await;
    }
    let mut agent =
        following(&server.with_token(&token("a", |token| token.follow("agents/a*"))), "agents/*").await;
    assert_eq!(heard(&mut agent).await, "agents/a1=1");
    publisher.put("agents/b2", "2").await;
    publisher.put("agents/a2", "2").await;
    assert_eq!(heard(&mut agent).await, "agents/a2=2");
    publisher.delete("agents/b1").await;
    publisher.delete("agents/a1").await;
    assert_eq!(heard(&mut agent).await, "agents/a1 removed");
    publisher.put("agents/a1", "3").await;
    assert_eq!(heard(&mut agent).await, "agents/a1=3");
    agent.ok("resources/unsubscribe", json!({"subscriptionId": "s"})).await;
    publisher.put("agents/a1", "4").await;
    agent.assert_quiet().await;
    publisher.metric_reaches("subscriptions", 0).await;
}

#[tokio::test]
async fn a_follower_hears_of_a_removal_if_it_asks_to_and_bad_requests_are_named() {
    let server = Server::start(&[]).await;
    server.put("r", "1").await;
    let mut agent = server.agent().await;
    agent
        .ok(
            "resources/subscribe",
            json!({"name": "r", "subscriptionId": "s", "follow": true, "removals": true}),
        )
        .await;
    assert_eq!(agent.update().await, 1);
    server.delete("r").await;
    assert_eq!(heard(&mut agent).await, "r removed");
    let both = json!({"name": "r", "pattern": "*", "subscriptionId": "t"});
    assert_refused(agent.call("resources/subscribe", both).await, -32602, "either name or pattern");
    for number in 0..100 {
        agent.ok("resources/subscribe", json!({"pattern": "*", "subscriptionId": number.to_string()})).await;
    }
    let one_more = json!({"pattern": "*", "subscriptionId": "t"});
    assert_refused(agent.call("resources/subscribe", one_more).await, -32602, "limit of 100 patterns");
    server.put("r?ttl=soon", "1").await.is_refusal(400, "ttl");
}

#[tokio::test]
async fn a_value_expires_unless_it_is_published_again_also_across_a_restart() {
    let data = ["--data", "out/data"];
    let mut server = Server::start(&data).await;
    let url = server.url("");
    let mut follower = Process::spawn(&mut tidings(&["follow", "*", "--pattern", "--json", "--url", &url]));
    server.put("permanent?ttl=2s", "1").await;
    assert!(follower.line().await.contains(r#""name":"permanent""#));
    server.put("permanent", "1").await;
    server.post("renewed?ttl=2s", "1").await;
    server.put("renewed?ttl=1h", "1").await;
    assert!(tidings(&["publish", "brief", "1", "--ttl", "2s", "--url", &url]).status().unwrap().success());
    server.restart(&data).await;
    until("the expiry", async || server.get("/resources/brief").await.status == 404).await;
    assert_eq!(server.names().await, ["permanent", "renewed"]);
    while !follower.line().await.contains(r#""name":"brief","removed":true"#) {}
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_value_expires_on_every_replica_though_the_one_that_took_it_is_dead() {
    let nats = Nats::start(&[]).await;
    let options = ["--nats", &nats.url];
    let (one, other) = tokio::join!(Server::start(&options), Server::start(&options));
    let mut agent = following(&other, "agents/*").await;
    one.put("agents/7?ttl=2s", "1").await;
    drop(one);
    assert_eq!([heard(&mut agent).await, heard(&mut agent).await], ["agents/7=1", "agents/7 removed"]);
    assert!(Server::start(&options).await.names().await.is_empty());
}
