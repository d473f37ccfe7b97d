//! The way in for an agent's events. Only a project's own server has one.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::Addr;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    actor::HooksActor,
    event::{Call, CallKind, Event, HOOK_TIME, PROMPT_CHARS, Step, Verdict},
    guard,
    locating::{locate_files, locate_git_commands},
    request::{HookRequest, VERDICT_TIME},
    unchecked::UncheckedCall,
};
use crate::{
    access::Principal,
    common::report::Timestamp,
    news::{
        NewsError, NewsService, Receipt, Unavailable,
        authors::{AgentId, SessionId},
    },
    project::{
        history::History,
        work::{Assessment, Doubt, Prompt, Question, Threats, Work},
        worktrees::{ProjectServers, SessionEvent, Worktrees},
    },
    roots::Roots,
    supervise::{Kind, Supervisor},
};

const MAX_AGENT_BYTES: usize = 32;
/// A hook that has had to start the server still gives its request this long.
const LEAST_TIME: Duration = Duration::from_millis(50);
/// How long a shutdown waits for the last saves to be kept.
const LAST_KEEPING_TIME: Duration = Duration::from_millis(300);

/// What makes a server a project's own.
pub struct ProjectSetup {
    /// The folder of the history.
    pub history: PathBuf,
    /// The servers of the repository's checkouts, this one included.
    pub servers: Arc<dyn ProjectServers>,
}

pub struct Hooks {
    pub history: History,
    pub work: Work,
    pub worktrees: Worktrees,
    agents: Addr<HooksActor>,
    roots: Arc<Roots>,
}

impl Hooks {
    /// The history is of the first root.
    pub async fn start(
        setup: ProjectSetup,
        roots: Arc<Roots>,
        stopping: CancellationToken,
        supervisor: &Supervisor,
    ) -> Option<Self> {
        let agents = supervisor.keep_alive(Kind::Hooks, HooksActor::default());
        let root = roots.outermost().first()?.clone();
        let history = History::new(setup.history, root.absolute(b""));
        let work = Work::start(history.clone(), root.clone(), agents.clone().recipient(), supervisor).await?;
        let worktrees = Worktrees::start(root, setup.servers, work.clone(), supervisor).await?;
        let shutdown_waits = supervisor.hold_shutdown();
        let last_work = work.clone();
        let last_worktrees = worktrees.clone();
        supervisor.spawn(Kind::Task, async move {
            stopping.cancelled().await;
            let keeping = last_work.ask(Question::Prompt, Instant::now() + LAST_KEEPING_TIME);
            let _ = tokio::time::timeout(2 * LAST_KEEPING_TIME, keeping).await;
            last_worktrees.finish().await;
            drop(shutdown_waits);
        });
        Some(Self { history, work, worktrees, agents, roots })
    }

    /// The event is taken in even if the caller goes away. The verdict counts once it is confirmed.
    pub async fn handle(
        &self,
        news: &Arc<NewsService>,
        principal: &Principal,
        event: Event,
    ) -> Result<(Verdict, Receipt), NewsError> {
        let Event { agent, session, subagent, at, has_batches, step, prompt, is_visit } = event;
        if !(1..=MAX_AGENT_BYTES).contains(&agent.len()) {
            return Err(NewsError::Invalid(format!(
                "agent is empty, or over the limit of {MAX_AGENT_BYTES} bytes"
            )));
        }
        let agent = AgentId {
            session: SessionId { agent: agent.into(), id: session.into() },
            subagent: subagent.map(Into::into),
        };
        if matches!(step, Step::End | Step::EndByClear) {
            // A hook that began just before the end may have arrived after it.
            self.worktrees.note(&agent, SessionEvent::Ended(Timestamp(at + HOOK_TIME)));
        } else if !is_visit {
            self.worktrees.note(&agent, SessionEvent::Heard);
        }
        // OpenCode reports a session's start along with its first prompt.
        let is_prompt =
            matches!(step, Step::Prompt) || (matches!(step, Step::Start { .. }) && prompt.is_some());
        let before_write = match &step {
            Step::BeforeCall { call, is_guarded } if call.kind != CallKind::Reading => {
                Some((call.clone(), *is_guarded))
            }
            _ => None,
        };
        let mut early = None;
        let answering = async {
            if let Some((call, _)) = before_write.as_ref().filter(|_| !news.is_hashed()) {
                early = self.assess_at_once(&agent, principal, call).await?;
            }
            let request = news.request(principal, &agent.reader_name()).await?;
            if is_prompt && agent.subagent.is_none() {
                let text = prompt.map(|text| format!("{text:.PROMPT_CHARS$}"));
                self.work.begin_turn(Prompt { session: agent.session.clone(), text });
            }
            let news = request.news.clone();
            let agents = self.agents.clone();
            let hook = HookRequest {
                request,
                agents,
                work: self.work.clone(),
                worktrees: self.worktrees.clone(),
                agent: agent.clone(),
                at,
                has_batches,
                is_visit,
            };
            let (caller, answered) = oneshot::channel();
            news.spawn(async move { hook.answer(step, caller).await });
            answered.await.map_err(|_| Unavailable::Interrupted)?
        };
        let Some((call, true)) = &before_write else {
            let (checked, receipt) = answering.await?;
            return Ok((checked.unwrap_or(Verdict::Silence), receipt));
        };
        // The request runs on the thread of news, whose own timers are late when that thread is busy.
        let time_left = VERDICT_TIME.saturating_sub(at.elapsed().unwrap_or_default()).max(LEAST_TIME);
        let (doubt, receipt) = match tokio::time::timeout(time_left, answering).await {
            Ok(Ok((Ok(verdict), receipt))) => return Ok((verdict, receipt)),
            Ok(Ok((Err(doubt), receipt))) => (doubt, receipt),
            Ok(Err(NewsError::Unavailable(_))) | Err(_) => (Doubt::Unfinished, Receipt::unawaited()),
            Ok(Err(cause)) => return Err(cause),
        };
        if at.elapsed().is_ok_and(|waited| waited >= HOOK_TIME) {
            // The hook has counted the call as unguarded, and would not deliver a block.
            return Ok((Verdict::Silence, Receipt::unawaited()));
        }
        let targets = guard::targets(&locate_files(&self.roots, principal, call.files.clone()).await);
        let unchecked =
            UncheckedCall { agent: &agent, call, targets, agents: &self.agents, history: &self.history };
        let verdict = unchecked.verdict(doubt, early).await?;
        let is_block = matches!(verdict, Verdict::Block(_));
        Ok((verdict, if is_block { receipt } else { Receipt::unawaited() }))
    }

    /// Keeps and assesses the files that a call writes without waiting for news, which may still be listing a
    /// huge project. `None` if the call names none.
    async fn assess_at_once(
        &self,
        agent: &AgentId,
        principal: &Principal,
        call: &Call,
    ) -> Result<Option<Assessment>, Unavailable> {
        let written = call.files.iter().filter(|file| file.how.writes()).cloned();
        let files = locate_files(&self.roots, principal, written.collect()).await;
        let named = Vec::from_iter(files.iter().filter_map(|file| file.key.path().cloned()));
        if named.is_empty() {
            return Ok(None);
        }
        let git = locate_git_commands(&self.roots, principal, call.git.clone()).await;
        let threats = Threats { targets: guard::targets(&files), git };
        let question = Question::BeforeCall { agent: agent.clone(), named, threats, is_caught_up: false };
        self.work.ask(question, Instant::now()).await.map(Some)
    }
}
