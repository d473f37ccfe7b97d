//! What goes on while something else is busy or slow.

use std::sync::{Arc, Mutex, mpsc};

use tidings::Resource;

use crate::support::{
    actions::{asking, endless},
    *,
};

#[tokio::test]
async fn answers_and_cancellations_pass_a_busy_session_and_requests_wait_their_turn() {
    let (starts, stops, reads, (host, endpoint)) =
        (Counter::default(), Counter::default(), Counter::default(), listen(app()).await);
    let (counted, gate) = (reads.clone(), tokio_util::sync::CancellationToken::new());
    let opening = gate.clone();
    let read = move || {
        counted.add();
        let opening = opening.clone();
        async move {
            opening.cancelled().await;
            Ok(0)
        }
    };
    host.resource(Resource::new("slow", read)).await.unwrap();
    host.action(asking()).await.unwrap();
    host.action(endless("endless", &starts, &stops)).await.unwrap();
    let mut gateway = endpoint.gateway().await;
    let cancelled = gateway.ask("actions/invoke", json!({"name": "endless", "invocationId": "a"})).await;
    let confirmed = gateway.ask("actions/invoke", json!({"name": "ask", "invocationId": "b"})).await;
    let mut question = gateway.next().await;
    while question["method"] != "elicitation/request" {
        question = gateway.next().await;
    }
    let mut last = 0;
    for _ in 0..1100 {
        last = gateway.ask("resources/read", json!({"name": "slow"})).await;
    }
    reads.reaches(1022).await;

    gateway.notify("actions/cancel", json!({"invocationId": "a"})).await;
    assert_refused(gateway.reply(cancelled).await, -32001, "cancelled");
    gateway.send(json!({"id": question["id"], "result": {"action": "accept"}})).await;
    assert_eq!(gateway.reply(confirmed).await.unwrap()["output"], json!({"sure": true}));
    reads.reaches(1024).await;

    // This one has yet to start, so its cancellation stays behind it.
    let queued = gateway.ask("actions/invoke", json!({"name": "endless", "invocationId": "c"})).await;
    gateway.notify("actions/cancel", json!({"invocationId": "c"})).await;
    gate.cancel();
    assert_eq!(gateway.reply(last).await, Ok(json!({"value": 0})));
    assert_refused(gateway.reply(queued).await, -32001, "cancelled");
}

#[tokio::test]
async fn a_slow_cleanup_delays_the_list_and_no_value() {
    let (host, endpoint) = listen(app()).await;
    let (entered, (release, released)) = (Counter::default(), mpsc::channel::<()>());
    let (counted, released) = (entered.clone(), Arc::new(Mutex::new(released)));
    let slow = constant("slow", json!(0)).subscribe(move |_| {
        let (counted, released) = (counted.clone(), released.clone());
        Ok(move || _ = (counted.add(), released.lock().unwrap().recv()))
    });
    host.resource(slow).await.unwrap();
    // Connections go to the two workers in turn, so the cleanup blocks the one that HTTP is not on.
    endpoint.put("r", "0").await;
    let mut victim = endpoint.follower("slow").await;
    let mut bystander = endpoint.follower("r").await;

    let publishing = async {
        entered.reaches(1).await;
        assert_eq!(endpoint.put("r", "1").await.status, 204);
        assert_eq!(bystander.update().await, 1);
        drop(release);
    };
    assert!(tokio::join!(host.remove_resource("slow"), publishing).0);
    assert_eq!(victim.notification("resources/list_changed").await["ended"], json!(["s"]));
}

#[tokio::test]
async fn changes_made_while_a_large_watch_is_armed_reach_it_and_its_neighbour() {
    let server = Server::start(&[]).await;
    server.sh("mkdir small; for a in $(seq 40); do mkdir -p $(seq -f big/$a/%g 50); done");
    let mut neighbour = server.mirror(json!({"excludes": {"items": ["big/*/*"]}})).await;
    neighbour.replica.files.retain(|path, _| path.iter().count() < 3);
    let mut agent = server.agent().await;
    let creating = agent.ask("createResourceWatch", json!({"uri": server.uri(""), "recursive": true})).await;
    (1..=20).for_each(|a| {
        std::fs::rename(server.root.join(format!("big/{a}")), server.root.join(format!("big/moved{a}")))
            .unwrap()
    });
    let channel = agent.reply(creating).await.unwrap()["channel"].take();
    agent.ok("subscribe", json!({"channel": channel})).await;
    let mut mirror = Mirror { agent, replica: mirror::Replica::of(&server.root), channel, last_seq: 0 };

    assert_eq!(neighbour.changes().await.len(), 40);
    server.sh("for folder in big/*/*; do : >$folder/f; done");
    mirror.equals_disk().await;
    #[cfg(target_os = "linux")]
    assert_eq!(server.process.kernel_watches().len(), 3 + 40 + 2000);
}

#[tokio::test]
async fn a_burst_arrives_whole_on_both_sides_of_each_length_that_changes_a_frame() {
    let server = Server::start(&[]).await;
    server.put("r", "0").await;
    let mut agent = server.follower("r").await;
    // A header grows at 126 and 65,536 bytes, and a value of 16 KiB is not copied.
    let lengths = (0..130).chain(16_375..16_390).chain(65_420..65_470).chain(0..3);
    let values = Vec::from_iter(lengths.map(|length| json!("x".repeat(length))));
    let lines = String::from_iter(values.iter().map(|value| format!("{value}\n")));
    assert_eq!(server.post("r", lines).await.status, 204);
    for value in values {
        assert_eq!(agent.update().await, value);
    }
    agent.assert_quiet().await;
}

#[tokio::test]
async fn lone_values_and_bursts_keep_their_order_while_subscriptions_come_and_go() {
    let mut app = app();
    let resource = app.resource(Resource::value("r", &(0, "")).unwrap()).unwrap();
    let (_host, endpoint) = listen(app).await;
    let (mut steady, mut fickle) = (endpoint.follower("r").await, endpoint.agent().await);
    let (mut random, mut last) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..200 {
        fickle.subscribe("r", "s").await;
        let first = last + 1;
        for _ in 0..random.u8(1..5) {
            last += 1;
            // The large ones go through the subscription's mailbox, and the small ones may pass it by.
            resource.publish(&(last, "x".repeat(random.choice([0, 0, 9000]).unwrap()))).unwrap();
        }
        for agent in [&mut steady, &mut fickle] {
            for number in first..=last {
                assert_eq!(agent.update().await[0], number, "round {round}");
            }
        }
        fickle.ok("resources/unsubscribe", json!({"subscriptionId": "s"})).await;
    }
    steady.assert_quiet().await;
    fickle.assert_quiet().await;
}
