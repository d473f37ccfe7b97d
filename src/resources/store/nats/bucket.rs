//! This replica's copy of the bucket, kept current through outages.
//!
//! A message is applied once, whether it is first seen as this replica's own write or in the stream.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_nats::jetstream::kv;
use futures_util::{FutureExt, future::join_all};
use indexmap::IndexMap;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::{
    barrier::Arrival,
    connection::Connection,
    follower::{Follower, Heard},
    record::{self, EPOCH_KEY, KeyState, Known},
    snapshot::{Progress, Snapshot},
    writes::{NameWrites, Target},
};
use crate::{
    common::{failure::BoxError, limits::RESOURCES},
    resources::{
        Revision,
        freshness::{CATCH_UP_TIMEOUT, Freshness, Ticket},
        messages::Event,
        store::interface::{Committed, OpenError, Status, Store, Write, WriteError},
    },
};

/// An idle replica sends a barrier this often. A connection can stay up while the stream delivers nothing.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// After this many messages at once, the writes that wait get their turn.
const MESSAGES_PER_TURN: usize = 1024;
/// Beyond this, deletions are forgotten. To make such a name again then takes two more round trips.
const REMEMBERED_KEYS: usize = 2 * RESOURCES;

pub struct Nats {
    pub connection: Arc<Connection>,
    pub freshness: Arc<Freshness>,
    bucket: kv::Store,
    link: Link,
    epoch: Revision,
    known: HashMap<Arc<str>, Known>,
    /// What the registry has yet to be given.
    events: Vec<Event>,
    /// The newest ticket from before the last barrier was sent.
    ticket_of_barrier: Ticket,
    /// The copy, with its events, is current for the tickets up to this one.
    proved: Ticket,
    next_heartbeat: Instant,
}

enum Link {
    Following(Box<Follower>),
    Recovering(Progress, AbortOnDropHandle<Snapshot>),
}

fn unreachable() -> WriteError {
    WriteError::Unavailable("NATS cannot be reached".into())
}

impl Nats {
    pub async fn open(
        urls: &str,
        bucket: &str,
        credentials: Option<&str>,
    ) -> Result<(Self, Vec<Event>), OpenError> {
        let connection = Arc::new(Connection::connect(urls, bucket, credentials).await.map_err(|cause| {
            OpenError::caused(cause, |cause| {
                format!("cannot connect to NATS: {cause}; check the URL and its credentials, and that it is running")
            })
        })?);
        let snapshot = Snapshot::take(&connection, None).await.map_err(|cause| {
            OpenError::caused(cause, |cause| {
                format!("cannot open the NATS bucket {bucket:?}: {}", connection.explain(cause))
            })
        })?;
        let connects = snapshot.follower.connects;
        let mut nats = Self {
            connection,
            freshness: Arc::new(Freshness::new()),
            bucket: snapshot.bucket,
            link: Link::Following(snapshot.follower.into()),
            epoch: snapshot.epoch,
            known: HashMap::new(),
            events: Vec::new(),
            ticket_of_barrier: Ticket::default(),
            proved: Ticket::default(),
            next_heartbeat: Instant::now(),
        };
        for entry in &snapshot.entries {
            nats.see(entry);
        }
        for (name, known) in &nats.known {
            if let KeyState::Unreadable(cause) = &known.state {
                return Err(OpenError::new(format!(
                    "cannot read {name:?} in the NATS bucket {bucket:?}: {cause}; upgrade Tidings, or use another bucket"
                )));
            }
        }
        *nats.connection.followed_since.lock() = Some(connects);
        let held = std::mem::take(&mut nats.events);
        Ok((nats, held))
    }

    /// Takes in a message of the stream, unless the copy has it already, or a later one.
    fn see(&mut self, entry: &kv::Entry) {
        let Some(name) = record::name_of(&entry.key) else { return };
        let known = self.known.entry(name.clone()).or_default();
        if entry.revision > known.sequence {
            let (decoded, event) = record::decode(&name, entry, self.epoch);
            // At the start, such a record is an error of its own.
            if let KeyState::Unreadable(cause) = &decoded.state
                && self.connection.is_available()
            {
                tracing::error!(name = &*name, cause, "a record in the bucket cannot be read");
            }
            *known = decoded;
            self.events.extend(event);
        }
        // The stream has nothing older left to deliver, so the deletion can be forgotten.
        let is_settled_deletion = matches!(known.state, KeyState::Absent) && known.sequence == entry.revision;
        if is_settled_deletion && self.known.len() > REMEMBERED_KEYS {
            self.known.remove(&name);
        }
    }

    /// Takes the bucket's word for everything, even where NATS has lost writes.
    fn adopt(&mut self, Snapshot { bucket, epoch, entries, follower }: Snapshot) {
        let sequences = HashMap::<_, _>::from_iter(entries.iter().map(|entry| (&entry.key, entry.revision)));
        let is_same_bucket = epoch == self.epoch;
        let mut lost_values = 0;
        for (name, known) in std::mem::take(&mut self.known) {
            let sequence = sequences.get(&record::key(&name)).copied();
            // In the same bucket, a key is missing if it was purged, and that is no loss.
            let is_lost = sequence.map_or(!is_same_bucket, |sequence| sequence < known.sequence);
            if is_lost && matches!(known.state, KeyState::Present(_)) {
                lost_values += 1;
            }
            match sequence {
                None => self.events.push(Event::Removed(name)),
                Some(sequence) if is_same_bucket && sequence == known.sequence => {
                    self.known.insert(name, known);
                }
                // It is taken in below.
                Some(_) => {}
            }
        }
        if lost_values > 0 {
            tracing::error!(
                "NATS is back, but has lost {lost_values} of the published values; publish them again, and check \
                 that its storage survives a restart"
            );
        } else {
            tracing::info!("NATS is back");
        }
        self.bucket = bucket;
        self.epoch = epoch;
        *self.connection.followed_since.lock() = Some(follower.connects);
        self.link = Link::Following(follower.into());
        for entry in &entries {
            self.see(entry);
        }
        self.freshness.note_heard();
    }

    fn recover(&mut self, before: Progress) {
        *self.connection.followed_since.lock() = None;
        let taking = tokio::spawn(Snapshot::take_after_outage(self.connection.clone(), before));
        self.link = Link::Recovering(before, AbortOnDropHandle::new(taking));
    }

    /// Waits for one thing to happen, and takes it in. Nothing is lost when the future is dropped.
    async fn step(&mut self) {
        let follower = match &mut self.link {
            Link::Following(follower) => follower,
            Link::Recovering(before, taking) => {
                let before = *before;
                return match taking.await {
                    Ok(snapshot) => self.adopt(snapshot),
                    Err(_) => self.recover(before),
                };
            }
        };
        let may_send = !follower.awaits_barrier();
        let is_wanted = self.freshness.newest_ticket() > self.proved || self.next_heartbeat <= Instant::now();
        if may_send && is_wanted {
            self.ticket_of_barrier = self.freshness.newest_ticket();
            self.next_heartbeat = Instant::now() + HEARTBEAT;
            return follower.send_barrier();
        }
        let heard = tokio::select! {
            biased;
            heard = follower.next() => heard,
            () = self.freshness.taken_after(self.proved), if may_send => return,
            () = sleep_until(self.next_heartbeat), if may_send => return,
        };
        let before = Progress { epoch: self.epoch, sequence: follower.position() };
        if let Err(cause) = heard.and_then(|heard| self.hear(heard)) {
            tracing::warn!(
                cause = cause.to_string(),
                "NATS cannot be reached, so published values can be neither read nor written until it is back"
            );
            self.recover(before);
        }
    }

    fn hear(&mut self, heard: Heard) -> Result<(), BoxError> {
        match heard {
            Heard::Entry(entry) if entry.key == EPOCH_KEY => return Err("the bucket has a new epoch".into()),
            Heard::Entry(entry) => self.see(&entry),
            Heard::Barrier(arrival) => {
                self.freshness.note_heard();
                if arrival == Arrival::Proof {
                    self.proved = self.ticket_of_barrier;
                }
            }
        }
        Ok(())
    }

    /// Follows the stream until the copy has every write that has been acknowledged by now.
    async fn catch_up(&mut self, deadline: Instant) -> Result<(), WriteError> {
        let ticket = self.freshness.take_ticket();
        while self.proved < ticket {
            let is_hopeless = self.freshness.is_cut_off() && !self.connection.is_available();
            if is_hopeless || Instant::now() >= deadline {
                return Err(unreachable());
            }
            let _ = timeout_at(deadline, self.step()).await;
        }
        Ok(())
    }

    /// Writes to different names go at once. A name's writes stop at one that needs a barrier.
    async fn write(&mut self, names: &mut [NameWrites<'_>], is_current: bool) -> Result<(), WriteError> {
        let Link::Following(follower) = &self.link else { return Err(unreachable()) };
        let progress = Progress { epoch: self.epoch, sequence: follower.position() };
        let target = Target { connection: &self.connection, bucket: &self.bucket, progress };
        let running = names.iter_mut().map(|writes| {
            let known = self.known.get(writes.name).cloned().unwrap_or_default();
            writes.run(&target, known, is_current)
        });
        join_all(running).await;
        for writes in names {
            for (known, event) in writes.written.drain(..) {
                self.known.insert(writes.name.clone(), known);
                self.events.push(event);
            }
        }
        Ok(())
    }

    async fn write_all(&mut self, names: &mut [NameWrites<'_>]) -> Result<(), WriteError> {
        // Otherwise the writes first wait for the outage to end, since most take only a moment.
        if self.connection.is_available() {
            self.write(names, false).await?;
        }
        let deadline = Instant::now() + CATCH_UP_TIMEOUT;
        while names.iter().any(|writes| !writes.waiting.is_empty()) {
            self.catch_up(deadline).await?;
            self.write(names, true).await?;
        }
        Ok(())
    }
}

impl Store for Nats {
    /// Each takes a round trip of its own, and reads wait for the whole commit.
    const MAX_WRITES_PER_NAME: usize = 8;

    fn status(&self) -> Arc<dyn Status> {
        self.connection.clone()
    }

    async fn commit(&mut self, writes: &[Write]) -> Committed {
        let mut by_name = IndexMap::new();
        for (index, write) in writes.iter().enumerate() {
            let name_writes = by_name.entry(&write.name).or_insert_with(|| NameWrites::new(&write.name));
            name_writes.waiting.push_back((index, write));
        }
        let mut names = Vec::from_iter(by_name.into_values());
        if let Err(cause) = self.write_all(&mut names).await {
            for writes in &mut names {
                writes.fail(&cause);
            }
        }
        let mut outcomes = Vec::from_iter(names.into_iter().flat_map(|writes| writes.outcomes));
        outcomes.sort_unstable_by_key(|(index, _)| *index);
        Committed {
            outcomes: outcomes.into_iter().map(|(_, outcome)| outcome).collect(),
            events: std::mem::take(&mut self.events),
        }
    }

    async fn others_writes(&mut self) -> Vec<Event> {
        self.step().await;
        for _ in 0..MESSAGES_PER_TURN {
            if self.step().now_or_never().is_none() {
                break;
            }
        }
        std::mem::take(&mut self.events)
    }

    fn note_applied(&self) {
        if self.events.is_empty() {
            self.freshness.serve_up_to(self.proved);
        }
    }
}
