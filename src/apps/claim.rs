//! An app's id, which only one app has at a time, on this replica and on all others.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    link::AppLink,
    service::{Apps, AttachedApp, Lease, Offers},
};
use crate::{
    access::{Held, Principal},
    common::{
        failure::{ActionError, code},
        limits::APPS,
        report::Timestamp,
    },
    wire::tesseron::{AppHello, VERSION, WRONG_VERSION, is_same_major_version, is_valid_app_id},
};

/// How an app came to be attached.
#[derive(Clone, PartialEq)]
pub enum Origin {
    DialledIn,
    Dialled,
    /// It was dialled with the claim code of its manifest, and waits to hear who has claimed it.
    DialledWithCode,
    /// It is attached to another replica, with a token of this subject. That one takes its names whole.
    #[cfg_attr(not(feature = "nats"), expect(dead_code))]
    Relayed(Option<Arc<str>>),
}

/// The id is free again when this is dropped.
pub struct ClaimedId {
    pub apps: Arc<Apps>,
    pub link: Arc<AppLink>,
    pub id: String,
    pub is_relayed: bool,
    pub subject: Option<Arc<str>>,
    pub last_heard: Arc<Mutex<Timestamp>>,
    pub offers: watch::Sender<Option<Offers>>,
    _share: Held,
    _lease: Option<Lease>,
}

fn check_hello(apps: &Apps, principal: &Principal, hello: &AppHello) -> Result<(), ActionError> {
    let id = &hello.app.id;
    if !is_same_major_version(&hello.protocol_version) {
        let cause = format!("Tidings speaks protocol {VERSION}, and the app {:.20}", hello.protocol_version);
        return Err(ActionError::coded(WRONG_VERSION, cause));
    }
    if !is_valid_app_id(id) || id.contains("__") || id.ends_with('_') || id.len() > 64 {
        return Err(ActionError::invalid_params(format!(
            "the app id {id:.80?} must be up to 64 of a-z, 0-9 and _, begin with a letter, \
             and have no __ in it or _ at its end"
        )));
    }
    if !principal.may_publish(&format!("{id}__*")) {
        return Err(ActionError::coded(code::FORBIDDEN, format!("This token may not publish {id}__*")));
    }
    if *id == apps.own_identity.id && hello.app.origin.as_ref() == Some(&apps.own_identity.origin) {
        return Err(ActionError::invalid_params("a server cannot be attached to itself"));
    }
    Ok(())
}

impl ClaimedId {
    pub async fn claim(
        apps: &Arc<Apps>,
        link: &Arc<AppLink>,
        principal: &Principal,
        origin: &Origin,
        hello: &AppHello,
    ) -> Result<Self, ActionError> {
        check_hello(apps, principal, hello)?;
        let id = hello.app.id.clone();
        let taken = || ActionError::invalid_params(format!("an app with the id {id} is attached already"));
        let is_relayed = matches!(origin, Origin::Relayed(_));
        let subject = if let Origin::Relayed(subject) = origin {
            subject.clone()
        } else {
            principal.subject().cloned()
        };

        let is_attached_here = apps.attached.lock().get(&id).is_some_and(|app| !app.is_relayed);
        if is_attached_here && apps.has_live_app(&id).await {
            return Err(taken());
        }
        let lease = match apps.replicas.get().filter(|_| !is_relayed) {
            Some(replicas) => Some(replicas.claim_app(&id, link.clone()).await.ok_or_else(taken)?),
            None => None,
        };
        // What is still relayed under the id is from a replica that has lost it. Asking closes that.
        if apps.has_live_app(&id).await {
            return Err(taken());
        }

        let mut attached = apps.attached.lock();
        if attached.contains_key(&id) {
            return Err(taken());
        }
        if attached.len() >= APPS {
            return Err(ActionError::invalid_params(format!("the server is at its limit of {APPS} apps")));
        }
        let share = apps.core.shares.apps.take(subject.as_ref(), 1).map_err(ActionError::invalid_params)?;
        let last_heard = Arc::new(Mutex::new(Timestamp::now()));
        let (offers, served) = watch::channel(None);
        let app = AttachedApp {
            link: link.clone(),
            is_relayed,
            subject: subject.clone(),
            offers: served,
            action_bytes: 0,
            last_heard: last_heard.clone(),
        };
        attached.insert(id.clone(), app);
        Ok(Self {
            apps: apps.clone(),
            link: link.clone(),
            id,
            is_relayed,
            subject,
            last_heard,
            offers,
            _share: share,
            _lease: lease,
        })
    }
}

impl Drop for ClaimedId {
    fn drop(&mut self) {
        self.apps.attached.lock().remove(&self.id);
    }
}
