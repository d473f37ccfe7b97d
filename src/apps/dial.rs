//! Dialling an app that the operator has named, and dialling it again.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use actix_codec::Framed;
use actix_http::{
    ConnectionType, RequestHead, StatusCode,
    body::BodySize,
    h1::{ClientCodec, Message},
    header, ws,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{SinkExt, TryStreamExt};

use tokio::{
    net::TcpStream,
    sync::oneshot,
    time::{sleep, timeout},
};
use url::{Position, Url};

use super::{
    attachment::{Attachment, AttachmentSetup},
    claim::Origin,
    manifests::{self, AppEndpoint},
    service::Apps,
};
use crate::{
    access::{Caller, Principal},
    common::failure::BoxError,
    session::{Role, Session, WebSocket},
    supervise::{Kind, blocking},
    wire::tesseron::{BIND_SUBPROTOCOL, SUBPROTOCOL},
};

const REDIAL_DELAY: Duration = Duration::from_millis(250);
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// Five wrong codes lock an app for a minute, so one that was refused is not offered again sooner.
const REFUSED_CODE_DELAY: Duration = Duration::from_secs(65);
const MISSING_CODE_DELAY: Duration = Duration::from_secs(10);

/// What `--attach` names.
#[derive(Clone)]
pub enum AppAddress {
    Url(Url),
    /// The name in its manifest.
    Named(String),
}

#[derive(Debug, thiserror::Error)]
#[error("--attach takes a ws:// URL, or an app's name")]
pub struct NotAnAppAddress;

#[derive(Debug, thiserror::Error)]
#[error("it answered HTTP {0}")]
struct NotUpgraded(StatusCode);

/// The endpoints that are left alone for now, each with until when, and why.
type Refusals = HashMap<AppEndpoint, (Instant, String)>;

impl AppAddress {
    pub fn parse(text: &str) -> Result<Self, NotAnAppAddress> {
        if !text.is_empty() && !text.contains("://") {
            return Ok(Self::Named(text.into()));
        }
        match Url::parse(text) {
            Ok(url) if url.scheme() == "ws" => Ok(Self::Url(url)),
            _ => Err(NotAnAppAddress),
        }
    }

    /// For the log, and so without a token.
    fn shown(&self) -> String {
        match self {
            Self::Url(url) => url.origin().ascii_serialization(),
            Self::Named(name) => name.clone(),
        }
    }
}

/// The client's side of the handshake in RFC 6455, section 4.1.
async fn dial(AppEndpoint { url, claim_code }: &AppEndpoint) -> Result<WebSocket, BoxError> {
    let protocols = match claim_code {
        Some(code) => format!("{SUBPROTOCOL}, {BIND_SUBPROTOCOL}{code}"),
        None => SUBPROTOCOL.into(),
    };
    let key = BASE64_STANDARD.encode(uuid::Uuid::new_v4().as_bytes());
    let mut request = RequestHead::default();
    request.uri = url[Position::BeforePath..Position::AfterQuery].parse()?;
    request.set_connection_type(ConnectionType::Upgrade);
    for (name, value) in [
        (header::HOST, &url[Position::BeforeHost..Position::AfterPort]),
        (header::UPGRADE, "websocket"),
        (header::SEC_WEBSOCKET_VERSION, "13"),
        (header::SEC_WEBSOCKET_KEY, &key),
        (header::SEC_WEBSOCKET_PROTOCOL, &protocols),
    ] {
        request.headers.insert(name, value.parse()?);
    }

    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, url.port_or_known_default().unwrap_or(80))).await?;
    stream.set_nodelay(true)?;
    let mut connection = Framed::new(stream, ClientCodec::default());
    connection.send(Message::Item((request.into(), BodySize::None))).await?;
    let response = connection.try_next().await?.ok_or("it closed the connection")?;
    if response.status != StatusCode::SWITCHING_PROTOCOLS {
        return Err(NotUpgraded(response.status).into());
    }
    let accepted = response.headers.get(header::SEC_WEBSOCKET_ACCEPT);
    if accepted.is_none_or(|accepted| accepted.as_bytes() != ws::hash_key(key.as_bytes())) {
        return Err("its answer is not a WebSocket's".into());
    }
    let parts = connection.into_parts();
    let early = parts.read_buf.freeze();
    Ok(WebSocket { stream: parts.io, early, role: Role::Client, admission: None })
}

/// For how long an app that has answered so is left alone, and why.
fn pause_after(status: StatusCode, endpoint: &AppEndpoint) -> Option<(Duration, &'static str)> {
    match (status.as_u16(), &endpoint.claim_code) {
        (426, None) => Some((
            MISSING_CODE_DELAY,
            "it wants a claim code, and no manifest in ~/.tesseron/instances has one for it",
        )),
        (409, Some(_)) => {
            Some((REFUSED_CODE_DELAY, "its claim code has been used, and works only once; restart the app"))
        }
        (429, Some(_)) => {
            Some((REFUSED_CODE_DELAY, "it is locked for a minute, after too many wrong claim codes"))
        }
        (400..500, Some(_)) => Some((REFUSED_CODE_DELAY, "it refuses the claim code of its manifest")),
        _ => None,
    }
}

/// Returns why the app is not attached any more, or could not be.
async fn attach(apps: &Arc<Apps>, address: &AppAddress, refusals: &mut Refusals) -> String {
    let endpoints = match address.clone() {
        AppAddress::Url(url) => vec![blocking(move || manifests::at(url)).await],
        AppAddress::Named(name) => match blocking(move || manifests::named(&name)).await {
            Ok(endpoints) => endpoints,
            Err(cause) => return cause,
        },
    };
    refusals.retain(|_, (until, _)| Instant::now() < *until);
    let mut cause = String::new();
    for endpoint in endpoints {
        if let Some((_, earlier)) = refusals.get(&endpoint) {
            cause = earlier.clone();
            continue;
        }
        cause = match timeout(DIAL_TIMEOUT, dial(&endpoint)).await {
            Ok(Ok(socket)) => {
                apps.awaited.lock().remove(&address.shown());
                let (ended, cause) = oneshot::channel();
                let setup = AttachmentSetup {
                    apps: apps.clone(),
                    caller: Caller { principal: Principal::Publisher, credential: None },
                    origin: if endpoint.claim_code.is_some() {
                        Origin::DialledWithCode
                    } else {
                        Origin::Dialled
                    },
                    ended: Some(ended),
                };
                Session::<Attachment>::start(socket, setup, &apps.sessions);
                return cause.await.unwrap_or_else(|_| "its actor failed".into());
            }
            Ok(Err(failure)) => {
                match failure.downcast_ref().and_then(|NotUpgraded(status)| pause_after(*status, &endpoint)) {
                    Some((pause, why)) => {
                        let cause = format!("{failure}: {why}");
                        refusals.insert(endpoint, (Instant::now() + pause, cause.clone()));
                        cause
                    }
                    None => failure.to_string(),
                }
            }
            Err(_) => "it does not answer".into(),
        };
    }
    cause
}

/// An app takes one gateway, so only one replica dials it. `None` if that is another.
async fn attach_unless_another_does(
    apps: &Arc<Apps>,
    address: &AppAddress,
    refusals: &mut Refusals,
) -> Option<String> {
    let Some(replicas) = apps.replicas.get() else { return Some(attach(apps, address, refusals).await) };
    let text = match address {
        AppAddress::Url(url) => url.as_str(),
        AppAddress::Named(name) => name,
    };
    match replicas.claim_dialling(text).await {
        Ok(Some(_lease)) => Some(attach(apps, address, refusals).await),
        Ok(None) => None,
        Err(cause) => Some(format!("NATS cannot say which replica is to dial it: {cause}")),
    }
}

/// Runs on this arbiter until the server stops.
pub fn keep_attached(apps: Arc<Apps>, address: AppAddress) {
    let supervisor = apps.sessions.supervisor.clone();
    supervisor.keep_running(Kind::Task, (apps, address), async |(apps, address)| {
        let mut logged = String::new();
        let mut refusals = Refusals::new();
        let stopping = &apps.sessions.stopping;
        while let Some(outcome) =
            stopping.run_until_cancelled(attach_unless_another_does(apps, address, &mut refusals)).await
        {
            apps.awaited.lock().remove(&address.shown());
            if let Some(cause) = outcome {
                apps.awaited.lock().insert(address.shown(), cause.clone());
                if cause != logged {
                    tracing::warn!(app = address.shown(), cause, "an app is not attached, and is waited for");
                    logged = cause;
                }
            }
            sleep(REDIAL_DELAY).await;
        }
    });
}
