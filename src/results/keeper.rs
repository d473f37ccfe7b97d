//! The task that keeps one result true. It takes its messages one at a time, and is the only writer of the value.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};

use super::{ResultError, outputs::Outputs, run::Run};
use crate::{
    access::Principal,
    common::{
        conditions::Conditions,
        json::Json,
        run_result::{OUTPUT_BYTES, RunResult, RunState, tail},
    },
    news::{
        NewsService, Unavailable,
        actor::baselines::{Compare, Difference, DropBaseline, Excuse, SetBaseline},
        handle::NewsHandle,
        ledger::Sequence,
    },
    resources::{
        Resources,
        store::{Change, Publisher, Write, WriteError},
    },
    wire::results::{EndRun, Heartbeat, RunEnded},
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
/// A look stops at so many differences. The one at a run's end needs them all, to find the output.
const DIFFERENCES_PER_LOOK: usize = 1000;
const DIFFERENCES_AT_END: usize = 100_000;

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
}

/// What all keepers use.
#[derive(Clone)]
pub struct Services {
    pub news: Arc<NewsService>,
    pub publisher: Arc<Publisher>,
    pub resources: Arc<Resources>,
}

pub struct Keeper {
    name: Arc<str>,
    services: Services,
    pub mailbox: mpsc::UnboundedReceiver<ToKeeper>,
    standing: watch::Sender<Standing>,
    /// `None` once the resource has been removed, or published over.
    run: Option<Run>,
    outputs: Outputs,
    runner_lease: Instant,
    watcher_lease: Instant,
    /// The newest change that makes it stale, and when that was found.
    last_change: (Sequence, Instant),
    stale_runs: u8,
    /// No run is due until there is a change after this one.
    paused_at: Option<Sequence>,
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
            outputs: Outputs::default(),
            runner_lease: now + LEASE,
            watcher_lease: if is_watched { now + LEASE } else { now },
            last_change: (0, now),
            stale_runs: 0,
            paused_at: None,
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
        let is_watched = Instant::now() < self.watcher_lease && self.paused_at.is_none();
        let is_outdated = value.as_ref().is_none_or(|value| value.stale && value.state != RunState::Running);
        let is_due = is_outdated && self.paused_at.is_none() && self.last_change.1.elapsed() >= QUIET;
        let now = Standing { value, is_watched, is_due };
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

    async fn begin(&mut self, run: Run, news: &NewsHandle) -> Result<(), ResultError> {
        if self.run.as_ref().is_none_or(|last| last.value.command != run.value.command) {
            self.outputs = Outputs::default();
        }
        news.catch_up(&Principal::Stranger).await?;
        let baseline = SetBaseline { name: run.note.id.0.clone(), written: self.outputs.written() };
        let untouched = news.actor.send(baseline).await.map_err(Unavailable::from)?;
        if let Err(cause) = self.write(&run, &run.value, Conditions::default()).await {
            news.actor.do_send(DropBaseline(run.note.id.0));
            return Err(cause.into());
        }
        self.outputs.begin_run(&untouched);
        self.paused_at = None;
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
        let run = self.run.as_ref().filter(|run| run.note.id == end.run).ok_or(ResultError::Superseded)?;
        // The answer to its first try may have been lost.
        if run.value.seconds.is_some() {
            return Ok(RunEnded { paused_by: None });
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
        let mut differences = differences_of(run, news, DIFFERENCES_AT_END).await?;
        if let Some(differences) = &mut differences {
            let files = self.outputs.end_run(differences);
            let output = HashSet::<_>::from_iter(files.iter().map(|(key, _)| key));
            differences.retain(|difference| !output.contains(&difference.key));
            news.actor.do_send(Excuse { name: end.run.0, files });
        }
        self.judge(&mut value, differences.as_deref(), news);
        news.save().await;
        self.update(value.clone()).await?;
        self.run.as_ref().ok_or(ResultError::Superseded)?;
        self.stale_runs = if value.stale && is_watched { self.stale_runs + 1 } else { 0 };
        if self.stale_runs < RUNS_TO_PAUSE {
            return Ok(RunEnded { paused_by: None });
        }
        self.stale_runs = 0;
        self.paused_at = Some(self.last_change.0);
        Ok(RunEnded { paused_by: Some(value.changed) })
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
        let mut differences = differences_of(run, news, DIFFERENCES_PER_LOOK).await?;
        if let Some(differences) = differences.as_mut().filter(|_| value.seconds.is_none()) {
            differences.retain(|difference| !self.outputs.expects(&difference.key));
        }
        self.judge(&mut value, differences.as_deref(), news);
        Ok(self.update(value).await?)
    }

    /// Without differences the baseline is lost, and nothing says that the files are as they were.
    fn judge(&mut self, value: &mut RunResult, differences: Option<&[Difference]>, news: &NewsHandle) {
        let Some((run, differences)) = self.run.as_ref().zip(differences) else {
            value.stale = true;
            return;
        };
        value.stale = !differences.is_empty();
        value.changed = run.names_of(differences, &news.roots);
        let newest = differences.first().map_or(0, |difference| difference.sequence);
        if newest != self.last_change.0 {
            self.last_change = (newest, Instant::now());
            self.look_at = Some(Instant::now() + QUIET);
            self.paused_at = None;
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

/// The newest come first. `None` if the run's baseline is lost.
async fn differences_of(
    run: &Run,
    news: &NewsHandle,
    limit: usize,
) -> Result<Option<Vec<Difference>>, Unavailable> {
    news.catch_up(&Principal::Stranger).await?;
    Ok(news.actor.send(Compare { name: run.note.id.0.clone(), filter: run.filter.clone(), limit }).await?)
}
