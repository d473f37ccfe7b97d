//! Answering one of an agent's events, in the two seconds that its hook waits.

mod after;
mod before;

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use actix::Addr;
use tokio::time::timeout_at;

use super::{
    activity::NamedFile,
    actor::{AgentEvent, AskSituation, HooksActor, Note, Proof, Situation, SpendBlocks},
    event::{Call, CallKind, FileUse, Step, Use, Verdict},
    locating::locate_files,
    messages::{BlocksRead, ChooseRead, EndSession},
    muting::Occasion,
    notices::{self, Notice},
    worktree_notices,
};
use crate::{
    common::{limits::MAX_FILES_PER_CALL, report::Timestamp},
    news::{
        Unavailable,
        actor::{
            reading::{AskVisibility, Greeting},
            turns::Turn,
        },
        authors::AgentId,
        content::Key,
        reader_request::{Caller, CandidateFilter, ReaderRequest, hand_over},
        request::DEFAULT_TEXT_BYTES,
    },
    project::{
        work::{self, Clear, Doubt, Question, Work},
        worktrees::{SessionEvent, Untold, Worktrees},
    },
    roots::path::ancestors,
};

// Each is counted from the start of the hook. What is not done by then is left for the next step.
const TURN_TIME: Duration = Duration::from_millis(400);
const LISTING_TIME: Duration = Duration::from_millis(700);
const KEEPING_TIME: Duration = Duration::from_secs(1);
const HASHING_TIME_BEFORE_CALL: Duration = Duration::from_millis(1100);
const HASHING_TIME: Duration = Duration::from_millis(1550);
/// By then the hook before a call gets a verdict, whether or not its request has got that far.
pub const VERDICT_TIME: Duration = Duration::from_millis(1700);
/// A hook that has had to start the server still gives each part this long.
const LEAST_TIME: Duration = Duration::from_millis(100);

/// The verdict, or why a call could not be checked. A doubt's receipt is confirmed only if the call is stopped.
pub type Checked = Result<Verdict, Doubt>;

pub struct HookRequest {
    pub request: ReaderRequest,
    pub agents: Addr<HooksActor>,
    pub work: Work,
    pub worktrees: Worktrees,
    pub agent: AgentId,
    /// When the hook began.
    pub at: SystemTime,
    pub has_batches: bool,
    /// The session works in another checkout, so it gets the notices from here and no news.
    pub is_visit: bool,
}

impl HookRequest {
    pub async fn answer(&self, step: Step, caller: Caller<Checked>) {
        let mut caller = Some(caller);
        let outcome = match step {
            Step::BeforeCall { call, is_guarded } => self.before_call(call, is_guarded, &mut caller).await,
            Step::AfterCall { call, output, is_heard } => {
                self.after_call(call, output, is_heard, &mut caller).await
            }
            Step::Start { has_context } => self.between_calls(None, has_context, &mut caller).await,
            Step::StartAfterClear => {
                self.work.note_clear(Clear::Began(self.agent.session.clone()));
                self.between_calls(None, false, &mut caller).await
            }
            Step::Prompt => self.between_calls(None, true, &mut caller).await,
            Step::AfterBatch { calls } => self.between_calls(Some(calls), true, &mut caller).await,
            Step::End => self.end().await,
            Step::EndByClear => {
                self.work.note_clear(Clear::Ended(self.agent.session.clone()));
                self.end().await
            }
        };
        match (caller, outcome) {
            (Some(caller), Ok(())) => {
                hand_over(caller, Ok(Verdict::Silence)).await;
            }
            (Some(caller), Err(cause)) => {
                let _ = caller.send(Err(cause.into()));
            }
            (None, _) => {}
        }
    }

    fn deadline(&self, after_start: Duration) -> Instant {
        Instant::now() + after_start.saturating_sub(self.at.elapsed().unwrap_or_default()).max(LEAST_TIME)
    }

    /// `None` if the work is not done in time.
    async fn within<T>(
        &self,
        after_start: Duration,
        work: impl Future<Output = Result<T, Unavailable>>,
    ) -> Result<Option<T>, Unavailable> {
        timeout_at(self.deadline(after_start).into(), work).await.ok().transpose()
    }

    fn note(&self, event: AgentEvent) {
        self.agents.do_send(Note(self.agent.clone(), event));
    }

    async fn take_turn(&self) -> Result<Turn, Unavailable> {
        Turn::take(&self.request.news.actor, &self.request.reader).await
    }

    /// `has_context` says that the model remembers steps of which a new reader knows nothing.
    async fn greet(&self, has_context: bool) -> Result<Greeting, Unavailable> {
        let greeting = self.request.greet(Some(self.agent.clone())).await?;
        if greeting.is_fresh && has_context && !self.is_visit {
            self.note(AgentEvent::MustHear(Notice::NoRecord));
        }
        Ok(greeting)
    }

    async fn spend_blocks(&self, proof: Proof) -> Result<(), Unavailable> {
        let files = self.agents.send(SpendBlocks(self.agent.clone(), proof)).await?;
        if !files.is_empty() {
            self.request.news.actor.do_send(BlocksRead(self.request.reader.clone(), files));
        }
        Ok(())
    }

    fn drop_calls(&self, ids: Option<Vec<String>>) {
        self.work.drop_calls(self.agent.clone(), ids.clone());
        self.note(AgentEvent::CallsOver(ids));
    }

    /// A start, a prompt, or the end of the batch of these calls.
    async fn between_calls(
        &self,
        batch: Option<Vec<String>>,
        has_context: bool,
        caller: &mut Option<Caller<Checked>>,
    ) -> Result<(), Unavailable> {
        let _turn = self.take_turn().await?;
        let occasion = if batch.is_some() { Occasion::Batch } else { Occasion::Prompt };
        self.drop_calls(batch);
        self.spend_blocks(Proof::NewTurn).await?;
        let (listed, hashed) = self.request.news.begin_catch_up(&self.request.principal);
        listed.await?;
        if occasion == Occasion::Prompt {
            self.within(HASHING_TIME, self.work.ask(Question::Prompt, self.deadline(KEEPING_TIME))).await?;
        }
        let is_caught_up = self.within(HASHING_TIME, hashed).await?.is_some();
        self.greet(has_context).await?;
        self.tell(occasion, is_caught_up, caller).await
    }

    async fn end(&self) -> Result<(), Unavailable> {
        self.drop_calls(None);
        Ok(self.request.news.actor.send(EndSession(self.request.reader.clone(), self.at)).await?)
    }

    async fn locate(&self, files: Vec<FileUse>) -> Vec<NamedFile> {
        locate_files(&self.request.news.roots, &self.request.principal, files).await
    }

    fn for_history(&self, call: &Call, files: &[NamedFile]) -> work::Call {
        let mut noted = work::Call::new(
            self.agent.clone(),
            call.id.clone(),
            call.kind,
            call.text.clone(),
            Timestamp::now(),
        );
        for file in files.iter().filter(|file| file.how.writes()) {
            let paths =
                if matches!(file.how, Use::Discard(_)) { &mut noted.discarded } else { &mut noted.written };
            paths.extend(file.key.path().cloned());
        }
        if let Some(only) =
            noted.written.first().filter(|_| call.kind == CallKind::FileTool && noted.written.len() == 1)
        {
            noted.text = format!("{} {}", call.text, String::from_utf8_lossy(only));
        }
        work::Call {
            is_background: call.is_background,
            copies_secret: call.copies_secret,
            restore: call.restore,
            ..noted
        }
    }

    /// A ledger that is behind has no true news, so then only the notices are told.
    async fn tell(
        &self,
        occasion: Occasion,
        is_caught_up: bool,
        caller: &mut Option<Caller<Checked>>,
    ) -> Result<(), Unavailable> {
        let has_news = is_caught_up && !self.is_visit;
        if has_news {
            self.request.recheck_seen_files().await?;
        }
        let (situation, untold) = tokio::join!(
            self.agents.send(AskSituation(self.agent.clone())),
            self.untold_of_worktrees(occasion)
        );
        let Situation { withheld, muting, notices } = situation?;
        let untold = untold?;
        let visibility = self.request.news.actor.send(AskVisibility(self.request.principal.clone())).await?;
        let now = Instant::now();
        let filter: CandidateFilter = Arc::new(move |candidate| {
            has_news
                && visibility.allows(&candidate.key)
                && !lies_in(&candidate.key, &withheld)
                && !muting.holds_back(candidate, occasion, now)
        });
        let mut prepared = self.request.prepare(filter, DEFAULT_TEXT_BYTES).await?;
        let visited = self.request.news.roots.first().filter(|_| self.is_visit);
        let wording = notices::word(&self.agent, &notices, visited);
        let of_worktrees = worktree_notices::word(&untold, Timestamp::now());
        prepared.news.text =
            [wording.before, std::mem::take(&mut prepared.news.text), wording.after, of_worktrees].concat();
        let verdict = match (prepared.news.text.clone(), wording.for_person) {
            (for_model, for_person) if for_model.is_empty() && for_person.is_empty() => Verdict::Silence,
            (for_model, for_person) => Verdict::Tell { for_model, for_person },
        };
        let items = prepared.draft.items.iter().take(MAX_FILES_PER_CALL);
        let told = items.map(|item| (item.key.clone(), item.now.clone())).collect();
        let held_back = std::mem::take(&mut prepared.draft.held_back);
        if let Some(caller) = caller.take()
            && self.request.deliver(caller, Ok(verdict), prepared).await
        {
            self.note(AgentEvent::Told { notices: notices.len(), told, held_back, occasion });
            if !untold.is_empty() {
                self.worktrees.note(&self.agent, SessionEvent::Told(untold));
            }
        }
        Ok(())
    }

    /// Of the files that the base has changed, this has only those that the agent has read or changed.
    async fn untold_of_worktrees(&self, occasion: Occasion) -> Result<Untold, Unavailable> {
        let mut untold = self.worktrees.untold(&self.agent, occasion == Occasion::Prompt).await?;
        // A worktree's server cannot say that the worktree has been removed.
        untold.conflicts.retain(|(with, _)| with.top.exists());
        if let Some(base) = untold.base.as_mut().filter(|base| !base.files.is_empty()) {
            let paths = base.files.iter().map(|file| file.path.clone()).collect();
            let read = self.request.news.actor.send(ChooseRead(self.request.reader.clone(), paths)).await?;
            base.files.retain(|file| file.is_changed_by_agent || read.contains(&file.path));
        }
        Ok(untold)
    }
}

/// Whether the key is one of the paths, or lies below one.
fn lies_in(key: &Key, paths: &HashSet<Key>) -> bool {
    let Key::File(root, path) = key else { return false };
    !paths.is_empty()
        && ancestors(path)
            .filter(|above| !above.is_empty())
            .any(|above| paths.contains(&Key::File(*root, above.into())))
}
