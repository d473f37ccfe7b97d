//! What every route has at hand.

use std::sync::Arc;

use super::{Access, Connections, Passes, Refusal};
use crate::{protocol::Services, resources::store::Publisher, session::Sessions};

pub struct Site {
    pub sessions: Arc<Sessions>,
    pub publisher: Arc<Publisher>,
    pub access: Access,
    pub passes: Passes,
    pub apps: Arc<crate::apps::Apps>,
    pub connections: Arc<Connections>,
    pub max_sessions: usize,
    #[cfg(feature = "mcp")]
    pub mcp: super::mcp::Endpoint,
}

impl Site {
    pub async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Result<T, Refusal> {
        self.sessions.stopping.run_until_cancelled(work).await.ok_or_else(Refusal::shutting_down)
    }

    pub fn services(&self) -> &Services {
        &self.sessions.services
    }
}
