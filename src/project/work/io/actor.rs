//! The actor that owns the tracker. It gives the tracker the time, works in short turns, and runs its jobs.

use std::{
    cell::LazyCell,
    collections::HashMap,
    fs::File,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use actix::{
    Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, Recipient, Supervised, WrapFuture,
};
use tokio::sync::oneshot;

use super::disk::ProjectDisk;
use crate::{
    common::{
        limits::HISTORY_BYTES,
        report::{HistoryReport, NotKeptFile, Sample, Timestamp},
    },
    news::{
        authors::{AgentId, SessionId},
        notices::FileNotice,
    },
    project::{
        history::{History, NotKept},
        work::{
            keeper::{Uncommitted, WorkVersion},
            model::{
                Answer, Clear, LastChange, Prompt, RequestId,
                call::{Call, Report},
                jobs::ShownLines,
            },
            tracker::{Output, Question, SlowOutcome, SlowWork, Tracker},
        },
    },
    roots::{RelPath, Root},
    supervise::{Kind, OnDrained, Supervisor, Timer, Wake, blocking},
};

/// After so long at keeping files, the actor reads its mailbox again.
const TURN: Duration = Duration::from_millis(20);
const TICK: Duration = Duration::from_secs(1);
/// A write may take this long to get from the kernel to the actor.
const NOTICE_DELAY: Duration = Duration::from_millis(100);
/// The first tidying comes after this long, and so does the next after one that could not finish.
const TIDY_DELAY: Duration = Duration::from_secs(10);
const TIDY_INTERVAL: Duration = Duration::from_secs(3600);

type Opened = (ProjectDisk, Tracker);

pub struct WorkActor {
    /// Reading a long history takes a while, so it is left until after the server has begun to listen.
    opened: LazyCell<Opened, Box<dyn FnOnce() -> Opened>>,
    replies: HashMap<RequestId, oneshot::Sender<Answer>>,
    /// When the queue is next looked through for files that have gone quiet.
    next_schedule: Option<Instant>,
    next_tidy: Instant,
    is_syncing: bool,
    timer: Timer,
    reports: Recipient<Reported>,
    follower: Option<Recipient<WorkChanged>>,
    /// The version of which the follower has last been told.
    announced: Option<WorkVersion>,
    supervisor: Supervisor,
}

/// HEAD or the uncommitted files may have changed.
#[derive(Message)]
#[rtype("()")]
pub struct WorkChanged;

/// Something that an agent has to hear.
#[derive(Message)]
#[rtype("()")]
pub struct Reported {
    pub report: Report,
    /// Why the entries that the report names are not on the disk yet.
    pub storage_failure: Option<String>,
}

#[derive(Message)]
#[rtype("()")]
pub enum ToWork {
    /// Without a deadline, the question waits until every file has been kept.
    Ask {
        question: Question,
        deadline: Option<Instant>,
        reply: oneshot::Sender<Answer>,
    },
    BeginTurn(Prompt),
    BeginCall(Call),
    NoteClear(Clear),
    DropCalls {
        agent: AgentId,
        ids: Option<Vec<String>>,
    },
    NoteRead(SessionId, Vec<ShownLines>),
    /// The reply also says what is wrong, if anything is.
    Status(oneshot::Sender<(HistoryReport, Vec<String>)>),
    Explain(RelPath, oneshot::Sender<FileStatus>),
    Follow(Recipient<WorkChanged>),
    ListUncommitted(oneshot::Sender<Option<Uncommitted>>),
    SlowWorkDone(SlowOutcome),
}

pub struct FileStatus {
    /// Why the file's present content could not be brought back.
    pub not_kept: Option<NotKept>,
    pub last_change: Option<LastChange>,
}

/// Sends a job's outcome when it is dropped, so that the tracker hears of the job even if that panics.
struct Delivery {
    to: Addr<WorkActor>,
    outcome: Option<SlowOutcome>,
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if let Some(outcome) = self.outcome.take() {
            self.to.do_send(ToWork::SlowWorkDone(outcome));
        }
    }
}

impl WorkActor {
    pub fn new(
        history: History,
        root: Arc<Root>,
        reports: Recipient<Reported>,
        supervisor: Supervisor,
    ) -> Self {
        Self {
            opened: LazyCell::new(Box::new(|| ProjectDisk::open(history, root))),
            replies: HashMap::new(),
            next_schedule: None,
            next_tidy: Instant::now() + TIDY_DELAY,
            is_syncing: false,
            timer: Timer::default(),
            reports,
            follower: None,
            announced: None,
            supervisor,
        }
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        let (disk, tracker) = &mut *self.opened;
        if !disk.has_root() {
            return;
        }
        tracker.tick(Timestamp(SystemTime::now() - NOTICE_DELAY), disk, Timestamp::now());
        if Instant::now() >= self.next_tidy {
            tracker.tidy(disk, Timestamp::now());
            self.tidy();
        }
        self.sync(ctx);
    }

    fn tidy(&mut self) {
        let (disk, tracker) = &mut *self.opened;
        let is_finished = disk.tidy(tracker);
        self.next_tidy = Instant::now() + if is_finished { TIDY_INTERVAL } else { TIDY_DELAY };
    }

    /// Syncs what has been written, on another thread, so that a power cut costs only the last seconds.
    fn sync(&mut self, ctx: &mut Context<Self>) {
        if self.is_syncing {
            return;
        }
        let files = self.opened.0.store.take_unsynced();
        if files.is_empty() {
            return;
        }
        self.is_syncing = true;
        let syncing = blocking(move || {
            for file in files {
                // A copy that this fails for is found to be damaged when it is next verified.
                let _ = File::open(file).and_then(|file| crate::common::durable::sync(&file));
            }
        });
        ctx.spawn(syncing.into_actor(self).map(|(), actor, _| actor.is_syncing = false));
    }

    fn run(&mut self, work: SlowWork, ctx: &mut Context<Self>) {
        let mut contents = self.opened.0.store.contents();
        let mut delivery = Delivery { to: ctx.address(), outcome: Some(work.outcome_of_panic()) };
        self.supervisor.spawn(Kind::Task, async move {
            let outcome = blocking(move || work.run(&mut contents)).await;
            delivery.outcome.replace(outcome);
        });
    }

    fn announce_changes(&mut self) {
        let version = self.opened.1.keeper.work_version();
        if version.is_some()
            && version != self.announced
            && let Some(follower) = &self.follower
        {
            follower.do_send(WorkChanged);
        }
        self.announced = version;
    }

    fn status(&mut self) -> (HistoryReport, Vec<String>) {
        let (disk, tracker) = &*self.opened;
        let mut troubles = Vec::new();
        troubles.extend(disk.failure.iter().map(|cause| format!("the history cannot be stored: {cause}")));
        troubles
            .extend(disk.tidy_failure.iter().map(|cause| format!("the history cannot be tidied: {cause}")));
        for cause in tracker.keeper.repositories().0.values().filter_map(|repository| repository.failure()) {
            troubles.push(format!(
                "the history cannot tell what is committed, so calls are not guarded: {cause}"
            ));
        }
        let unguarded = disk.store.history.unguarded_calls().unwrap_or_else(|cause| {
            troubles.push(format!("the count of unguarded calls cannot be read: {cause}"));
            None
        });
        let refused = tracker
            .model
            .work()
            .filter_map(|(path, version)| Some((path, version.why_not_kept()?.to_string())));
        let unreachable = tracker
            .keeper
            .unreachable()
            .map(|(path, cause)| (path, format!("it cannot be reached: {cause}")));
        let report = HistoryReport {
            uncommitted_files: tracker.model.work().count(),
            bytes: disk.store.bytes(),
            max_bytes: HISTORY_BYTES,
            last_entry: disk.store.last_id(),
            not_kept: Sample::of(refused.chain(unreachable), |(path, why)| NotKeptFile {
                path: String::from_utf8_lossy(path).into_owned(),
                why,
            }),
            unguarded,
        };
        (report, troubles)
    }
}

impl Actor for WorkActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::enable_on_drained(ctx);
        ctx.run_interval(TICK, Self::tick);
    }
}

impl Supervised for WorkActor {
    fn restarting(&mut self, _: &mut Context<Self>) {
        // The panic may have lost a question, and a hook that waited for ever would hold up its session's next.
        self.replies.clear();
        self.is_syncing = false;
    }
}

impl OnDrained for WorkActor {
    fn on_drained(&mut self, ctx: &mut Context<Self>, wake: &mut Wake<'_>) {
        let (disk, tracker) = &mut *self.opened;
        if !disk.has_root() {
            return self.replies.clear();
        }
        let turn_began = Instant::now();
        if !tracker.keeper.has_due() && self.next_schedule.is_some_and(|time| time <= turn_began) {
            tracker.schedule(disk, Timestamp::now());
            // Files that go quiet one after another are taken together.
            self.next_schedule =
                tracker.time_until_quiet(Timestamp::now()).map(|wait| Instant::now() + wait + 2 * TURN);
        }
        while turn_began.elapsed() < TURN && tracker.keeper.keep_next(disk, Timestamp::now()) {}
        let outputs = tracker.advance(disk, Timestamp::now());
        disk.save(tracker);
        disk.end_turn();
        if (disk.store.is_over_limit() || tracker.keeper.is_purge_due()) && disk.tidy_failure.is_none() {
            self.tidy();
        }
        self.announce_changes();
        for output in outputs {
            match output {
                Output::Run(work) => self.run(work, ctx),
                Output::Report(report) => {
                    self.reports.do_send(Reported { report, storage_failure: self.opened.0.failure.clone() });
                }
                Output::Answer(id, answer) => {
                    if let Some(reply) = self.replies.remove(&id) {
                        let _ = reply.send(answer);
                    }
                }
            }
        }
        let (_, tracker) = &*self.opened;
        let impatient = tracker.time_until_impatient(Timestamp::now()).map(|wait| Instant::now() + wait);
        let next = self.next_schedule.into_iter().chain(impatient).min();
        if tracker.keeper.has_due() || next.is_some_and(|time| wake.is_due(&mut self.timer, time)) {
            wake.again();
        }
    }
}

impl Handler<FileNotice> for WorkActor {
    type Result = ();

    fn handle(&mut self, notice: FileNotice, _: &mut Context<Self>) {
        self.opened.1.keeper.notice(notice);
        let soon = Instant::now() + 2 * TURN;
        self.next_schedule = Some(self.next_schedule.map_or(soon, |earlier| earlier.min(soon)));
    }
}

impl Handler<ToWork> for WorkActor {
    type Result = ();

    fn handle(&mut self, message: ToWork, _: &mut Context<Self>) {
        let (disk, tracker) = &mut *self.opened;
        let now = Timestamp::now();
        match message {
            ToWork::Ask { question, deadline, reply } => {
                let patience = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
                self.replies.insert(tracker.ask(question, patience, disk, now), reply);
            }
            ToWork::BeginTurn(prompt) => tracker.begin_turn(prompt, disk, now),
            ToWork::BeginCall(call) => tracker.begin_call(call, disk, now),
            ToWork::NoteClear(clear) => tracker.note_clear(clear, disk, now),
            ToWork::DropCalls { agent, ids } => tracker.drop_calls(agent, ids, disk, now),
            ToWork::NoteRead(session, files) => tracker.note_read(session, files, disk, now),
            ToWork::SlowWorkDone(outcome) => tracker.take_outcome(outcome, disk, now),
            ToWork::Explain(path, reply) => {
                tracker.keeper.keep_now(&path, disk, now);
                let not_kept = tracker.keeper.why_not_kept(&path);
                let _ = reply.send(FileStatus { not_kept, last_change: tracker.model.last_change_of(&path) });
            }
            ToWork::Follow(follower) => {
                self.follower = Some(follower);
                self.announced = None;
            }
            ToWork::ListUncommitted(reply) => {
                let uncommitted = tracker.keeper.uncommitted();
                if uncommitted.is_none() {
                    // The follower has to hear when it can ask again.
                    self.announced = None;
                }
                let _ = reply.send(uncommitted);
            }
            ToWork::Status(reply) => {
                let _ = reply.send(self.status());
            }
        }
    }
}
