//! The WebSocket handshake. The socket is then taken from the HTTP server, buffers and all, which
//! halves what an idle session costs and lets frames be written without a copy.

use std::sync::Arc;

use actix_codec::Framed;
use actix_http::{
    Request, Response,
    body::BodySize,
    h1::{Codec, Message},
    ws,
};
use actix_web::{
    ResponseError,
    dev::RequestHead,
    http::{
        StatusCode,
        header::{self, HeaderValue},
    },
};
use futures_util::SinkExt;

use super::{
    access::{Need, subprotocols},
    connections::Connection,
    error::HttpError,
    query::parse_query,
    socket::Socket,
    state::HttpState,
};
use crate::{
    access::{Caller, Held},
    apps::{Attachment, AttachmentSetup, Origin},
    common::{json::Json, limits::NAME_BYTES, metrics::TakenSlot},
    protocol::{Dialect, RpcDispatcher, RpcSetup},
    session::{Admission, Role, Session, WebSocket},
    wire::tesseron::SUBPROTOCOL,
};

/// What the handshake settled.
struct Admitted {
    dialect: Dialect,
    caller: Caller,
    slot: TakenSlot,
    shares: [Held; 2],
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpgradeQuery {
    /// The key by which a Tesseron gateway resumes its session.
    agent: Option<Arc<str>>,
}

const APPS_PATH: &str = "/apps";
/// A browser that offers its token as a subprotocol needs one to be chosen, and the token is not echoed.
const OWN_SUBPROTOCOL: &str = "tidings";

pub async fn upgrade(
    state: Arc<HttpState>,
    request: Request,
    mut connection: Framed<Socket, Codec>,
) -> std::io::Result<()> {
    let supervisor = &state.core.supervisor;
    supervisor.metrics().requests.inc();
    match admit(&state, request.head(), &connection.io_ref().connection) {
        Ok((response, Admitted { dialect, caller, slot, shares })) => {
            let tracked = supervisor.track(&supervisor.metrics().sessions);
            connection.send(Message::Item((response, BodySize::None))).await?;
            let parts = connection.into_parts();
            let socket = WebSocket {
                stream: parts.io.stream,
                early: bytes::Bytes::copy_from_slice(&parts.read_buf),
                role: Role::Server,
                admission: Some(Admission { _slot: slot, _shares: shares, _tracked: tracked }),
            };
            if request.path() == APPS_PATH {
                let setup = AttachmentSetup {
                    apps: state.apps.clone(),
                    caller,
                    origin: Origin::DialledIn,
                    ended: None,
                };
                Session::<Attachment>::start(socket, setup, &state.sessions);
            } else {
                let setup = RpcSetup { state: state.protocols.clone(), dialect, caller };
                Session::<RpcDispatcher>::start(socket, setup, &state.sessions);
            }
            Ok(())
        }
        Err(refusal) => {
            supervisor.metrics().refusals.inc();
            tracing::debug!(
                status = refusal.status.as_u16(),
                cause = refusal.error,
                "a WebSocket is refused"
            );
            let mut response = Response::from(refusal.error_response()).drop_body();
            let body = Json::of_message(&refusal);
            response.head_mut().set_connection_type(actix_http::ConnectionType::Close);
            connection.feed(Message::Item((response, BodySize::Sized(body.len() as u64)))).await?;
            connection.send(Message::Chunk(Some(body.bytes().clone()))).await
        }
    }
}

fn admit(
    state: &HttpState,
    head: &RequestHead,
    connection: &Connection,
) -> Result<(Response<()>, Admitted), HttpError> {
    let is_app = head.uri.path() == APPS_PATH;
    let caller =
        state.access.check(head, connection, if is_app { Need::Publish } else { Need::Admission })?;
    if head.uri.path() != "/" && !is_app {
        return Err(HttpError::new(StatusCode::NOT_FOUND, "the WebSocket endpoint is /"));
    }
    let mut response = ws::handshake(head).map_err(HttpError::bad_request)?.finish().drop_body();
    if state.sessions.stopping.is_cancelled() {
        return Err(HttpError::shutting_down());
    }
    let UpgradeQuery { agent: agent_key } = parse_query(head)?;
    let subject = caller.principal.subject();
    let shares =
        [state.core.shares.sessions.take(subject, 1)?, state.core.shares.connections.take(subject, 1)?];
    let Some(slot) = state.connections.sessions.take_below(state.max_sessions) else {
        return Err(HttpError::too_many_sessions(state.max_sessions));
    };
    if !state.connections.has_room() {
        return Err(HttpError::unavailable(state.connections.refusal()));
    }

    if !subprotocols(head).any(|offered| offered == SUBPROTOCOL) {
        if subprotocols(head).any(|offered| offered == OWN_SUBPROTOCOL) {
            let chosen = HeaderValue::from_static(OWN_SUBPROTOCOL);
            response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, chosen);
        }
        return Ok((response, Admitted { dialect: Dialect::Ahp, caller, slot, shares }));
    }
    if agent_key.as_ref().is_some_and(|key| key.len() > NAME_BYTES) {
        return Err(HttpError::bad_request(format!("agent is over the limit of {NAME_BYTES} bytes")));
    }
    response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
    Ok((response, Admitted { dialect: Dialect::Tesseron { agent_key }, caller, slot, shares }))
}
