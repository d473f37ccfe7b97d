//! How the rest of the server reaches the work actor.

use std::{sync::Arc, time::Instant};

use actix::{Addr, Arbiter, Recipient};
use tokio::sync::oneshot;

use super::actor::{FileStatus, Reported, ToWork, WorkActor, WorkChanged};
use crate::{
    common::report::HistoryReport,
    news::{
        Unavailable,
        authors::{AgentId, SessionId},
        notices::FileNotice,
    },
    project::{
        history::History,
        work::{
            keeper::Uncommitted,
            model::{
                Answer, Clear, Prompt,
                call::{Call, CallEnd, OwnChange},
                jobs::{Assessment, ShownLines},
            },
            tracker::Question,
        },
    },
    roots::{RelPath, Root},
    supervise::{Kind, Supervisor},
};

#[derive(Clone)]
pub struct Work(Addr<WorkActor>);

impl Work {
    /// Starts the actor on a thread of its own, where it may block on the disk.
    pub async fn start(
        history: History,
        root: Arc<Root>,
        reports: Recipient<Reported>,
        supervisor: &Supervisor,
    ) -> Option<Self> {
        let supervisor = supervisor.clone();
        let (started, address) = oneshot::channel();
        Arbiter::new().spawn_fn(move || {
            let actor = WorkActor::new(history, root, reports, supervisor.clone());
            let _ = started.send(supervisor.keep_alive(Kind::Work, actor));
        });
        address.await.ok().map(Self)
    }

    pub fn notices(&self) -> Recipient<FileNotice> {
        self.0.clone().recipient()
    }

    async fn request<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> ToWork) -> Result<T, Unavailable> {
        let (reply, replied) = oneshot::channel();
        self.0.do_send(message(reply));
        replied.await.map_err(|_| Unavailable::Interrupted)
    }

    /// Keeps files until the deadline, and then answers. The assessment is empty unless the question has a call.
    pub async fn ask(&self, question: Question, deadline: Instant) -> Result<Assessment, Unavailable> {
        match self.request(|reply| ToWork::Ask { question, deadline: Some(deadline), reply }).await? {
            Answer::Assessed(assessment) => Ok(assessment),
            _ => Ok(Assessment::default()),
        }
    }

    /// Returns the call's own changes, once its entry has been written and its reports have been sent.
    pub async fn end_call(&self, call: Call, end: CallEnd) -> Result<Vec<OwnChange>, Unavailable> {
        let question = Question::AfterCall { call, end };
        match self.request(|reply| ToWork::Ask { question, deadline: None, reply }).await? {
            Answer::Changed(changes) => Ok(changes),
            _ => Ok(Vec::new()),
        }
    }

    pub fn begin_turn(&self, prompt: Prompt) {
        self.0.do_send(ToWork::BeginTurn(prompt));
    }

    pub fn begin_call(&self, call: Call) {
        self.0.do_send(ToWork::BeginCall(call));
    }

    pub fn note_clear(&self, clear: Clear) {
        self.0.do_send(ToWork::NoteClear(clear));
    }

    /// These calls will not report back. Without ids, none of the agent's will.
    pub fn drop_calls(&self, agent: AgentId, ids: Option<Vec<String>>) {
        self.0.do_send(ToWork::DropCalls { agent, ids });
    }

    pub fn note_read(&self, session: SessionId, files: Vec<ShownLines>) {
        self.0.do_send(ToWork::NoteRead(session, files));
    }

    pub fn follow(&self, follower: Recipient<WorkChanged>) {
        self.0.do_send(ToWork::Follow(follower));
    }

    /// This blocks, so it is for a thread that may. After `None`, the follower is told when to ask again.
    pub fn wait_for_uncommitted(&self) -> Option<Uncommitted> {
        let (reply, replied) = oneshot::channel();
        self.0.do_send(ToWork::ListUncommitted(reply));
        replied.blocking_recv().ok()?
    }

    /// The history's report, and what is wrong with it.
    pub async fn status(&self) -> Result<(HistoryReport, Vec<String>), Unavailable> {
        self.request(ToWork::Status).await
    }

    pub async fn explain(&self, path: RelPath) -> Result<FileStatus, Unavailable> {
        self.request(|reply| ToWork::Explain(path, reply)).await
    }
}
