//! From a request's headers to its principal, or to a refusal.

use std::sync::Arc;

use actix_web::{
    dev::RequestHead,
    http::{
        StatusCode,
        header::{self, HeaderValue},
    },
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{HttpError, connections::Connection, local_user::LocalUser};
use crate::access::{Caller, Keyring, Principal, TokenError};

/// A browser can set no other header of a WebSocket than its subprotocols, so one of them carries the token.
const TOKEN_SUBPROTOCOL_PREFIX: &str = "tidings.bearer.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// Any token. The core decides what it may do.
    Admission,
    /// What tells of everything, and so is not for a scoped token.
    WholeView,
    /// The same, or a scoped token that grants the metrics.
    Metrics,
    /// The publishers' token, or a scoped one, whose grants the core checks.
    Publish,
    PublishersToken,
}

pub struct Access {
    pub keyring: Arc<Keyring>,
    pub origins: Vec<String>,
}

/// Scheme, host and port. `Url::origin` knows only the web's own schemes, and editors have others.
pub fn origin_text(url: &Url) -> Option<String> {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    Some(format!("{}://{}{port}", url.scheme(), url.host_str()?.to_ascii_lowercase()))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

/// The `Host` header as a URL of the given scheme, which decides its default port.
fn host_url(head: &RequestHead, scheme: &str) -> Option<Url> {
    let host = head
        .headers
        .get(header::HOST)?
        .to_str()
        .ok()
        .filter(|host| !host.contains(['@', '/', '\\', '?', '#']))?;
    Url::parse(&format!("{scheme}://{host}")).ok()
}

fn forbidden<T>(cause: &str) -> Result<T, HttpError> {
    Err(HttpError::new(StatusCode::FORBIDDEN, cause))
}

impl Access {
    /// What even a route that needs no token checks.
    pub fn check_origin(&self, head: &RequestHead) -> Result<(), HttpError> {
        if !head.headers.get_all(header::ORIGIN).all(|origin| self.admits(origin, head)) {
            return forbidden("this Origin is not allowed; start the server with --allow-origin");
        }
        // Otherwise a web page could point a name of its own at this machine, and be same-origin.
        if self.keyring.tokens().are_optional()
            && !host_url(head, "http").is_some_and(|host| is_loopback(&host))
        {
            return forbidden("without --token, the Host must be a loopback name");
        }
        Ok(())
    }

    pub fn check(
        &self,
        head: &RequestHead,
        connection: &Connection,
        need: Need,
    ) -> Result<Caller, HttpError> {
        self.check_origin(head)?;
        let stranger = Caller { principal: Principal::Stranger, credential: None };
        if need == Need::Nothing {
            return Ok(stranger);
        }
        let tokens = self.keyring.tokens();
        let are_tokens_optional = tokens.are_optional();
        let presented = presented_tokens(head);
        if let Some(refusal) = connection.local_user.as_ref().and_then(LocalUser::refusal)
            && !tokens.has_publishers_token(&presented)
        {
            return forbidden(&refusal);
        }
        let caller = match self.keyring.identify(presented) {
            Ok(caller) => caller,
            Err(TokenError::Unknown) => stranger,
            Err(cause) => return Err(HttpError::refused_token(&cause)),
        };
        match (need, &caller.principal) {
            (_, Principal::Publisher)
            | (Need::Admission | Need::WholeView | Need::Metrics, Principal::Agent)
            | (Need::Admission | Need::Publish, Principal::Scoped(_)) => Ok(caller),
            (Need::Metrics, Principal::Scoped(grants)) if grants.has_metrics => Ok(caller),
            (_, Principal::Scoped(_)) => forbidden("this route is not for a scoped token"),
            (_, Principal::Agent) if !are_tokens_optional => {
                forbidden("the agents' token cannot publish; use the one given with --publish-token")
            }
            _ => Err(HttpError::new(
                StatusCode::UNAUTHORIZED,
                "the token is missing or wrong; send it as \"Authorization: Bearer TOKEN\" or ?tkn=TOKEN",
            )),
        }
    }

    fn admits(&self, origin: &HeaderValue, head: &RequestHead) -> bool {
        let Some(origin) = origin.to_str().ok().and_then(|origin| Url::parse(origin).ok()) else {
            return false;
        };
        let is_own = host_url(head, origin.scheme()).is_some_and(|own| {
            let is_same_host = own.host() == origin.host() || (is_loopback(&own) && is_loopback(&origin));
            is_same_host && own.port() == origin.port() && origin.origin().is_tuple()
        });
        is_own || origin_text(&origin).is_some_and(|origin| self.origins.contains(&origin))
    }
}

fn presented_tokens(head: &RequestHead) -> Vec<Vec<u8>> {
    let in_header =
        head.headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    let in_header = in_header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "));
    // A `+` in a token is meant as one, whether or not the client has escaped it.
    let in_query = head.uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("tkn="));
    let in_query = in_query.map(|token| percent_decode_str(token).collect());
    let in_subprotocol =
        subprotocols(head).find_map(|offered| offered.strip_prefix(TOKEN_SUBPROTOCOL_PREFIX));
    let in_subprotocol = in_subprotocol.and_then(|token| BASE64_URL_SAFE_NO_PAD.decode(token).ok());
    let in_header = in_header.map(|(_, token)| token.trim_ascii().into());
    [in_header, in_query, in_subprotocol].into_iter().flatten().collect()
}

/// The WebSocket subprotocols that the client offers.
pub fn subprotocols(head: &RequestHead) -> impl Iterator<Item = &str> {
    let lists = head.headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

/// The guard in front of all routes leaves it in the request.
impl actix_web::FromRequest for Principal {
    type Error = HttpError;
    type Future = std::future::Ready<Result<Self, HttpError>>;

    fn from_request(request: &actix_web::HttpRequest, _: &mut actix_web::dev::Payload) -> Self::Future {
        let found = actix_web::HttpMessage::extensions(request).get().cloned();
        std::future::ready(Ok(found.unwrap_or(Self::Stranger)))
    }
}
