//! Apps that dial in, and apps that are dialled.

use rustix::process::Signal;

use crate::support::{
    apps::{answer, attached, greet, hello, invocation},
    mcp::McpSession,
    process::example,
    *,
};

#[tokio::test]
async fn the_todo_example_is_waited_for_served_and_dialled_again() {
    let mut todo = Process::spawn(&mut example("todo"));
    let address = todo.listening().await.address;
    todo.signal(Signal::STOP);
    let server = Server::start(&["--attach", &format!("ws://{address}/")]).await;
    let mut agent = server.agent().await;
    let follow = json!({"name": "todo__todos://all", "subscriptionId": "s", "follow": true});
    agent.ok("resources/subscribe", follow).await;
    let mut next_value = async || loop {
        if let Some(value) = agent.next().await["params"].get("value") {
            return value.clone();
        }
    };
    todo.signal(Signal::CONT);
    assert_eq!(next_value().await, json!([]));
    let mcp = McpSession::open(&server, "*/*").await;
    assert_eq!(mcp.tool("todo__addTodo", json!({"text": "a"})).await["id"], 1);
    assert_eq!(next_value().await, json!([{"id": 1, "text": "a", "done": false}]));

    // A frozen app holds up its own callers alone, until it is killed.
    todo.signal(Signal::STOP);
    let mut caller = server.agent().await;
    let stuck = caller.ask("actions/invoke", invocation("todo__toggleTodo", json!({"id": 1}))).await;
    server.metric_reaches("invocations", 1).await;
    server.put("other", "1").await;
    assert_eq!(caller.read("other").await, Ok(json!(1)));
    let program = example("todo").get_program().to_owned();
    drop(todo);
    assert_refused(caller.reply(stuck).await, -32005, "has gone");
    until("its names to go", async || server.names().await == ["other"]).await;

    let _again = Process::spawn(process::command(program).arg(address));
    assert_eq!(next_value().await, json!([]));
}

#[tokio::test]
async fn an_app_is_found_by_its_name_and_no_other_is_dialled() {
    let home = tempfile::tempdir().unwrap();
    let at_home = |_: &std::path::Path| {
        let mut command = process::tidings(&[]);
        command.env("HOME", home.path());
        command
    };
    let server = Server::start_with(&["--attach", "Shop"], at_home).await;
    let other =
        Server::start_with(&["--announce", "--app-id", "other", "--app-name", "Other"], at_home).await;
    let shop = Server::start_with(&["--announce", "--app-id", "shop", "--app-name", "Shop"], at_home).await;
    shop.put("cart", "[1]").await;
    until("the app", async || server.get("/resources/shop__cart").await.text == "[1]").await;
    assert_eq!(other.metric("sessions").await, 0);
}

#[tokio::test]
async fn agents_with_the_same_ids_get_their_own_progress_questions_and_answers() {
    let server = Server::start(&[]).await;
    let mut app = attached(&server, "a").await;
    let (mut agents, mut requests) = ([server.gateway().await, server.gateway().await], Vec::new());
    let mut ids = Vec::new();
    for (number, agent) in agents.iter_mut().enumerate() {
        ids.push(agent.ask("actions/invoke", invocation("a__act", json!({"number": number}))).await);
        requests.push(app.next().await);
    }
    assert_eq!(ids[0], ids[1]);
    for (number, (agent, request)) in agents.iter_mut().zip(&requests).enumerate().rev() {
        let id = &request["params"]["invocationId"];
        assert_eq!(request["params"]["input"]["number"], number);
        app.notify("actions/progress", json!({"invocationId": id, "percent": number})).await;
        let asked = app
            .ask("elicitation/request", json!({"invocationId": id, "question": format!("{number}?")}))
            .await;
        assert_eq!(
            agent.notification("actions/progress").await,
            json!({"invocationId": "same", "percent": number})
        );
        let choice = ["accept", "decline"][number];
        assert_eq!(
            answer(agent, "elicitation/request", json!({"action": choice})).await["question"],
            format!("{number}?")
        );
        assert_eq!(app.reply(asked).await.unwrap()["action"], choice);
    }
    agents[0].notify("actions/cancel", json!({"invocationId": "same"})).await;
    assert_eq!(
        app.notification("actions/cancel").await["invocationId"],
        requests[0]["params"]["invocationId"]
    );
    app.send(json!({"id": requests[0]["id"], "result": {"output": "late"}})).await;
    app.send(json!({"id": requests[1]["id"], "error": {"code": -32004, "message": "Not so", "data": [1]}}))
        .await;
    assert_refused(agents[0].reply(ids[0]).await, -32001, "cancelled");
    assert_eq!(assert_refused(agents[1].reply(ids[1]).await, -32004, "Not so")["data"], json!([1]));
}

#[tokio::test]
async fn an_app_sees_one_subscription_while_anybody_follows() {
    let server = Server::start(&[]).await;
    let mut app = attached(&server, "a").await;
    app.assert_quiet().await;
    let (first, subscribed) =
        tokio::join!(server.follower("a__r"), answer(&mut app, "resources/subscribe", Value::Null));
    let mut agents = [first, server.follower("a__r").await];
    let cursor = server.cursor().await;
    app.notify("resources/updated", json!({"subscriptionId": subscribed["subscriptionId"], "value": 1}))
        .await;
    for agent in &mut agents {
        assert_eq!(agent.update().await, 1);
    }
    assert!(server.page_since(&cursor).await.to_string().contains("a__r"));
    app.assert_quiet().await;
    drop(agents);
    assert_eq!(
        answer(&mut app, "resources/unsubscribe", Value::Null).await["subscriptionId"],
        subscribed["subscriptionId"]
    );

    app.notify("resources/list_changed", json!({"resources": [{"name": "new"}]})).await;
    until("the new list", async || server.names().await == ["a__new"]).await;
}

#[tokio::test]
async fn news_follows_an_app_that_no_agent_does() {
    let mut todo = Process::spawn(&mut example("todo"));
    let direct = todo.listening().await;
    let server = Server::with_reader(&["--attach", &format!("ws://{}/", direct.address)], "").await;
    direct.metric_reaches("subscriptions", 1).await;
    server.told().await;
    direct.agent().await.ok("actions/invoke", invocation("addTodo", json!({"text": "Buy milk"}))).await;
    until("the news", async || {
        server.news(json!({"reader": "r"})).await["text"].to_string().contains("Buy milk")
    })
    .await;
}

#[tokio::test]
async fn a_bad_hello_names_its_fault_and_replaces_nothing() {
    let server = Server::start_signed(&["--publish-token", "p", "--token", "agent"]).await;
    let publisher = server.with_token("p");
    let mut first = attached(&publisher, "a").await;
    // It answers pings only while it is read.
    tokio::spawn(async move { first.close_code().await });
    publisher.put("taken__r", "1").await;
    let with = |field: &str, value: Value| {
        let mut hello = hello("b");
        hello[field] = value;
        hello
    };
    let many = Value::from_iter((0..1001).map(|number| json!({"name": number.to_string()})));
    for (hello, naming) in [
        (hello("a"), "attached already"),
        (hello("a__b"), "app id"),
        (hello("b_"), "app id"),
        (hello("taken"), "exists already"),
        (with("app", json!(1)), "app"),
        (with("protocolVersion", json!("2.0.0")), "protocol"),
        (with("resources", many), "limit of 1000"),
        (with("resources", json!([{"name": "x"}, {"name": "x"}])), "twice"),
        (with("resources", json!([{"name": "x".repeat(1024)}])), "limit of 1024"),
        (with("actions", json!([{"name": "x", "inputSchema": {"type": 7}}])), "schema"),
        (with("actions", json!([{"name": "x", "inputSchema": {"$ref": "file:///nowhere.json"}}])), "schema"),
        (with("actions", json!([{"name": "x", "description": "x".repeat(MIB)}])), "1 MiB"),
    ] {
        let (mut app, welcome) = greet(&publisher, hello).await;
        let refusal = welcome.expect_err(naming);
        assert!(refusal["message"].as_str().unwrap().contains(naming), "{refusal} should name {naming}");
        assert_eq!(app.close_code().await, 1008);
    }
    assert_eq!(publisher.names().await, ["a__r", "taken__r"]);
    assert_eq!(
        publisher.agent().await.ok("actions/list", json!({})).await["actions"].as_array().unwrap().len(),
        1
    );

    assert_eq!(server.with_token("agent").dial("apps", &[]).await.err(), Some(403));
    let scoped = server.with_token(&token("app", |token| token.publish("mine__*").publish("part__r")));
    assert_refused(greet(&scoped, hello("part")).await.1, -32009, "part__*");
    attached(&scoped, "mine").await;
}

#[tokio::test]
async fn a_schema_that_refers_to_itself_does_not_bring_the_server_down() {
    let server = Server::start(&[]).await;
    let doubling = (0..40).map(|level| {
        let next = json!({"$ref": format!("#/$defs/{}", level + 1)});
        (level.to_string(), json!({"allOf": [next, next]}))
    });
    let doubling = Value::from_iter(doubling.chain([("40".into(), json!({"type": "object"}))]));
    let chain =
        (0..20_000).map(|level| (level.to_string(), json!({"$ref": format!("#/$defs/{}", level + 1)})));
    let chain = Value::from_iter(chain.chain([("20000".into(), json!({"type": "object"}))]));
    let schemas = [
        json!({"$ref": "#"}),
        json!({"allOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": {"anyOf": [{"$ref": "#"}]}}}),
    ];
    for definitions in [doubling, chain] {
        let mut hello = hello("large");
        hello["actions"][0]["inputSchema"] = json!({"$ref": "#/$defs/0", "$defs": definitions});
        assert_refused(greet(&server, hello).await.1, -32602, "references written out");
    }
    for (number, schema) in schemas.into_iter().enumerate() {
        let mut hello = hello(&format!("a{number}"));
        hello["actions"][0]["inputSchema"] = schema;
        let (mut app, welcome) = greet(&server, hello).await;
        welcome.unwrap();
        McpSession::open(&server, "*/*").await.call("tools/list", json!({})).await;
        let mut agent = server.agent().await;
        let call = agent.call("actions/invoke", invocation(&format!("a{number}__act"), json!({})));
        let (outcome, _) = tokio::join!(call, answer(&mut app, "actions/invoke", json!({"output": 1})));
        assert_eq!(outcome.unwrap()["output"], 1);
    }
}

#[tokio::test]
async fn an_app_that_floods_or_talks_nonsense_harms_no_other_session() {
    let server = Server::start(&["--workers", "1"]).await;
    let mut app = attached(&server, "a").await;
    let (mut follower, subscribed) =
        tokio::join!(server.follower("a__r"), answer(&mut app, "resources/subscribe", Value::Null));
    let update = |value: Value| json!({"subscriptionId": subscribed["subscriptionId"], "value": value});
    for nonsense in
        ["", "[]", "{\"id\": 99, \"result\": 1}", "{\"method\": \"resources/updated\"}", &"[".repeat(9999)]
    {
        app.send_frame(nonsense).await;
    }
    let flood = async {
        for _ in 0..3000 {
            app.notify("resources/updated", update(json!("x".repeat(10_000)))).await;
        }
        app.notify("resources/updated", update(json!("last"))).await;
    };
    let bystander = async {
        let mut agent = server.agent().await;
        for number in 0..50 {
            server.put("other", number.to_string()).await;
            assert_eq!(agent.read("other").await, Ok(json!(number)));
        }
    };
    tokio::join!(flood, bystander);
    while follower.next().await["params"]["value"] != "last" {}

    assert_refused(app.call("sampling/request", json!({})).await, -32601, "sampling/request");
    app.unread.clear();
    let (read, _) = tokio::join!(follower.read("a__r"), answer(&mut app, "resources/read", json!(7)));
    assert_refused(read, -32005, "not one of Tesseron's");
    let _ = futures_util::SinkExt::send(&mut app.socket, string_of(9 * MIB).into()).await;
    until("its names to go", async || server.names().await == ["other"]).await;
    assert_eq!(server.metric("actor_restarts_total").await, 0);
}

#[tokio::test]
async fn a_silent_app_is_dropped_and_its_id_is_free_again() {
    let server = Server::start(&["--stall-timeout", "1s"]).await;
    let _silent = attached(&server, "a").await;
    assert_refused(server.agent().await.read("a__r").await, -32005, "has gone");
    until("its id", async || greet(&server, hello("a")).await.1.is_ok()).await;
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn a_panic_in_an_apps_actor_takes_its_names_along() {
    let server = Server::start(&[]).await;
    let mut app = attached(&server, "a").await;
    server.cause("panic/app/1").await;
    app.notify("ping", json!({})).await;
    app.close_code().await;
    until("its names to go", async || server.names().await.is_empty()).await;
    attached(&server, "a").await;
}
