//! The way in to results: the table of their keepers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use actix::{Arbiter, ArbiterHandle};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, timeout, timeout_at},
};

use super::{
    ResultError,
    keeper::{Keeper, Services, Standing, ToKeeper},
    run::{Run, RunNote, readable_by},
};
use crate::{
    access::{Held, Principal, Share},
    common::{
        failure::ActionError,
        limits::{RESULTS, RUN_DESCRIPTION_BYTES},
        report::{ResultReport, Timestamp},
        run_result::{RunResult, RunState},
    },
    news::{NewsService, Unavailable},
    resources::{Refresher, Resources, store::Publisher},
    roots::Roots,
    supervise::{Kind, Supervisor},
    wire::results::{Awaited, BeginRun, EndRun, Heartbeat, RunEnded, RunId},
};

const HEARTBEAT: Duration = Duration::from_secs(1);

pub struct Results {
    keepers: Mutex<BTreeMap<Arc<str>, KeeperAddress>>,
    services: Services,
    roots: Arc<Roots>,
    share: Share,
    core: ArbiterHandle,
    supervisor: Supervisor,
}

struct KeeperAddress {
    mailbox: mpsc::UnboundedSender<ToKeeper>,
    standing: watch::Receiver<Standing>,
    share: Held,
}

async fn reply_of<T>(answer: oneshot::Receiver<Result<T, ResultError>>) -> Result<T, ResultError> {
    answer.await.map_err(|_| Unavailable::Interrupted)?
}

impl Results {
    /// Takes up the results that are stored. Their keepers run on this arbiter.
    pub fn start(
        news: Arc<NewsService>,
        publisher: Arc<Publisher>,
        resources: Arc<Resources>,
        roots: Arc<Roots>,
        max_share: u8,
        supervisor: Supervisor,
    ) -> Arc<Self> {
        let results = Arc::new(Self {
            keepers: Mutex::default(),
            services: Services { news, publisher, resources },
            roots,
            share: Share::new("results", RESULTS, max_share),
            core: Arbiter::current(),
            supervisor,
        });
        for record in &results.services.publisher.noted_at_start {
            let note = record.terms.note.as_ref().and_then(|note| serde_json::from_str(note).ok());
            if let Some((note, value)) = note.zip(record.values.last().and_then(RunResult::of))
                && let Ok(run) = Run::new(note, record.terms.holder.clone(), value, &results.roots)
            {
                let mut keepers = results.keepers.lock();
                let share = results.share.count(run.holder.as_ref(), 1);
                keepers.insert(record.name.clone(), results.start_keeper(&record.name, Some(run), share));
            }
        }
        results
    }

    /// The caller holds the table's lock, so the keeper cannot leave before it has its first message.
    fn start_keeper(self: &Arc<Self>, name: &Arc<str>, run: Option<Run>, share: Held) -> KeeperAddress {
        self.services.resources.refresh_reads_with(Arc::downgrade(self) as _);
        let (keeper, mailbox, standing) = Keeper::new(name.clone(), run, self.services.clone());
        let results = self.clone();
        let name = name.clone();
        self.core.spawn_fn(move || {
            results.supervisor.clone().keep_running(
                Kind::Result,
                keeper,
                async move |keeper: &mut Keeper| {
                    loop {
                        keeper.run().await;
                        let mut keepers = results.keepers.lock();
                        if keeper.mailbox.is_empty() || keeper.mailbox.is_closed() {
                            keepers.remove(&name);
                            return;
                        }
                    }
                },
            );
        });
        KeeperAddress { mailbox, standing, share }
    }

    /// `None` if the name has no keeper.
    fn send(&self, name: &str, message: ToKeeper) -> Option<watch::Receiver<Standing>> {
        let keepers = self.keepers.lock();
        let keeper = keepers.get(name)?;
        keeper.mailbox.send(message).ok()?;
        Some(keeper.standing.clone())
    }

    fn check_runner(&self, principal: &Principal, name: &str) -> Result<(), ResultError> {
        self.services.publisher.begin(principal, name)?;
        #[cfg(feature = "nats")]
        if self.services.publisher.nats.is_some() {
            return Err(ResultError::Replicated);
        }
        Ok(())
    }

    /// Resolves once the files as they are now are the run's baseline. It takes the place of any run before it.
    pub async fn begin(
        self: &Arc<Self>,
        principal: &Principal,
        name: Arc<str>,
        BeginRun { command, include, exclude, is_watching }: BeginRun,
    ) -> Result<RunId, ResultError> {
        self.check_runner(principal, &name)?;
        let bytes: usize = command.iter().chain(&include).chain(&exclude).map(|word| word.len() + 1).sum();
        if command.is_empty() || bytes > RUN_DESCRIPTION_BYTES {
            return Err(ResultError::BadCommand);
        }
        let id = RunId(uuid::Uuid::new_v4().to_string().into());
        let readable = readable_by(principal, &self.roots);
        let note = RunNote {
            id: id.clone(),
            include,
            exclude,
            readable,
            is_watched: is_watching,
            ignored: Vec::new(),
        };
        let value = RunResult {
            state: RunState::Running,
            exit_code: None,
            command,
            started_at: Timestamp::now_as_stored(),
            seconds: None,
            output: String::new(),
            stale: false,
            changed: Vec::new(),
        };
        let run = Run::new(note, principal.subject().cloned(), value, &self.roots)?;
        let (reply, answer) = oneshot::channel();
        {
            let mut keepers = self.keepers.lock();
            if let Some(keeper) = keepers.get_mut(&name) {
                keeper.share = self.share.count(principal.subject(), 1);
            } else if keepers.len() < RESULTS {
                let share = self.share.take(principal.subject(), 1)?;
                keepers.insert(name.clone(), self.start_keeper(&name, None, share));
            }
            let keeper = keepers.get(&name).ok_or(ResultError::TooMany)?;
            let _ = keeper.mailbox.send(ToKeeper::Begin(Box::new(run), reply));
        }
        reply_of(answer).await?;
        Ok(id)
    }

    /// Waits up to a second for a run to be due, and says whether one is.
    pub async fn heartbeat(
        &self,
        principal: &Principal,
        name: &str,
        beat: Heartbeat,
    ) -> Result<bool, ResultError> {
        self.check_runner(principal, name)?;
        let run = beat.run.clone();
        let is_idle = run.is_none();
        match self.send(name, ToKeeper::Alive(beat)) {
            Some(mut standing) if is_idle => {
                Ok(timeout(HEARTBEAT, standing.wait_for(|standing| standing.is_due)).await.is_ok())
            }
            None if is_idle => Ok(true),
            standing => {
                tokio::time::sleep(HEARTBEAT).await;
                Ok(standing.is_some_and(|standing| standing.borrow().outdated_run == run))
            }
        }
    }

    pub async fn end(&self, principal: &Principal, name: &str, end: EndRun) -> Result<RunEnded, ResultError> {
        self.check_runner(principal, name)?;
        let (reply, answer) = oneshot::channel();
        self.send(name, ToKeeper::End(end, reply)).ok_or(ResultError::Superseded)?;
        reply_of(answer).await
    }

    /// Waits for a run that is going on or due.
    pub async fn wait(
        &self,
        principal: &Principal,
        name: &str,
        longest: Duration,
    ) -> Result<Awaited, ResultError> {
        let deadline = Instant::now() + longest;
        let unknown = || ResultError::Unknown(name.into());
        if !principal.may_follow(name) {
            return Err(unknown());
        }
        loop {
            let (reply, answer) = oneshot::channel();
            let mut standing = self.send(name, ToKeeper::Refresh(reply)).ok_or_else(unknown)?;
            reply_of(answer).await?;
            let Standing { value, is_watched, .. } = standing.borrow_and_update().clone();
            let result = value.ok_or_else(unknown)?;
            let is_settled = result.state != RunState::Running && !(result.stale && is_watched);
            if is_settled || timeout_at(deadline, standing.changed()).await.is_err() {
                return Ok(Awaited { is_settled, result });
            }
        }
    }

    pub fn report(&self) -> Vec<ResultReport> {
        let mut reports = Vec::new();
        for (name, keeper) in self.keepers.lock().iter() {
            let Standing { value, is_watched, .. } = &*keeper.standing.borrow();
            reports.extend(value.as_ref().map(|value| ResultReport {
                name: name.clone(),
                outcome: value.outcome(),
                started_at: value.started_at,
                has_passed: value.state == RunState::Passed,
                is_running: value.state == RunState::Running,
                is_stale: value.stale,
                is_watched: *is_watched,
            }));
        }
        reports
    }
}

impl Refresher for Results {
    fn refresh(&self, name: &str) -> Option<BoxFuture<'static, Result<(), ActionError>>> {
        if !self.keepers.lock().contains_key(name) {
            return None;
        }
        let (reply, answer) = oneshot::channel();
        self.send(name, ToKeeper::Refresh(reply))?;
        let unsure =
            |cause| ActionError::new(format!("it is not known whether the result is stale: {cause}"));
        Some(reply_of(answer).map(move |outcome| outcome.map_err(unsure)).boxed())
    }
}
