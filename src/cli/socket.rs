//! The client commands' WebSocket: JSON-RPC, and dialling again when it breaks.

use std::{convert::Infallible, io::ErrorKind, net::TcpStream, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tidings::{
    ActionError,
    wire::{
        ahp::{Initialize, Initialized, ROOT_CHANNEL},
        jsonrpc::{self, Params},
    },
};
use tungstenite::{
    HandshakeError, Message, Utf8Bytes, WebSocket, client::IntoClientRequest, stream::MaybeTlsStream,
};

use crate::{
    Outcome,
    address::Address,
    args::Remote,
    http::{address_of, refusal},
    output,
    proxy::Proxy,
};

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
    #[error("{} ({})", .0.message(), .0.error_code())]
    Refused(ActionError),
    #[error("the server sent something unexpected: {0}")]
    Unexpected(String),
}

impl From<serde_json::Error> for Failure {
    fn from(cause: serde_json::Error) -> Self {
        Self::Unexpected(cause.to_string())
    }
}

fn unexpected(cause: ActionError) -> Failure {
    Failure::Unexpected(cause.message().into())
}

pub fn parse<'a, T: serde::Deserialize<'a>>(params: Params<'a>) -> Result<T, Failure> {
    params.parse().map_err(unexpected)
}

pub struct Socket {
    stream: WebSocket<MaybeTlsStream<TcpStream>>,
    last_id: u64,
}

fn broken(cause: impl ToString) -> Failure {
    Failure::Broken(cause.to_string())
}

fn connect(host: &str, port: u16) -> std::io::Result<TcpStream> {
    let tcp = TcpStream::connect((host.trim_matches(['[', ']']), port))?;
    tcp.set_read_timeout(Some(SILENCE))?;
    tcp.set_nodelay(true)?;
    Ok(tcp)
}

fn connect_through(proxy: &Proxy, host: &str, port: u16) -> std::io::Result<TcpStream> {
    let mut tcp = connect(&proxy.host, proxy.port)?;
    proxy.open_tunnel(&mut tcp, host, port)?;
    Ok(tcp)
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
        let host = request.uri().host().unwrap_or_default();
        let tcp = match &address.proxy {
            Some(proxy) => connect_through(proxy, host, port),
            None => connect(host, port),
        };
        let tcp = tcp.map_err(|cause| unreachable(&cause))?;
        match tungstenite::client_tls(request, tcp) {
            Ok((stream, _)) => Ok(Self { stream, last_id: 0 }),
            Err(HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                let status = response.status().as_u16();
                let cause = refusal(status, response.body().as_deref().unwrap_or_default());
                match status {
                    // A proxy answers 404 while it has no route to the server.
                    404 | 408 | 429 => Err(Failure::Broken(cause)),
                    400..500 => Err(Failure::Denied(cause)),
                    _ => Err(Failure::Broken(cause)),
                }
            }
            Err(cause) => Err(unreachable(&cause)),
        }
    }

    fn receive(&mut self) -> Result<Utf8Bytes, Failure> {
        let mut has_pinged = false;
        loop {
            match self.stream.read() {
                Ok(Message::Text(text)) => return Ok(text),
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
        self.last_id += 1;
        self.stream.send(Message::text(jsonrpc::request(self.last_id, method, params))).map_err(broken)?;
        loop {
            let text = self.receive()?;
            let message = jsonrpc::parse(text.as_bytes()).map_err(|malformed| unexpected(malformed.error))?;
            if let jsonrpc::Message::Answer(answer) = message
                && answer.id == Some(self.last_id)
            {
                return parse(answer.outcome.map_err(Failure::Refused)?);
            }
        }
    }

    /// Gives each notification's method and params to `handle`, until something fails.
    pub fn listen(
        &mut self,
        mut handle: impl FnMut(&str, Params<'_>) -> Result<(), Failure>,
    ) -> Result<Infallible, Failure> {
        loop {
            let text = self.receive()?;
            let message = jsonrpc::parse(text.as_bytes()).map_err(|malformed| unexpected(malformed.error))?;
            if let jsonrpc::Message::Call { method, params, .. } = message {
                handle(&method, params)?;
            }
        }
    }

    pub fn initialize(&mut self, client_id: &str) -> Result<Initialized, Failure> {
        let params = Initialize {
            channel: ROOT_CHANNEL,
            protocol_versions: vec!["1.0.0"],
            client_id: client_id.into(),
            initial_subscriptions: None,
            capabilities: None,
        };
        self.call("initialize", &params)
    }
}

/// Runs `session` on one connection after another. It sets its flag once it is under way, and until
/// it first has, any failure is final.
pub fn stay_connected(
    remote: &Remote,
    mut session: impl FnMut(&mut Socket, &mut bool) -> Result<Infallible, Failure>,
) -> Outcome {
    let mut ever_started = false;
    output::exit_with_reader();
    loop {
        // A project's next server has another address.
        let address = address_of(remote)?;
        let mut started = false;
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
