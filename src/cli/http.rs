//! The client commands' HTTP requests.

use std::{sync::Arc, time::Duration};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::{
    Agent,
    http::{Method, Request},
    tls::{RootCerts, TlsConfig},
};
use url::Url;

use crate::{Outcome, args::Remote};

pub const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Longer than a reader or a waiting call may take.
const TIMEOUT: Duration = Duration::from_secs(90);

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Where the server is, and how to get in.
pub struct Address {
    /// `http` or `https`, with no query and no trailing slash, so it can be shown.
    pub base: String,
    pub authorization: Option<String>,
}

impl Address {
    pub fn new(remote: &Remote) -> Outcome<Self> {
        if remote.project {
            return crate::project::Project::current()?.address();
        }
        let unusable = || "--url is not a server's URL; write it as http://HOST:PORT";
        let mut url = Url::parse(&remote.url).map_err(|_| unusable())?;
        let scheme = match url.scheme() {
            "http" | "ws" => "http",
            "https" | "wss" => "https",
            _ => return Err(unusable().into()),
        };
        url.set_scheme(scheme).map_err(|()| unusable())?;
        let in_url = url.query_pairs().find(|(key, _)| key == "tkn").map(|(_, token)| token.into_owned());
        let authorization = remote.token.clone().or(in_url).map(|token| format!("Bearer {}", token.trim()));
        let base = format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        Ok(Self { base, authorization })
    }

    pub fn unreachable(&self, cause: impl std::fmt::Display) -> String {
        format!(
            "cannot reach {}: {cause}; start `tidings serve`, set --url, or use -p for this project's own server",
            self.base
        )
    }
}

/// The server's own words for a refusal.
pub fn refusal(status: u16, body: &[u8]) -> String {
    #[derive(Deserialize)]
    struct Refusal {
        error: String,
    }
    let cause =
        serde_json::from_slice(body).map_or_else(|_| "the server refused".into(), |Refusal { error }| error);
    match status {
        401 if !cause.starts_with("the token is refused") => {
            "the token is missing or wrong; set --token or TIDINGS_TOKEN (HTTP 401)".into()
        }
        _ => format!("{cause} (HTTP {status})"),
    }
}

pub struct Server {
    address: Address,
    agent: Agent,
}

impl Server {
    pub fn new(remote: &Remote) -> Outcome<Self> {
        Address::new(remote).map(Self::at)
    }

    pub fn at(address: Address) -> Self {
        #[allow(
            deprecated,
            reason = "async-nats brings ring, and tungstenite cannot choose between two providers"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config =
            Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(TIMEOUT));
        Self { address, agent: config.tls_config(tls.build()).build().into() }
    }

    pub fn get(&self, route: &str) -> Outcome<String> {
        self.send(Method::GET, route, "")
    }

    pub fn send(&self, method: Method, route: &str, body: &str) -> Outcome<String> {
        let mut request = Request::builder().method(method).uri(format!("{}{route}", self.address.base));
        if let Some(authorization) = &self.address.authorization {
            request = request.header("authorization", authorization);
        }
        let mut response =
            self.agent.run(request.body(body)?).map_err(|cause| self.address.unreachable(cause))?;
        let answer = response.body_mut().with_config().read_to_string()?;
        match response.status() {
            status if status.is_success() => Ok(answer),
            status => Err(refusal(status.as_u16(), answer.as_bytes()).into()),
        }
    }
}
