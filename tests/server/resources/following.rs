//! `follow: true`, and etags.

use reqwest::Method;

use crate::support::{
    http::Answer,
    nats::Nats,
    resources::{follow, next_value},
    *,
};

#[tokio::test]
async fn a_name_is_followed_before_it_exists_and_through_replacement_and_removal() {
    let server = Server::start(&[]).await;
    let mut early = follow(&server, "r").await;
    for (number, route) in ["r", "r", "r?description=another"].into_iter().enumerate() {
        server.put(route, number.to_string()).await;
        assert_eq!(next_value(&mut early).await, number);
        assert_eq!(next_value(&mut follow(&server, "r").await).await, number);
    }
    server.delete("r").await;
    server.put("r", "3").await;
    assert_eq!(next_value(&mut early).await, 3);
    server.delete("r").await;
    early.ok("resources/unsubscribe", json!({"subscriptionId": "s"})).await;
    server.metric_reaches("subscriptions", 0).await;
}

/// The name is new in the first round, replaced in the second, and back after a removal in the others.
async fn waiting_followers_get_every_first_value(server: &Server) {
    let mut followers = vec![follow(server, "r").await];
    for _ in 0..3 {
        let mut agent = server.agent().await;
        agent.ok("resources/subscribe", json!({"pattern": "r*", "subscriptionId": "s"})).await;
        followers.push(agent);
    }
    let mut writer = server.agent().await;
    for round in 0..20 {
        let count = if round < 3 { 1000 } else { 10 };
        if round > 1 {
            writer.notify("resources/remove", json!({"name": "r"})).await;
        }
        if round < 3 {
            writer.call("resources/remove", json!({"name": "none"})).await.unwrap_err();
            let lines = String::from_iter((0..count).map(|number| format!("{number}\n")));
            server.post(&format!("r?description={round}"), lines).await;
        } else {
            for number in 0..count {
                writer.notify("resources/publish", json!({"name": "r", "value": number})).await;
            }
        }
        for follower in &mut followers {
            for number in 0..count {
                assert_eq!(next_value(follower).await, number, "round {round}");
            }
        }
    }
    assert_eq!(next_value(&mut follow(server, "r").await).await, 9);
}

#[tokio::test]
async fn a_waiting_follower_gets_every_value_of_the_first_batch() {
    for options in [&[][..], &["--data", "out/data"]] {
        waiting_followers_get_every_first_value(&Server::start(options).await).await;
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_waiting_follower_on_a_replica_gets_every_value_of_the_first_batch() {
    let nats = Nats::start(&[]).await;
    waiting_followers_get_every_first_value(&Server::start(&["--nats", &nats.url]).await).await;
}

#[tokio::test]
async fn followers_that_join_during_a_stream_miss_nothing_and_never_go_backwards() {
    let (value, mut served) = (Counter::default(), app());
    let read = value.clone();
    let slow = tidings::Resource::new("read", move || {
        let then = read.get();
        async move {
            tokio::task::yield_now().await;
            Ok(then)
        }
    });
    let handle = served.resource(slow.subscribable()).unwrap();
    let (_host, endpoint) = listen(served).await;
    endpoint.put("stored", "0").await;
    let publish = async {
        for number in 1..=300 {
            value.add();
            handle.publish(&number).unwrap();
            endpoint.put("stored", number.to_string()).await;
        }
    };
    let join = async {
        let mut agents = Vec::new();
        for number in 0..40 {
            agents.push(follow(&endpoint, ["read", "stored"][number % 2]).await);
        }
        agents
    };
    for mut agent in tokio::join!(publish, join).1 {
        let mut last = next_value(&mut agent).await.as_u64().unwrap();
        while last < 300 {
            let next = next_value(&mut agent).await.as_u64().unwrap();
            assert!(next == last || next == last + 1, "{next} after {last}");
            last = next;
        }
    }
}

#[tokio::test]
async fn what_a_subscribe_callback_emits_reaches_the_journal_and_news() {
    let (mut served, (emitters, mut emitter)) = (app(), tokio::sync::mpsc::unbounded_channel());
    let resource = constant("r", json!("read"))
        .subscribe(move |emit| emitters.send(emit).map(|()| || ()).map_err(Into::into));
    served.resource(resource).unwrap();
    let (_host, endpoint) = listen(served).await;
    let (cursor, _) = (endpoint.cursor().await, endpoint.told().await);
    let mut agent = endpoint.follower("r").await;
    emitter.recv().await.unwrap().emit(&"emitted").unwrap();
    assert_eq!(agent.update().await, "emitted");
    assert!(endpoint.page_since(&cursor).await["resources"].to_string().contains("\"r\""));
    assert!(endpoint.news(json!({"reader": "r"})).await["text"].to_string().contains("emitted"));
}

async fn read(endpoint: &Endpoint, name: &str) -> (String, u64) {
    let response = endpoint.request(Method::GET, &format!("/resources/{name}")).send().await.unwrap();
    (response.headers()["etag"].to_str().unwrap().into(), response.json().await.unwrap())
}

async fn change(endpoint: &Endpoint, method: Method, (header, etag): (&str, &str), value: u64) -> u16 {
    Answer::to(endpoint.request(method, "/resources/n").header(header, etag).body(value.to_string()))
        .await
        .status
}

async fn conditions_hold_on([one, other]: [&Endpoint; 2]) {
    assert_eq!(change(one, Method::PUT, ("if-match", "*"), 0).await, 412);
    assert_eq!(change(one, Method::PUT, ("if-none-match", "*"), 0).await, 201);
    assert_eq!(change(other, Method::PUT, ("if-none-match", "*"), 7).await, 412);
    until("the other", async || other.get("/resources/n").await.status == 200).await;
    let (zero, _) = read(one, "n").await;
    assert_eq!(change(other, Method::GET, ("if-none-match", &zero), 0).await, 304);
    let increment = async |endpoint: &Endpoint| loop {
        let (etag, count) = read(endpoint, "n").await;
        match change(endpoint, Method::PUT, ("if-match", &etag), count + 1).await {
            204 => return,
            status => assert_eq!(status, 412),
        }
    };
    futures_util::future::join_all((0..100).map(|number| increment([one, other][number % 2]))).await;
    until("both to have it", async || (read(one, "n").await.1, read(other, "n").await.1) == (100, 100)).await;

    let put = one.request(Method::PUT, "/resources/same").body(" 0 ").send().await.unwrap();
    assert_eq!(put.headers()["etag"], zero);
    assert_eq!(change(one, Method::POST, ("if-match", &zero), 0).await, 400);
    assert_eq!(change(one, Method::DELETE, ("if-match", &zero), 0).await, 412);
    assert_eq!(change(other, Method::DELETE, ("if-match", &read(one, "n").await.0), 0).await, 204);
}

#[tokio::test]
async fn a_hundred_increments_with_if_match_end_at_a_hundred() {
    for options in [&[][..], &["--data", "out/data"]] {
        let server = Server::start(options).await;
        conditions_hold_on([&server, &server]).await;
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_hundred_increments_on_two_replicas_end_at_a_hundred() {
    let nats = Nats::start(&[]).await;
    let options = ["--nats", &nats.url];
    let (one, other) = tokio::join!(Server::start(&options), Server::start(&options));
    conditions_hold_on([&one, &other]).await;
}
