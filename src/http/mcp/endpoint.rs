//! `rmcp`'s HTTP service, and what has to happen around it.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::{Arc, Weak},
    time::Duration,
};

use actix_web::{
    HttpMessage, ResponseError,
    body::{BodyStream, BoxBody, MessageBody},
    dev::{HttpServiceFactory, ServiceRequest, ServiceResponse},
    http::{Method, StatusCode},
    middleware::{Next, from_fn},
};
use futures_util::stream::poll_fn;
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::{
    SessionId, SessionManager, local::LocalSessionManager,
};
use rmcp_actix_web::transport::StreamableHttpService;
use tokio_util::sync::CancellationToken;

use super::{
    negotiation,
    ownership::{Marks, owner_of},
};
use crate::{
    access::Principal,
    common::limits::INBOUND_MESSAGE_BYTES,
    http::{
        HttpError, body,
        query::{NoParameters, parse_query},
    },
    protocol::mcp::{Mcp, NoStream, SESSION_HEADER, bound_message},
    session::{ReplyBudget, SMALL_REPLY_BYTES},
    supervise::Kind,
};

/// Clients are told to reopen a broken stream after this long.
const STREAM_RETRY: Duration = Duration::from_secs(1);
const STREAM_GRACE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Endpoint {
    mcp: Mcp,
    max_sessions: usize,
    stall_timeout: Duration,
    reply_budget: ReplyBudget,
    stopping: CancellationToken,
    sessions: Arc<LocalSessionManager>,
    marks: Marks,
    listeners: Arc<Mutex<HashMap<SessionId, Weak<Listener>>>>,
}

/// Held by each of a session's notification streams, and for a while after. `rmcp` alone would keep
/// a vanished client's subscriptions for minutes. One that comes back has its session restored.
struct Listener {
    session: SessionId,
    endpoint: Endpoint,
}

struct OpenStream(Arc<Listener>);

impl Drop for OpenStream {
    fn drop(&mut self) {
        let listener = self.0.clone();
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(self.0.endpoint.mcp.supervisor().catch_panics(Kind::Task, async move {
            tokio::time::sleep(STREAM_GRACE).await;
            if let Some(Listener { session, endpoint }) = Arc::into_inner(listener) {
                endpoint.listeners.lock().remove(&session);
                let _ = endpoint.sessions.close_session(&session).await;
            }
        }));
    }
}

impl Endpoint {
    pub fn new(mcp: Mcp, max_sessions: usize, of: &crate::session::SessionSettings) -> Self {
        let mut sessions = LocalSessionManager::default();
        // It would keep every reply for a minute, in case the client asks for it again.
        sessions.session_config.completed_cache_ttl = Duration::ZERO;
        Self {
            mcp,
            max_sessions,
            stall_timeout: of.stall_timeout,
            reply_budget: of.reply_budget.clone(),
            stopping: of.stopping.clone(),
            sessions: Arc::new(sessions),
            marks: Marks::default(),
            listeners: Arc::default(),
        }
    }

    pub fn service(&self) -> impl HttpServiceFactory + use<> {
        let Self { mcp, max_sessions, .. } = self.clone();
        let endpoint = self.clone();
        let full = || std::io::Error::other("too many sessions");
        StreamableHttpService::builder()
            .service_factory(Arc::new(move || {
                mcp.handler(Principal::Stranger, max_sessions).ok_or_else(full)
            }))
            .session_manager(self.sessions.clone())
            .session_store(self.mcp.remembered.clone())
            // The access rules of every route have been applied by now.
            .allowed_hosts(Vec::new())
            .on_request_fn(|request, extensions| {
                extensions.insert(request.extensions().get().cloned().unwrap_or(Principal::Stranger));
                if let Some(mark) = request.extensions().get::<NoStream>() {
                    extensions.insert(*mark);
                }
            })
            .sse_retry(STREAM_RETRY)
            // With room for the escapes that `bound_message` adds.
            .max_request_body_bytes(3 * INBOUND_MESSAGE_BYTES)
            .cancellation_token(self.stopping.child_token())
            .build()
            .scope_with_path("/mcp")
            .wrap(from_fn(move |request, next| endpoint.clone().serve(request, next)))
    }

    async fn serve(
        self,
        mut request: ServiceRequest,
        next: Next<BoxBody>,
    ) -> actix_web::Result<ServiceResponse> {
        if let Err(refusal) = parse_query::<NoParameters>(request.head()) {
            return Ok(request.into_response(refusal.error_response()));
        }
        let takes_streams = negotiation::takes_streams(&mut request);
        let owner = owner_of(&request);
        self.marks.remove(&mut request, &owner);
        if let Err(refusal) = self.prepare(&mut request, takes_streams).await {
            return Ok(request.into_response(refusal.error_response()));
        }
        let mut response = confirm_delete(next.call(request).await?);
        self.marks.add(&mut response, &owner);
        Ok(match self.check_room() {
            Err(refusal) if response.status() == StatusCode::INTERNAL_SERVER_ERROR => {
                response.into_response(refusal.error_response())
            }
            _ if takes_streams => self.mind_stream(response),
            _ => negotiation::as_json(response).await,
        })
    }

    async fn prepare(&self, request: &mut ServiceRequest, takes_streams: bool) -> Result<(), HttpError> {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let is_live = match header(SESSION_HEADER).map(SessionId::from) {
            Some(session) => self.sessions.has_session(&session).await.unwrap_or(false),
            None => false,
        };
        if !is_live && request.method() != Method::DELETE {
            self.check_room()?;
        }
        if !takes_streams {
            if request.method() == Method::GET || header("mcp-method") == Some("subscriptions/listen") {
                return Err(HttpError::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "notifications need Accept: text/event-stream",
                ));
            }
            request.extensions_mut().insert(NoStream);
        }
        if request.method() == Method::POST {
            let message = body::whole(request.take_payload(), self.stall_timeout).await?;
            let message = bound_message(message)
                .map_err(|cause| HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, cause))?;
            request.headers_mut().remove(actix_web::http::header::CONTENT_LENGTH);
            request.set_payload(bytes::Bytes::from(message).into());
            self.reply_budget.room(SMALL_REPLY_BYTES + 1).await;
        }
        Ok(())
    }

    fn check_room(&self) -> Result<(), HttpError> {
        if self.open_sessions() >= self.max_sessions {
            return Err(HttpError::too_many_sessions(self.max_sessions));
        }
        Ok(())
    }

    pub fn open_sessions(&self) -> usize {
        self.mcp.sessions.in_use()
    }

    fn mind_stream(&self, response: ServiceResponse) -> ServiceResponse {
        let is_stream = response.request().method() == Method::GET && response.status().is_success();
        let session = response.request().headers().get(SESSION_HEADER).and_then(|id| id.to_str().ok());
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
