//! The client commands' WebSocket: JSON-RPC, and dialling again when it breaks.

use std::{
    io::ErrorKind,
    net::{TcpStream, ToSocketAddrs},
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tungstenite::{HandshakeError, Message, WebSocket, client::IntoClientRequest, stream::MaybeTlsStream};

use crate::{
    Outcome,
    args::Remote,
    http::{Address, refusal},
    output,
};

pub const ROOT_CHANNEL: &str = "ahp-root://";
/// After this much silence the server is pinged, and after as much again it is given up.
const SILENCE: Duration = Duration::from_secs(20);
const REDIAL_DELAY: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Dialling again may help.
    #[error("{0}")]
    Broken(String),
    #[error("{0}")]
    Denied(String),
    #[error("{} ({})", .0.message, .0.code)]
    Refused(RpcError),
    #[error("the server sent something unexpected: {0}")]
    Unexpected(#[from] serde_json::Error),
}

#[derive(Debug, Deserialize)]
pub struct RpcError {
    pub code: i32,
    message: String,
}

#[derive(Deserialize)]
pub struct Incoming {
    pub id: Option<u64>,
    #[serde(default)]
    pub method: String,
    params: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
    error: Option<RpcError>,
}

impl Incoming {
    /// A notification's params, or a reply's result.
    pub fn content<T: DeserializeOwned>(self) -> Result<T, Failure> {
        match self.error {
            Some(error) => Err(Failure::Refused(error)),
            None => Ok(serde_json::from_str(
                self.params.or(self.result).as_deref().map_or("null", RawValue::get),
            )?),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Initialized {
    pub default_directory: Option<String>,
}

pub struct Socket {
    stream: WebSocket<MaybeTlsStream<TcpStream>>,
    last_id: u64,
}

fn broken(cause: impl ToString) -> Failure {
    Failure::Broken(cause.to_string())
}

impl Socket {
    fn dial(address: &Address) -> Result<Self, Failure> {
        let unreachable = |cause: &dyn std::fmt::Display| Failure::Broken(address.unreachable(cause));
        let url = format!("{}/", address.base.replacen("http", "ws", 1));
        let mut request = url.into_client_request().map_err(|cause| unreachable(&cause))?;
        if let Some(authorization) = &address.authorization {
            let value = authorization
                .parse()
                .map_err(|_| Failure::Denied("--token is not one line of text".into()))?;
            request.headers_mut().insert("authorization", value);
        }
        let port =
            request.uri().port_u16().unwrap_or(if address.base.starts_with("https") { 443 } else { 80 });
        let host = request.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        let connected = (host, port).to_socket_addrs().and_then(|found| TcpStream::connect(found.as_slice()));
        let tcp = connected
            .and_then(|tcp| {
                tcp.set_read_timeout(Some(SILENCE)).and_then(|()| tcp.set_nodelay(true)).map(|()| tcp)
            })
            .map_err(|cause| unreachable(&cause))?;
        match tungstenite::client_tls(request, tcp) {
            Ok((stream, _)) => Ok(Self { stream, last_id: 0 }),
            Err(HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                let cause =
                    refusal(response.status().as_u16(), response.body().as_deref().unwrap_or_default());
                Err(if response.status().is_client_error() {
                    Failure::Denied(cause)
                } else {
                    Failure::Broken(cause)
                })
            }
            Err(cause) => Err(unreachable(&cause)),
        }
    }

    pub fn send(&mut self, method: &str, params: &impl Serialize) -> Result<u64, Failure> {
        #[derive(Serialize)]
        struct Request<'a, P> {
            jsonrpc: &'a str,
            id: u64,
            method: &'a str,
            params: P,
        }
        self.last_id += 1;
        let text = serde_json::to_string(&Request { jsonrpc: "2.0", id: self.last_id, method, params })?;
        self.stream.send(Message::text(text)).map(|()| self.last_id).map_err(broken)
    }

    pub fn receive(&mut self) -> Result<Incoming, Failure> {
        let mut has_pinged = false;
        loop {
            match self.stream.read() {
                Ok(Message::Text(text)) => return Ok(serde_json::from_str(&text)?),
                Ok(Message::Close(_)) => return Err(broken("the server closed the connection")),
                Ok(_) => has_pinged = false,
                // A read with a timeout fails when the process is stopped and continued.
                Err(tungstenite::Error::Io(error)) if error.kind() == ErrorKind::Interrupted => {}
                Err(tungstenite::Error::Io(error))
                    if error.kind() == ErrorKind::WouldBlock && !has_pinged =>
                {
                    self.stream.send(Message::Ping(Default::default())).map_err(broken)?;
                    has_pinged = true;
                }
                Err(cause) => return Err(broken(cause)),
            }
        }
    }

    /// For requests whose reply comes before any notification that matters.
    pub fn call<T: DeserializeOwned>(&mut self, method: &str, params: &impl Serialize) -> Result<T, Failure> {
        let id = self.send(method, params)?;
        loop {
            let message = self.receive()?;
            if message.id == Some(id) {
                return message.content();
            }
        }
    }

    pub fn initialize(&mut self, client_id: &str) -> Result<Initialized, Failure> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Params<'a> {
            channel: &'a str,
            protocol_versions: [&'a str; 1],
            client_id: &'a str,
        }
        self.call("initialize", &Params { channel: ROOT_CHANNEL, protocol_versions: ["1.0.0"], client_id })
    }
}

/// Runs `session` on one connection after another. It sets its flag once it is under way, and until
/// it first has, any failure is final.
pub fn stay_connected(
    remote: &Remote,
    mut session: impl FnMut(&mut Socket, &mut bool) -> Result<std::convert::Infallible, Failure>,
) -> Outcome {
    let mut ever_started = false;
    output::exit_with_reader();
    loop {
        // A project's next server has another address.
        let (address, mut started) = (Address::new(remote)?, false);
        let Err(failure) = Socket::dial(&address).and_then(|mut socket| session(&mut socket, &mut started));
        ever_started |= started;
        if !ever_started || matches!(failure, Failure::Denied(_) | Failure::Unexpected(_)) {
            return Err(failure.into());
        }
        if started {
            output::note(&format!("connection lost: {failure}; reconnecting"));
        }
        std::thread::sleep(REDIAL_DELAY);
    }
}
