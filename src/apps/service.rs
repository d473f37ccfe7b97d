//! What all attached apps share.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::DropGuard;

use super::link::AppLink;
use crate::{
    common::{
        failure::BoxError,
        report::{AppReport, Timestamp},
    },
    core::Core,
    session::SessionSettings,
    wire::tesseron::{ActionOffer, OwnIdentity, ResourceOffer},
};

pub struct Apps {
    pub core: Arc<Core>,
    /// By id.
    pub attached: Mutex<BTreeMap<String, AttachedApp>>,
    /// Notified when an app has been welcomed.
    pub welcomed: Notify,
    /// What `--attach` names, and why it is not attached.
    pub awaited: Mutex<BTreeMap<String, String>>,
    pub own_identity: OwnIdentity,
    pub sessions: SessionSettings,
    /// Set at the start, if there are other replicas.
    pub replicas: OnceLock<Box<dyn Replicas>>,
}

#[cfg_attr(not(feature = "nats"), expect(dead_code, reason = "only replicas read some of it"))]
pub struct AttachedApp {
    pub link: Arc<AppLink>,
    /// It is attached to another replica.
    pub is_relayed: bool,
    pub subject: Option<Arc<str>>,
    /// `None` until it is welcomed. The sender is dropped when the app goes.
    pub offers: watch::Receiver<Option<Offers>>,
    pub action_bytes: usize,
    pub last_heard: Arc<Mutex<Timestamp>>,
}

/// An app's lists, as far as they are served.
#[derive(Clone)]
#[cfg_attr(not(feature = "nats"), expect(dead_code, reason = "only replicas read it"))]
pub struct Offers {
    pub resources: Vec<ResourceOffer>,
    /// Counts the lists of resources that the app has sent, since an equal one means something too.
    pub resource_lists: u64,
    pub actions: Vec<ActionOffer>,
}

/// A right that only one replica has, until this is dropped.
pub type Lease = DropGuard;

/// How replicas agree on who has an app.
pub trait Replicas: Send + Sync {
    /// `None` if a live app on another replica has the id. If one turns out to have it later, the link is closed.
    fn claim_app(&self, id: &str, link: Arc<AppLink>) -> BoxFuture<'static, Option<Lease>>;

    /// `None` if another replica dials what `--attach` names.
    fn claim_dialling(&self, address: &str) -> BoxFuture<'static, Result<Option<Lease>, BoxError>>;
}

impl Apps {
    pub fn new(core: Arc<Core>, own_identity: OwnIdentity, sessions: SessionSettings) -> Self {
        Self {
            core,
            attached: Mutex::default(),
            welcomed: Notify::new(),
            awaited: Mutex::default(),
            own_identity,
            sessions,
            replicas: OnceLock::new(),
        }
    }

    /// Whether an app of this id is attached to this replica, and answers. One that does not is closed.
    pub async fn has_live_app(&self, id: &str) -> bool {
        let link = self.attached.lock().get(id).map(|app| app.link.clone());
        match link {
            Some(link) => link.is_alive().await,
            None => false,
        }
    }

    pub fn report(&self) -> Vec<AppReport> {
        let live = self.attached.lock();
        let awaited = self.awaited.lock();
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
