//! Where a server is, and how to get in.

use url::Url;

use crate::{Outcome, proxy::Proxy};

pub struct Address {
    /// `http` or `https`, with no query and no trailing slash, so it can be shown.
    pub base: String,
    pub authorization: Option<String>,
    pub proxy: Option<Proxy>,
    pub is_of_project: bool,
}

impl Address {
    /// `token` outranks one that is in the URL.
    pub fn parse(url: &str, token: Option<&str>) -> Outcome<Self> {
        let unusable = || "--url is not a server's URL; write it as http://HOST:PORT";
        let mut url = Url::parse(url).map_err(|_| unusable())?;
        let scheme = match url.scheme() {
            "http" | "ws" => "http",
            "https" | "wss" => "https",
            _ => return Err(unusable().into()),
        };
        url.set_scheme(scheme).map_err(|()| unusable())?;
        let in_url = url.query_pairs().find(|(key, _)| key == "tkn").map(|(_, token)| token);
        let authorization = token.or(in_url.as_deref()).map(|token| format!("Bearer {}", token.trim()));
        let base = format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        Ok(Self { base, authorization, proxy: Proxy::for_server(&url)?, is_of_project: false })
    }

    pub fn unreachable(&self, cause: impl std::fmt::Display) -> String {
        if self.is_of_project {
            return format!(
                "this project's server runs at {}, but cannot be reached from here: {cause}; a sandbox without a network, \
                 such as Codex's, allows only `tidings history` and `tidings restore`",
                self.base
            );
        }
        if let Some(Proxy { host, port, .. }) = &self.proxy {
            return format!(
                "cannot reach {} through the proxy {host}:{port}: {cause}; to connect directly, name the server in NO_PROXY",
                self.base
            );
        }
        format!(
            "cannot reach {}: {cause}; start `tidings serve`, set --url, or use -p for this project's own server",
            self.base
        )
    }
}
