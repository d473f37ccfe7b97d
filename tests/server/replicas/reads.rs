//! A replica gives no outdated answer, however slow or broken its link to NATS is.

use std::time::Duration;

use crate::support::{
    cli::{assert_fails, client, stdout},
    mcp::McpSession,
    nats::Nats,
    relay::Relay,
    resources::{follow, next_value},
    *,
};

struct Pair {
    near: Server,
    /// It reaches NATS through the link, and has the file resource `file`.
    far: Server,
    link: Relay,
    _nats: Nats,
}

async fn pair() -> Pair {
    let nats = Nats::start(&[]).await;
    let link = Relay::to(&nats.url).await;
    let near = Server::start(&["--nats", &nats.url]).await;
    let far = Server::start(&["--nats", &link.address, "--file", "file=out/file.json"]).await;
    far.sh("echo 1 >$OUT/file.json");
    Pair { near, far, link, _nats: nats }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn every_way_to_read_sees_a_write_that_another_replica_has_acknowledged() {
    let Pair { near, far, link, _nats } = pair().await;
    let mut agent = far.agent().await;
    let mcp = McpSession::open(&far, "*/*").await;
    far.news(json!({"reader": "r"})).await;
    link.set_delay(Duration::from_millis(30));
    for way in 0..11 {
        let name = format!("n{way}");
        near.put(&name, "\"new\"").await;
        let uri = format!("tidings://resources/{name}");
        let (answer, expected) = match way {
            0 => (json!(far.get(&format!("/resources/{name}")).await.text), "new"),
            1 => (json!(far.names().await), &*name),
            2 => (agent.read(&name).await.unwrap(), "new"),
            3 => (agent.ok("resources/list", json!({})).await, &*name),
            4 => {
                (agent.ok("resources/subscribe", json!({"name": name, "subscriptionId": "s"})).await, "null")
            }
            5 => (mcp.tool("read_resource", json!({"name": name})).await, "new"),
            6 => (mcp.tool("list_resources", json!({})).await, &*name),
            7 => (mcp.call("resources/read", json!({"uri": uri})).await, "new"),
            8 => (mcp.call("resources/list", json!({})).await, &*name),
            9 => (mcp.call("resources/subscribe", json!({"uri": uri})).await, "{}"),
            _ => (far.news(json!({"reader": "r"})).await, &*name),
        };
        assert!(answer.to_string().contains(expected), "way {way}: {answer}");
    }
    for (number, target) in
        [json!({"name": "n0", "follow": true}), json!({"pattern": "n0"})].iter_mut().enumerate()
    {
        target["subscriptionId"] = json!("s");
        let mut follower = far.agent().await;
        near.put("n0", number.to_string()).await;
        follower.ok("resources/subscribe", target.clone()).await;
        assert_eq!(next_value(&mut follower).await, number);
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_write_is_judged_by_the_newest_revision_on_any_replica() {
    let Pair { near, far, link, _nats } = pair().await;
    link.set_delay(Duration::from_millis(30));
    near.put("r", "1").await;
    let first = near.revision("r").await;
    assert_eq!(far.put(&format!("r?ifRevision={first}"), "2").await.status, 204);
    near.put("r", "3").await;
    let third = near.revision("r").await;
    assert_eq!(far.put(&format!("r?ifRevision={first}"), "4").await.json()["revision"], third);
    assert_eq!(far.revision("r").await, third);
    near.delete("r").await;
    assert_eq!(far.put("r?ifRevision=0", "5").await.status, 201);
    near.put("new", "1").await;
    assert_eq!(far.delete("new").await.status, 204);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_replica_that_is_cut_off_says_so_and_closes_only_the_followers_of_published_values() {
    let Pair { near, far, link, _nats } = pair().await;
    near.put("order", "\"go\"").await;
    let mut followers =
        vec![follow(&far, "order").await, follow(&far, "unborn").await, far.follower("order").await];
    followers.push(far.agent().await);
    followers[3].ok("resources/subscribe", json!({"pattern": "agents/*", "subscriptionId": "s"})).await;
    let mut of_file = follow(&far, "file").await;
    assert_eq!(next_value(&mut of_file).await, 1);
    let mut mirror = far.mirror(json!({})).await;
    let mut agent = far.agent().await;

    link.set_cut(true);
    near.put("order", "\"stop\"").await;
    let (read, unknown, list) =
        tokio::join!(far.get("/resources/order"), far.get("/resources/unknown"), far.get("/resources"));
    for answer in [read, unknown, list] {
        answer.is_refusal(503, "stale=true");
    }
    for follower in &mut followers {
        assert_eq!(follower.close_code().await, 1013);
    }
    assert_refused(agent.read("order").await, -32013, "NATS");
    assert_refused(agent.call("resources/list", json!({})).await, -32013, "NATS");
    assert_refused(
        agent.call("resources/publish", json!({"name": "order", "value": 1})).await,
        -32013,
        "NATS",
    );
    assert_fails(client(&far, &["read", "order"]), "NATS").await;
    assert_eq!(far.get("/readyz").await.status, 503);

    assert_eq!(far.get("/resources/order?stale=true").await.text, "\"go\"");
    assert_eq!(agent.ok("resources/read", json!({"name": "order", "stale": true})).await["value"], "go");
    assert_eq!(
        agent.ok("resources/list", json!({"stale": true})).await,
        far.get("/resources?stale=true").await.json()
    );
    assert_eq!(stdout(&far, &["read", "order", "--stale"]).await, "\"go\"\n");

    let mut late = follow(&far, "order").await;
    assert_eq!((late.unread.len(), late.frame().await), (0, Err(1013)));

    far.sh("echo 2 >$OUT/file.json; touch f");
    while next_value(&mut of_file).await != 2 {}
    assert_eq!(agent.read("file").await, Ok(json!(2)));
    assert_eq!(mirror.changes().await, ["A f"]);

    link.set_cut(false);
    until("the link", async || far.get("/resources/order").await.status == 200).await;
    assert_eq!(next_value(&mut follow(&far, "order").await).await, "stop");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn requests_on_one_id_take_turns_while_a_replica_catches_up() {
    let Pair { far, link, _nats, .. } = pair().await;
    far.put("r", "1").await;
    let mut agent = far.agent().await;
    link.set_delay(Duration::from_millis(30));
    let subscribed = agent.ask("resources/subscribe", json!({"name": "r", "subscriptionId": "s"})).await;
    agent.ok("resources/unsubscribe", json!({"subscriptionId": "s"})).await;
    assert_eq!(agent.next().await["id"], subscribed);
    far.put("r", "2").await;
    far.metric_reaches("subscriptions", 0).await;
    agent.assert_quiet().await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_crowd_of_writers_on_a_slow_link_fails_no_read_and_closes_no_follower() {
    let Pair { far, link, _nats, .. } = pair().await;
    far.put("r", "0").await;
    let mut follower = far.follower("r").await;
    link.set_delay(Duration::from_millis(15));
    let written = Counter::default();
    let writing = futures_util::future::join_all((0..200).map(async |_| {
        assert_eq!(far.put("r", "1").await.status, 204);
        written.add();
    }));
    let reading = async {
        while written.get() < 200 {
            assert_eq!(far.get("/resources/r").await.status, 200);
        }
    };
    tokio::join!(writing, reading);
    for _ in 0..200 {
        assert_eq!(follower.update().await, 1);
    }
}
