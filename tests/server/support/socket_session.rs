use std::collections::VecDeque;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Error, Message, client::IntoClientRequest, protocol::WebSocketConfig},
};

use super::{Endpoint, soon};

/// A JSON-RPC peer on a real WebSocket.
pub struct SocketSession {
    pub socket: WebSocketStream<TcpStream>,
    /// What came while a reply was awaited.
    pub unread: VecDeque<Value>,
    last_id: u64,
}

impl Endpoint {
    /// The error is the HTTP status of a refusal.
    pub async fn dial(&self, query: &str, headers: &[(&'static str, &str)]) -> Result<SocketSession, u16> {
        let mut request = format!("ws://{}/{query}", self.address).into_client_request().unwrap();
        headers
            .iter()
            .for_each(|(name, value)| drop(request.headers_mut().insert(*name, value.parse().unwrap())));
        request.headers_mut().extend(
            self.authorization.iter().map(|value| (reqwest::header::AUTHORIZATION, value.parse().unwrap())),
        );
        let stream = TcpStream::connect(&self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let config = WebSocketConfig::default().read_buffer_size(16 * 1024);
        match tokio_tungstenite::client_async_with_config(request, stream, Some(config)).await {
            Ok((socket, _)) => Ok(SocketSession::on(socket)),
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            Err(other) => panic!("{other}"),
        }
    }

    pub async fn unopened(&self) -> SocketSession {
        self.dial("", &[]).await.unwrap()
    }

    pub async fn agent(&self) -> SocketSession {
        self.agent_named(&uuid::Uuid::new_v4().to_string()).await
    }

    pub async fn agent_named(&self, client_id: &str) -> SocketSession {
        let mut agent = self.unopened().await;
        agent.initialize(client_id).await;
        agent
    }

    /// A Tesseron gateway, and the hello that it has yet to answer.
    pub async fn greeted(&self, query: &str) -> (SocketSession, Value) {
        let mut gateway = self.dial(query, &[("sec-websocket-protocol", "tesseron-gateway")]).await.unwrap();
        let hello = gateway.next().await;
        (gateway, hello)
    }

    pub async fn gateway(&self) -> SocketSession {
        let (mut gateway, hello) = self.greeted("").await;
        gateway.welcome(&hello, "token").await;
        gateway
    }

    pub async fn follower(&self, name: &str) -> SocketSession {
        let mut agent = self.agent().await;
        agent.subscribe(name, "s").await;
        agent
    }
}

impl SocketSession {
    pub fn on(socket: WebSocketStream<TcpStream>) -> Self {
        Self { socket, unread: VecDeque::new(), last_id: 0 }
    }
    pub async fn send_frame(&mut self, frame: impl Into<Message>) {
        self.socket.send(frame.into()).await.unwrap();
    }

    pub async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        self.send_frame(message.to_string()).await;
    }

    pub async fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({"method": method, "params": params})).await;
    }

    /// Sends a request without waiting for its reply.
    pub async fn ask(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params})).await;
        self.last_id
    }

    /// The next text frame, or the close code. 1006 is an end without a close frame.
    pub async fn frame(&mut self) -> Result<String, u16> {
        loop {
            match soon("a frame", self.socket.next()).await {
                Some(Ok(Message::Text(text))) => return Ok(text.as_str().into()),
                Some(Ok(Message::Close(close))) => return Err(close.map_or(1005, |close| close.code.into())),
                Some(Ok(_)) => {}
                _ => return Err(1006),
            }
        }
    }

    async fn receive(&mut self) -> Value {
        serde_json::from_str(&self.frame().await.expect("an open socket")).unwrap()
    }

    pub async fn next(&mut self) -> Value {
        match self.unread.pop_front() {
            Some(message) => message,
            None => self.receive().await,
        }
    }

    pub async fn reply(&mut self, id: u64) -> Result<Value, Value> {
        let is_reply = |message: &Value| message["id"] == id && message.get("method").is_none();
        let mut found = self.unread.iter().position(is_reply).and_then(|index| self.unread.remove(index));
        while found.is_none() {
            match self.receive().await {
                reply if is_reply(&reply) => found = Some(reply),
                other => self.unread.push_back(other),
            }
        }
        match found.unwrap().as_object_mut().map(|reply| (reply.remove("result"), reply.remove("error"))) {
            Some((Some(result), None)) => Ok(result),
            Some((None, Some(error))) => Err(error),
            both => panic!("a reply has a result or an error: {both:?}"),
        }
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        let id = self.ask(method, params).await;
        self.reply(id).await
    }

    pub async fn ok(&mut self, method: &str, params: Value) -> Value {
        self.call(method, params).await.unwrap_or_else(|error| panic!("{method}: {error}"))
    }

    /// The params of the next message, which must be this notification.
    pub async fn notification(&mut self, method: &str) -> Value {
        let mut message = self.next().await;
        assert_eq!(message["method"], method, "{message}");
        message["params"].take()
    }

    /// Nothing came before the answer to a ping.
    pub async fn assert_quiet(&mut self) {
        self.ok("ping", json!({})).await;
        assert_eq!(Vec::from(self.unread.clone()), Vec::<Value>::new());
    }

    pub async fn close_code(&mut self) -> u16 {
        loop {
            if let Err(code) = self.frame().await {
                return code;
            }
        }
    }

    pub async fn initialize(&mut self, client_id: &str) -> Value {
        self.ok(
            "initialize",
            json!({"channel": "ahp-root://", "protocolVersions": ["1.0.0"], "clientId": client_id}),
        )
        .await
    }

    pub async fn welcome(&mut self, hello: &Value, token: &str) {
        let capabilities = json!({"streaming": true, "elicitation": true});
        let welcome = json!({"sessionId": "s1", "protocolVersion": "1.2.0", "capabilities": capabilities, "resumeToken": token});
        self.send(json!({"id": hello["id"], "result": welcome})).await;
        self.ok("ping", json!({})).await;
    }

    pub async fn subscribe(&mut self, name: &str, id: &str) {
        assert_eq!(
            self.ok("resources/subscribe", json!({"name": name, "subscriptionId": id})).await,
            Value::Null
        );
    }

    pub async fn read(&mut self, name: &str) -> Result<Value, Value> {
        self.call("resources/read", json!({"name": name})).await.map(|mut result| result["value"].take())
    }

    pub async fn update(&mut self) -> Value {
        self.notification("resources/updated").await["value"].take()
    }

    pub async fn create_watch(&mut self, descriptor: Value) -> Value {
        self.ok("createResourceWatch", descriptor).await["channel"].take()
    }
}
