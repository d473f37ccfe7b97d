//! SIGTERM and SIGINT. How long they take is measured by the soak benchmark.

use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn a_signal_closes_every_session_with_1001_even_a_stalled_one_and_exits_0() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start(&[]).await;
        server.put("r", "0").await;
        let (mut watching, mut stalled) = (server.mirror(json!({})).await, server.follower("r").await);
        server.post("r", format!("\"{}\"\n", "x".repeat(10_000)).repeat(700)).await;
        let cursor = server.get("/changes").await.json()["cursor"].take();
        let route = format!("/changes?waitMs=60000&since={}", cursor.as_str().unwrap());
        let stopping = async {
            server.metric_reaches("waiting_calls", 1).await;
            server.process.signal(signal);
        };
        tokio::join!(server.get(&route), stopping).0.is_refusal(503, "shutting down");
        assert!(server.process.exit().await.success());
        assert_eq!([watching.agent.close_code().await, stalled.close_code().await], [1001, 1001]);
    }
}

#[tokio::test]
async fn dropping_the_host_stops_it() {
    let (host, endpoint) = listen(app()).await;
    let (mut agent, mut clients) = (endpoint.agent_named("only").await, host.clients());
    assert_eq!(clients.next().await.unwrap().id(), "only");
    drop(host);
    assert_eq!(agent.close_code().await, 1001);
    assert!(clients.next().await.is_none());
}
