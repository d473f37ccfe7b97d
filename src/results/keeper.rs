//! The task that keeps one result true. It takes its messages one at a time, and is the only writer of the value.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};

use super::{ResultError, ignored, run::Run};
use crate::{
    access::Principal,
    common::{
        conditions::Conditions,
        json::Json,
        run_result::{OUTPUT_BYTES, RunResult, RunState, tail},
    },
    news::{
        NewsService, Unavailable,
        actor::baselines::{BeginBaseline, Compare, Difference, DropBaseline, EndBaseline},
        handle::NewsHandle,
    },
    resources::{
        Resources,
        store::{Change, Publisher, Write, WriteError},
    },
    wire::results::{EndRun, Heartbeat, RunEnded, RunId},
};

const SERVER: &Principal = &Principal::Publisher;
const DESCRIPTION: &str = "How a command went, and whether files have changed since; kept by `tidings run`";

/// A heartbeat comes each second, so after this long without one its sender is gone.
const LEASE: Duration = Duration::from_millis(2500);
/// Changes are left to gather for this long, and a run is due once there were none for as long again.
const QUIET: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);
/// So many runs in a row that end stale would go on for ever.
const RUNS_TO_PAUSE: u8 = 3;
/// No event tells of an ignored file, so one that counts is looked at this often.
const IGNORED_POLL: Duration = Duration::from_secs(1);

type Reply<T> = oneshot::Sender<Result<T, ResultError>>;

pub enum ToKeeper {
    Begin(Box<Run>, Reply<()>),
    Alive(Heartbeat),
    End(EndRun, Reply<RunEnded>),
    /// Asks for the value to be made exact.
    Refresh(Reply<()>),
}

/// What those who wait for a result need to know.
#[derive(Clone, Default, PartialEq)]
pub struct Standing {
    /// `None` if the name no longer holds a result.
    pub value: Option<RunResult>,
    /// Something will run it again when it is stale.
    pub is_watched: bool,
    pub is_due: bool,
    /// The run that is going on, if it is sure to end stale.
    pub outdated_run: Option<RunId>,
}

/// What all keepers use.
#[derive(Clone)]
pub struct Services {
    pub news: Arc<NewsService>,
    pub publisher: Arc<Publisher>,
    pub resources: Arc<Resources>,
}

#[derive(Default, PartialEq)]
struct Differences {
    /// `None` if the run's baseline is lost, so that nothing says that the files are as they were.
    of_project: Option<Vec<Difference>>,
    of_ignored: Vec<Difference>,
}

impl Differences {
    fn all(&self) -> impl Iterator<Item = &Difference> {
        self.of_project.iter().flatten().chain(&self.of_ignored)
    }
}

pub struct Keeper {
    name: Arc<str>,
    services: Services,
    pub mailbox: mpsc::UnboundedReceiver<ToKeeper>,
    standing: watch::Sender<Standing>,
    /// `None` once the resource has been removed, or published over.
    run: Option<Run>,
    runner_lease: Instant,
    watcher_lease: Instant,
    /// What made it stale at the last look.
    differences: Differences,
    /// When those were last found to be others.
    changed_at: Instant,
    stale_runs: u8,
    /// No run is due until the differences change.
    is_paused: bool,
    poll_at: Instant,
    look_at: Option<Instant>,
}

impl Keeper {
    /// `run` is one that was stored. Whoever was running or watching it gets a lease's time to speak up.
    pub fn new(
        name: Arc<str>,
        run: Option<Run>,
        services: Services,
    ) -> (Self, mpsc::UnboundedSender<ToKeeper>, watch::Receiver<Standing>) {
        let now = Instant::now();
        let (address, mailbox) = mpsc::unbounded_channel();
        let value = run.as_ref().map(|run| run.value.clone());
        let (standing, observer) = watch::channel(Standing { value, ..Standing::default() });
        let is_watched = run.as_ref().is_some_and(|run| run.note.is_watched);
        let keeper = Self {
            name,
            services,
            mailbox,
            standing,
            run,
            runner_lease: now + LEASE,
            watcher_lease: if is_watched { now + LEASE } else { now },
            differences: Differences::default(),
            changed_at: now,
            stale_runs: 0,
            is_paused: false,
            poll_at: now,
            look_at: Some(now),
        };
        (keeper, address, observer)
    }

    /// Returns when there is no result any more, and no message.
    pub async fn run(&mut self) {
        let Ok(news) = self.services.news.handle().await else { return self.mailbox.close() };
        let mut activity = news.activity();
        while self.run.is_some() || !self.mailbox.is_empty() {
            let wake_at = self.next_wake();
            let has_ignored = self.run.as_ref().is_some_and(|run| !run.note.ignored.is_empty());
            tokio::select! {
                // Heartbeats that have queued up come before the end of their lease.
                biased;
                Some(message) = self.mailbox.recv() => self.handle(message, &news).await,
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {
                    activity.mark_unchanged();
                    self.look_at = None;
                    if self.refresh(&news).await.is_err() {
                        self.look_at = Some(Instant::now() + RETRY);
                        self.runner_lease = self.runner_lease.max(Instant::now() + RETRY);
                    }
                }
                Ok(()) = activity.changed(), if self.look_at.is_none() => {
                    self.look_at = Some(Instant::now() + QUIET);
                }
                () = sleep_until(self.poll_at), if has_ignored => self.poll_ignored(&news).await,
                else => return self.mailbox.close(),
            }
            self.show_standing();
        }
    }

    fn state(&self) -> Option<RunState> {
        Some(self.run.as_ref()?.value.state)
    }

    fn next_wake(&self) -> Option<Instant> {
        let runner = (self.state() == Some(RunState::Running)).then_some(self.runner_lease);
        let watcher = self.standing.borrow().is_watched.then_some(self.watcher_lease);
        [self.look_at, runner, watcher].into_iter().flatten().min()
    }

    fn show_standing(&self) {
        let value = self.run.as_ref().map(|run| run.value.clone());
        let is_watched = Instant::now() < self.watcher_lease && !self.is_paused;
        let is_outdated = value.as_ref().is_none_or(|value| value.stale && value.state != RunState::Running);
        let is_due = is_outdated && !self.is_paused && self.changed_at.elapsed() >= QUIET;
        let mut outdated_run = None;
        if self.differences.all().any(|difference| difference.is_final) {
            outdated_run = self.run.as_ref().map(|run| run.note.id.clone());
        }
        let now = Standing { value, is_watched, is_due, outdated_run };
        self.standing.send_if_modified(|shown| std::mem::replace(shown, now.clone()) != now);
    }

    async fn handle(&mut self, message: ToKeeper, news: &NewsHandle) {
        match message {
            ToKeeper::Begin(run, reply) => {
                let outcome = self.begin(*run, news).await;
                self.answer(reply, outcome);
            }
            ToKeeper::Alive(heartbeat) => self.hear(heartbeat).await,
            ToKeeper::End(end, reply) => {
                let outcome = self.end(end, news).await;
                self.answer(reply, outcome);
            }
            ToKeeper::Refresh(reply) => {
                let outcome = self.refresh(news).await;
                self.answer(reply, outcome);
            }
        }
    }

    /// The caller may read the standing as soon as it has its answer.
    fn answer<T>(&self, reply: Reply<T>, outcome: Result<T, ResultError>) {
        self.show_standing();
        let _ = reply.send(outcome);
    }

    async fn begin(&mut self, mut run: Run, news: &NewsHandle) -> Result<(), ResultError> {
        news.catch_up(&Principal::Stranger).await?;
        run.note.ignored = ignored::find(&run.filter, news).await?;
        news.actor.send(BeginBaseline(run.note.id.0.clone())).await.map_err(Unavailable::from)?;
        if let Err(cause) = self.write(&run, &run.value, Conditions::default()).await {
            news.actor.do_send(DropBaseline(run.note.id.0));
            return Err(cause.into());
        }
        self.differences = Differences::default();
        self.is_paused = false;
        self.runner_lease = Instant::now() + LEASE;
        if run.note.is_watched {
            self.watcher_lease = self.runner_lease;
        }
        if let Some(last) = self.run.replace(run) {
            news.actor.do_send(DropBaseline(last.note.id.0));
        }
        Ok(())
    }

    async fn hear(&mut self, Heartbeat { run: id, is_watching }: Heartbeat) {
        if is_watching {
            self.watcher_lease = Instant::now() + LEASE;
        }
        let Some(run) = self.run.as_ref().filter(|run| Some(&run.note.id) == id.as_ref()) else { return };
        self.runner_lease = Instant::now() + LEASE;
        // It was only cut off or suspended.
        if run.value.state == RunState::Interrupted && run.value.seconds.is_none() {
            let _ = self.update(RunResult { state: RunState::Running, ..run.value.clone() }).await;
        }
    }

    async fn end(&mut self, end: EndRun, news: &NewsHandle) -> Result<RunEnded, ResultError> {
        let run = self.run.as_mut().filter(|run| run.note.id == end.run).ok_or(ResultError::Superseded)?;
        // The answer to its first try may have been lost.
        if run.value.seconds.is_some() {
            return Ok(self.ended());
        }
        let mut value = RunResult {
            state: match end.exit_code {
                Some(0) => RunState::Passed,
                Some(_) => RunState::Failed,
                None => RunState::Interrupted,
            },
            exit_code: end.exit_code,
            seconds: Some((end.seconds * 1000.0).round() / 1000.0),
            output: tail(&end.output, OUTPUT_BYTES).into(),
            ..run.value.clone()
        };
        let is_watched = run.note.is_watched;
        news.catch_up(&Principal::Stranger).await?;
        news.actor.send(EndBaseline(end.run.0)).await.map_err(Unavailable::from)?;
        let differences = differences_of(run, news).await?;
        ignored::note_written(&mut run.note.ignored, &differences.of_ignored, &news.roots);
        self.judge(&mut value, differences, news);
        news.save().await;
        self.update(value.clone()).await?;
        self.run.as_ref().ok_or(ResultError::Superseded)?;
        self.stale_runs = if value.stale && is_watched { self.stale_runs + 1 } else { 0 };
        if self.stale_runs == RUNS_TO_PAUSE {
            self.stale_runs = 0;
            self.is_paused = true;
        }
        Ok(self.ended())
    }

    fn ended(&self) -> RunEnded {
        let written = self.run.as_ref().map(|run| run.value.changed.clone()).unwrap_or_default();
        RunEnded { paused_by: self.is_paused.then(|| written.clone()), written }
    }

    async fn poll_ignored(&mut self, news: &NewsHandle) {
        self.poll_at = Instant::now() + IGNORED_POLL;
        let Some(run) = &self.run else { return };
        if ignored_differences_of(run, news).await != self.differences.of_ignored {
            self.look_at = Some(Instant::now());
        }
    }

    async fn refresh(&mut self, news: &NewsHandle) -> Result<(), ResultError> {
        let Some(run) = &self.run else { return Ok(()) };
        let published =
            self.services.resources.find(SERVER, &self.name).and_then(|entry| entry.inbox.latest());
        if published.as_ref().and_then(RunResult::of).as_ref() != Some(&run.value) {
            news.actor.do_send(DropBaseline(run.note.id.0.clone()));
            self.run = None;
            return Ok(());
        }
        let mut value = run.value.clone();
        if value.state == RunState::Running && self.runner_lease <= Instant::now() && self.mailbox.is_empty()
        {
            value.state = RunState::Interrupted;
        }
        news.catch_up(&Principal::Stranger).await?;
        let differences = differences_of(run, news).await?;
        self.judge(&mut value, differences, news);
        Ok(self.update(value).await?)
    }

    fn judge(&mut self, value: &mut RunResult, differences: Differences, news: &NewsHandle) {
        let Some(run) = &self.run else { return };
        value.stale = differences.of_project.is_none() || differences.all().next().is_some();
        value.changed = run.names_of(differences.all(), &news.roots);
        if differences != self.differences {
            self.differences = differences;
            self.changed_at = Instant::now();
            self.look_at = Some(self.changed_at + QUIET);
            self.is_paused = false;
        }
    }

    /// Publishes the value if it differs, unless someone else has published under the name.
    async fn update(&mut self, value: RunResult) -> Result<(), WriteError> {
        let Some(run) = self.run.as_ref().filter(|run| run.value != value) else { return Ok(()) };
        let if_match = Some(vec![Json::of_message(&run.value).etag().to_string()]);
        match self.write(run, &value, Conditions { if_match, ..Conditions::default() }).await {
            Err(WriteError::Unmet(_) | WriteError::Owned) => self.run = None,
            Err(cause) => return Err(cause),
            Ok(()) => self.run = self.run.take().map(|run| Run { value, ..run }),
        }
        Ok(())
    }

    async fn write(&self, run: &Run, value: &RunResult, conditions: Conditions) -> Result<(), WriteError> {
        let values = vec![Json::of_message(value)];
        let change = Change::Put { description: Some(DESCRIPTION.into()), values, terms: run.terms() };
        self.services
            .publisher
            .write(SERVER, Write { conditions, ..Write::new(self.name.clone(), change) }, None)
            .await?;
        Ok(())
    }
}

async fn differences_of(run: &Run, news: &NewsHandle) -> Result<Differences, Unavailable> {
    let compare = Compare { run: run.note.id.0.clone(), filter: run.filter.clone() };
    let of_project = news.actor.send(compare).await?;
    Ok(Differences { of_project, of_ignored: ignored_differences_of(run, news).await })
}

async fn ignored_differences_of(run: &Run, news: &NewsHandle) -> Vec<Difference> {
    ignored::differences(&run.note.ignored, run.value.seconds.is_none(), &news.roots).await
}
