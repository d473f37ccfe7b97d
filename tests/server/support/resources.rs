//! Following resources over a WebSocket.

use super::{Endpoint, SocketSession, Value, json};

pub async fn follow(endpoint: &Endpoint, name: &str) -> SocketSession {
    let mut agent = endpoint.agent().await;
    agent.ok("resources/subscribe", json!({"name": name, "subscriptionId": "s", "follow": true})).await;
    agent
}

pub async fn next_value(agent: &mut SocketSession) -> Value {
    loop {
        let mut message = agent.next().await;
        match message["params"].get_mut("value") {
            Some(value) => return value.take(),
            None => assert_eq!(message["params"].get("ended"), None),
        }
    }
}

pub async fn following(endpoint: &Endpoint, pattern: &str) -> SocketSession {
    let mut agent = endpoint.agent().await;
    agent.ok("resources/subscribe", json!({"pattern": pattern, "subscriptionId": "s"})).await;
    agent
}
