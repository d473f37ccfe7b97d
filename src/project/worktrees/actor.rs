//! The actor that has the sessions and the latest findings. It answers from memory, and starts rounds on another thread.

use std::{
    collections::HashSet,
    mem::take,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{
    Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, MessageResult, Supervised,
    WrapFuture,
};
use tokio::sync::oneshot;

use super::{
    ProjectServers,
    comparer::{Comparer, Outcome, Triggers},
    sessions::{Sessions, Untold},
    snapshot::SNAPSHOTS,
    storage::{self, SESSIONS},
};
use crate::{
    common::report::{Timestamp, WorktreeReport},
    news::{Unavailable, authors::AgentId},
    project::work::{Work, WorkChanged},
    roots::{RelPath, Root},
    supervise::{Kind, Supervisor, blocking},
};

/// What is not urgent waits this long for its round, so that a run of hooks shares one.
const DELAY: Duration = Duration::from_millis(500);
/// The status waits this long for a new round, and then shows the last.
const STATUS_TIME: Duration = Duration::from_millis(700);

/// How the rest of the server reaches the actor.
#[derive(Clone)]
pub struct Worktrees(Addr<WorktreesActor>);

pub enum SessionEvent {
    Heard,
    /// A call has changed these files. One that runs git may have changed any other, by moving HEAD.
    Changed {
        paths: Vec<RelPath>,
        runs_git: bool,
    },
    Ended(Timestamp),
    Told(Untold),
}

impl Worktrees {
    /// `None` if the project has no place for its state.
    pub async fn start(
        root: Arc<Root>,
        servers: Arc<dyn ProjectServers>,
        work: Work,
        supervisor: &Supervisor,
    ) -> Option<Self> {
        let folder = servers.folder_of(&root.path())?;
        let file = folder.join(SESSIONS);
        let sessions = blocking(move || storage::read(&file)).await.unwrap_or_else(|cause| {
            tracing::warn!(
                cause = cause.to_string(),
                "what sessions have been told of worktrees cannot be read"
            );
            None
        });
        let actor = WorktreesActor {
            setup: Setup { root, folder, servers, work: work.clone() },
            sessions: sessions.unwrap_or_default(),
            comparer: None,
            outcome: Outcome::default(),
            due: Due::Now,
            is_timer_set: false,
            is_busy: false,
            triggers: Triggers::default(),
            outdated: Outdated::default(),
            outdated_in_round: Outdated::default(),
            waiting: Vec::new(),
        };
        let address = supervisor.keep_alive(Kind::Worktrees, actor);
        work.follow(address.clone().recipient());
        Some(Self(address))
    }

    pub fn note(&self, agent: &AgentId, event: SessionEvent) {
        self.0.do_send(Note(agent.clone(), event));
    }

    /// Another checkout has changed.
    pub fn wake(&self) {
        self.0.do_send(BeginRound(None));
    }

    pub async fn untold(&self, agent: &AgentId, is_prompt: bool) -> Result<Untold, Unavailable> {
        Ok(self.0.send(AskUntold { agent: agent.clone(), is_prompt }).await?)
    }

    /// A row for each checkout, or none if the repository has only one. `None` until the first round is over.
    pub async fn report(&self) -> Option<Vec<WorktreeReport>> {
        let (done, round) = oneshot::channel();
        self.0.do_send(BeginRound(Some(done)));
        let _ = tokio::time::timeout(STATUS_TIME, round).await;
        self.0.send(AskRows).await.ok()?
    }

    /// Saves the sessions, and removes the copies of files that the snapshots hold.
    pub async fn finish(&self) {
        if let Ok((folder, sessions)) = self.0.send(Finish).await {
            blocking(move || {
                save(&folder, sessions.as_ref());
                let _ = std::fs::remove_dir_all(folder.join(SNAPSHOTS));
            })
            .await;
        }
    }
}

#[derive(Clone)]
struct Setup {
    root: Arc<Root>,
    folder: PathBuf,
    servers: Arc<dyn ProjectServers>,
    work: Work,
}

/// The files about which the findings may be wrong, because a call has changed them since.
#[derive(Default)]
struct Outdated {
    paths: HashSet<RelPath>,
    is_all: bool,
}

impl Outdated {
    fn contains(&self, path: &RelPath) -> bool {
        self.is_all || self.paths.contains(path)
    }
}

/// When the next round has to begin. An idle server has none due, and sets no timer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Never,
    Soon,
    Now,
}

struct WorktreesActor {
    setup: Setup,
    sessions: Sessions,
    /// `None` before the first round, while a round has it, and after one has panicked.
    comparer: Option<Comparer>,
    outcome: Outcome,
    due: Due,
    is_timer_set: bool,
    /// A round runs, or the pause after it.
    is_busy: bool,
    triggers: Triggers,
    outdated: Outdated,
    /// What was outdated when the running round began, and so is not once that has succeeded.
    outdated_in_round: Outdated,
    /// Those who wait for a round that has yet to begin.
    waiting: Vec<oneshot::Sender<()>>,
}

impl WorktreesActor {
    /// After a change in this checkout. A lone one has nothing to compare, so it is in no hurry.
    fn urgency(&self) -> Due {
        if self.outcome.rows.is_empty() { Due::Soon } else { Due::Now }
    }

    fn schedule(&mut self, due: Due, ctx: &mut Context<Self>) {
        self.due = self.due.max(due);
        if self.due == Due::Now && !self.is_busy {
            self.begin_round(ctx);
        } else if self.due == Due::Soon && !self.is_timer_set {
            self.is_timer_set = true;
            ctx.run_later(DELAY, |actor, ctx| {
                actor.is_timer_set = false;
                if actor.due == Due::Soon {
                    actor.schedule(Due::Now, ctx);
                }
            });
        }
    }

    /// A round also saves the sessions.
    fn begin_round(&mut self, ctx: &mut Context<Self>) {
        self.is_busy = true;
        self.due = Due::Never;
        let comparer = self.comparer.take();
        let triggers = take(&mut self.triggers);
        let waiting = take(&mut self.waiting);
        let unsaved = self.take_unsaved();
        let presences = self.sessions.presences(Timestamp::now());
        let Outdated { paths, is_all } = take(&mut self.outdated);
        self.outdated_in_round.paths.extend(paths);
        self.outdated_in_round.is_all |= is_all;
        let Setup { root, folder, servers, work } = self.setup.clone();
        let began = Instant::now();
        let round = blocking(move || {
            save(&folder, unsaved.as_ref());
            let mut comparer = comparer.unwrap_or_else(|| Comparer::new(root, folder, servers, work));
            let outcome = comparer.round(&triggers, presences);
            (comparer, outcome)
        });
        ctx.spawn(round.into_actor(self).map(move |(comparer, outcome), actor, ctx| {
            actor.comparer = Some(comparer);
            if outcome.is_current {
                actor.outdated_in_round = Outdated::default();
            }
            actor.sessions.forget_resolved(&outcome.findings);
            actor.outcome = outcome;
            drop(waiting);
            // With a pause as long as the round, files that keep changing cost at most half a core.
            ctx.run_later(began.elapsed(), |actor, ctx| {
                actor.is_busy = false;
                actor.schedule(if actor.sessions.is_unsaved { Due::Soon } else { Due::Never }, ctx);
            });
        }));
    }

    fn take_unsaved(&mut self) -> Option<Sessions> {
        take(&mut self.sessions.is_unsaved).then(|| self.sessions.clone())
    }
}

fn save(folder: &std::path::Path, sessions: Option<&Sessions>) {
    if let Some(Err(cause)) = sessions.map(|sessions| storage::write(&folder.join(SESSIONS), sessions)) {
        // The next change is saved with all before it, and until then a restart only repeats or omits a notice.
        tracing::debug!(
            cause = cause.to_string(),
            "what sessions have been told of worktrees cannot be stored"
        );
    }
}

impl Actor for WorktreesActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.schedule(Due::Now, ctx);
    }
}

impl Supervised for WorktreesActor {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.is_busy = false;
        self.is_timer_set = false;
    }
}

#[derive(Message)]
#[rtype("()")]
struct Note(AgentId, SessionEvent);

impl Handler<Note> for WorktreesActor {
    type Result = ();

    fn handle(&mut self, Note(agent, event): Note, ctx: &mut Context<Self>) {
        let now = Timestamp::now();
        let mut due = Due::Soon;
        match event {
            SessionEvent::Heard => {
                self.sessions.note_heard(&agent, now);
                self.triggers.has_hook = true;
            }
            SessionEvent::Changed { paths, runs_git } => {
                if !paths.is_empty() {
                    self.sessions.note_changed(&agent, &paths, now);
                    self.triggers.has_hook = true;
                }
                self.outdated.paths.extend(paths);
                self.outdated.is_all |= runs_git;
                due = self.urgency();
            }
            SessionEvent::Ended(at) => {
                self.sessions.note_ended(&agent, at);
                due = self.urgency();
            }
            SessionEvent::Told(told) => self.sessions.note_told(&agent, told),
        }
        self.schedule(due, ctx);
    }
}

impl Handler<WorkChanged> for WorktreesActor {
    type Result = ();

    fn handle(&mut self, _: WorkChanged, ctx: &mut Context<Self>) {
        self.triggers.has_work_changed = true;
        self.schedule(self.urgency(), ctx);
    }
}

#[derive(Message)]
#[rtype("Untold")]
struct AskUntold {
    agent: AgentId,
    is_prompt: bool,
}

impl Handler<AskUntold> for WorktreesActor {
    type Result = MessageResult<AskUntold>;

    fn handle(&mut self, AskUntold { agent, is_prompt }: AskUntold, _: &mut Context<Self>) -> Self::Result {
        let is_outdated =
            |path: &RelPath| self.outdated.contains(path) || self.outdated_in_round.contains(path);
        MessageResult(self.sessions.untold(
            &agent,
            &self.outcome.findings,
            is_outdated,
            is_prompt,
            Timestamp::now(),
        ))
    }
}

/// A sender is dropped once a round that began after this message is over.
#[derive(Message)]
#[rtype("()")]
struct BeginRound(Option<oneshot::Sender<()>>);

impl Handler<BeginRound> for WorktreesActor {
    type Result = ();

    fn handle(&mut self, BeginRound(done): BeginRound, ctx: &mut Context<Self>) {
        self.waiting.retain(|earlier| !earlier.is_closed());
        self.waiting.extend(done);
        self.schedule(Due::Now, ctx);
    }
}

#[derive(Message)]
#[rtype("Option<Vec<WorktreeReport>>")]
struct AskRows;

impl Handler<AskRows> for WorktreesActor {
    type Result = Option<Vec<WorktreeReport>>;

    fn handle(&mut self, _: AskRows, _: &mut Context<Self>) -> Self::Result {
        self.outcome.findings.comparisons.is_some().then(|| self.outcome.rows.clone())
    }
}

#[derive(Message)]
#[rtype("(PathBuf, Option<Sessions>)")]
struct Finish;

impl Handler<Finish> for WorktreesActor {
    type Result = MessageResult<Finish>;

    fn handle(&mut self, _: Finish, _: &mut Context<Self>) -> Self::Result {
        MessageResult((self.setup.folder.clone(), self.take_unsaved()))
    }
}
