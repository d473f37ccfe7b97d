//! The forward proxy that `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` choose for a server.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper_util::client::proxy::matcher::Matcher;
use url::{Host, Url};

use crate::Outcome;

const MAX_ANSWER_BYTES: usize = 16 * 1024;

pub struct Proxy {
    pub host: String,
    pub port: u16,
    /// The same proxy, as the HTTP library takes it.
    pub for_http: ureq::Proxy,
    /// The user and the password, in base64.
    credentials: Option<String>,
}

/// A proxy would take a loopback address for its own, so such a server is always reached directly.
fn is_on_this_machine(server: &Url) -> bool {
    match server.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        None => false,
    }
}

impl Proxy {
    pub fn for_server(server: &Url) -> Outcome<Option<Self>> {
        if is_on_this_machine(server) {
            return Ok(None);
        }
        let origin = server.origin().ascii_serialization();
        let Some(chosen) = Matcher::from_env().intercept(&origin.parse()?) else { return Ok(None) };
        let uri = chosen.uri();
        let (Some("http"), Some(host)) = (uri.scheme_str(), uri.host()) else {
            return Err(format!("the proxy {uri} is not an http:// one; name the server in NO_PROXY").into());
        };
        let credentials = chosen.basic_auth().and_then(|header| header.to_str().ok()?.strip_prefix("Basic "));
        let port = uri.port_u16().unwrap_or(80);
        let mut for_http = ureq::Proxy::builder(ureq::ProxyProtocol::Http).host(host).port(port);
        if let Some(credentials) = credentials {
            let credentials = String::from_utf8(BASE64_STANDARD.decode(credentials)?)?;
            let (user, password) = credentials.split_once(':').unwrap_or((&credentials, ""));
            for_http = for_http.username(user).password(password);
        }
        let credentials = credentials.map(String::from);
        Ok(Some(Self { host: host.into(), port, for_http: for_http.build()?, credentials }))
    }

    /// Turns a connection to the proxy into one to the server. The WebSocket library cannot do that.
    pub fn open_tunnel(&self, stream: &mut TcpStream, host: &str, port: u16) -> io::Result<()> {
        let mut request = format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n");
        if let Some(credentials) = &self.credentials {
            request += &format!("Proxy-Authorization: Basic {credentials}\r\n");
        }
        stream.write_all(format!("{request}\r\n").as_bytes())?;
        let mut answer = Vec::new();
        while !answer.ends_with(b"\r\n\r\n") && answer.len() < MAX_ANSWER_BYTES {
            let mut byte = [0];
            stream.read_exact(&mut byte)?;
            answer.extend(byte);
        }
        let answer = String::from_utf8_lossy(&answer);
        match answer.split_whitespace().nth(1).and_then(|status| status.parse().ok()) {
            Some(200..300_u16) => Ok(()),
            Some(status) => Err(io::Error::other(format!("the proxy answered {status}"))),
            None => Err(io::Error::other("the proxy's answer is not HTTP")),
        }
    }
}
