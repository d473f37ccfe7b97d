//! The hook after a call: it ends the call in the history, and takes in what the agent has read and written.

use std::{collections::HashSet, time::SystemTime};

use super::{Checked, HASHING_TIME, HASHING_TIME_BEFORE_CALL, HookRequest, KEEPING_TIME};
use crate::{
    common::report::Timestamp,
    news::{Unavailable, actor::reading::ChooseSeen, content::Key, reader_request::Caller},
    project::{
        hooks::{
            activity::{CallRecord, NamedFile},
            actor::{AgentEvent, TakeCall},
            event::{Call, CallKind, Use},
            messages::TakeInCall,
            muting::Occasion,
            notices::Notice,
            own_work::EndedCall,
        },
        work::{self, CallEnd, OwnChange, ToolWrite, WriteKind},
        worktrees::SessionEvent,
    },
};

/// What these commands of git bring in from other commits is no change of the session's.
const TAKING_COMMITS: [&str; 7] = ["bisect", "checkout", "merge", "pull", "rebase", "reset", "switch"];

impl HookRequest {
    pub(super) async fn after_call(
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
            // A visitor's every step is passed on, and this call was not announced here because it stayed elsewhere.
            CallRecord::Missing if self.is_visit && call.kind != CallKind::Reading => {
                return if is_heard { self.tell(Occasion::Call, false, caller).await } else { Ok(()) };
            }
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
        let changes = self.work.end_call(call.clone(), end).await?;
        let runs_git = call.runs_git();
        let takes_commits = runs_git && TAKING_COMMITS.iter().any(|verb| call.has_word(verb.as_bytes()));
        let mut paths = Vec::from_iter(call.written.iter().cloned());
        for OwnChange { path, is_committed, .. } in &changes {
            if !takes_commits || !is_committed || call.mentions(path) {
                paths.push(path.clone());
            }
        }
        if runs_git || !paths.is_empty() {
            self.worktrees.note(&self.agent, SessionEvent::Changed { paths, runs_git });
        }
        Ok(changes)
    }
}
