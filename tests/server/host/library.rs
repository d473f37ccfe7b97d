//! What an embedder does in process, with no socket.

use std::{error::Error as _, time::Duration};

use tidings::{ActionError, ChangeKind, ChangesRequest, ErrorKind, Resource, WatchRequest};

use crate::support::*;

#[tokio::test]
async fn a_watch_reports_files_and_folders_and_ends_with_the_host() {
    let root = tempfile::TempDir::new().unwrap();
    sh(root.path(), "mkdir old skipped");
    let (host, endpoint) = listen(app().root(root.path())).await;
    let mut watch = host.watch(WatchRequest::path(&root).recursive().exclude("skipped")).await.unwrap();
    for (script, name, kind, is_folder) in [
        ("touch skipped/f; ln -s nowhere f", "f", ChangeKind::Added, false),
        ("rmdir old", "old", ChangeKind::Deleted, true),
    ] {
        sh(root.path(), script);
        let [change] = &soon("a batch", watch.next()).await.unwrap().unwrap()[..] else { panic!("{script}") };
        assert_eq!(
            (&change.uri, change.kind, change.is_folder()),
            (&uri(&root.path().join(name)), kind, Some(is_folder))
        );
    }
    drop(host.watch(WatchRequest::path(root.path().join("skipped"))).await.unwrap());
    endpoint.metric_reaches("watched_directories", 1).await;
    host.clone().shutdown().await;
    assert!(soon("the end", watch.next()).await.is_none());
    assert_eq!(host.changes(ChangesRequest::now()).await.unwrap_err().kind(), ErrorKind::Stopped);
}

#[tokio::test]
async fn changes_come_since_a_cursor_and_a_clone_keeps_the_server_up() {
    let root = tempfile::TempDir::new().unwrap();
    let (first, endpoint) = listen(app().root(root.path())).await;
    let host = first.clone();
    drop(first);
    let cursor = host.changes(ChangesRequest::now()).await.unwrap().cursor;
    sh(root.path(), "mkdir a b");
    assert_eq!(endpoint.put("r", "1").await.status, 201);
    let page = host.changes(ChangesRequest::since(&cursor).wait(Duration::from_secs(1))).await.unwrap();
    assert_eq!(
        (page.changes.len(), page.changes[0].is_folder(), page.resources),
        (2, Some(true), vec!["r".into()])
    );
    assert!(host.changes(ChangesRequest::since(cursor).limit(1)).await.unwrap().more);
}

#[tokio::test]
async fn a_plain_value_is_read_and_followed_without_a_reader() {
    let (host, endpoint) = listen(app()).await;
    let count = host.resource(Resource::value("count", &1).unwrap()).await.unwrap();
    let mut agent = endpoint.follower("count").await;
    assert_eq!(agent.read("count").await, Ok(json!(1)));
    count.publish(&2).unwrap();
    assert_eq!((agent.update().await, endpoint.get("/resources/count").await.json()), (json!(2), json!(2)));
    endpoint.put("count", "3").await.is_refusal(409, "belongs");
}

#[tokio::test]
async fn errors_have_getters_and_a_source() {
    let error = ActionError::new("No").code(7).data([1]);
    assert_eq!((error.error_code(), error.message(), error.details()), (7, "No", Some(&json!([1]))));
    assert!(Resource::value("r", &"x".repeat(8 * MIB)).unwrap_err().is_too_large());
    let unwritable = Resource::value("r", &std::collections::BTreeMap::from([([1], 2)])).unwrap_err();
    assert!(!unwritable.is_too_large() && unwritable.source().is_some());

    let root = tempfile::TempDir::new().unwrap();
    let (host, _) = listen(app().root(root.path())).await;
    let taken = app().listen(host.local_addr()).await.unwrap_err();
    let cause = taken.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
    assert_eq!((taken.kind(), cause.kind()), (ErrorKind::Listen, std::io::ErrorKind::AddrInUse));
    for (path, kind) in
        [(root.path().join("missing"), ErrorKind::NotFound), (root.path().join(".."), ErrorKind::Denied)]
    {
        let refusal = host.watch(WatchRequest::path(path)).await.unwrap_err();
        assert!(refusal.kind() == kind && refusal.message().starts_with("cannot watch file:"), "{refusal}");
    }
}

#[tokio::test]
async fn a_cleanup_that_blocks_holds_up_no_other_subscriber() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = std::sync::Arc::new(std::sync::Mutex::new(released));
    let entered = Counter::default();
    let in_cleanup = entered.clone();
    let resource = constant("r", json!(0)).subscribe(move |_| {
        let released = released.clone();
        let in_cleanup = in_cleanup.clone();
        Ok(move || {
            in_cleanup.add();
            let _ = released.lock().unwrap().recv();
        })
    });
    let mut served = app().workers(1);
    let handle = served.resource(resource).unwrap();
    let (_host, endpoint) = listen(served).await;
    let mut staying = endpoint.follower("r").await;
    drop(endpoint.follower("r").await);
    entered.reaches(1).await;
    for number in 1..=3 {
        handle.publish(&number).unwrap();
        assert_eq!(staying.update().await, number);
    }
    drop(release);
}
