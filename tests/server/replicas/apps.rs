//! Apps and readers behind several replicas.

use crate::support::{
    apps::{answer, attached, greet, hello, invocation},
    nats::Nats,
    process::example,
    *,
};

async fn pair(nats: &Nats, more: &[&str]) -> [Server; 2] {
    let options = [&["--nats", &nats.url], more].concat();
    tokio::join!(Server::start(&options), Server::start(&options)).into()
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn an_app_on_one_replica_is_served_whole_by_the_other() {
    let nats = Nats::start(&[]).await;
    let [one, other] = pair(&nats, &[]).await;
    let mut app = attached(&one, "a").await;
    until("its names", async || other.names().await == ["a__r"]).await;
    let mut agent = other.gateway().await;
    let (read, _) = tokio::join!(agent.read("a__r"), answer(&mut app, "resources/read", json!({"value": 1})));
    assert_eq!(read, Ok(json!(1)));

    let (far, asked) =
        tokio::join!(other.follower("a__r"), answer(&mut app, "resources/subscribe", Value::Null));
    let mut followers = [far, one.follower("a__r").await];
    let large = json!("x".repeat(2 * MIB));
    for value in [json!(2), large] {
        app.notify("resources/updated", json!({"subscriptionId": asked["subscriptionId"], "value": value}))
            .await;
        for follower in &mut followers {
            while follower.update().await != value {}
        }
    }
    app.assert_quiet().await;

    let call = agent.ask("actions/invoke", invocation("a__act", json!({}))).await;
    let id = app.next().await["params"]["invocationId"].take();
    app.notify("actions/progress", json!({"invocationId": id, "percent": 50})).await;
    assert_eq!(agent.notification("actions/progress").await["percent"], 50);
    let question = app.ask("elicitation/request", json!({"invocationId": id, "question": "Sure?"})).await;
    answer(&mut agent, "elicitation/request", json!({"action": "accept"})).await;
    assert_eq!(app.reply(question).await.unwrap()["action"], "accept");
    agent.notify("actions/cancel", json!({"invocationId": "same"})).await;
    assert_eq!(app.notification("actions/cancel").await["invocationId"], id);
    assert_refused(agent.reply(call).await, -32001, "cancelled");

    drop(followers);
    answer(&mut app, "resources/unsubscribe", Value::Null).await;
    let twin = tokio::select! {
        (_, welcome) = greet(&other, hello("a")) => welcome,
        code = app.close_code() => panic!("{code}"),
    };
    assert_refused(twin, -32602, "attached already");
    drop(app);
    until("its names to go", async || other.names().await.is_empty()).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn the_names_of_a_dead_replicas_app_go_everywhere() {
    let nats = Nats::start(&[]).await;
    let [one, other] = pair(&nats, &[]).await;
    let _app = attached(&one, "a").await;
    until("its names", async || other.names().await == ["a__r"]).await;
    drop(one);
    until("its names to go", async || other.names().await.is_empty()).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn one_replica_dials_an_app_and_another_takes_it_over() {
    let nats = Nats::start(&[]).await;
    let mut todo = Process::spawn(&mut example("todo"));
    let direct = todo.listening().await;
    let options = ["--nats", &nats.url, "--attach", &format!("ws://{}/", direct.address)];
    let first = Server::start(&options).await;
    direct.metric_reaches("sessions", 1).await;
    let second = Server::start(&options).await;
    let mut agent = crate::support::resources::following(&second, "todo__todos://all").await;
    assert_eq!(agent.update().await, json!([]));
    assert_eq!(direct.metric("sessions").await, 1);
    drop(first);
    direct.agent().await.ok("actions/invoke", invocation("addTodo", json!({"text": "a"}))).await;
    while agent.next().await["params"]["value"][0]["text"] != "a" {}
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_reader_that_last_spoke_to_another_replica_is_fresh_and_results_are_refused() {
    let nats = Nats::start(&[]).await;
    let [one, other] = pair(&nats, &[]).await;
    let is_fresh = async |server: &Server| server.news(json!({"reader": "r"})).await["fresh"] == true;
    let answers = [is_fresh(&one).await, is_fresh(&one).await, is_fresh(&other).await, is_fresh(&one).await];
    assert_eq!(answers, [true, false, true, true]);
    let ran = process::tidings(&["run", "tests", "--url", &one.url(""), "--", "true"]).output().unwrap();
    assert!(
        ran.status.success() && String::from_utf8_lossy(&ran.stderr).contains("a replica keeps no results")
    );
}
