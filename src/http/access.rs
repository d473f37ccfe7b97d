//! Who may read, and who may publish.

use std::borrow::Cow;

use actix_web::{
    dev::RequestHead,
    http::{
        StatusCode,
        header::{self, HeaderValue},
    },
};
use percent_encoding::percent_decode_str;
use subtle::ConstantTimeEq;
use url::{Host, Origin, Url};

use super::Refusal;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Read,
    Publish,
}

pub struct Access {
    pub token: Option<String>,
    pub publish_token: Option<String>,
    pub origins: Vec<Origin>,
}

pub fn query_value<'a>(head: &'a RequestHead, name: &str) -> Option<Cow<'a, str>> {
    url::form_urlencoded::parse(head.uri.query()?.as_bytes())
        .find(|(key, _)| key == name)
        .map(|(_, value)| value)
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

impl Access {
    pub fn check(&self, head: &RequestHead, need: Need) -> Result<(), Refusal> {
        let forbidden = |cause| Err(Refusal::new(StatusCode::FORBIDDEN, cause));
        if !head.headers.get_all(header::ORIGIN).all(|origin| self.admits(origin, head)) {
            return forbidden("this Origin is not allowed; start the server with --allow-origin");
        }
        // Otherwise a web page could point a name of its own at this machine, and be same-origin.
        if self.token.is_none() && !host_url(head, "http").is_some_and(|host| is_loopback(&host)) {
            return forbidden("without --token, the Host must be a loopback name");
        }
        let (is_agent, is_publisher) = (presents(head, &self.token), presents(head, &self.publish_token));
        let is_allowed = match need {
            Need::Nothing => true,
            Need::Read => is_agent || is_publisher || self.token.is_none(),
            Need::Publish if is_agent && !is_publisher => {
                return forbidden("the agents' token cannot publish; use the one given with --publish-token");
            }
            Need::Publish => is_publisher || (self.token.is_none() && self.publish_token.is_none()),
        };
        let unknown =
            "the token is missing or wrong; send it as \"Authorization: Bearer TOKEN\" or ?tkn=TOKEN";
        is_allowed.then_some(()).ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, unknown))
    }

    fn admits(&self, origin: &HeaderValue, head: &RequestHead) -> bool {
        let Some(origin) = origin.to_str().ok().and_then(|origin| Url::parse(origin).ok()) else {
            return false;
        };
        let is_own = host_url(head, origin.scheme()).is_some_and(|own| {
            let is_same_host = own.host() == origin.host() || (is_loopback(&own) && is_loopback(&origin));
            is_same_host && own.port() == origin.port() && origin.origin().is_tuple()
        });
        is_own || self.origins.contains(&origin.origin())
    }
}

fn presents(head: &RequestHead, token: &Option<String>) -> bool {
    let Some(token) = token else { return false };
    let is_token = |offered: &[u8]| bool::from(offered.ct_eq(token.as_bytes()));
    let in_header =
        head.headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    // A `+` in a token is meant as one, whether or not the client has escaped it.
    let mut in_query =
        head.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.strip_prefix("tkn="));
    in_header.is_some_and(|(scheme, offered)| {
        scheme.eq_ignore_ascii_case(b"Bearer ") && is_token(offered.trim_ascii())
    }) || in_query.next().is_some_and(|offered| is_token(&Cow::from(percent_decode_str(offered))))
}
