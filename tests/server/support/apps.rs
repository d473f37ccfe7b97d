//! An app that dials in, played by the test.

use super::{Endpoint, SocketSession, Value, json};

pub fn hello(id: &str) -> Value {
    json!({
        "protocolVersion": "1.2.0",
        "app": {"id": id, "name": "An app"},
        "resources": [{"name": "r", "description": "", "subscribable": true}],
        "actions": [{"name": "act", "inputSchema": {"type": "object"}}],
    })
}

pub async fn greet(endpoint: &Endpoint, hello: Value) -> (SocketSession, Result<Value, Value>) {
    let mut app = endpoint.dial("apps", &[]).await.unwrap();
    let welcome = app.call("tesseron/hello", hello).await;
    (app, welcome)
}

pub async fn attached(endpoint: &Endpoint, id: &str) -> SocketSession {
    let (app, welcome) = greet(endpoint, hello(id)).await;
    assert!(welcome.unwrap().get("claimCode").is_none());
    app
}

/// Answers the app's next request, which must be this one, and returns its params.
pub async fn answer(app: &mut SocketSession, method: &str, result: Value) -> Value {
    let mut request = app.next().await;
    assert_eq!(request["method"], method, "{request}");
    app.send(json!({"id": request["id"], "result": result})).await;
    request["params"].take()
}

pub fn invocation(name: &str, input: Value) -> Value {
    json!({"name": name, "invocationId": "same", "input": input})
}
