//! The server watches a client's files.

use tidings::{ClientError, ClientWatch, Host, WatchRequest};
use tokio::sync::mpsc;

use crate::support::{ahp_client::connect, *};

const CHANNEL: &str = "ahp-resource-watch:/theirs";

fn added(uri: &str) -> Value {
    let action =
        json!({"type": "resourceWatch/changed", "changes": {"items": [{"uri": uri, "type": "added"}]}});
    json!({"channel": CHANNEL, "serverSeq": 1, "action": action})
}

#[tokio::test]
async fn the_official_client_serves_a_watch_to_the_example() {
    let mut example = Process::spawn(process::example("reverse_watch").arg("file:///theirs"));
    let (client, (asked, mut requests)) =
        (connect(&example.listening().await).await, mpsc::unbounded_channel());
    client.set_server_request_handler(move |method, params| {
        asked.send((method, params)).unwrap();
        async { Ok(json!({"channel": CHANNEL})) }
    });
    client.initialize("official".into(), vec!["1.0.0".into()], vec![]).await.unwrap();
    let create = json!({"channel": "ahp-root://", "uri": "file:///theirs", "recursive": true});
    for expected in
        [("createResourceWatch".into(), create), ("subscribe".into(), json!({"channel": CHANNEL}))]
    {
        assert_eq!(soon("a request", requests.recv()).await, Some(expected));
    }
    client.notify("action", added("file:///theirs/f")).await.unwrap();
    assert_eq!(example.line().await, r#"{"uri":"file:///theirs/f","type":"added"}"#);
}

/// Starts a watch on the host's first client, which answers each request with `answer`.
async fn watch(host: &Host, agent: &mut SocketSession, answer: Value) -> Result<ClientWatch, ClientError> {
    let client = host.clients().next().await.unwrap();
    let answering = async {
        loop {
            let mut reply = answer.clone();
            reply["id"] = agent.next().await["id"].take();
            agent.send(reply).await;
        }
    };
    tokio::select! {
        watch = client.watch(WatchRequest::new("file:///theirs")) => watch,
        never = answering => never,
    }
}

async fn granted() -> (Host, Endpoint, SocketSession, ClientWatch) {
    let (host, endpoint) = listen(app()).await;
    let mut agent = endpoint.agent().await;
    let watch = watch(&host, &mut agent, json!({"result": {"channel": CHANNEL}})).await.unwrap();
    (host, endpoint, agent, watch)
}

#[tokio::test]
async fn a_refusal_reaches_the_caller() {
    let (host, endpoint) = listen(app()).await;
    let refused =
        watch(&host, &mut endpoint.agent().await, json!({"error": {"code": -32009, "message": "no"}})).await;
    assert!(matches!(refused, Err(ClientError::Refused { code: -32009, message, .. }) if message == "no"));
}

#[tokio::test]
async fn a_disconnect_reaches_the_caller() {
    let (_host, _, agent, mut watch) = granted().await;
    drop(agent);
    assert_eq!(soon("the end", watch.next()).await, Some(Err(ClientError::Disconnected)));
    assert_eq!(watch.next().await, None);
}

#[tokio::test]
async fn only_that_clients_actions_count_and_dropping_unsubscribes() {
    let (_host, endpoint, mut agent, mut watch) = granted().await;
    let mut forger = endpoint.agent().await;
    forger.notify("action", added("file:///forged")).await;
    forger.assert_quiet().await;
    agent.notify("action", added("file:///real")).await;
    assert_eq!(soon("a batch", watch.next()).await.unwrap().unwrap()[0].uri, "file:///real");
    drop(watch);
    assert_eq!(agent.notification("unsubscribe").await, json!({"channel": CHANNEL}));
}

#[tokio::test]
async fn changes_that_nobody_takes_end_the_watch_and_do_not_pile_up() {
    let (_host, _, mut agent, mut watch) = granted().await;
    for _ in 0..6 {
        agent.notify("action", added(&"u".repeat(3 * MIB))).await;
    }
    agent.notification("unsubscribe").await;
    for _ in 0..5 {
        watch.next().await.unwrap().unwrap();
    }
    assert_eq!(watch.next().await, Some(Err(ClientError::Lagged)));
}
