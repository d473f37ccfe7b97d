//! The actor that knows what each coding agent is in the middle of.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use actix::{Actor, AsyncContext, Context, Handler, Message, MessageResult, Supervised};

use super::{
    activity::{Activity, CallRecord, Handling, UnfinishedCall, UnreadBlock, repeats},
    muting::{Muting, Occasion},
    notices::Notice,
};
use crate::{
    common::limits::{READER_LIFETIME, READERS},
    news::{
        authors::AgentId,
        content::{Content, Key, Observed},
    },
    project::work::{Report, Reported},
    roots::RelPath,
};

const TIDY_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct HooksActor {
    /// Each comes with the time of its last step.
    agents: HashMap<AgentId, (Activity, Instant)>,
}

impl HooksActor {
    fn activity(&mut self, agent: AgentId) -> &mut Activity {
        if self.agents.len() >= READERS && !self.agents.contains_key(&agent) {
            let idlest = self.agents.values().map(|(_, last_step)| *last_step).min();
            self.agents.retain(|_, (_, last_step)| Some(*last_step) != idlest);
        }
        let (activity, last_step) =
            self.agents.entry(agent).or_insert_with(|| (Activity::default(), Instant::now()));
        *last_step = Instant::now();
        activity
    }
}

impl Actor for HooksActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(TIDY_INTERVAL, |actor, _| {
            actor.agents.retain(|_, (_, last_step)| last_step.elapsed() < READER_LIFETIME);
        });
    }
}

impl Supervised for HooksActor {}

/// Something that an agent has done, which needs no answer.
#[derive(Message)]
#[rtype("()")]
pub struct Note(pub AgentId, pub AgentEvent);

pub enum AgentEvent {
    MustHear(Notice),
    CallBegan(String, UnfinishedCall),
    /// These calls will not report back. Without ids, no call can be running any more.
    CallsOver(Option<Vec<String>>),
    Blocked(UnreadBlock),
    /// The guard has checked a call in full.
    Checked,
    Told {
        notices: usize,
        told: Vec<(Key, Observed)>,
        held_back: Vec<(Key, Observed)>,
        occasion: Occasion,
    },
}

impl Handler<Note> for HooksActor {
    type Result = ();

    fn handle(&mut self, Note(agent, event): Note, _: &mut Context<Self>) {
        let activity = self.activity(agent);
        match event {
            AgentEvent::MustHear(notice) => activity.add_notice(notice),
            AgentEvent::CallBegan(id, call) => activity.begin(id, call),
            AgentEvent::CallsOver(ids) => activity.end_calls(ids),
            AgentEvent::Checked => activity.unchecked_cause = None,
            AgentEvent::Blocked(block) => activity.add_block(block),
            AgentEvent::Told { notices, told, held_back, occasion } => {
                activity.notices.drain(..notices.min(activity.notices.len()));
                activity.muting.note_step(told, held_back, occasion, Instant::now());
            }
        }
    }
}

impl Handler<Reported> for HooksActor {
    type Result = ();

    fn handle(&mut self, Reported { report, storage_failure }: Reported, _: &mut Context<Self>) {
        let Report { to, finding } = report;
        self.activity(to).add_notice(Notice::Found { finding, storage_failure });
    }
}

/// Asks what to do about a call that could not be checked, for this cause.
#[derive(Message)]
#[rtype("Handling")]
pub struct AskUnchecked {
    pub agent: AgentId,
    pub id: String,
    pub fingerprint: String,
    pub may_stop: bool,
    pub cause: String,
}

impl Handler<AskUnchecked> for HooksActor {
    type Result = MessageResult<AskUnchecked>;

    fn handle(&mut self, question: AskUnchecked, _: &mut Context<Self>) -> Self::Result {
        let AskUnchecked { agent, id, fingerprint, may_stop, cause } = question;
        MessageResult(self.activity(agent).handle_unchecked(id, fingerprint, may_stop, cause))
    }
}

/// Asks for the files for which this very call was stopped before.
#[derive(Message)]
#[rtype("Vec<RelPath>")]
pub struct AskRepeated {
    pub agent: AgentId,
    pub id: String,
    pub fingerprint: String,
}

impl Handler<AskRepeated> for HooksActor {
    type Result = Vec<RelPath>;

    fn handle(
        &mut self,
        AskRepeated { agent, id, fingerprint }: AskRepeated,
        _: &mut Context<Self>,
    ) -> Self::Result {
        self.activity(agent).note_repetition(&id, &fingerprint)
    }
}

/// Takes what was noted before a call.
#[derive(Message)]
#[rtype("CallRecord")]
pub struct TakeCall(pub AgentId, pub String);

impl Handler<TakeCall> for HooksActor {
    type Result = MessageResult<TakeCall>;

    fn handle(&mut self, TakeCall(agent, id): TakeCall, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.activity(agent).finish(id))
    }
}

/// Takes the files of the blocks that the model must have read by now.
#[derive(Message)]
#[rtype("Vec<(Key, Content)>")]
pub struct SpendBlocks(pub AgentId, pub Proof);

/// What shows that the model has read a block.
pub enum Proof {
    /// It has been given the results of all its calls.
    NewTurn,
    /// It makes this call, which may repeat one that was blocked.
    Call { id: String, fingerprint: String },
}

impl Handler<SpendBlocks> for HooksActor {
    type Result = Vec<(Key, Content)>;

    fn handle(&mut self, SpendBlocks(agent, proof): SpendBlocks, _: &mut Context<Self>) -> Self::Result {
        let is_read = |block: &mut UnreadBlock| match &proof {
            Proof::NewTurn => true,
            Proof::Call { id, fingerprint } => {
                repeats((id, fingerprint), (&block.call_id, &block.fingerprint))
            }
        };
        self.activity(agent).blocks.extract_if(.., is_read).flat_map(|block| block.files).collect()
    }
}

#[derive(Message)]
#[rtype("Situation")]
pub struct AskSituation(pub AgentId);

/// What bears on what an agent is told next.
pub struct Situation {
    pub withheld: HashSet<Key>,
    pub muting: Muting,
    pub notices: Vec<Notice>,
}

impl Handler<AskSituation> for HooksActor {
    type Result = MessageResult<AskSituation>;

    fn handle(&mut self, AskSituation(agent): AskSituation, _: &mut Context<Self>) -> Self::Result {
        let activity = self.activity(agent);
        MessageResult(Situation {
            withheld: activity.withheld(),
            muting: activity.muting.clone(),
            notices: activity.notices.clone(),
        })
    }
}
