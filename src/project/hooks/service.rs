//! The way in for an agent's events. Only a project's own server has one.

use std::sync::Arc;

use actix::Addr;
use tokio::sync::oneshot;

use super::{
    actor::HooksActor,
    event::{Event, Verdict},
    request::HookRequest,
};
use crate::{
    access::Principal,
    news::{
        NewsError, NewsService, Receipt, Unavailable,
        authors::{AgentId, SessionId},
    },
    project::history::History,
    project::work::WorkActor,
    supervise::{Kind, Supervisor},
};

const MAX_AGENT_BYTES: usize = 32;

pub struct Hooks {
    pub history: History,
    pub work: Addr<WorkActor>,
    agents: Addr<HooksActor>,
}

impl Hooks {
    pub async fn start(history: History, supervisor: &Supervisor) -> Option<Self> {
        let agents = supervisor.keep_alive(Kind::Hooks, HooksActor::default());
        let work = WorkActor::start(history.clone(), agents.clone().recipient(), supervisor).await?;
        Some(Self { history, work, agents })
    }

    /// The event is taken in even if the caller goes away. The verdict counts once it is confirmed.
    pub async fn handle(
        &self,
        news: &Arc<NewsService>,
        principal: &Principal,
        event: Event,
    ) -> Result<(Verdict, Receipt), NewsError> {
        let Event { agent, session, subagent, at, has_batches, step } = event;
        if !(1..=MAX_AGENT_BYTES).contains(&agent.len()) {
            return Err(NewsError::Invalid(format!(
                "agent is empty, or over the limit of {MAX_AGENT_BYTES} bytes"
            )));
        }
        let agent = AgentId {
            session: SessionId { agent: agent.into(), id: session.into() },
            subagent: subagent.map(Into::into),
        };
        let request = news.request(principal, &agent.reader_name()).await?;
        let news = request.news.clone();
        let hook = HookRequest {
            request,
            agents: self.agents.clone(),
            work: self.work.clone(),
            agent,
            at,
            has_batches,
        };
        let (caller, answered) = oneshot::channel();
        news.spawn(async move { hook.answer(step, caller).await });
        answered.await.map_err(|_| Unavailable::Interrupted)?
    }
}
