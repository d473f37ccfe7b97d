//! The actor that owns the tracker. Between hooks it keeps what has gone quiet, in short turns.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{
    Actor, Addr, Arbiter, AsyncContext, Context, Handler, Message, MessageResult, Recipient, Supervised,
};
use tokio::sync::oneshot;

use super::{
    call::{Call, CallEnd, OwnChange, Report},
    risk::{Assessment, ShownLines, Target},
    tracker::{RunningCall, Tracker},
};
use crate::{
    common::limits::UNFINISHED_CALLS,
    common::report::HistoryReport,
    news::{
        authors::{AgentId, SessionId},
        notices::FileNotice,
    },
    project::history::{History, NotKept},
    roots::RelPath,
    supervise::{Kind, OnDrained, Supervisor, Timer, Wake},
};

const QUIET: Duration = Duration::from_secs(1);
/// During a call a file is kept sooner, so that a command's write and a person's save make two steps.
const QUIET_DURING_CALLS: Duration = Duration::from_millis(300);
const TURN: Duration = Duration::from_millis(20);
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const TIDY_INTERVAL: Duration = Duration::from_secs(3600);

pub struct WorkActor {
    tracker: Tracker,
    /// The calls that have ended, and wait for their files to be looked at.
    ending: Vec<EndCall>,
    /// When the queue is next looked through for files that have gone quiet.
    next_schedule: Option<Instant>,
    may_settle: bool,
    timer: Timer,
    reports: Recipient<Report>,
}

impl WorkActor {
    /// Starts it on a thread of its own.
    pub async fn start(
        history: History,
        reports: Recipient<Report>,
        supervisor: &Supervisor,
    ) -> Option<Addr<Self>> {
        let supervisor = supervisor.clone();
        let (started, address) = oneshot::channel();
        Arbiter::new().spawn_fn(move || {
            let tracker = Tracker::open(history);
            let actor = Self {
                tracker,
                ending: Vec::new(),
                next_schedule: None,
                may_settle: false,
                timer: Timer::default(),
                reports,
            };
            let _ = started.send(supervisor.keep_alive(Kind::Work, actor));
        });
        address.await.ok()
    }

    fn quiet(&self) -> Duration {
        if self.tracker.calls.is_empty() { QUIET } else { QUIET_DURING_CALLS }
    }

    /// Stores what has changed, and sends what agents have to hear. It comes before any answer.
    fn finish(&mut self) {
        self.tracker.save();
        for report in self.tracker.reports.drain(..) {
            self.reports.do_send(report);
        }
    }

    fn look_again_by(&mut self, time: Instant) {
        self.next_schedule = Some(self.next_schedule.map_or(time, |earlier| earlier.min(time)));
    }
}

impl Actor for WorkActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::enable_on_drained(ctx);
        ctx.run_later(CHECK_INTERVAL, |actor, _| actor.tracker.tidy());
        ctx.run_interval(TIDY_INTERVAL, |actor, _| actor.tracker.tidy());
        ctx.run_interval(CHECK_INTERVAL, |actor, _| {
            actor.may_settle = true;
            if actor.tracker.recover() {
                actor.tracker.retry_unwritten();
                actor.look_again_by(Instant::now());
            }
        });
    }
}

impl Supervised for WorkActor {}

impl OnDrained for WorkActor {
    fn on_drained(&mut self, _: &mut Context<Self>, wake: &mut Wake<'_>) {
        if !self.tracker.queue.has_due()
            && self.next_schedule.is_some_and(|time| wake.is_due(&mut self.timer, time))
        {
            self.next_schedule = None;
            self.tracker.schedule(self.quiet(), &[]);
            self.may_settle = true;
        }
        self.tracker.keep_until(Instant::now() + TURN);
        if self.tracker.queue.has_due() {
            self.may_settle = true;
            self.finish();
            return wake.again();
        }
        for EndCall { call, end, answer } in std::mem::take(&mut self.ending) {
            let own = self.tracker.end_call(call, &end);
            self.finish();
            let _ = answer.send(own);
        }
        if std::mem::take(&mut self.may_settle) {
            self.tracker.settle(|_| false);
            if let Some(quiet_at) =
                self.tracker.queue.next_quiet(self.quiet()).filter(|_| self.tracker.is_listed)
            {
                // Files that go quiet one after another are taken together.
                self.look_again_by(quiet_at + 2 * TURN);
                wake.again();
            }
        }
        self.finish();
    }
}

impl Handler<FileNotice> for WorkActor {
    type Result = ();

    fn handle(&mut self, notice: FileNotice, _: &mut Context<Self>) {
        let wait = if matches!(notice, FileNotice::Listed { .. }) { Duration::ZERO } else { self.quiet() };
        self.tracker.notice(notice);
        self.look_again_by(Instant::now() + wait);
    }
}

/// Keeps what there is before a call, until the deadline, and asks what the call would destroy.
#[derive(Message)]
#[rtype("Assessment")]
pub struct Assess {
    pub session: SessionId,
    pub written: Vec<RelPath>,
    pub targets: Vec<Target>,
    pub deadline: Instant,
}

impl Handler<Assess> for WorkActor {
    type Result = MessageResult<Assess>;

    fn handle(
        &mut self,
        Assess { session, written, targets, deadline }: Assess,
        _: &mut Context<Self>,
    ) -> Self::Result {
        self.tracker.keep_for_hook(&written, deadline);
        self.tracker.check_stashes(None);
        let assessment = self.tracker.assess(&session, &targets);
        self.may_settle = true;
        self.finish();
        MessageResult(assessment)
    }
}

/// Keeps what there is, until the deadline, and makes entries of it.
#[derive(Message)]
#[rtype("()")]
pub struct Flush(pub Instant);

impl Handler<Flush> for WorkActor {
    type Result = ();

    fn handle(&mut self, Flush(deadline): Flush, _: &mut Context<Self>) {
        self.tracker.keep_for_hook(&[], deadline);
        if !self.tracker.queue.has_due() {
            self.tracker.settle(|_| false);
        }
        self.finish();
    }
}

#[derive(Message)]
#[rtype("()")]
pub struct OpenCall(pub Call);

impl Handler<OpenCall> for WorkActor {
    type Result = ();

    fn handle(&mut self, OpenCall(call): OpenCall, _: &mut Context<Self>) {
        let calls = &mut self.tracker.calls;
        calls.retain(|running| running.call.agent != call.agent || running.call.id != call.id);
        let own = Vec::from_iter((0..calls.len()).filter(|&index| calls[index].call.agent == call.agent));
        if own.len() >= UNFINISHED_CALLS {
            calls.remove(own[0]);
        }
        calls.push(RunningCall { call: Arc::new(call), rebased: Vec::new() });
        self.tracker.unsaved.calls = true;
        self.finish();
    }
}

/// These calls will not report back. Without ids, it is all of the agent's.
#[derive(Message)]
#[rtype("()")]
pub struct DropCalls {
    pub agent: AgentId,
    pub ids: Option<Vec<String>>,
}

impl Handler<DropCalls> for WorkActor {
    type Result = ();

    fn handle(&mut self, DropCalls { agent, ids }: DropCalls, _: &mut Context<Self>) {
        let is_dropped =
            |call: &Call| call.agent == agent && ids.as_ref().is_none_or(|ids| ids.contains(&call.id));
        let is_ending = |call: &Call| {
            self.ending.iter().any(|ending| ending.call.agent == call.agent && ending.call.id == call.id)
        };
        if self
            .tracker
            .calls
            .extract_if(.., |running| is_dropped(&running.call) && !is_ending(&running.call))
            .count()
            > 0
        {
            self.tracker.unsaved.calls = true;
            self.may_settle = true;
        }
    }
}

/// It is answered once the call's entry is on the disk, and its reports have been sent.
#[derive(Message)]
#[rtype("()")]
pub struct EndCall {
    pub call: Call,
    pub end: CallEnd,
    pub answer: oneshot::Sender<Vec<OwnChange>>,
}

impl Handler<EndCall> for WorkActor {
    type Result = ();

    fn handle(&mut self, ending: EndCall, _: &mut Context<Self>) {
        self.tracker.schedule(Duration::ZERO, &[]);
        self.ending.push(ending);
    }
}

#[derive(Message)]
#[rtype("()")]
pub struct NoteRead(pub SessionId, pub Vec<ShownLines>);

impl Handler<NoteRead> for WorkActor {
    type Result = ();

    fn handle(&mut self, NoteRead(session, files): NoteRead, _: &mut Context<Self>) {
        for shown in &files {
            self.tracker.note_read(&session, shown);
        }
        self.may_settle = true;
    }
}

/// The answer comes with what is wrong, if anything is.
#[derive(Message)]
#[rtype("(HistoryReport, Vec<String>)")]
pub struct AskReport;

impl Handler<AskReport> for WorkActor {
    type Result = MessageResult<AskReport>;

    fn handle(&mut self, _: AskReport, _: &mut Context<Self>) -> Self::Result {
        MessageResult((self.tracker.report(), self.tracker.troubles()))
    }
}

/// Asks why a file's present content could not be brought back, if it could not.
#[derive(Message)]
#[rtype("Option<NotKept>")]
pub struct AskNotKept(pub RelPath);

impl Handler<AskNotKept> for WorkActor {
    type Result = Option<NotKept>;

    fn handle(&mut self, AskNotKept(path): AskNotKept, _: &mut Context<Self>) -> Option<NotKept> {
        self.tracker.look_if_touched(&path);
        self.may_settle = true;
        self.tracker.records.get(&path)?.current.as_ref()?.why_not_kept()
    }
}
