//! The client commands' HTTP requests.

use std::{sync::Arc, time::Duration};

use crate::{Outcome, address::Address, args::Remote, project::Project};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::{
    Agent,
    http::{Method, Request},
    tls::{RootCerts, TlsConfig},
};

pub const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Longer than a reader or a waiting call may take.
const TIMEOUT: Duration = Duration::from_secs(90);

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// The server that the options name. A project's own is started if need be.
pub fn address_of(remote: &Remote) -> Outcome<Address> {
    if remote.project {
        Project::current()?.address()
    } else {
        Address::parse(&remote.url, remote.token.as_deref())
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

/// The server was not reached, or cannot answer just now, so the same call may succeed later.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct PassingFailure(String);

pub fn is_passing(failure: &tidings::BoxError) -> bool {
    failure.is::<PassingFailure>()
}

pub struct Answer {
    pub text: String,
    /// That of a published value.
    pub revision: Option<u64>,
}

pub struct Server {
    address: Address,
    agent: Agent,
    timeout: Duration,
}

impl Server {
    pub fn new(remote: &Remote) -> Outcome<Self> {
        address_of(remote).map(Self::at)
    }

    pub fn at(address: Address) -> Self {
        #[allow(
            deprecated,
            reason = "async-nats brings ring, and tungstenite cannot choose between two providers"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let proxy = address.proxy.as_ref().map(|proxy| proxy.for_http.clone());
        let config = Agent::config_builder().http_status_as_error(false).proxy(proxy);
        Self { address, agent: config.tls_config(tls.build()).build().into(), timeout: TIMEOUT }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn get(&self, route: &str) -> Outcome<String> {
        self.send(Method::GET, route, "")
    }

    pub fn send(&self, method: Method, route: &str, body: &str) -> Outcome<String> {
        self.exchange(method, route, body).map(|answer| answer.text)
    }

    pub fn exchange(&self, method: Method, route: &str, body: &str) -> Outcome<Answer> {
        let mut request = Request::builder().method(method).uri(format!("{}{route}", self.address.base));
        if let Some(authorization) = &self.address.authorization {
            request = request.header("authorization", authorization);
        }
        let request =
            self.agent.configure_request(request.body(body)?).timeout_global(Some(self.timeout)).build();
        let mut response =
            self.agent.run(request).map_err(|cause| PassingFailure(self.address.unreachable(cause)))?;
        let answer = response.body_mut().with_config().read_to_string()?;
        let revision =
            response.headers().get("tidings-revision").and_then(|text| text.to_str().ok()?.parse().ok());
        match response.status() {
            status if status.is_success() => Ok(Answer { text: answer, revision }),
            status if (502..=504).contains(&status.as_u16()) => {
                Err(PassingFailure(refusal(status.as_u16(), answer.as_bytes())).into())
            }
            status => Err(refusal(status.as_u16(), answer.as_bytes()).into()),
        }
    }
}
