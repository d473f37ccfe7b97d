//! Nothing outside the roots is read, listed, watched or shown to exist.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::support::*;

const METHODS: [&str; 5] =
    ["resourceRead", "resourceList", "resourceResolve", "resourceRequest", "createResourceWatch"];

#[tokio::test]
async fn what_is_outside_is_refused_alike_whether_it_exists_or_not() {
    let server = Server::start(&[]).await;
    server.sh("echo secret >$OUT/real; mkdir ../root2; ln -s $OUT abs; ln -s ../out rel; ln -s $OUT/none/x dangling; ln -s ../root $OUT/back");
    let mut agent = server.agent().await;
    let ways_out = [
        "../out",
        "%2e%2E/out",
        "..%2Fout",
        "abs",
        "rel",
        "dangling",
        "missing/../../out",
        "../root2",
        "abs/back",
    ];
    let ways = ways_out.map(|way| server.uri(way)).into_iter().chain([uri(&server.outside)]);
    for uri in
        ways.flat_map(|way| ["", "/real", "/none", "/real/../../root"].map(|end| format!("{way}{end}")))
    {
        for method in METHODS {
            let error =
                assert_refused(agent.call(method, json!({"uri": uri})).await, -32009, &server.uri(""));
            assert_eq!(error["data"]["request"], json!({"channel": "ahp-root://", "uri": uri, "read": true}));
        }
    }
}

#[tokio::test]
async fn a_link_that_ends_inside_a_root_works() {
    let server = Server::start_with(&["alias"], |scratch| {
        sh(scratch, "mkdir second; printf two >second/f; ln -s second alias");
        process::command(process::BINARY)
    })
    .await;
    server.sh("mkdir d; printf one >d/f; ln -s $PWD/d abs; ln -s ../root/d rel; ln -s ../alias other; ln -s loop loop");
    let mut mirror = server.mirror(json!({"uri": server.uri("abs")})).await;
    for (path, text) in
        [("abs/f", "one"), ("rel/f", "one"), ("d/../d/./f", "one"), ("other/f", "two"), ("../alias/f", "two")]
    {
        assert_eq!(mirror.agent.ok("resourceRead", json!({"uri": server.uri(path)})).await["data"], text);
    }
    assert_refused(
        mirror.agent.call("resourceRead", json!({"uri": server.uri("loop")})).await,
        -32008,
        "links",
    );
    server.sh("mkdir d/new");
    assert_eq!(mirror.batch().await, [('A', "abs/new".into())]);
}

#[tokio::test]
async fn a_link_swapped_in_after_the_check_leads_nowhere() {
    let server = Server::start(&[]).await;
    server.sh("mkdir -p d/sub $OUT/sub; printf inside >d/sub/f; printf secret >$OUT/sub/f; touch $OUT/sub/secret; ln -s $OUT swap");
    let mut watcher = server.mirror(json!({})).await.agent;
    let (folder, link, stop) =
        (server.root.join("d"), server.root.join("swap"), Arc::new(AtomicBool::new(false)));
    let stopping = stop.clone();
    let swapper = std::thread::spawn(move || {
        for _ in (0..1_000_000).take_while(|_| !stopping.load(Ordering::Relaxed)) {
            renameat_with(CWD, &folder, CWD, &link, RenameFlags::EXCHANGE).unwrap();
            std::thread::yield_now();
        }
    });
    let (mut agent, mut reads) = (server.agent().await, 0);
    for _ in 0..400 {
        let read = agent.call("resourceRead", json!({"uri": server.uri("d/sub/f")})).await;
        reads += read.iter().inspect(|read| assert_eq!(read["data"], "inside")).count();
        let listed = agent.call("resourceList", json!({"uri": server.uri("d/sub")})).await;
        assert!(!format!("{listed:?}").contains("secret"));
        assert!(agent.call("resourceResolve", json!({"uri": server.uri("d/sub/secret")})).await.is_err());
    }
    stop.store(true, Ordering::Relaxed);
    swapper.join().unwrap();
    assert!(reads > 0);
    server.sh("touch last");
    loop {
        let frame = watcher.frame().await.unwrap();
        assert!(!frame.contains("secret"), "{frame}");
        if frame.contains("/last") {
            break;
        }
    }
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::fs::MetadataExt;

        let outside = format!(" ino:{:x} ", std::fs::metadata(server.outside.join("sub")).unwrap().ino());
        assert!(!server.process.kernel_watches().concat().contains(&outside));
    }
}
