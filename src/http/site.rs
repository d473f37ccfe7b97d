//! What every route has at hand.

use std::sync::Arc;

use super::{Access, Connections};
use crate::{protocol::Services, resources::store::Publisher, session::Sessions};

pub struct Site {
    pub sessions: Arc<Sessions>,
    pub publisher: Arc<Publisher>,
    pub access: Access,
    pub connections: Arc<Connections>,
    pub max_sessions: usize,
    #[cfg(feature = "mcp")]
    pub mcp: super::mcp::Endpoint,
}

impl Site {
    pub fn services(&self) -> &Services {
        &self.sessions.services
    }
}
