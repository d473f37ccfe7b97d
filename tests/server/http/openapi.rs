//! The OpenAPI document, held against the routes and their answers.

use std::collections::BTreeSet;

use crate::support::{process::tidings, *};

#[tokio::test]
async fn it_has_each_route_of_the_api_and_no_other() {
    let document = Server::start(&[]).await.get("/openapi.json").await.json();
    let mut described = BTreeSet::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        described.extend(
            operations.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())),
        );
    }
    let routes =
        crate::support::routes::routes().into_iter().map(|route| route.replace(":.+", "").replace(":.*", ""));
    let is_internal = |route: &String| route.contains(" /ui") || route.contains(" /hooks");
    assert_eq!(described, routes.filter(|route| !is_internal(route)).collect());
}

#[tokio::test]
async fn real_answers_fit_their_schemas() {
    let server = Server::with_reader(&[], "echo 1 >a").await;
    let _agent = server.agent().await;
    let cursor = server.cursor().await;
    server.run("echo 2 >a");
    assert!(tidings(&["run", "t", "--url", &server.url(""), "--", "true"]).status().unwrap().success());
    let document = server.get("/openapi.json").await.json();
    for (method, path, answer) in [
        ("get", "/resources", server.get("/resources").await),
        ("get", "/resources/{name}", server.get("/resources/missing").await),
        ("get", "/changes", server.get(&format!("/changes?since={cursor}")).await),
        ("get", "/files/{path}", server.get(&server.file("")).await),
        ("post", "/news", server.ask_news(json!({"reader": "r"})).await),
        ("get", "/results/{name}", server.get("/results/t").await),
        ("get", "/status", server.get("/status").await),
        ("get", "/explain", server.get("/explain?path=b~").await),
    ] {
        let responses = &document["paths"][path][method]["responses"];
        let content = &responses[if answer.status == 200 { "200" } else { "default" }]["content"];
        let mut schema =
            content.get("application/json").unwrap_or(&content["application/x-ndjson"])["schema"].clone();
        schema["components"] = document["components"].clone();
        assert_eq!(
            jsonschema::validate(&schema, &answer.json()).map_err(|error| error.to_string()),
            Ok(()),
            "{path}"
        );
        assert!(!jsonschema::is_valid(&schema, &json!({})), "{path}");
    }
    let parameters = document["paths"]["/resources/{name}"]["put"]["parameters"].as_array().unwrap();
    let names = Value::from_iter(parameters.iter().map(|parameter| parameter["name"].clone()));
    assert_eq!(names, json!(["name", "description", "ttl", "ifRevision", "If-Match", "If-None-Match"]));
}
