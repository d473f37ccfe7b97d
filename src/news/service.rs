//! The way in to news, and the actors behind it. It starts with its first use.

use std::{cell::RefCell, collections::HashMap, rc::Rc, sync::Arc, time::Duration};

use actix::{
    Actor, ActorFutureExt, Addr, Arbiter, AsyncContext, Context, Handler, Message, Supervised,
    fut::wrap_future,
};
use futures_util::{FutureExt, future::LocalBoxFuture};
use tokio::sync::{OnceCell, oneshot};
use tokio_util::sync::CancellationToken;

pub use super::indexer::Sources;
use super::{
    News, NewsError, NewsRequest, archive,
    indexer::Indexer,
    newsroom::Newsroom,
    reader::ReaderId,
    request::check_reader,
    telling::{Receipt, Teller},
};
use crate::{
    access::Principal,
    report::{ReaderReport, Sample},
    supervise::{Kind, Supervisor},
};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// For the status, a ledger that is a moment behind is better than none.
const CATCH_UP_PATIENCE: Duration = Duration::from_millis(300);
const TIDY_INTERVAL: Duration = Duration::from_secs(600);

pub struct NewsService {
    desk: OnceCell<Addr<Desk>>,
    sources: Sources,
    /// A thread can join the actor system only from one that is in it.
    core: actix::ArbiterHandle,
    stopping: CancellationToken,
    supervisor: Supervisor,
}

impl NewsService {
    /// If readers were stored, it starts at once, so that they wait for no listing.
    pub fn new(sources: Sources, stopping: CancellationToken, supervisor: Supervisor) -> Arc<Self> {
        let is_stored = sources.data.as_ref().is_some_and(|folder| folder.join(archive::FILE_NAME).exists());
        let service =
            Arc::new(Self { desk: OnceCell::new(), sources, core: Arbiter::current(), stopping, supervisor });
        if is_stored {
            let starting = service.clone();
            service.supervisor.spawn(Kind::Task, async move { drop(starting.desk().await) });
        }
        service
    }

    async fn desk(self: &Arc<Self>) -> Result<Addr<Desk>, NewsError> {
        let (service, (answer, answered)) = (self.clone(), oneshot::channel());
        if let Some(desk) = self.desk.get() {
            return Ok(desk.clone());
        }
        // On the core's thread, and so finished even if the caller goes away.
        self.core.spawn(self.supervisor.contain(Kind::Task, async move {
            let start = || {
                let (service, (started, address)) = (service.clone(), oneshot::channel());
                Arbiter::new().spawn_fn(move || drop(started.send(Desk::start(&service))));
                address
            };
            let _ = answer.send(service.desk.get_or_try_init(start).await.cloned());
        }));
        answered.await.flatten().map_err(|_| NewsError::interrupted())
    }

    /// Has the reader's actor do some work, which answers through the sender that it is given.
    pub(super) async fn call<T: Send + 'static, W: Future<Output = ()> + 'static>(
        self: &Arc<Self>,
        id: ReaderId,
        work: impl FnOnce(Rc<Teller>, oneshot::Sender<Result<T, NewsError>>) -> W + Send + 'static,
    ) -> Result<T, NewsError> {
        let (caller, answered) = oneshot::channel();
        self.desk()
            .await?
            .do_send(Job { id, work: Box::new(move |teller| work(teller, caller).boxed_local()) });
        answered.await.map_err(|_| NewsError::interrupted())?
    }

    /// The reader moves on only when the receipt is confirmed.
    pub async fn ask(
        self: &Arc<Self>,
        principal: &Principal,
        mut request: NewsRequest,
    ) -> Result<(News, Receipt), NewsError> {
        request.check()?;
        let name = request
            .reader
            .take()
            .unwrap_or_else(|| format!("reader-{:.12}", uuid::Uuid::new_v4().simple().to_string()));
        let (id, principal) = ((principal.owner(), name.into()), principal.clone());
        self.call(id, async move |teller, caller| teller.answer(principal, request, caller).await).await
    }

    /// Makes a reader whose baseline is now, without waiting for the files to be hashed.
    #[cfg(feature = "mcp")]
    pub async fn begin(self: &Arc<Self>, principal: &Principal, name: &str) -> Result<(), NewsError> {
        let begin = async |teller: Rc<Teller>, caller: oneshot::Sender<_>| {
            let _turn = teller.turn.lock().await;
            let is_listed = teller.room.catch_up().await;
            if is_listed.is_ok() {
                teller.room.book.borrow_mut().greet(&teller.id);
            }
            let _ = caller.send(is_listed);
            // So that its first call has all that was written during the listing.
            let _ = teller.room.is_hashed.subscribe().wait_for(|is_hashed| *is_hashed).await;
        };
        self.call((principal.owner(), name.into()), begin).await
    }

    /// The readers, and whether the first baseline is still being read. It does not start news.
    pub async fn report(&self) -> Option<Overview> {
        let Some(desk) = self.desk.get() else { return Some((Sample::EMPTY, false)) };
        desk.send(Report).await.ok()
    }

    /// False if there was no such reader.
    pub async fn forget(self: &Arc<Self>, principal: &Principal, name: &str) -> Result<bool, NewsError> {
        check_reader(name)?;
        let forget = async |teller: Rc<Teller>, caller: oneshot::Sender<_>| {
            let _turn = teller.turn.lock().await;
            let existed =
                teller.room.catch_up().await.map(|()| teller.room.book.borrow_mut().forget(&teller.id));
            teller.room.book.borrow_mut().tidy(true);
            // Without readers it follows no app.
            teller.room.wake_indexer.notify_one();
            teller.room.save().await;
            let _ = caller.send(existed);
        };
        self.call((principal.owner(), name.into()), forget).await
    }
}

#[derive(Message)]
#[rtype("()")]
struct Job {
    id: ReaderId,
    work: Box<dyn FnOnce(Rc<Teller>) -> LocalBoxFuture<'static, ()> + Send>,
}

type Overview = (Sample<ReaderReport>, bool);

#[derive(Message)]
#[rtype("Overview")]
struct Report;

/// The readers that have jobs, each with how many.
type Active = Rc<RefCell<HashMap<ReaderId, (Addr<ReaderActor>, usize)>>>;

/// Passes each job to its reader's actor, and starts that if need be.
struct Desk {
    room: Rc<Newsroom>,
    active: Active,
}

impl Desk {
    fn start(NewsService { sources, stopping, supervisor, .. }: &NewsService) -> Addr<Self> {
        let room = Newsroom::new(sources.watches.roots().clone(), supervisor.clone());
        Indexer::start(&room, sources.clone());
        let interval = if sources.data.is_some() { SAVE_INTERVAL } else { TIDY_INTERVAL };
        let state = (room.clone(), stopping.clone(), supervisor.hold_shutdown(), std::time::Instant::now());
        supervisor.keep_running(Kind::Archive, state, async move |(room, stopping, _, tidied_at)| {
            while stopping.run_until_cancelled(tokio::time::sleep(interval)).await.is_some() {
                if tidied_at.elapsed() >= TIDY_INTERVAL {
                    room.book.borrow_mut().tidy(true);
                    room.prune_activities();
                    *tidied_at = std::time::Instant::now();
                }
                room.save().await;
            }
            // Lets the answers that have just been delivered move their readers on.
            tokio::task::yield_now().await;
            room.save().await;
        });
        supervisor.keep_alive(Kind::Desk, Self { room, active: Active::default() })
    }
}

impl Actor for Desk {
    type Context = Context<Self>;
}

impl Supervised for Desk {}

impl Handler<Report> for Desk {
    type Result = actix::ResponseFuture<Overview>;

    fn handle(&mut self, _: Report, _: &mut Context<Self>) -> Self::Result {
        let room = self.room.clone();
        Box::pin(async move {
            let _ = tokio::time::timeout(CATCH_UP_PATIENCE, room.catch_up()).await;
            (room.readers(), !*room.is_hashed.borrow())
        })
    }
}

impl Handler<Job> for Desk {
    type Result = ();

    fn handle(&mut self, job: Job, _: &mut Context<Self>) {
        let start = || {
            let teller = Teller::new(self.room.clone(), job.id.clone());
            (self.room.supervisor.start(Kind::Reader, ReaderActor { teller, active: self.active.clone() }), 0)
        };
        let mut active = self.active.borrow_mut();
        active
            .remove(&job.id)
            .filter(|(actor, _)| actor.connected())
            .map(|live| active.insert(job.id.clone(), live));
        let (actor, jobs) = active.entry(job.id.clone()).or_insert_with(start);
        *jobs += 1;
        actor.do_send(job);
    }
}

/// Runs one reader's calls. A panic in one fails that reader's calls in flight, and moves nothing.
struct ReaderActor {
    teller: Rc<Teller>,
    active: Active,
}

impl Actor for ReaderActor {
    type Context = Context<Self>;
}

impl Handler<Job> for ReaderActor {
    type Result = ();

    fn handle(&mut self, job: Job, ctx: &mut Context<Self>) {
        self.teller.room.supervisor.fault_point(Kind::Reader);
        ctx.spawn(wrap_future((job.work)(self.teller.clone())).map(move |(), actor: &mut Self, _| {
            let mut active = actor.active.borrow_mut();
            let Some((_, jobs)) = active.get_mut(&job.id) else { return };
            *jobs -= 1;
            // Without an address it stops. What the reader knows is in the book.
            if *jobs == 0 {
                active.remove(&job.id);
            }
        }));
    }
}
