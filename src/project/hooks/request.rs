//! Answering one of an agent's events, in the two seconds that its hook waits.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use actix::Addr;
use tokio::time::timeout_at;

use super::{
    activity::{CallRecord, NamedFile, UnfinishedCall, UnreadBlock},
    actor::{AgentEvent, AskSituation, HooksActor, Note, Proof, Situation, SpendBlocks, TakeCall},
    block::{self, Block, Intent},
    event::{Call, CallKind, FileUse, Step, Use, Verdict},
    guard,
    locating::locate_files,
    messages::{BlockDelivered, BlocksRead, EndSession, Guard, TakeInCall},
    muting::Occasion,
    notices::{self, Notice},
    own_work::EndedCall,
};
use crate::{
    common::{limits::MAX_FILES_PER_CALL, report::Timestamp},
    news::{
        Unavailable,
        actor::{
            reading::{AskVisibility, ChooseSeen, Greeting},
            turns::{PinLedger, Turn},
        },
        authors::AgentId,
        content::Key,
        reader_request::{Caller, CandidateFilter, ReaderRequest, hand_over},
        request::DEFAULT_TEXT_BYTES,
    },
    project::work::{self, Assessment, CallEnd, Doubt, OwnChange, Question, ToolWrite, Work, WriteKind},
    roots::{RelPath, path::ancestors},
    supervise::blocking,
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
    pub agent: AgentId,
    /// When the hook began.
    pub at: SystemTime,
    pub has_batches: bool,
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
            Step::Prompt => self.between_calls(None, true, &mut caller).await,
            Step::AfterBatch { calls } => self.between_calls(Some(calls), true, &mut caller).await,
            Step::End => self.end().await,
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
        if greeting.is_fresh && has_context {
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
        Ok(self.request.news.actor.send(EndSession(self.request.reader.clone())).await?)
    }

    async fn locate(&self, files: Vec<FileUse>) -> Vec<NamedFile> {
        locate_files(&self.request.news.roots, &self.request.principal, files).await
    }

    fn for_history(&self, call: &Call, files: &[NamedFile]) -> work::Call {
        let written =
            files.iter().filter(|file| file.how.writes()).filter_map(|file| file.key.path().cloned());
        let written = Vec::from_iter(written);
        let text = match (call.kind, &written[..]) {
            (CallKind::FileTool, [only]) => format!("{} {}", call.text, String::from_utf8_lossy(only)),
            _ => call.text.clone(),
        };
        work::Call {
            agent: self.agent.clone(),
            id: call.id.clone(),
            kind: call.kind,
            started: Timestamp::now(),
            written: written.into_iter().collect(),
            excused: BTreeSet::new(),
            is_background: call.is_background,
            text,
            is_private: false,
        }
    }

    async fn before_call(
        &self,
        mut call: Call,
        is_guarded: bool,
        caller: &mut Option<Caller<Checked>>,
    ) -> Result<(), Unavailable> {
        // The guard must answer even while an earlier step of this agent waits for a large download to be hashed.
        let _turn = self.within(TURN_TIME, self.take_turn()).await?;
        let may_write = call.kind != CallKind::Reading;
        let (listed, hashed) = self.request.news.begin_catch_up(&self.request.principal);
        let files = self.locate(std::mem::take(&mut call.files)).await;
        let is_listed = self.within(LISTING_TIME, listed).await?.is_some();
        let mut opening = self.for_history(&call, &files);
        // The two waits overlap, so that a late assessment leaves time to check for stale files.
        let hashing_deadline = self.deadline(HASHING_TIME_BEFORE_CALL);
        let mut assessment = Assessment::default();
        if may_write {
            let targets = if is_guarded { guard::targets(&files) } else { Vec::new() };
            let question = Question::BeforeCall {
                session: self.agent.session.clone(),
                named: opening.written.iter().cloned().collect(),
                targets,
                is_caught_up: is_listed,
            };
            let answer =
                self.within(HASHING_TIME, self.work.ask(question, self.deadline(KEEPING_TIME))).await?;
            assessment =
                answer.unwrap_or(Assessment { doubt: Some(Doubt::Unfinished), ..Assessment::default() });
        }
        let is_caught_up = timeout_at(hashing_deadline.into(), hashed).await.ok().transpose()?.is_some();
        self.greet(true).await?;
        let began = if is_caught_up { Some(self.request.news.actor.send(PinLedger).await?) } else { None };
        let before =
            self.request.snapshot_with_texts(files.iter().map(|file| file.key.clone()).collect()).await?;
        let mut unfinished = UnfinishedCall { files, before, began };
        if is_guarded && may_write {
            let doubt = assessment.doubt.take();
            let (block, excused) = self.guard(&call, &unfinished, assessment).await?;
            opening.excused = excused.into_iter().collect();
            let is_stopped = match (block, doubt) {
                (Some(block), _) => self.deliver_block(block, &call, caller).await,
                (None, Some(doubt)) => match caller.take() {
                    Some(caller) => hand_over(caller, Err(doubt)).await,
                    None => false,
                },
                (None, None) => {
                    self.note(AgentEvent::Checked);
                    false
                }
            };
            if is_stopped {
                return Ok(());
            }
        }
        if may_write {
            let is_private = |file: &NamedFile| {
                file.how.writes() && unfinished.before.get(&file.key).is_some_and(|now| !now.is_quotable)
            };
            opening.is_private = unfinished.files.iter().any(is_private);
            // A call whose hook was answered without this request has been running since then.
            opening.started = Timestamp(SystemTime::now().min(self.at + VERDICT_TIME));
            self.work.begin_call(opening);
        }
        if caller.as_ref().is_none_or(|caller| caller.is_closed()) {
            // The hook has gone on, so the call may have run before the files were looked at.
            unfinished.before.retain(|_, snapshot| !snapshot.has_changed_since(self.at));
        }
        // The texts need not be kept, since the hook after the call sends them again.
        for file in &mut unfinished.files {
            match file.how {
                Use::Replace(_) => file.how = Use::Replace(None),
                Use::Edit(_) => file.how = Use::Modify,
                _ => {}
            }
        }
        self.note(AgentEvent::CallBegan(call.id, unfinished));
        Ok(())
    }

    /// True if the hook has stopped the call.
    async fn deliver_block(&self, block: Block, call: &Call, caller: &mut Option<Caller<Checked>>) -> bool {
        let Some(caller) = caller.take() else { return false };
        if !hand_over(caller, Ok(Verdict::Block(block.reason.clone()))).await {
            return false;
        }
        self.note(AgentEvent::Blocked(UnreadBlock {
            call_id: call.id.clone(),
            fingerprint: call.fingerprint.clone(),
            files: block.contents(),
        }));
        self.request.news.actor.do_send(BlockDelivered(self.request.reader.clone(), block));
        true
    }

    /// The block, if the call must be stopped, and the files for which it has been already.
    async fn guard(
        &self,
        call: &Call,
        unfinished: &UnfinishedCall,
        assessment: Assessment,
    ) -> Result<(Option<Block>, Vec<RelPath>), Unavailable> {
        if !self.has_batches {
            self.spend_blocks(Proof::Call { id: call.id.clone(), fingerprint: call.fingerprint.clone() })
                .await?;
        }
        let Assessment { at_risk, harmless, own_files, .. } = assessment;
        let reader = self.request.reader.clone();
        let question = Guard {
            reader,
            files: unfinished.files.clone(),
            snapshots: unfinished.before.clone(),
            at_risk,
            harmless,
        };
        let findings = self.request.news.actor.send(question).await?;
        if findings.files.is_empty() {
            return Ok((None, findings.excused));
        }
        let named = findings.files.iter().take(block::MAX_NAMED).map(|file| file.key.clone());
        let snapshots = self.request.snapshot(named.collect()).await?;
        let is_discard = unfinished.files.iter().any(|file| matches!(file.how, Use::Discard(_)));
        let intent = if is_discard { Intent::Discard(own_files) } else { Intent::Write };
        Ok((Some(blocking(move || Block::new(findings.files, snapshots, &intent)).await), findings.excused))
    }

    async fn after_call(
        &self,
        mut call: Call,
        output: String,
        is_heard: bool,
        caller: &mut Option<Caller<Checked>>,
    ) -> Result<(), Unavailable> {
        let _turn = self.take_turn().await?;
        let (listed, hashed) = self.request.news.begin_catch_up(&self.request.principal);
        let unfinished = match self.agents.send(TakeCall(self.agent.clone(), call.id.clone())).await? {
            CallRecord::Unfinished(unfinished) => Some(unfinished),
            CallRecord::Finished if call.kind != CallKind::Reading => return Ok(()),
            CallRecord::Finished | CallRecord::Missing => None,
        };
        let mut files = self.locate(std::mem::take(&mut call.files)).await;
        if let Some(unfinished) = unfinished.as_ref().filter(|_| call.kind == CallKind::Command) {
            // What a command's words meant depends on the disk as it was before.
            files.retain(|file| file.how == Use::Mention);
            files.splice(..0, unfinished.files.iter().cloned());
        }
        listed.await?;
        let caught_up_at = Timestamp::now();
        let mut hashed = std::pin::pin!(hashed);
        let is_hashed = self.within(HASHING_TIME_BEFORE_CALL, &mut hashed).await?.is_some();
        let greeting = self.greet(true).await?;
        let changes = match call.kind {
            CallKind::Reading => {
                // Its words may have read differently before it ran.
                self.work.drop_calls(self.agent.clone(), Some(vec![call.id.clone()]));
                Vec::new()
            }
            _ => self.end_in_history(&call, &files, caught_up_at, greeting.started).await?,
        };
        let is_caught_up = is_hashed || self.within(HASHING_TIME, hashed).await?.is_some();
        let reader = self.request.reader.clone();
        let mut keys = HashSet::<_>::from_iter(files.iter().map(|file| file.key.clone()));
        if !changes.is_empty() {
            let changed = changes.iter().map(|change| Key::File(0, change.path.clone())).collect();
            keys.extend(self.request.news.actor.send(ChooseSeen(reader.clone(), changed)).await?);
        }
        if !keys.is_empty() || call.kind != CallKind::Reading {
            let now = self.request.snapshot_with_texts(keys.into_iter().collect()).await?;
            let (before, pin) = unfinished.map(|call| (call.before, call.began)).unwrap_or_default();
            let began = pin.as_ref().map(|pin| pin.sequence);
            let ended = EndedCall {
                agent: self.agent.clone(),
                kind: call.kind,
                text: call.text,
                files,
                output,
                began,
                before,
                now,
                changes,
            };
            let taken_in = self.request.news.actor.send(TakeInCall(reader, ended)).await?;
            if !taken_in.shown.is_empty() {
                self.work.note_read(self.agent.session.clone(), taken_in.shown);
            }
            if !taken_in.unnamed.is_empty() {
                self.note(AgentEvent::MustHear(Notice::OwnDoing(taken_in.unnamed)));
            }
        }
        if is_heard { self.tell(Occasion::Call, is_caught_up, caller).await } else { Ok(()) }
    }

    async fn end_in_history(
        &self,
        call: &Call,
        files: &[NamedFile],
        caught_up_at: Timestamp,
        session_started: SystemTime,
    ) -> Result<Vec<OwnChange>, Unavailable> {
        let mut writes = Vec::new();
        for NamedFile { key, how, original, .. } in files.iter().filter(|_| call.kind == CallKind::FileTool) {
            let kind = match how {
                Use::Replace(Some(text)) => WriteKind::Text(text.clone()),
                Use::Edit(edits) => WriteKind::Edits(edits.clone()),
                _ => WriteKind::Unspecified,
            };
            writes.extend(key.path().map(|path| ToolWrite {
                path: path.clone(),
                kind,
                original: original.clone(),
            }));
        }
        // This start counts only for a tool whose hook before did not reach the server.
        let call = work::Call { started: Timestamp(self.at - KEEPING_TIME), ..self.for_history(call, files) };
        let end = CallEnd {
            at: Timestamp(self.at),
            caught_up_at,
            writes,
            session_started: Timestamp(session_started),
        };
        self.work.end_call(call, end).await
    }

    /// A ledger that is behind has no true news, so then only the notices are told.
    async fn tell(
        &self,
        occasion: Occasion,
        is_caught_up: bool,
        caller: &mut Option<Caller<Checked>>,
    ) -> Result<(), Unavailable> {
        if is_caught_up {
            self.request.recheck_seen_files().await?;
        }
        let Situation { withheld, muting, notices } =
            self.agents.send(AskSituation(self.agent.clone())).await?;
        let visibility = self.request.news.actor.send(AskVisibility(self.request.principal.clone())).await?;
        let now = Instant::now();
        let filter: CandidateFilter = Arc::new(move |candidate| {
            is_caught_up
                && visibility.allows(&candidate.key)
                && !lies_in(&candidate.key, &withheld)
                && !muting.holds_back(candidate, occasion, now)
        });
        let mut prepared = self.request.prepare(filter, DEFAULT_TEXT_BYTES).await?;
        let wording = notices::word(&self.agent.session.agent, &notices);
        prepared.news.text =
            [wording.before, std::mem::take(&mut prepared.news.text), wording.after].concat();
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
        }
        Ok(())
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
