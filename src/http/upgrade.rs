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
use tokio_tungstenite::{WebSocketStream, tungstenite::protocol::Role};

use super::{Refusal, Site, access::Need, query::query_value, socket::Socket};
use crate::{
    apps::{Attachment, socket_config},
    json::Json,
    limits::NAME_BYTES,
    metrics::Counted,
    protocol::{Dialect, tesseron::SUBPROTOCOL},
    session::Admitted,
};

const APPS_PATH: &str = "/apps";

pub async fn upgrade(
    site: Arc<Site>,
    request: Request,
    mut connection: Framed<Socket, Codec>,
) -> std::io::Result<()> {
    match admit(&site, request.head()) {
        Ok((response, admitted)) => {
            connection.send(Message::Item((response, BodySize::None))).await?;
            let parts = connection.into_parts();
            if request.path() == APPS_PATH {
                let socket = WebSocketStream::from_partially_read(
                    parts.io.stream,
                    parts.read_buf.to_vec(),
                    Role::Server,
                    Some(socket_config()),
                )
                .await;
                drop(Attachment::start(&site.apps, socket, admitted.principal, Some(admitted.tracked)));
            } else {
                site.sessions.start(parts.io.stream, &parts.read_buf, admitted);
            }
            Ok(())
        }
        Err(refusal) => {
            tracing::debug!(
                status = refusal.status.as_u16(),
                cause = refusal.error,
                "a WebSocket is refused"
            );
            let (mut response, body) =
                (Response::from(refusal.error_response()).drop_body(), Json::of_message(&refusal));
            response.head_mut().set_connection_type(actix_http::ConnectionType::Close);
            connection.feed(Message::Item((response, BodySize::Sized(body.len() as u64)))).await?;
            connection.send(Message::Chunk(Some(body.bytes().clone()))).await
        }
    }
}

fn admit(site: &Site, head: &RequestHead) -> Result<(Response<()>, Admitted), Refusal> {
    let is_app = head.uri.path() == APPS_PATH;
    let principal = site.access.check(head, if is_app { Need::Publish } else { Need::Admission })?;
    if head.uri.path() != "/" && !is_app {
        return Err(Refusal::new(StatusCode::NOT_FOUND, "the WebSocket endpoint is /"));
    }
    let mut response = ws::handshake(head).map_err(Refusal::bad_request)?.finish().drop_body();
    if site.sessions.stopping.is_cancelled() {
        return Err(Refusal::shutting_down());
    }
    let counted = Counted::below(&site.services().supervisor.metrics().sessions, site.max_sessions)
        .ok_or_else(|| {
            Refusal::unavailable(format!("at the limit of {} sessions (--max-sessions)", site.max_sessions))
        })?;
    if !site.connections.has_room() {
        return Err(Refusal::unavailable(site.connections.refusal()));
    }
    let tracked = site.services().supervisor.track_counted(counted);
    let offered =
        head.headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).filter_map(|value| value.to_str().ok());
    if !offered.flat_map(|list| list.split(',')).any(|protocol| protocol.trim() == SUBPROTOCOL) {
        return Ok((response, Admitted { dialect: Dialect::Ahp, principal, tracked }));
    }
    let agent_key: Option<Arc<str>> = query_value(head, "agent").map(Into::into);
    if agent_key.as_ref().is_some_and(|key| key.len() > NAME_BYTES) {
        return Err(Refusal::bad_request(format!("agent is over the limit of {NAME_BYTES} bytes")));
    }
    response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
    Ok((response, Admitted { dialect: Dialect::Tesseron { agent_key }, principal, tracked }))
}
