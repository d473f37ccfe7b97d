//! Dialling an app that the operator has named, and dialling it again.

use std::{fs, sync::Arc, time::Duration};

use serde::Deserialize;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_tungstenite::{WebSocketStream, tungstenite::client::IntoClientRequest};
use url::{Host, Url};

use super::{Apps, Attachment, socket_config};
use crate::{access::Principal, failure::BoxError, json::decode_text, limits::KIB, supervise::Kind};

const SUBPROTOCOL: &str = "tesseron-gateway";
const REDIAL_DELAY: Duration = Duration::from_millis(250);
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const MANIFEST_BYTES: u64 = 64 * KIB as u64;

#[derive(Clone)]
pub enum Target {
    Url(Url),
    /// As in its manifest.
    Named(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    app_name: String,
    added_at: Option<f64>,
    pid: Option<i32>,
    transport: Transport,
}

#[derive(Deserialize)]
struct Transport {
    url: Option<String>,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        match text.split_once("://") {
            None if !text.is_empty() => Ok(Self::Named(text.into())),
            _ => Url::parse(text)
                .ok()
                .filter(|url| url.scheme() == "ws")
                .map(Self::Url)
                .ok_or("--attach takes a ws:// URL, or an app's name"),
        }
    }

    /// For the log, so without a token.
    fn shown(&self) -> String {
        match self {
            Self::Url(url) => url.origin().ascii_serialization(),
            Self::Named(name) => name.clone(),
        }
    }
}

/// Where the running apps of this name listen, the newest first. Blocks on the disk.
fn look_up(name: &str) -> Vec<Url> {
    let files = std::env::home_dir()
        .and_then(|home| fs::read_dir(home.join(".tesseron/instances")).ok())
        .into_iter()
        .flatten()
        .flatten();
    let files =
        files.filter(|file| file.metadata().is_ok_and(|file| file.is_file() && file.len() <= MANIFEST_BYTES));
    let manifests = files.filter_map(|file| {
        serde_json::from_str::<Manifest>(&decode_text(&fs::read(file.path()).ok()?)?).ok()
    });
    // The port of one that has ended may be another program's by now.
    let runs = |pid: i32| {
        pid > 0
            && pid.unsigned_abs() != std::process::id()
            && rustix::process::Pid::from_raw(pid)
                .is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
    };
    let mut named = Vec::from_iter(
        manifests.filter(|manifest| manifest.app_name == name && manifest.pid.is_none_or(runs)),
    );
    named.sort_by(|one, other| other.added_at.unwrap_or(0.0).total_cmp(&one.added_at.unwrap_or(0.0)));
    let is_local = |url: &Url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    named
        .into_iter()
        .filter_map(|manifest| Url::parse(&manifest.transport.url?).ok())
        .filter(|url| url.scheme() == "ws" && is_local(url))
        .collect()
}

async fn dial(url: &Url) -> Result<WebSocketStream<TcpStream>, BoxError> {
    let mut request = url.as_str().into_client_request()?;
    request.headers_mut().insert("sec-websocket-protocol", SUBPROTOCOL.parse()?);
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, url.port_or_known_default().unwrap_or(80))).await?;
    stream.set_nodelay(true)?;
    Ok(tokio_tungstenite::client_async_with_config(request, stream, Some(socket_config())).await?.0)
}

/// Returns why the app is not attached any more, or could not be.
async fn attach(apps: &Arc<Apps>, target: &Target) -> String {
    let urls = match target.clone() {
        Target::Url(url) => vec![url],
        Target::Named(name) => tokio::task::spawn_blocking(move || look_up(&name)).await.unwrap_or_default(),
    };
    let mut cause =
        "no running app in ~/.tesseron/instances has that name, and a WebSocket on loopback".to_owned();
    for url in urls {
        cause = match timeout(DIAL_TIMEOUT, dial(&url)).await {
            Ok(Ok(socket)) => {
                apps.awaited.lock().remove(&target.shown());
                return Attachment::start(apps, socket, Principal::Publisher, None)
                    .await
                    .unwrap_or_else(|_| "its actor failed".into());
            }
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => "it does not answer".into(),
        };
    }
    cause
}

/// Runs on this arbiter until the server stops.
pub fn keep_attached(apps: Arc<Apps>, target: Target) {
    apps.supervisor.clone().keep_running(Kind::Task, (apps, target), async |(apps, target)| {
        let mut logged = String::new();
        while let Some(cause) = apps.stopping.run_until_cancelled(attach(apps, target)).await {
            apps.awaited.lock().insert(target.shown(), cause.clone());
            if cause != logged {
                tracing::warn!(app = ?target.shown(), ?cause, "an app is not attached, and is waited for");
                logged = cause;
            }
            sleep(REDIAL_DELAY).await;
        }
    });
}
