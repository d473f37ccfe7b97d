//! Actions over WebSocket.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tidings::{Action, ActionError, BoxError, ErrorKind, Host};

use crate::support::{
    actions::{asking, endless},
    *,
};

async fn serving(action: Action) -> (Host, Endpoint) {
    let mut app = app();
    app.action(action).unwrap();
    listen(app).await
}

fn invocation(name: &str, id: impl ToString, input: Value) -> Value {
    json!({"name": name, "invocationId": id.to_string(), "input": input})
}

#[derive(Deserialize, JsonSchema)]
struct Order {
    lines: Vec<Line>,
}

#[derive(Deserialize, JsonSchema)]
struct Line {
    #[schemars(range(min = 1))]
    count: u8,
    from: Option<std::net::Ipv4Addr>,
}

#[tokio::test]
async fn input_that_does_not_fit_is_refused_saying_where_and_the_handler_does_not_run() {
    let calls = Counter::default();
    let counted = calls.clone();
    let order = Action::new("order", move |Order { lines }, _| {
        std::future::ready(Ok((counted.add(), lines[0].count, lines[0].from)))
    });
    let (_host, endpoint) = serving(order.description("Orders").timeout(Duration::from_secs(5))).await;
    let (mut gateway, hello) = endpoint.greeted("").await;
    let declared = &hello["params"]["actions"][0];
    assert_eq!(
        (&declared["timeoutMs"], &declared["inputSchema"]["required"]),
        (&json!(5000), &json!(["lines"]))
    );
    for (line, field) in [
        (json!({"count": 0}), "count"),
        (json!({"count": "x"}), "count"),
        (json!({"count": 1, "from": "x"}), "from"),
    ] {
        let refused = gateway.call("actions/invoke", invocation("order", 1, json!({"lines": [line]}))).await;
        assert_eq!(
            assert_refused(refused, -32004, &format!("/lines/0/{field}"))["data"][0]["path"],
            json!(["lines", "0", field])
        );
    }
    assert_refused(
        gateway.call("actions/invoke", invocation("order", 1, Value::Null)).await,
        -32004,
        "lines",
    );
    assert_refused(gateway.call("actions/invoke", invocation("other", 1, json!({}))).await, -32003, "other");
    let done = gateway.ok("actions/invoke", invocation("order", 1, json!({"lines": [{"count": 2}]}))).await;
    assert_eq!((done, calls.get()), (json!({"invocationId": "1", "output": [0, 2, null]}), 1));
}

#[tokio::test]
async fn a_schema_given_at_run_time_is_checked_and_must_describe_an_object() {
    let echo = |name| Action::new(name, async |input: Value, _| Ok(input));
    let mut app = app();
    for unusable in [
        echo("a").input_schema(json!({"type": "string"})),
        echo("a").input_schema(json!({"required": 5})),
        echo("read_resource"),
    ] {
        assert_eq!(app.action(unusable).unwrap_err().kind(), ErrorKind::Invalid);
    }
    app.action(echo("a").input_schema(json!({"required": ["x"]}))).unwrap();
    assert_eq!(app.action(echo("a")).unwrap_err().kind(), ErrorKind::DuplicateName);
    let (_host, endpoint) = listen(app).await;
    let mut agent = endpoint.agent().await;
    assert_eq!(
        agent.ok("actions/list", json!({})).await["actions"][0]["inputSchema"],
        json!({"required": ["x"], "type": "object"})
    );
    assert_refused(agent.call("actions/invoke", invocation("a", 1, json!({}))).await, -32004, "x");
}

#[tokio::test]
async fn a_handler_that_fails_or_panics_disturbs_nothing_else() {
    let failing = Action::new("fail", async |input: Value, _| match input["how"].as_str() {
        Some("openly") => Err::<(), BoxError>(ActionError::new("no such todo").into()),
        Some("privately") => Err("a secret".into()),
        _ => panic!("a secret"),
    });
    let (_host, endpoint) = serving(failing).await;
    let mut agent = endpoint.agent().await;
    for (how, code, message) in [
        ("panic", -32603, "Internal error"),
        ("privately", -32603, "Internal error"),
        ("openly", -32005, "no such todo"),
    ] {
        let refused = agent.call("actions/invoke", invocation("fail", 1, json!({"how": how}))).await;
        assert_eq!(refused, Err(json!({"code": code, "message": message})));
    }
}

#[tokio::test]
async fn cancellation_a_timeout_and_a_disconnect_each_stop_the_handler() {
    let (starts, stops) = (Counter::default(), Counter::default());
    let (host, endpoint) = serving(endless("slow", &starts, &stops)).await;
    host.action(endless("brief", &starts, &stops).timeout(Duration::from_millis(200))).await.unwrap();
    host.resource(constant("r", json!(1))).await.unwrap();
    let mut gateway = endpoint.gateway().await;
    let slow = gateway.ask("actions/invoke", invocation("slow", 1, json!({}))).await;
    starts.reaches(1).await;
    assert_eq!(gateway.read("r").await, Ok(json!(1)));
    assert_refused(
        gateway.call("actions/invoke", invocation("slow", 1, json!({}))).await,
        -32602,
        "invocationId",
    );
    gateway.notify("actions/cancel", json!({"invocationId": "1"})).await;
    assert_refused(gateway.reply(slow).await, -32001, "cancelled");
    stops.reaches(1).await;
    assert_refused(gateway.call("actions/invoke", invocation("brief", 1, json!({}))).await, -32002, "200ms");
    stops.reaches(2).await;
    gateway.ask("actions/invoke", invocation("slow", 1, json!({}))).await;
    starts.reaches(3).await;
    drop(gateway);
    stops.reaches(3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_invocation_is_answered_once_however_its_ends_race() {
    let napping = Action::new("nap", async |input: Value, _| {
        tokio::time::sleep(Duration::from_micros(input["us"].as_u64().unwrap())).await;
        Ok(())
    });
    let (_host, endpoint) = serving(napping.timeout(Duration::from_millis(2))).await;
    let (mut agent, mut random) = (endpoint.agent().await, fastrand::Rng::with_seed(1));
    for number in 0..300 {
        let id =
            agent.ask("actions/invoke", invocation("nap", number, json!({"us": random.u64(..3000)}))).await;
        tokio::time::sleep(Duration::from_micros(random.u64(..3000))).await;
        agent.notify("actions/cancel", json!({"invocationId": number.to_string()})).await;
        assert!(
            agent
                .reply(id)
                .await
                .err()
                .is_none_or(|error| error["code"] == -32001 || error["code"] == -32002)
        );
    }
    endpoint.metric_reaches("invocations", 0).await;
    agent.assert_quiet().await;
}

#[tokio::test]
async fn a_session_has_at_most_256_invocations_in_flight() {
    let (starts, stops) = (Counter::default(), Counter::default());
    let (_host, endpoint) = serving(endless("slow", &starts, &stops)).await;
    let mut agent = endpoint.agent().await;
    for number in 0..256 {
        agent.ask("actions/invoke", invocation("slow", number, json!({}))).await;
    }
    assert_refused(agent.call("actions/invoke", invocation("slow", "more", json!({}))).await, -32602, "256");
    starts.reaches(256).await;
}

#[tokio::test]
async fn progress_never_goes_backwards_and_only_an_accept_confirms() {
    let (_host, endpoint) = serving(asking()).await;
    let mut gateway = endpoint.gateway().await;
    let answers = [
        json!({"result": {"action": "accept"}}),
        json!({"result": {"action": "decline"}}),
        json!({"error": {"code": 1, "message": ""}}),
    ];
    for (mut answer, sure) in answers.into_iter().zip([true, false, false]) {
        let id = gateway.ask("actions/invoke", invocation("ask", "i", json!({}))).await;
        for percent in [40, 40, 100] {
            assert_eq!(
                gateway.notification("actions/progress").await,
                json!({"invocationId": "i", "percent": percent, "message": "working"})
            );
        }
        let question = gateway.next().await;
        assert_eq!(
            (&question["method"], &question["params"]["question"]),
            (&json!("elicitation/request"), &json!("Sure?"))
        );
        answer["id"] = question["id"].clone();
        gateway.send(answer).await;
        assert_eq!(gateway.reply(id).await.unwrap()["output"]["sure"], sure);
    }
    let mut agent = endpoint.unopened().await;
    let foreign = json!({"elicitation": {"form": {}}});
    agent
        .ok("initialize", json!({"protocolVersions": ["1.0.0"], "clientId": "c", "capabilities": foreign}))
        .await;
    let unable = agent.ok("actions/invoke", invocation("ask", 1, json!({}))).await;
    assert_eq!(unable["output"]["sure"], false);
}

#[tokio::test]
async fn an_upsert_keeps_its_place_and_each_change_is_announced() {
    let (host, endpoint) = serving(asking()).await;
    let mut gateway = endpoint.gateway().await;
    host.action(Action::new("second", async |_: Value, _| Ok(2))).await.unwrap();
    host.action(Action::new("ask", async |_: Value, _| Ok(1))).await.unwrap();
    assert_eq!((host.remove_action("second").await, host.remove_action("second").await), (true, false));
    for expected in [&["ask", "second"][..], &["ask", "second"], &["ask"]] {
        let changed = gateway.notification("actions/list_changed").await;
        assert!(changed["actions"].as_array().unwrap().iter().map(|action| &action["name"]).eq(expected));
    }
    assert_eq!(gateway.ok("actions/invoke", invocation("ask", 1, json!({}))).await["output"], 1);
}

#[tokio::test]
async fn what_one_agent_does_to_the_todo_list_another_sees_once() {
    let mut example = Process::spawn(&mut process::example("todo"));
    let endpoint = example.listening().await;
    let (mut driver, mut follower) = (endpoint.gateway().await, endpoint.follower("todos://all").await);
    for (name, input, list) in [
        ("addTodo", json!({"text": "milk"}), json!([{"id": 1, "text": "milk", "done": false}])),
        ("toggleTodo", json!({"id": 1}), json!([{"id": 1, "text": "milk", "done": true}])),
        ("deleteTodo", json!({"id": 1}), json!([])),
    ] {
        driver.ok("actions/invoke", invocation(name, 1, input)).await;
        assert_eq!((follower.update().await, driver.read("todos://all").await), (list.clone(), Ok(list)));
    }
    assert_refused(
        driver.call("actions/invoke", invocation("deleteTodo", 1, json!({"id": 1}))).await,
        -32005,
        "no todo",
    );
    follower.assert_quiet().await;
}
