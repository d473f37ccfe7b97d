//! `/mcp`: Streamable HTTP.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::{Arc, Weak},
    time::Duration,
};

use actix_web::{
    HttpMessage,
    body::{BodyStream, BoxBody, MessageBody},
    dev::{HttpServiceFactory, Service, ServiceResponse},
    http::{Method, StatusCode},
};
use futures_util::{TryFutureExt, stream::poll_fn};
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::{
    SessionId, SessionManager, local::LocalSessionManager,
};
use rmcp_actix_web::transport::StreamableHttpService;
use tokio_util::sync::CancellationToken;

use crate::{access::Principal, limits::INBOUND_MESSAGE_BYTES, protocol::mcp::Mcp, supervise::Kind};

/// Clients are told to reopen a broken stream after this long.
const STREAM_RETRY: Duration = Duration::from_secs(1);
const STREAM_GRACE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Endpoint {
    mcp: Mcp,
    max_sessions: usize,
    stopping: CancellationToken,
    sessions: Arc<LocalSessionManager>,
    listeners: Arc<Mutex<HashMap<SessionId, Weak<Listener>>>>,
}

/// Held by each of a session's notification streams, and for a while after. `rmcp` alone would keep
/// a vanished client's subscriptions for minutes.
struct Listener {
    session: SessionId,
    endpoint: Endpoint,
}

struct OpenStream(Arc<Listener>);

impl Drop for OpenStream {
    fn drop(&mut self) {
        let listener = self.0.clone();
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(self.0.endpoint.mcp.supervisor().contain(Kind::Task, async move {
            tokio::time::sleep(STREAM_GRACE).await;
            if let Some(Listener { session, endpoint }) = Arc::into_inner(listener) {
                endpoint.listeners.lock().remove(&session);
                let _ = endpoint.sessions.close_session(&session).await;
            }
        }));
    }
}

impl Endpoint {
    pub fn new(mcp: Mcp, max_sessions: usize, stopping: CancellationToken) -> Self {
        Self { mcp, max_sessions, stopping, sessions: Arc::default(), listeners: Arc::default() }
    }

    pub fn service(&self) -> impl HttpServiceFactory + use<> {
        let (Self { mcp, max_sessions, .. }, endpoint) = (self.clone(), self.clone());
        let full = move || {
            std::io::Error::other(format!("at the limit of {max_sessions} sessions (--max-sessions)"))
        };
        StreamableHttpService::builder()
            .service_factory(Arc::new(move || {
                mcp.handler(Principal::Stranger, max_sessions).ok_or_else(full)
            }))
            .session_manager(self.sessions.clone())
            // The access rules of every route have been applied by now.
            .allowed_hosts(Vec::new())
            .on_request_fn(|request, extensions| {
                extensions.insert(request.extensions().get().cloned().unwrap_or(Principal::Stranger));
            })
            .sse_retry(STREAM_RETRY)
            .max_request_body_bytes(INBOUND_MESSAGE_BYTES)
            .cancellation_token(self.stopping.child_token())
            .build()
            .scope_with_path("/mcp")
            .wrap_fn(move |request, service| {
                let endpoint = endpoint.clone();
                service.call(request).map_ok(move |response| endpoint.mind_stream(confirm_delete(response)))
            })
    }

    fn mind_stream(&self, response: ServiceResponse) -> ServiceResponse {
        let is_stream = response.request().method() == Method::GET && response.status().is_success();
        let session = response.request().headers().get("mcp-session-id").and_then(|id| id.to_str().ok());
        let Some(session) = session.filter(|_| is_stream).map(SessionId::from) else { return response };
        let mut listeners = self.listeners.lock();
        let listener = listeners.get(&session).and_then(Weak::upgrade);
        let listener = listener
            .unwrap_or_else(|| Arc::new(Listener { session: session.clone(), endpoint: self.clone() }));
        listeners.insert(session, Arc::downgrade(&listener));
        let open = OpenStream(listener);
        response.map_body(|_, mut body| {
            BoxBody::new(BodyStream::new(poll_fn(move |task| {
                let _held = &open;
                Pin::new(&mut body).poll_next(task)
            })))
        })
    }
}

/// `rmcp` answers the end of a session with 202, which the Python client takes for a failure.
fn confirm_delete(mut response: ServiceResponse) -> ServiceResponse {
    if response.request().method() == Method::DELETE && response.status() == StatusCode::ACCEPTED {
        *response.response_mut().status_mut() = StatusCode::OK;
    }
    response
}
