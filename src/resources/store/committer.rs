//! The task that owns the store. Writes that pile up during one commit become the next commit, and what
//! is stored is then applied to the registry, in order.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    expiries::Expiries,
    interface::{Change, Committed, Store, Write, WriteError, Written},
    quota::Quota,
    uploads::Upload,
};
use crate::{
    resources::{
        Resources,
        messages::{Changed, Event},
    },
    supervise::{Kind, Supervisor},
};

/// With this many writes waiting, publishers wait too.
pub const WAITING_WRITES: usize = 256;
/// An event is offered again when the registry panics over it, but not for ever.
const ATTEMPTS: usize = 10;
/// Expiries that could not be stored are tried again after this long.
const EXPIRY_RETRY: Duration = Duration::from_millis(250);

pub type Outcome = Result<(Written, Changed), WriteError>;

pub struct QueuedWrite {
    pub write: Write,
    pub answer: oneshot::Sender<Outcome>,
    /// The memory that the write holds until it is answered.
    pub upload: Option<Upload>,
}

pub struct Committer<S> {
    store: S,
    waiting: mpsc::Receiver<QueuedWrite>,
    /// What is stored stays here until the registry has it, so that a panic loses none.
    unapplied: VecDeque<Event>,
    /// The names whose followers are still moving to a new resource. A further event would pass them by.
    handovers: HashMap<Arc<str>, CancellationToken>,
    quota: Quota,
    expiries: Expiries,
    next_expiry_attempt: Instant,
    resources: Arc<Resources>,
    supervisor: Supervisor,
}

impl<S: Store> Committer<S> {
    /// Registers what the store holds, and then runs on this arbiter.
    pub async fn start(
        store: S,
        held: Vec<Event>,
        waiting: mpsc::Receiver<QueuedWrite>,
        quota: Quota,
        resources: Arc<Resources>,
        supervisor: &Supervisor,
    ) {
        let mut committer = Self {
            store,
            waiting,
            unapplied: held.into(),
            handovers: HashMap::new(),
            quota,
            expiries: Expiries::default(),
            next_expiry_attempt: Instant::now(),
            resources,
            supervisor: supervisor.clone(),
        };
        committer.apply().await;
        committer.expire().await;
        supervisor.keep_running(Kind::Store, committer, Self::run);
    }

    async fn run(&mut self) {
        loop {
            self.apply().await;
            if self.time_to_expiry() == Some(Duration::ZERO) {
                self.expire().await;
            }
            let until_expiry = self.time_to_expiry();
            tokio::select! {
                () = tokio::time::sleep(until_expiry.unwrap_or_default()), if until_expiry.is_some() => {}
                events = self.store.others_writes() => self.unapplied.extend(events),
                first = self.waiting.recv() => {
                    let Some(first) = first else { return };
                    let group = self.gather(first);
                    self.commit(group).await;
                    // So that a replica's readers get a turn after each commit, however many writes wait.
                    self.unapplied.extend(self.store.others_writes().now_or_never().unwrap_or_default());
                }
            }
        }
    }

    /// Takes the writes for one commit.
    fn gather(&mut self, first: QueuedWrite) -> Vec<QueuedWrite> {
        let mut group = Vec::new();
        let mut counts = HashMap::<_, usize>::new();
        let mut next = Some(first);
        while let Some(queued) = next.take() {
            let count = counts.entry(queued.write.name.clone()).or_default();
            *count += 1;
            group.push(queued);
            if group.len() < WAITING_WRITES && *count < S::MAX_WRITES_PER_NAME {
                next = self.waiting.try_recv().ok();
            }
        }
        group
    }

    fn time_to_expiry(&self) -> Option<Duration> {
        let until_retry = self.next_expiry_attempt.saturating_duration_since(Instant::now());
        Some(self.expiries.time_to_next_look()?.max(until_retry))
    }

    async fn expire(&mut self) {
        let writes = Vec::from_iter(self.expiries.due().map(|name| Write::new(name.clone(), Change::Expire)));
        let Committed { events, .. } = self.store.commit(&writes).await;
        if events.is_empty() {
            self.next_expiry_attempt = Instant::now() + EXPIRY_RETRY;
        }
        self.unapplied.extend(events);
        self.apply().await;
    }

    async fn commit(&mut self, group: Vec<QueuedWrite>) {
        let mut writes = Vec::new();
        let mut writers = Vec::new();
        let mut admission = self.quota.admission(&self.resources);
        for QueuedWrite { write, answer, upload } in group {
            match admission.admit(&write) {
                Ok(()) => {
                    writes.push(write);
                    writers.push((answer, upload));
                }
                Err(refusal) => drop(answer.send(Err(refusal))),
            }
        }
        drop(admission);

        let Committed { outcomes, events } = self.store.commit(&writes).await;
        self.unapplied.extend(events);
        self.supervisor.fault_point(Kind::Store);
        let changes = self.apply().await;
        for ((write, outcome), (answer, _upload)) in writes.iter().zip(outcomes).zip(writers) {
            let _ = answer.send(match (outcome, &changes) {
                (Err(error), _) => Err(error),
                (Ok(written), Some(changes)) => Ok((written, changes.get(&write.name).copied())),
                (Ok(_), None) => {
                    Err(WriteError::Failed("it is stored, but the registry keeps failing".into()))
                }
            });
        }
    }

    /// The changes to the list that the events made, by name. `None` if the registry failed on one.
    async fn apply(&mut self) -> Option<HashMap<Arc<str>, u64>> {
        let mut changes = HashMap::new();
        let mut has_failed = false;
        let mut attempts = 0;
        while let Some(event) = self.unapplied.front() {
            let name = event.name();
            if let Some(handover) = self.handovers.remove(name) {
                handover.cancelled().await;
            }
            attempts += 1;
            match self.resources.apply(event.clone()).await {
                Ok(Some(change)) => {
                    changes.insert(name.clone(), change.number);
                    self.handovers.insert(name.clone(), change.handed_over);
                }
                Ok(None) => {}
                Err(_) if attempts < ATTEMPTS => continue,
                Err(_) => has_failed = true,
            }
            attempts = 0;
            self.quota.note(event);
            self.expiries.note(event);
            self.unapplied.pop_front();
        }
        self.handovers.retain(|_, handover| !handover.is_cancelled());
        self.store.note_applied();
        (!has_failed).then_some(changes)
    }
}
