//! What every route has at hand.

use std::sync::Arc;

use super::{access::Access, connections::Connections, error::HttpError, passes::Passes};
use crate::{core::Core, protocol::ProtocolState, session::SessionSettings};

pub struct HttpState {
    pub core: Arc<Core>,
    pub protocols: Arc<ProtocolState>,
    pub sessions: SessionSettings,
    pub access: Access,
    pub passes: Passes,
    pub apps: Arc<crate::apps::Apps>,
    pub connections: Arc<Connections>,
    pub max_sessions: usize,
    #[cfg(feature = "mcp")]
    pub mcp: super::mcp::Endpoint,
}

impl HttpState {
    #[cfg(feature = "news")]
    pub fn hooks(&self) -> Result<&crate::project::hooks::Hooks, HttpError> {
        let missing = "only a project's own server answers hooks and keeps a history; reach it with -p";
        self.core
            .hooks
            .as_ref()
            .ok_or_else(|| HttpError::new(actix_web::http::StatusCode::NOT_FOUND, missing))
    }

    pub fn is_of_project(&self) -> bool {
        #[cfg(feature = "news")]
        return self.core.hooks.is_some();
        #[cfg(not(feature = "news"))]
        false
    }

    pub async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Result<T, HttpError> {
        self.sessions.stopping.run_until_cancelled(work).await.ok_or_else(HttpError::shutting_down)
    }
}
