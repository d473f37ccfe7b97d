//! What every session of one host shares.

use std::sync::Arc;

use super::{ahp, tesseron};
use crate::{
    actions::Actions, delivery::Audience, report::Broadcast, resources::Resources, sources::journal::Journal,
    supervise::Supervisor,
};

pub struct Services {
    pub tesseron: Arc<tesseron::Shared>,
    pub ahp: Arc<ahp::Shared>,
    pub resources: Arc<Resources>,
    pub actions: Arc<Actions>,
    pub journal: Arc<Journal>,
    #[cfg(feature = "news")]
    pub news: Arc<crate::news::NewsService>,
    pub sessions: Audience<Broadcast>,
    pub supervisor: Supervisor,
}
