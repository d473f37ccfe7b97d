//! What all attached apps share.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    actions::Actions,
    report::{AppReport, Moment},
    resources::Resources,
    supervise::Supervisor,
};

pub struct Apps {
    pub resources: Arc<Resources>,
    pub actions: Arc<Actions>,
    /// By id.
    pub live: Mutex<BTreeMap<String, Live>>,
    /// What `--attach` names, and why it is not attached.
    pub awaited: Mutex<BTreeMap<String, String>>,
    /// The id and origin in this server's own hello.
    pub own_identity: (String, String),
    pub is_valid_id: fn(&str) -> bool,
    pub stall_timeout: Duration,
    pub stopping: CancellationToken,
    pub supervisor: Supervisor,
}

pub struct Live {
    pub action_bytes: usize,
    pub last_heard: Arc<Mutex<Moment>>,
}

impl Apps {
    pub fn report(&self) -> Vec<AppReport> {
        let (live, awaited) = (self.live.lock(), self.awaited.lock());
        let live = live.iter().map(|(id, app)| AppReport {
            name: id.clone(),
            absence: None,
            last_heard: Some(*app.last_heard.lock()),
        });
        let awaited = awaited.iter().map(|(name, cause)| AppReport {
            name: name.clone(),
            absence: Some(cause.clone()),
            last_heard: None,
        });
        live.chain(awaited).collect()
    }
}
