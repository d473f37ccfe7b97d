//! An MCP session over HTTP, spoken by hand.

use reqwest::Method;

use super::{Endpoint, Value, http::Answer, json};

pub struct McpSession {
    pub endpoint: Endpoint,
    id: String,
    accept: &'static str,
}

impl McpSession {
    pub async fn open(endpoint: &Endpoint, accept: &'static str) -> Self {
        let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
        let opening = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
        let response = endpoint
            .request(Method::POST, "/mcp")
            .header("accept", accept)
            .json(&opening)
            .send()
            .await
            .unwrap();
        let session = Self {
            endpoint: endpoint.clone(),
            id: response.headers()["mcp-session-id"].to_str().unwrap().into(),
            accept,
        };
        let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        assert_eq!(Answer::to(session.request(Method::POST).json(&initialized)).await.status, 202);
        session
    }

    pub fn request(&self, method: Method) -> reqwest::RequestBuilder {
        self.endpoint.request(method, "/mcp").header("accept", self.accept).header("mcp-session-id", &self.id)
    }

    /// The result, and the size of the message that it came in.
    pub async fn call_sized(&self, method: &str, params: Value) -> (Value, usize) {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let response = self.request(Method::POST).json(&request).send().await.unwrap();
        assert_eq!(response.status(), 200);
        let content_type = response.headers()["content-type"].to_str().unwrap().to_owned();
        assert!(self.accept == "*/*" || self.accept.contains(&content_type), "{content_type}");
        let text = response.text().await.unwrap();
        let message =
            text.lines().filter_map(|line| line.strip_prefix("data: ")).next_back().unwrap_or(&text);
        (serde_json::from_str::<Value>(message).unwrap()["result"].take(), message.len())
    }

    pub async fn call(&self, method: &str, params: Value) -> Value {
        self.call_sized(method, params).await.0
    }

    pub async fn tool(&self, name: &str, arguments: Value) -> Value {
        self.call("tools/call", json!({"name": name, "arguments": arguments})).await["structuredContent"]
            .take()
    }
}
