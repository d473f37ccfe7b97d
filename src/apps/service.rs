//! What all attached apps share.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{actions::Actions, resources::Resources, supervise::Supervisor};

pub struct Apps {
    pub resources: Arc<Resources>,
    pub actions: Arc<Actions>,
    /// Each live app's id, with the size of its list of actions.
    pub live: Mutex<HashMap<String, usize>>,
    /// The id and origin in this server's own hello.
    pub own_identity: (String, String),
    pub is_valid_id: fn(&str) -> bool,
    pub stall_timeout: Duration,
    pub stopping: CancellationToken,
    pub supervisor: Supervisor,
}
