//! Connecting the official `ahp` client.

use ahp::{Client, ClientConfig};
use serde_json::from_value;

use super::{Endpoint, Value, json};

pub async fn connect(endpoint: &Endpoint) -> Client {
    let transport =
        ahp_ws::WebSocketTransport::connect(&format!("ws://{}/", endpoint.address)).await.unwrap();
    Client::connect(transport, ClientConfig::default()).await.unwrap()
}

pub fn params<T: serde::de::DeserializeOwned>(mut fields: Value) -> T {
    fields["channel"] = json!("ahp-root://");
    from_value(fields).unwrap()
}
