//! What Tesseron promises of resources, through the library.

use std::sync::{Arc, Mutex};

use tidings::{ActionError, BoxError, Emitter, ErrorKind, Resource, ResourceHandle};
use tokio::sync::Notify;

use crate::support::*;

async fn serving(resource: Resource) -> (tidings::Host, Endpoint, ResourceHandle) {
    let mut app = app();
    let handle = app.resource(resource).unwrap();
    let (host, endpoint) = listen(app).await;
    (host, endpoint, handle)
}

fn cart() -> Resource {
    constant("cart", json!(0)).subscribable()
}

fn names(list: &Value) -> Vec<&str> {
    list["resources"].as_array().unwrap().iter().map(|resource| resource["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn the_reader_runs_on_every_read() {
    let reads = Counter::default();
    let (_host, endpoint, _) = serving(Resource::new("n", move || std::future::ready(Ok(reads.add())))).await;
    let mut gateway = endpoint.gateway().await;
    assert_eq!([gateway.read("n").await, gateway.read("n").await], [Ok(json!(0)), Ok(json!(1))]);
    assert_eq!(endpoint.get("/resources/n").await.text, "2");
}

#[test]
fn registering_one_name_twice_is_an_error() {
    let mut app = app();
    app.resource(cart()).unwrap();
    let error = app.resource(cart()).unwrap_err();
    assert!(error.kind() == ErrorKind::DuplicateName && error.to_string().contains("cart"));
}

#[test]
fn handles_can_be_shared_between_threads() {
    fn shareable<T: Clone + Send + Sync>() {}
    fn sendable(_: impl Send) {}
    shareable::<(ResourceHandle, Emitter, Arc<tidings::Host>)>();
    sendable(app().listen(""));
}

#[tokio::test]
async fn an_upsert_replaces_everything_but_the_place_and_ends_live_subscriptions() {
    let cleanups = Counter::default();
    let (host, endpoint, old) = serving(with_cleanup("a", &cleanups)).await;
    host.resource(cart()).await.unwrap();
    let (mut gateway, mut bystander) = (endpoint.gateway().await, endpoint.gateway().await);
    gateway.subscribe("a", "s").await;
    old.publish("last").unwrap();
    let new = host.resource(constant("a", json!("new")).description("Second").subscribable()).await.unwrap();
    assert_eq!((cleanups.get(), gateway.update().await), (1, json!("last")));
    let changed = gateway.notification("resources/list_changed").await;
    assert_eq!(changed["resources"][0], json!({"name": "a", "description": "Second", "subscribable": true}));
    assert_eq!((names(&changed), &changed["ended"]), (vec!["a", "cart"], &json!(["s"])));
    assert_eq!(bystander.notification("resources/list_changed").await.get("ended"), None);

    new.publish("unheard").unwrap();
    assert_eq!(gateway.read("a").await, Ok(json!("new")));
    gateway.subscribe("a", "s").await;
    old.publish("stale").unwrap();
    new.publish("fresh").unwrap();
    assert_eq!(gateway.update().await, "fresh");
}

#[tokio::test]
async fn removal_says_whether_there_was_a_resource_and_ends_live_subscriptions() {
    let cleanups = Counter::default();
    let (host, endpoint, _) = serving(with_cleanup("a", &cleanups)).await;
    let mut agent = endpoint.follower("a").await;
    assert_eq!(
        (host.remove_resource("a").await, host.remove_resource("a").await, cleanups.get()),
        (true, false, 1)
    );
    assert_eq!(agent.notification("resources/list_changed").await, json!({"resources": [], "ended": ["s"]}));
    agent.assert_quiet().await;
    endpoint.put("published", "1").await;
    assert!(host.remove_resource("published").await);
    assert_eq!(endpoint.put("published", "1").await.status, 201);
}

#[tokio::test]
async fn a_list_that_is_asked_for_once_brings_no_list_changed() {
    let server = Server::start(&[]).await;
    let mut once = server.agent().await;
    let mut always = server.agent().await;
    once.ok("resources/list", json!({"once": true})).await;
    always.ok("resources/list", json!({})).await;
    server.put("r", "1").await;
    always.notification("resources/list_changed").await;
    once.assert_quiet().await;
}

#[tokio::test]
async fn each_change_sends_one_list_changed() {
    let (host, endpoint) = listen(app()).await;
    let mut gateway = endpoint.gateway().await;
    for number in 0..50 {
        host.resource(constant(&number.to_string(), json!(0))).await.unwrap();
    }
    for count in 1..=50 {
        assert_eq!(names(&gateway.notification("resources/list_changed").await).len(), count);
    }
    gateway.assert_quiet().await;
}

#[tokio::test]
async fn changes_before_the_welcome_are_told_after_it_and_the_next_hello_has_them() {
    let (host, endpoint) = listen(app()).await;
    let (mut gateway, hello) = endpoint.greeted("").await;
    host.resource(cart()).await.unwrap();
    gateway.welcome(&hello, "token").await;
    assert_eq!(gateway.notification("resources/list_changed").await["resources"][0]["name"], "cart");
    gateway.assert_quiet().await;
    assert_eq!(names(&endpoint.greeted("").await.1["params"]), ["cart"]);
}

#[tokio::test]
async fn an_ahp_session_hears_of_the_list_once_it_has_asked_about_resources() {
    let (host, endpoint) = listen(app()).await;
    let mut agent = endpoint.agent().await;
    host.resource(cart()).await.unwrap();
    assert_eq!(names(&agent.ok("resources/list", json!({})).await), ["cart"]);
    host.remove_resource("cart").await;
    assert_eq!(agent.notification("resources/list_changed").await, json!({"resources": []}));
}

#[tokio::test]
async fn publish_does_nothing_when_nobody_is_subscribed_and_subscribing_sends_no_value() {
    let (_host, endpoint, cart) = serving(cart()).await;
    cart.publish("before").unwrap();
    let mut agent = endpoint.follower("cart").await;
    cart.publish("after").unwrap();
    assert_eq!(
        agent.notification("resources/updated").await,
        json!({"subscriptionId": "s", "value": "after"})
    );
}

#[tokio::test]
async fn publish_reaches_both_kinds_of_session_with_every_update_in_order() {
    let (_host, endpoint, cart) = serving(cart()).await;
    let (agent, mut gateway) = (endpoint.follower("cart").await, endpoint.gateway().await);
    gateway.subscribe("cart", "s").await;
    std::thread::spawn(move || (0..5000).for_each(|number| cart.publish(&number).unwrap()));
    for mut session in [agent, gateway] {
        for number in 0..5000 {
            assert_eq!(
                session.notification("resources/updated").await,
                json!({"subscriptionId": "s", "value": number})
            );
        }
    }
}

#[tokio::test]
async fn ack_precedes_an_immediate_emit_which_goes_to_that_subscriber_alone() {
    let subscribers = Counter::default();
    let eager = constant("r", json!(0))
        .subscribe(move |emitter| Ok(emitter.emit(&subscribers.add()).map(|()| || ())?));
    let (_host, endpoint, _) = serving(eager).await;
    let mut gateway = endpoint.gateway().await;
    for number in 0..100 {
        let id = gateway
            .ask("resources/subscribe", json!({"name": "r", "subscriptionId": number.to_string()}))
            .await;
        assert_eq!(gateway.next().await, json!({"jsonrpc": "2.0", "id": id, "result": null}));
        assert_eq!(gateway.update().await, number);
    }
}

#[tokio::test]
async fn passing_subscribe_or_subscribable_alone_makes_a_resource_subscribable() {
    let (host, endpoint, _) = serving(with_cleanup("fed", &Counter::default())).await;
    host.resource(cart()).await.unwrap();
    host.resource(constant("plain", json!(0))).await.unwrap();
    let listed = endpoint.get("/resources").await.json();
    assert_eq!(
        [0, 1, 2].map(|index| listed["resources"][index]["subscribable"].clone()),
        [true, true, false]
    );
}

#[tokio::test]
async fn the_cleanup_runs_once_on_unsubscribe_replacement_disconnect_and_shutdown() {
    let cleanups = Counter::default();
    let (host, endpoint, _) = serving(with_cleanup("r", &cleanups)).await;
    let mut agent = endpoint.follower("r").await;
    assert_eq!(
        (agent.ok("resources/unsubscribe", json!({"subscriptionId": "s"})).await, cleanups.get()),
        (Value::Null, 1)
    );
    agent.subscribe("r", "s").await;
    agent.subscribe("r", "s").await;
    assert_eq!(cleanups.get(), 2);
    drop(agent);
    cleanups.reaches(3).await;
    let mut last = endpoint.follower("r").await;
    let (_, code) = tokio::join!(host.shutdown(), async move { last.close_code().await });
    assert_eq!((cleanups.get(), code), (4, 1001));
}

#[tokio::test]
async fn nothing_is_emitted_after_the_unsubscribe() {
    let kept = Arc::new(Mutex::new(None));
    let keeper = kept.clone();
    let (_host, endpoint, handle) =
        serving(cart().subscribe(move |emitter| Ok(keeper.lock().unwrap().replace(emitter)).map(|_| || ())))
            .await;
    let mut agent = endpoint.follower("cart").await;
    agent.ok("resources/unsubscribe", json!({"subscriptionId": "s"})).await;
    kept.lock().unwrap().take().unwrap().emit("late").unwrap();
    agent.subscribe("cart", "s").await;
    handle.publish("next").unwrap();
    assert_eq!(agent.update().await, "next");
}

#[tokio::test]
async fn unsubscribing_an_unknown_id_is_not_an_error() {
    let (_host, endpoint) = listen(app()).await;
    assert_eq!(
        endpoint.gateway().await.call("resources/unsubscribe", json!({"subscriptionId": "x"})).await,
        Ok(Value::Null)
    );
}

#[tokio::test]
async fn unknown_and_unsubscribable_resources_get_the_exact_errors() {
    let (_host, endpoint, _) = serving(constant("plain", json!(0))).await;
    let mut gateway = endpoint.gateway().await;
    assert_eq!(gateway.read("x").await, Err(json!({"code": -32003, "message": "Resource not readable: x"})));
    for name in ["x", "plain"] {
        let refused = gateway.call("resources/subscribe", json!({"name": name, "subscriptionId": "s"})).await;
        assert_eq!(
            refused,
            Err(json!({"code": -32003, "message": format!("Resource not subscribable: {name}")}))
        );
    }
    assert_refused(
        gateway.call("resources/subscribe", json!({"name": "plain"})).await,
        -32602,
        "subscriptionId",
    );
}

#[tokio::test]
async fn only_a_readers_action_error_reaches_the_agent() {
    let internal = json!({"code": -32603, "message": "Internal error"});
    let cases: [(fn() -> BoxError, Value); 4] = [
        (|| ActionError::new("locked").into(), json!({"code": -32005, "message": "locked"})),
        (
            || ActionError::new("gone").code(-32050).data([1]).into(),
            json!({"code": -32050, "message": "gone", "data": [1]}),
        ),
        (|| "a secret".into(), internal.clone()),
        (|| panic!("a secret"), internal),
    ];
    let (host, endpoint) = listen(app()).await;
    let mut agent = endpoint.agent().await;
    for (fail, expected) in cases {
        host.resource(Resource::new("r", move || std::future::ready(Err::<(), _>(fail())))).await.unwrap();
        assert_eq!(agent.read("r").await, Err(expected));
    }
}

#[tokio::test]
async fn a_slow_reader_holds_up_no_other_request() {
    let release = Arc::new(Notify::new());
    let gate = release.clone();
    let slow = Resource::new("slow", move || {
        let gate = gate.clone();
        async move {
            gate.notified().await;
            Ok(())
        }
    });
    let (_host, endpoint, _) = serving(slow).await;
    let mut agent = endpoint.agent().await;
    let id = agent.ask("resources/read", json!({"name": "slow"})).await;
    agent.assert_quiet().await;
    release.notify_one();
    assert_eq!(agent.reply(id).await, Ok(json!({"value": null})));
}

#[tokio::test]
async fn a_failing_callback_closes_only_its_own_session_and_a_failing_cleanup_none() {
    let calls = Counter::default();
    let flaky = cart().subscribe(move |_| match calls.add() {
        1 => Err("refused".into()),
        2 => panic!("in the callback"),
        _ => Ok(|| panic!("in the cleanup")),
    });
    let (_host, endpoint, cart) = serving(flaky).await;
    let mut healthy = endpoint.follower("cart").await;
    for _ in 0..2 {
        assert_eq!(endpoint.follower("cart").await.close_code().await, 1011);
    }
    healthy.subscribe("cart", "s").await;
    cart.publish(&1).unwrap();
    assert_eq!(healthy.update().await, 1);
}

#[tokio::test]
async fn the_clock_example_feeds_its_subscribers() {
    let mut example = Process::spawn(&mut process::example("clock"));
    let mut agent = example.listening().await.follower("clock").await;
    assert!(agent.update().await.as_u64().unwrap() > 1_700_000_000);
}
