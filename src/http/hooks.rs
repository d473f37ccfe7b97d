//! `/hooks`, which `tidings hook` and the servers of a repository's other checkouts call.
//!
//! A verdict counts only once the hook has printed it, and has said so on the same connection.

use std::{sync::Arc, time::Duration};

use actix_web::{
    HttpRequest, HttpResponse,
    http::StatusCode,
    web::{Data, Payload},
};

use super::{HttpError, HttpState, connections::Connection, news::parse};
use crate::{
    access::Principal,
    project::hooks::event::{Event, Verdict},
    supervise::Kind,
};

/// A hook has given up by then, and the reader's next call is waiting.
const TIME_TO_CONFIRM: Duration = Duration::from_secs(2);

pub async fn post(
    state: Data<HttpState>,
    principal: Principal,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, HttpError> {
    let event: Event = parse(&state, &request, payload).await?;
    let span = tracing::debug_span!("hook", client = format!("{:.32}:{:.200}", event.agent, event.session));
    let answering = state.hooks()?.handle(&state.core.news, &principal, event);
    let (verdict, receipt) = state.unless_stopping(answering).await??;
    if verdict == Verdict::Silence {
        receipt.confirm();
    } else if let Some(connection) = request.conn_data::<Arc<Connection>>() {
        let (confirmed, confirmation) = tokio::sync::oneshot::channel();
        *connection.awaited_confirmation.lock() = Some(confirmed);
        state.core.supervisor.spawn(Kind::Task, async move {
            if let Ok(Ok(())) = tokio::time::timeout(TIME_TO_CONFIRM, confirmation).await {
                receipt.confirm();
            }
        });
    }
    let outcome = match verdict {
        Verdict::Silence => "nothing to tell",
        Verdict::Tell { .. } => "told",
        Verdict::Block(_) => "blocked",
    };
    tracing::debug!(parent: span, outcome, "answered");
    Ok(HttpResponse::Ok().json(verdict))
}

pub async fn confirm(request: HttpRequest) -> Result<HttpResponse, HttpError> {
    let awaited = request
        .conn_data::<Arc<Connection>>()
        .and_then(|connection| connection.awaited_confirmation.lock().take());
    if awaited.is_some_and(|confirmed| confirmed.send(()).is_ok()) {
        Ok(HttpResponse::NoContent().finish())
    } else {
        Err(HttpError::new(StatusCode::CONFLICT, "no verdict awaits confirmation on this connection"))
    }
}

/// Another checkout's server says that its card has changed.
pub async fn compare(state: Data<HttpState>) -> Result<HttpResponse, HttpError> {
    state.hooks()?.worktrees.wake();
    Ok(HttpResponse::NoContent().finish())
}
