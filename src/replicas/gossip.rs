//! The task by which a replica says which apps it has, hears of the others', and answers their requests.
//!
//! Each says so every second, so one that missed something, or lost a channel, tries again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::StreamExt;
use tokio::task::JoinHandle;

use super::{
    export::export,
    import::import,
    subjects::{Broadcast, OfferedApp, Replica, ReplicaRequest},
};
use crate::{
    apps::Apps,
    common::{failure::BoxError, json::Json},
    supervise::Kind,
};

const INTERVAL: Duration = Duration::from_secs(1);

struct Gossip {
    replica: Arc<Replica>,
    apps: Arc<Apps>,
    /// By the other replica's id, and the app's.
    imports: HashMap<(String, String), JoinHandle<()>>,
}

/// It runs on this arbiter, with the actors that it starts, until the server stops.
pub fn start(replica: Arc<Replica>, apps: Arc<Apps>) {
    let supervisor = apps.core.supervisor.clone();
    supervisor.keep_running(Kind::Task, Gossip { replica, apps, imports: HashMap::new() }, async |gossip| {
        let stopping = gossip.apps.sessions.stopping.clone();
        while let Some(Err(cause)) = stopping.run_until_cancelled(gossip.run()).await {
            tracing::warn!(%cause, "the other replicas cannot be reached");
            tokio::time::sleep(INTERVAL).await;
        }
    });
}

impl Gossip {
    async fn run(&mut self) -> Result<(), BoxError> {
        let client = self.replica.nats.client.clone();
        let mut broadcasts = client.subscribe(self.replica.subject_of_all()).await?;
        let mut requests = client.subscribe(self.replica.subject_of(&self.replica.id)).await?;
        self.broadcast(&Broadcast::Joined).await?;
        let mut interval = tokio::time::interval(INTERVAL);
        loop {
            tokio::select! {
                _ = interval.tick() => self.offer_apps().await?,
                () = self.apps.welcomed.notified() => self.offer_apps().await?,
                Some(message) = broadcasts.next() => match serde_json::from_slice(&message.payload) {
                    Ok(Broadcast::Joined) => self.offer_apps().await?,
                    Ok(Broadcast::HasApps { replica, apps }) if replica != self.replica.id => self.import_apps(&replica, apps),
                    _ => {}
                },
                Some(request) = requests.next() => self.answer(request),
            }
        }
    }

    async fn broadcast(&self, message: &Broadcast) -> Result<(), BoxError> {
        let payload = Json::of_message(message).bytes().clone();
        Ok(self.replica.nats.client.publish(self.replica.subject_of_all(), payload).await?)
    }

    async fn offer_apps(&self) -> Result<(), BoxError> {
        let mut apps = Vec::new();
        for (id, app) in self.apps.attached.lock().iter().filter(|(_, app)| app.offers.borrow().is_some()) {
            apps.push(OfferedApp { id: id.clone(), subject: app.subject.clone() });
        }
        if apps.is_empty() {
            return Ok(());
        }
        self.broadcast(&Broadcast::HasApps { replica: self.replica.id.clone(), apps }).await
    }

    fn import_apps(&mut self, from: &str, offered: Vec<OfferedApp>) {
        self.imports.retain(|_, import| !import.is_finished());
        for app in offered {
            let key = (from.to_owned(), app.id.clone());
            let is_attached_here = self.apps.attached.lock().get(&app.id).is_some_and(|own| !own.is_relayed);
            if is_attached_here || self.imports.contains_key(&key) {
                continue;
            }
            let replica = self.replica.clone();
            let apps = self.apps.clone();
            let from = from.to_owned();
            let importing = async move { import(&replica, apps, &from, app).await };
            self.imports.insert(
                key,
                tokio::task::spawn_local(self.apps.core.supervisor.catch_panics(Kind::Task, importing)),
            );
        }
    }

    fn answer(&self, request: async_nats::Message) {
        let Some(reply_to) = request.reply else { return };
        let Ok(request) = serde_json::from_slice(&request.payload) else { return };
        let replica = self.replica.clone();
        let apps = self.apps.clone();
        self.apps.core.supervisor.spawn(Kind::Task, async move {
            match request {
                ReplicaRequest::Open(id) => export(&replica, apps, id, reply_to).await,
                ReplicaRequest::Probe(id) => {
                    let is_own = apps.attached.lock().get(&id).is_some_and(|app| !app.is_relayed);
                    let is_alive = is_own && apps.has_live_app(&id).await;
                    let _ = replica.nats.client.publish(reply_to, is_alive.to_string().into()).await;
                }
            }
        });
    }
}
