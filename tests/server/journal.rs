//! The journal, over HTTP.

use tokio::io::AsyncWriteExt;

use crate::support::{mirror::Replica, operations::operate, *};

async fn now(server: &Server) -> Value {
    server.get("/changes").await.json()["cursor"].take()
}

async fn since(server: &Server, cursor: &Value, more: &str) -> Value {
    server.get(&format!("/changes?since={}{more}", cursor.as_str().unwrap())).await.json()
}

#[tokio::test]
async fn a_page_has_the_net_changes_and_its_cursor_can_be_used_again() {
    let server = Server::start(&[]).await;
    server.sh("mkdir -p .git sub/node_modules; touch old");
    server.put("gone", "0").await;
    #[cfg(target_os = "linux")]
    assert!(server.process.kernel_watches().is_empty());
    let cursor = now(&server).await;
    let _watch = server.mirror(json!({"uri": server.uri("sub"), "recursive": false})).await;
    #[cfg(target_os = "linux")]
    assert_eq!(server.process.kernel_watches().len(), 2);
    server.sh("rm old; touch brief new .git/index sub/node_modules/x; echo x >new; rm brief");
    for answer in [server.put("r", "0").await, server.put("r", "1").await, server.delete("gone").await] {
        assert!(answer.status < 300);
    }
    let page = since(&server, &cursor, "").await;
    let changes =
        json!([{"uri": server.uri("old"), "type": "deleted"}, {"uri": server.uri("new"), "type": "added"}]);
    assert_eq!(
        page,
        json!({"cursor": page["cursor"], "changes": changes, "resources": ["r", "gone"], "more": false, "reset": false})
    );
    assert_eq!(since(&server, &cursor, "").await, page);
    assert_eq!(since(&server, &page["cursor"], "&waitMs=20").await["changes"], json!([]));
}

#[tokio::test]
async fn another_processs_cursor_gives_a_reset_and_a_bad_parameter_is_named() {
    let (server, other) = (Server::start(&[]).await, Server::start(&[]).await);
    for cursor in [now(&other).await, json!("nonsense")] {
        let page = since(&server, &cursor, "&waitMs=60000").await;
        assert_eq!(
            (&page["reset"], &page["changes"], &page["cursor"]),
            (&json!(true), &json!([]), &now(&server).await)
        );
    }
    for query in ["waitMs=soon", "waitMs=-1", "waitMs=60001", "limit=0", "limit=1.5"] {
        server.get(&format!("/changes?{query}")).await.is_refusal(400, query.split('=').next().unwrap());
    }
}

#[tokio::test]
async fn a_waiting_call_returns_with_the_first_change_and_an_abandoned_one_leaves_nothing() {
    let server = Server::start(&[]).await;
    let cursor = now(&server).await;
    let mut leaver = tokio::net::TcpStream::connect(&server.address).await.unwrap();
    let request = format!(
        "GET /changes?waitMs=60000&since={} HTTP/1.1\r\nHost: localhost\r\n\r\n",
        cursor.as_str().unwrap()
    );
    leaver.write_all(request.as_bytes()).await.unwrap();
    let acting = async {
        server.metric_reaches("waiting_calls", 2).await;
        drop(leaver);
        server.metric_reaches("waiting_calls", 1).await;
        server.sh("mkdir d");
    };
    let (page, ()) = tokio::join!(since(&server, &cursor, "&waitMs=60000"), acting);
    assert_eq!(page["changes"], json!([{"uri": server.uri("d"), "type": "added"}]));
}

#[tokio::test]
async fn from_any_cursor_and_with_any_limit_the_pages_bring_a_mirror_to_the_disk() {
    for seed in 0..3 {
        let (server, mut random, mut starts) =
            (Server::start(&[]).await, fastrand::Rng::with_seed(seed), Vec::new());
        for _ in 0..12 {
            starts.push((now(&server).await, Replica::of(&server.root)));
            (0..random.u8(..60)).for_each(|_| drop(operate(&mut random, &server.root, &server.outside)));
        }
        for (mut cursor, mut replica) in starts {
            let limit = random.choice([1, 2, 7, 1000]).unwrap();
            loop {
                let mut page = since(&server, &cursor, &format!("&limit={limit}")).await;
                assert!(
                    page["changes"].as_array().unwrap().iter().map(|change| replica.apply(change)).count()
                        <= limit
                );
                cursor = page["cursor"].take();
                if page["more"] == false {
                    break;
                }
            }
            assert_eq!(replica.files, mirror::on_disk(&server.root), "seed {seed}");
        }
    }
}
