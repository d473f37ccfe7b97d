//! Roots and watched paths that are links, and come to lead elsewhere.

use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn a_root_goes_where_its_link_is_pointed() {
    let server = Server::start_linked(&[]).await;
    server.sh("echo one >f; touch old; mkdir ../v2; echo two >../v2/f");
    let (mut mirror, cursor) = (server.mirror(json!({})).await, server.cursor().await);
    server.sh("cd ..; relink v2 root");
    assert_eq!(mirror.agent.ok("resourceRead", json!({"uri": server.uri("f")})).await["data"], "two\n");
    assert_eq!(mirror.changes().await, ["D old", "U", "U f"]);
    let changes = server.page_since(&cursor).await["changes"].take();
    assert!(
        changes.as_array().unwrap().contains(&json!({"uri": server.uri("f"), "type": "updated"})),
        "{changes}"
    );
    server.sh("touch new ../v1/unseen");
    assert_eq!(mirror.changes().await, ["A new"]);
    #[cfg(target_os = "linux")]
    assert_eq!(server.process.kernel_watches().len(), 1);
}

#[tokio::test]
async fn a_root_whose_link_was_away_between_two_looks_is_reported_whole() {
    let server = Server::start_linked(&[]).await;
    server.sh("mkdir d ../v2; touch d/f");
    let mut mirror = server.mirror(json!({})).await;
    server.process.signal(Signal::STOP);
    server.sh("cd ..; for version in v2 v1; do relink $version root; done");
    server.process.signal(Signal::CONT);
    assert_eq!(mirror.changes().await, ["U", "U d", "U d/f"]);
    server.sh("touch d/g");
    assert_eq!(mirror.changes().await, ["A d/g"]);
}

#[tokio::test]
async fn a_root_is_gone_while_its_link_leads_nowhere_or_to_a_secret() {
    let server = Server::start_linked(&["--data", "out/data"]).await;
    server.sh("touch f");
    let mut mirror = server.mirror(json!({})).await;
    for target in ["nowhere", "out", "/"] {
        sh(&server.outside, &format!("cd ..; relink {target} root"));
        assert_refused(
            mirror.agent.call("resourceList", json!({"uri": server.uri("")})).await,
            -32008,
            "root",
        );
        assert_eq!(mirror.batch().await, [('D', "f".into()), ('D', "".into())]);
        sh(&server.outside, "cd ..; relink v1 root");
        assert_eq!(mirror.changes().await, ["A", "A f"].map(String::from));
        server.sh("rm ~~*");
        mirror.batch().await;
    }
}

#[tokio::test]
async fn a_link_inside_one_root_cannot_move_another() {
    let scratch = tempfile::TempDir::new().unwrap();
    sh(scratch.path(), "mkdir a b private; touch private/key; ln -s ../b a/link");
    let (_host, endpoint) =
        listen(app().root(scratch.path().join("a")).root(scratch.path().join("a/link"))).await;
    sh(scratch.path(), "ln -sfn ../private a/link");
    let read = json!({"uri": uri(&scratch.path().join("a/link/key"))});
    assert_refused(endpoint.agent().await.call("resourceRead", read).await, -32009, "outside");
}

#[tokio::test]
async fn a_file_behind_a_config_maps_link_is_updated_by_each_swap() {
    let server = Server::start(&[]).await;
    server.sh("mkdir ..0; echo 0 >..0/conf; ln -s ..0 ..data; ln -s ..data/conf conf");
    let mut mirror = server.mirror(json!({"uri": server.uri("conf"), "recursive": false})).await;
    for (old, new) in [(0, 1), (1, 2)] {
        server.sh(&format!("mkdir ..{new}; echo {new} >..{new}/conf; relink ..{new} ..data; rm -r ..{old}"));
        assert_eq!(mirror.batch().await, [('U', "conf".into())]);
    }
    // It stays open, since on a busy machine its close would be an update in a batch of its own.
    let mut file = std::fs::File::options().append(true).open(server.root.join("..2/conf")).unwrap();
    std::io::Write::write_all(&mut file, b"more\n").unwrap();
    assert_eq!(mirror.batch().await, [('U', "conf".into())]);
    server.sh("ln -sfn $OUT ..data; touch $OUT/conf");
    assert_eq!(mirror.batch().await, [('D', "conf".into())]);
}

#[tokio::test]
async fn a_watched_folder_follows_its_link() {
    let server = Server::start(&[]).await;
    server.sh("mkdir -p v1 v2/d; touch v1/both v1/old v2/both v2/d/new; ln -s v1 current");
    let mut mirror = server.mirror(json!({"uri": server.uri("current")})).await;
    mirror.replica = mirror::Replica::of(&server.root.join("current"));
    server.sh("relink v2 current; touch v1/unseen");
    assert_eq!(mirror.changes().await, ["D old", "U", "U both", "A d", "A d/new"]);
}
