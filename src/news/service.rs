//! The way in to news, which starts with its first use.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use actix::{Arbiter, ArbiterHandle};
use tokio::sync::{OnceCell, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    actor::{
        overview::{ListFollowers, ReportReaders},
        reading::Forget,
    },
    answer::News,
    archive,
    content::Key,
    error::{NewsError, Unavailable},
    handle::NewsHandle,
    indexer::{Sources, ToIndexer},
    places::{LastHeard, ReaderPlaces},
    reader_request::{ReaderRequest, Receipt},
    request::{NewsRequest, check_reader},
    waiting,
};
use crate::{
    access::Principal,
    common::report::{ReaderReport, Sample},
    supervise::{Kind, Supervisor},
};

/// For the status, a ledger that is a moment behind is better than none.
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(300);

pub struct NewsService {
    running: OnceCell<NewsHandle>,
    /// With a history, or if readers were stored, news starts at once, so that nobody waits for a listing.
    starts_at_once: bool,
    sources: Sources,
    places: OnceLock<Arc<dyn ReaderPlaces>>,
    /// A thread can join the actor system only from one that is in it.
    core: ArbiterHandle,
    stopping: CancellationToken,
    supervisor: Supervisor,
}

pub struct NewsReport {
    pub readers: Sample<ReaderReport>,
    /// Whether the first baseline is still being read.
    pub is_hashing: bool,
    /// Why readers cannot be stored, if they cannot.
    pub failure: Option<String>,
}

impl NewsService {
    pub fn new(sources: Sources, stopping: CancellationToken, supervisor: Supervisor) -> Arc<Self> {
        let starts_at_once = sources.history.is_some()
            || sources.data.as_ref().is_some_and(|folder| folder.join(archive::FILE_NAME).exists());
        let core = Arbiter::current();
        let service = Arc::new(Self {
            running: OnceCell::new(),
            starts_at_once,
            sources,
            places: OnceLock::new(),
            core,
            stopping,
            supervisor,
        });
        if starts_at_once {
            let starting = service.clone();
            service.supervisor.spawn(Kind::Task, async move {
                let _ = starting.handle().await;
            });
        }
        service
    }

    /// From now on, a reader that has spoken to another replica is fresh here.
    #[cfg(feature = "nats")]
    pub fn share_readers(&self, places: Arc<dyn ReaderPlaces>) {
        let _ = self.places.set(places);
    }

    /// Whether every file that was there at the start has been listed and hashed.
    pub fn is_hashed(&self) -> bool {
        self.running.get().is_some_and(NewsHandle::is_hashed)
    }

    /// Starts news if it does not run yet.
    pub async fn handle(self: &Arc<Self>) -> Result<NewsHandle, Unavailable> {
        if let Some(handle) = self.running.get() {
            return Ok(handle.clone());
        }
        let service = self.clone();
        let (answer, answered) = oneshot::channel();
        // On the core's thread the start is finished even if the caller goes away.
        self.core.spawn(self.supervisor.catch_panics(Kind::Task, async move {
            if let Ok(handle) = service.running.get_or_try_init(|| service.start_thread()).await {
                let _ = answer.send(handle.clone());
            }
        }));
        answered.await.map_err(|_| Unavailable::Interrupted)
    }

    fn start_thread(&self) -> oneshot::Receiver<NewsHandle> {
        let sources = self.sources.clone();
        let stopping = self.stopping.clone();
        let supervisor = self.supervisor.clone();
        let (started, handle) = oneshot::channel();
        Arbiter::new().spawn_fn(move || {
            let _ = started.send(NewsHandle::start(sources, stopping, supervisor));
        });
        handle
    }

    /// Begins a call for one of the principal's readers.
    pub async fn request(
        self: &Arc<Self>,
        principal: &Principal,
        reader: &str,
    ) -> Result<ReaderRequest, NewsError> {
        check_reader(reader)?;
        let reader = (principal.owner(), reader.into());
        Ok(ReaderRequest {
            news: self.handle().await?,
            reader,
            principal: principal.clone(),
            places: self.places.get().cloned(),
        })
    }

    /// The reader moves on only when the receipt is confirmed.
    pub async fn ask(
        self: &Arc<Self>,
        principal: &Principal,
        mut asked: NewsRequest,
    ) -> Result<(News, Receipt), NewsError> {
        asked.check()?;
        let name = match asked.reader.take() {
            Some(name) => name,
            None => format!("reader-{:.12}", uuid::Uuid::new_v4().simple().to_string()),
        };
        let request = self.request(principal, &name).await?;
        let (caller, answered) = oneshot::channel();
        request.news.clone().spawn(waiting::answer(request, asked, caller));
        answered.await.map_err(|_| Unavailable::Interrupted)?
    }

    /// Makes a reader whose baseline is now, without waiting for the files to be hashed.
    #[cfg(feature = "mcp")]
    pub async fn begin(self: &Arc<Self>, principal: &Principal, name: &str) -> Result<(), NewsError> {
        let request = self.request(principal, name).await?;
        let (caller, answered) = oneshot::channel();
        request.news.clone().spawn(async move {
            let Ok(_turn) = request.take_turn().await else { return };
            let _ = caller.send(request.greet(None).await);
            // Its first call then has all that was written during the listing.
            request.news.hashed().await;
        });
        answered.await.map_err(|_| Unavailable::Interrupted)??;
        Ok(())
    }

    /// `None` if news is too busy to say. It does not start news.
    pub async fn report(self: &Arc<Self>) -> Option<NewsReport> {
        if !self.starts_at_once && !self.running.initialized() {
            return Some(NewsReport { readers: Sample::EMPTY, is_hashing: false, failure: None });
        }
        let news = self.handle().await.ok()?;
        let _ = tokio::time::timeout(CATCH_UP_TIMEOUT, news.catch_up(&Principal::Stranger)).await;
        let (readers, failure) = news.actor.send(ReportReaders).await.ok()?;
        Some(NewsReport { readers, is_hashing: !news.is_hashed(), failure })
    }

    /// The readers that follow a file because they have seen it. It does not start news.
    pub async fn followers(&self, key: Key) -> Vec<Arc<str>> {
        let Some(news) = self.running.get() else { return Vec::new() };
        news.actor.send(ListFollowers(key)).await.unwrap_or_default()
    }

    /// False if there was no such reader.
    pub async fn forget(self: &Arc<Self>, principal: &Principal, name: &str) -> Result<bool, NewsError> {
        let request = self.request(principal, name).await?;
        let _turn = request.take_turn().await?;
        let is_elsewhere = request.note_call().await? == LastHeard::Elsewhere;
        let existed = request.news.actor.send(Forget(request.reader.clone())).await? || is_elsewhere;
        let _ = request.news.indexer.mailbox.send(ToIndexer::ReaderForgotten);
        request.news.save().await;
        Ok(existed)
    }
}
