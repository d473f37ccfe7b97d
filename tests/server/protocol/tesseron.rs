//! Tesseron's opening, resuming, and the manifest.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::*;

#[tokio::test]
async fn the_hello_names_the_app_and_requests_before_the_welcome_are_answered() {
    let server = Server::start(&["--app-id", "shop_1", "--app-name", "Shop"]).await;
    let mut gateway =
        server.dial("", &[("sec-websocket-protocol", "other, tesseron-gateway")]).await.unwrap();
    let hello = json!({
        "protocolVersion": "1.2.0",
        "app": {"id": "shop_1", "name": "Shop", "origin": server.url("")},
        "actions": [],
        "resources": [],
        "capabilities": {"streaming": true, "subscriptions": true, "sampling": false, "elicitation": true},
    });
    assert_eq!(gateway.notification("tesseron/hello").await, hello);
    assert_refused(gateway.read("x").await, -32003, "x");
    assert_refused(gateway.call("createResourceWatch", json!({})).await, -32601, "createResourceWatch");
}

#[tokio::test]
async fn an_error_or_another_major_version_closes_the_socket() {
    let server = Server::start(&[]).await;
    for mut answer in
        [json!({"error": {"code": -32011, "message": "no"}}), json!({"result": {"protocolVersion": "2.0.0"}})]
    {
        let (mut gateway, hello) = server.greeted("").await;
        answer["id"] = hello["id"].clone();
        gateway.send(answer).await;
        assert_eq!(gateway.frame().await, Err(1002));
    }
}

#[tokio::test]
async fn a_keyed_gateway_resumes_with_the_latest_token() {
    let server = Server::start(&[]).await;
    let mut expected = (json!("tesseron/hello"), Value::Null);
    for token in ["one", "two", "three"] {
        let (mut gateway, opening) = server.greeted("?agent=key").await;
        assert_eq!((opening["method"].clone(), opening["params"]["resumeToken"].clone()), expected);
        gateway.welcome(&opening, token).await;
        expected = (json!("tesseron/resume"), json!(token));
    }
    let (mut holder, resume) = server.greeted("?agent=key").await;
    assert_eq!(
        (&resume["params"]["sessionId"], &resume["params"]["app"]["id"]),
        (&json!("s1"), &json!("tidings"))
    );
    for query in ["?agent=key", "?agent=other", ""] {
        assert_eq!(server.greeted(query).await.1["method"], "tesseron/hello");
    }
    holder.send(json!({"id": resume["id"], "error": {"code": -32011, "message": "expired"}})).await;
    assert_eq!(holder.notification("tesseron/hello").await.get("resumeToken"), None);
}

#[tokio::test]
async fn the_manifest_is_private_leads_to_the_server_and_goes_with_it() {
    let mut server = Server::start_with(&["--announce", "--token", "a b&c"], |scratch| {
        let mut command = process::command(process::BINARY);
        command.env("HOME", scratch.join("out"));
        command
    })
    .await;
    let folder = server.outside.join(".tesseron/instances");
    let file = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    assert_eq!(
        [&folder, &file].map(|path| fs::metadata(path).unwrap().permissions().mode() & 0o777),
        [0o700, 0o600]
    );
    let manifest: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    assert_eq!(manifest["instanceId"], file.file_stem().unwrap().to_str().unwrap());
    assert_eq!((&manifest["version"], &manifest["pid"]), (&json!(2), &json!(server.process.child.id())));
    assert_eq!((&manifest["appName"], &manifest["transport"]["kind"]), (&json!("Tidings"), &json!("ws")));
    let query = manifest["transport"]["url"]
        .as_str()
        .unwrap()
        .strip_prefix(&format!("ws://{}/", server.address))
        .unwrap();
    assert!(query.starts_with("?agent="));
    assert_eq!(server.greeted(query).await.1["method"], "tesseron/hello");
    server.process.signal(rustix::process::Signal::TERM);
    assert!(server.process.exit().await.success() && fs::read_dir(folder).unwrap().count() == 0);
}

#[tokio::test]
async fn what_is_registered_between_hello_and_welcome_is_announced_after_the_welcome() {
    let server = Server::start(&[]).await;
    let (mut gateway, hello) = server.greeted("").await;
    server.put("r", "0").await;
    gateway.assert_quiet().await;
    let welcome = json!({"protocolVersion": "1.2.0", "claimCode": "AB3X-7K"});
    gateway.send(json!({"id": hello["id"], "result": welcome})).await;
    assert_eq!(gateway.notification("resources/list_changed").await["resources"][0]["name"], "r");
    server.process.logs("AB3X-7K").await;
}

#[tokio::test]
async fn a_second_gateway_on_a_live_key_does_not_take_the_firsts_place() {
    let server = Server::start(&[]).await;
    let (mut first, hello) = server.greeted("?agent=k").await;
    first.welcome(&hello, "first").await;
    let (mut second, hello) = server.greeted("?agent=k").await;
    second.welcome(&hello, "second").await;
    drop(first);
    server.metric_reaches("sessions", 1).await;
    assert_eq!(server.greeted("?agent=k").await.1["params"]["resumeToken"], "first");
}
