//! What a host's AHP sessions share.

use std::sync::Arc;

use super::KnownClients;
use crate::{roots::Roots, supervise::Supervisor, watch::Watches};

pub struct Shared {
    pub clients: KnownClients,
    pub roots: Arc<Roots>,
    pub files: Arc<crate::files::Files>,
    pub watches: Arc<Watches>,
    pub supervisor: Supervisor,
}
