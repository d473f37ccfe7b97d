//! The hook before a call: it has the named files kept, and stops the call if the guard finds a reason.

use std::{collections::HashMap, time::SystemTime};

use tokio::time::timeout_at;

use super::{
    Checked, HASHING_TIME, HASHING_TIME_BEFORE_CALL, HookRequest, KEEPING_TIME, LISTING_TIME, TURN_TIME,
    VERDICT_TIME,
};
use crate::{
    common::{limits::MAX_FILES_PER_CALL, report::Timestamp},
    git::is_named_as_secret,
    news::{
        Unavailable,
        actor::turns::PinLedger,
        content::Key,
        reader_request::{Caller, hand_over},
    },
    project::{
        hooks::{
            activity::{NamedFile, UnfinishedCall, UnreadBlock},
            actor::{AgentEvent, AskRepeated, Proof},
            block::{self, Block, Intent},
            event::{Call, CallKind, Use, Verdict},
            guard::{self, Secrets},
            locating::locate_git_commands,
            messages::{BlockDelivered, Guard},
            secrets,
        },
        work::{Assessment, Doubt, Question, Target, Threat, Threats},
    },
    roots::RelPath,
    supervise::blocking,
};

impl HookRequest {
    pub(super) async fn before_call(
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
        let mut has_targets = false;
        if may_write {
            let mut threats = Threats::default();
            if is_guarded {
                let commands = std::mem::take(&mut call.git);
                threats.git =
                    locate_git_commands(&self.request.news.roots, &self.request.principal, commands).await;
                threats.targets = guard::targets(&files);
                has_targets = !threats.targets.is_empty();
            }
            let question = Question::BeforeCall {
                agent: self.agent.clone(),
                named: opening.written.union(&opening.discarded).cloned().collect(),
                threats,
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
        let is_private = |file: &NamedFile| {
            file.how.writes() && unfinished.before.get(&file.key).is_some_and(|now| !now.is_quotable)
        };
        opening.is_private = unfinished.files.iter().any(is_private);
        if is_guarded && may_write {
            let secrets =
                self.secrets_at_risk(&unfinished.files, std::mem::take(&mut assessment.deleted_whole)).await;
            let doubt = assessment.doubt.take().or(secrets.clone().err());
            // A call without targets has never been stopped, so it is spared the question.
            let mut repeated = Vec::new();
            if has_targets {
                let question = AskRepeated {
                    agent: self.agent.clone(),
                    id: call.id.clone(),
                    fingerprint: call.fingerprint.clone(),
                };
                repeated = self.agents.send(question).await?;
            }
            let (block, excused) =
                self.guard(&call, &unfinished, assessment, secrets.unwrap_or_default(), &repeated).await?;
            opening.excused = excused.into_iter().chain(repeated).collect();
            let is_stopped = match (block, doubt) {
                (Some(block), _) => self.deliver_block(block, &call, opening.title(false), caller).await,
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

    /// `paths` are those that the call's git commands would delete whole.
    async fn secrets_at_risk(
        &self,
        files: &[NamedFile],
        mut paths: Vec<RelPath>,
    ) -> Result<Vec<RelPath>, Doubt> {
        for Target { path, threat } in guard::targets(files) {
            if matches!(threat, Threat::Delete)
                || (matches!(threat, Threat::Replace(_)) && is_named_as_secret(&path))
            {
                paths.push(path);
            }
        }
        let Some(root) = self.request.news.roots.outermost().first().filter(|_| !paths.is_empty()).cloned()
        else {
            return Ok(Vec::new());
        };
        let deadline = self.deadline(HASHING_TIME);
        blocking(move || secrets::find_within(&root, paths, deadline)).await
    }

    /// True if the hook has stopped the call.
    async fn deliver_block(
        &self,
        block: Block,
        call: &Call,
        title: Option<String>,
        caller: &mut Option<Caller<Checked>>,
    ) -> bool {
        let Some(caller) = caller.take() else { return false };
        if !hand_over(caller, Ok(Verdict::Block(block.reason.clone()))).await {
            return false;
        }
        self.note(AgentEvent::Blocked(UnreadBlock {
            call_id: call.id.clone(),
            fingerprint: call.fingerprint.clone(),
            files: block.contents(),
        }));
        self.request.news.actor.do_send(BlockDelivered { reader: self.request.reader.clone(), block, title });
        true
    }

    /// The block, if the call must be stopped, and the files for which it has been already.
    async fn guard(
        &self,
        call: &Call,
        unfinished: &UnfinishedCall,
        assessment: Assessment,
        secrets: Vec<RelPath>,
        repeated: &[RelPath],
    ) -> Result<(Option<Block>, Vec<RelPath>), Unavailable> {
        if !self.has_batches {
            self.spend_blocks(Proof::Call { id: call.id.clone(), fingerprint: call.fingerprint.clone() })
                .await?;
        }
        let Assessment { at_risk, harmless, own_files, .. } = assessment;
        let reader = self.request.reader.clone();
        let mut secret_snapshots = HashMap::new();
        if !secrets.is_empty() {
            let keys = secrets.into_iter().take(MAX_FILES_PER_CALL).map(|path| Key::File(0, path));
            secret_snapshots = self.request.snapshot(keys.collect()).await?;
        }
        let question = Guard {
            secrets: Secrets { snapshots: secret_snapshots, repeated: repeated.to_vec() },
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
}
