//! Mounts inside a root, in a namespace of the server's own.

use crate::support::*;

/// Nobody reads the descriptor, so the mount hangs for as long as that is open, and then is dead.
const BROKEN_MOUNT: &str = "mkdir root/m root/src; touch root/f; exec 3<>/dev/fuse; \
    mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 broken root/m";

async fn goes_on_beside_the_mount(server: Server) {
    let mut mirror = server.mirror(json!({})).await;
    server.sh("echo x >>f; touch src/g");
    assert_eq!(mirror.changes().await, ["U f", "A src/g"]);
    // More often than there are threads for requests.
    for _ in 0..10 {
        let read = server.agent().await.call("resourceRead", json!({"uri": server.uri("m/f")})).await;
        assert_refused(read, -32603, "m/f");
    }
    let cursor = server.cursor().await;
    server.sh("mkdir d");
    assert_eq!(
        server.page_since(&cursor).await["changes"],
        json!([{"uri": server.uri("d"), "type": "added"}])
    );
}

#[tokio::test]
#[ignore = "needs unshare, user namespaces and FUSE"]
async fn a_dead_mount_point_hides_nothing_beside_it() {
    goes_on_beside_the_mount(Server::start_unshared(&[], &format!("{BROKEN_MOUNT}; exec 3>&-")).await).await;
}

#[tokio::test]
#[ignore = "needs unshare, user namespaces and FUSE"]
async fn a_mount_that_never_answers_stalls_nothing_beside_it() {
    goes_on_beside_the_mount(Server::start_unshared(&[], BROKEN_MOUNT).await).await;
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn a_mount_that_comes_and_goes_is_reported() {
    let server = Server::start_unshared(&[], "mkdir 'root/m m'; touch 'root/m m/old'").await;
    let mut mirror = server.mirror(json!({})).await;
    for (script, expected) in [
        ("mount -t tmpfs none m\\ m; touch m\\ m/new", &["A m m/new", "D m m/old", "U m m"][..]),
        ("touch m\\ m/more", &["A m m/more"]),
        (
            "umount m\\ m; touch m\\ m/later",
            &["A m m/later", "A m m/old", "D m m/more", "D m m/new", "U m m"],
        ),
        ("touch m\\ m/last", &["A m m/last"]),
    ] {
        server.sh_unshared(script);
        let mut changes = mirror.changes().await;
        changes.sort();
        assert_eq!(changes, expected, "{script}");
    }
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn a_folder_that_is_mounted_at_a_second_path_is_watched_at_both() {
    let server = Server::start_unshared(&[], "mkdir root/a root/b; mount --bind root/a root/b").await;
    let mut mirror = server.mirror(json!({})).await;
    server.sh("touch a/f");
    assert_eq!(mirror.changes().await, ["A a/f", "A b/f"]);
    server.sh_unshared("umount b");
    assert_eq!(mirror.changes().await, ["D b/f", "U b"]);
    server.sh("touch a/g");
    assert_eq!(mirror.changes().await, ["A a/g"]);
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn a_write_to_a_file_that_is_mounted_is_reported() {
    let server =
        Server::start_unshared(&[], "touch out/conf root/conf; mount --bind out/conf root/conf").await;
    let mut mirror = server.mirror(json!({})).await;
    server.sh("echo new >$OUT/conf");
    assert_eq!(mirror.batch().await, [('U', "conf".into())]);
}
