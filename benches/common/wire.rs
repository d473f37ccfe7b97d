//! A WebSocket client that does so little that the server is what is measured.

use bytes::{Buf, BytesMut};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{Value, json, soon};

/// Each value holds this byte once, and nothing else on the wire does.
pub const MARK: u8 = b'#';

pub struct Wire {
    pub stream: TcpStream,
    buffer: BytesMut,
    pub received_bytes: usize,
}

/// A text frame, masked with zeros.
pub fn frame(payload: &str) -> Vec<u8> {
    let length = match payload.len() {
        short @ ..126 => vec![0x80 | short as u8],
        long => [&[0xfe][..], &u16::try_from(long).unwrap().to_be_bytes()].concat(),
    };
    [&[0x81][..], &length, &[0; 4], payload.as_bytes()].concat()
}

pub fn request(method: &str, params: Value) -> Vec<u8> {
    frame(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string())
}

/// A JSON string of exactly this many bytes.
pub fn value(bytes: usize) -> String {
    format!("\"{}{}\"", MARK as char, "x".repeat(bytes - 3))
}

impl Wire {
    /// `address` may end in a query, as `/?tkn=T`.
    pub async fn connect(address: &str) -> Self {
        let (address, query) = address.split_once('/').unwrap_or((address, ""));
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut wire = Self { stream, buffer: BytesMut::new(), received_bytes: 0 };
        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
        wire.send(format!("GET /{query} HTTP/1.1\r\nHost: {address}\r\n{upgrade}\r\n\r\n").as_bytes()).await;
        loop {
            if let Some(end) = memchr::memmem::find(&wire.buffer, b"\r\n\r\n") {
                assert!(wire.buffer.split_to(end + 4).starts_with(b"HTTP/1.1 101"));
                return wire;
            }
            wire.fill().await;
        }
    }

    /// An AHP session.
    pub async fn agent(address: &str) -> Self {
        let mut wire = Self::connect(address).await;
        wire.call(
            "initialize",
            json!({"protocolVersions": ["1.0.0"], "clientId": uuid::Uuid::new_v4().to_string()}),
        )
        .await;
        wire
    }

    pub async fn subscribe(&mut self, name: &str) {
        self.call("resources/subscribe", json!({"name": name, "subscriptionId": "s"})).await;
    }

    /// Creates a watch, and subscribes to it with no delay.
    pub async fn watch(&mut self, descriptor: Value) {
        self.watch_with_delivery(descriptor, json!({"maxLatencyMs": 0})).await;
    }

    pub async fn watch_with_delivery(&mut self, descriptor: Value, delivery: Value) {
        let channel = self.call("createResourceWatch", descriptor).await["channel"].take();
        self.call("subscribe", json!({"channel": channel, "delivery": delivery})).await;
    }

    pub async fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    async fn fill(&mut self) {
        // A busy connection gets a large buffer, and ten thousand quiet ones do not.
        self.buffer.reserve(self.received_bytes.clamp(1024, 64 * 1024));
        let count = self.stream.read_buf(&mut self.buffer).await.unwrap();
        assert!(count > 0, "the server closed the connection");
        self.received_bytes += count;
    }

    /// Hands the next frame's opcode and payload to `look`. Pings are answered on the way.
    pub async fn next<T>(&mut self, look: impl FnOnce(u8, &[u8]) -> T) -> T {
        loop {
            let (start, length) = match self.buffer[..] {
                [_, 126, high, low, ..] => (4, usize::from(u16::from_be_bytes([high, low]))),
                [_, 127, ..] if self.buffer.len() >= 10 => (10, (&self.buffer[2..]).get_u64() as usize),
                [_, short @ ..=125, ..] => (2, usize::from(short)),
                _ => (usize::MAX, 0),
            };
            if self.buffer.len() < start + length {
                self.fill().await;
            } else if self.buffer[0] == 0x89 {
                self.buffer.advance(start + length);
                self.send(&[0x8a, 0x80, 0, 0, 0, 0]).await;
            } else {
                let seen = look(self.buffer[0] & 0xf, &self.buffer[start..start + length]);
                self.buffer.advance(start + length);
                return seen;
            }
        }
    }

    /// How many values the next frame brings.
    pub async fn marks(&mut self) -> usize {
        self.next(|_, payload| memchr::memchr_iter(MARK, payload).count()).await
    }

    pub async fn until(&mut self, text: &str) {
        while !self.next(|_, payload| memchr::memmem::find(payload, text.as_bytes()).is_some()).await {}
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(&request(method, params)).await;
        loop {
            let mut message: Value =
                soon(method, self.next(|_, payload| serde_json::from_slice(payload).unwrap())).await;
            if message["id"] == 1 {
                return message.get_mut("result").map(Value::take).unwrap_or_else(|| panic!("{message}"));
            }
        }
    }
}
