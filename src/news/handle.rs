//! The addresses of news, once it runs.

use std::sync::Arc;

use actix::{Addr, Arbiter, ArbiterHandle};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    actor::NewsActor,
    archive::Archive,
    content::Content,
    error::Unavailable,
    indexer::{CaughtUp, Indexer, IndexerAddress, Sources, ToIndexer},
    resource_follower::READ_TIMEOUT,
    saver::{Save, Saver},
    state::ReaderLimits,
};
use crate::{
    access::Principal,
    resources::Resources,
    roots::Roots,
    supervise::{Kind, Supervisor},
};

#[derive(Clone)]
pub struct NewsHandle {
    pub actor: Addr<NewsActor>,
    pub roots: Arc<Roots>,
    pub supervisor: Supervisor,
    pub(super) resources: Arc<Resources>,
    pub(super) indexer: IndexerAddress,
    /// `None` if nothing is stored.
    saver: Option<mpsc::UnboundedSender<Save>>,
    thread: ArbiterHandle,
}

impl NewsHandle {
    /// Starts news on this arbiter, which it has to itself. It blocks while the archive is read.
    pub(super) fn start(sources: Sources, stopping: CancellationToken, supervisor: Supervisor) -> Self {
        let roots = sources.watches.roots().clone();
        let mut actor = NewsActor::new(roots.clone(), sources.history.clone());
        let mut stored = None;
        if let Some(folder) = &sources.data {
            match Archive::open(folder, &roots, &Content::of_head(actor.head())) {
                Ok(opened) => {
                    stored = Some((opened.archive, opened.storage.numbers.clone()));
                    actor.restore(opened.state, opened.storage);
                }
                Err(cause) => actor.storage_failure = Some(cause.to_string()),
            }
        }
        actor.state.limits = ReaderLimits::with_share(sources.max_share);
        let actor = supervisor.keep_alive(Kind::News, actor);
        let saver = stored
            .map(|(archive, numbers)| Saver::start(actor.clone(), archive, numbers, stopping, &supervisor));
        let resources = sources.resources.clone();
        let indexer = Indexer::start(actor.clone(), sources, &supervisor);
        Self { actor, roots, supervisor, resources, indexer, saver, thread: Arbiter::current() }
    }

    /// Runs a reader's call on the thread of news. It goes on even if the caller goes away.
    pub fn spawn(&self, call: impl Future<Output = ()> + Send + 'static) {
        let supervisor = self.supervisor.clone();
        self.thread.spawn(self.supervisor.catch_panics(Kind::Reader, async move {
            supervisor.fault_point(Kind::Reader);
            call.await;
        }));
    }

    /// Resolves once the ledger has every change that was made before the call, and that the principal may know of.
    pub async fn catch_up(&self, principal: &Principal) -> Result<(), Unavailable> {
        let (_, hashed) = self.begin_catch_up(principal);
        hashed.await
    }

    /// The two halves of catching up. After the first, the history has heard of every change too.
    pub fn begin_catch_up(
        &self,
        principal: &Principal,
    ) -> (impl Future<Output = CaughtUp> + use<>, impl Future<Output = CaughtUp> + use<>) {
        let (listed, is_listed) = oneshot::channel();
        let (hashed, is_hashed) = oneshot::channel();
        let _ = self.indexer.mailbox.send(ToIndexer::CatchUp { listed, hashed });
        let outcome =
            async |answer: oneshot::Receiver<CaughtUp>| answer.await.map_err(|_| Unavailable::Interrupted)?;
        let principal = principal.clone();
        let mut being_read = self.indexer.being_read.clone();
        let caught_up = async move {
            outcome(is_hashed).await?;
            let are_read = being_read.wait_for(|names| !names.iter().any(|name| principal.may_follow(name)));
            let _ = tokio::time::timeout(READ_TIMEOUT * 2, are_read).await;
            Ok(())
        };
        (async move { outcome(is_listed).await }, caught_up)
    }

    /// It changes when something that may be news has happened.
    pub fn activity(&self) -> tokio::sync::watch::Receiver<()> {
        self.indexer.activity.clone()
    }

    pub fn is_hashed(&self) -> bool {
        *self.indexer.is_hashed.borrow()
    }

    /// Resolves once every file that was found at the start has been hashed.
    pub async fn hashed(&self) {
        let _ = self.indexer.is_hashed.clone().wait_for(|is_hashed| *is_hashed).await;
    }

    /// Makes all that has changed durable, if anything is stored.
    pub async fn save(&self) {
        let Some(saver) = &self.saver else { return };
        let (done, saved) = oneshot::channel();
        let _ = saver.send(Save(done));
        let _ = saved.await;
    }
}
