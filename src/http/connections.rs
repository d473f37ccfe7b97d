//! Counting HTTP connections, so that they cannot take the descriptors that watches and probes need.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    task::Waker,
    time::{Duration, Instant},
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::local_user::LocalUser;
use crate::{
    common::metrics::{Counted, Slots, TakenSlot},
    supervise::Supervisor,
};

/// Kept free of sessions and of calls in progress, for probes and for the refusals themselves.
pub const SPARE_CONNECTIONS: usize = 16;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Connections {
    /// For sessions and calls in progress together.
    pub limit: usize,
    pub sessions: Slots,
    /// The connections that are not sessions.
    open: Slots,
    calls: AtomicUsize,
    idle: Mutex<Idle>,
    supervisor: Supervisor,
}

#[derive(Default)]
struct Idle {
    /// The one that has been idle longest comes first.
    by_turn: BTreeMap<u64, Arc<Dismissal>>,
    last_turn: u64,
    warned_at: Option<Instant>,
    last_used: Option<Instant>,
}

#[derive(Default)]
struct Dismissal {
    is_due: AtomicBool,
    reader: AtomicWaker,
}

/// One connection, until it closes or becomes a session.
pub struct Connection {
    /// Only a server that has no token for reading looks it up.
    pub local_user: Option<LocalUser>,
    connections: Arc<Connections>,
    dismissal: Arc<Dismissal>,
    /// Its key among the idle ones.
    turn: Mutex<Option<u64>>,
    /// Dropped unsent if the connection closes first.
    #[cfg(feature = "news")]
    pub awaited_confirmation: Mutex<Option<tokio::sync::oneshot::Sender<()>>>,
    _slot: TakenSlot,
    _counted: Counted,
}

/// A request, until its response has been handed over in full.
pub struct CallInProgress(Arc<Connection>);

impl Connections {
    pub fn new(limit: usize, supervisor: Supervisor) -> Arc<Self> {
        Arc::new(Self {
            limit,
            sessions: Slots::default(),
            open: Slots::default(),
            calls: AtomicUsize::new(0),
            idle: Mutex::default(),
            supervisor,
        })
    }

    /// Makes room by closing the connection that has been idle longest. `None` if none is idle.
    pub fn admit(self: &Arc<Self>, local_user: Option<LocalUser>) -> Option<Arc<Connection>> {
        if self.sessions.in_use() + self.open.in_use() >= self.limit + SPARE_CONNECTIONS {
            self.warn();
            let (_, oldest) = self.idle.lock().by_turn.pop_first()?;
            oldest.is_due.store(true, Ordering::Release);
            oldest.reader.wake();
        }
        let connection = Connection {
            local_user,
            connections: self.clone(),
            dismissal: Arc::default(),
            turn: None.into(),
            #[cfg(feature = "news")]
            awaited_confirmation: None.into(),
            _slot: self.open.take(),
            _counted: Counted::new(&self.supervisor.metrics().http_connections),
        };
        connection.set_idle(true);
        Some(Arc::new(connection))
    }

    pub fn in_use(&self) -> usize {
        self.sessions.in_use() + self.calls.load(Ordering::Relaxed)
    }

    /// Whether the session or call in hand, which is counted already, fits.
    pub fn has_room(&self) -> bool {
        let has_room = self.in_use() <= self.limit + SPARE_CONNECTIONS / 4;
        if !has_room {
            self.warn();
        }
        has_room
    }

    /// For how long there has been no session and no call, as far as earlier looks saw the sessions.
    pub fn idle_time(&self) -> Duration {
        let last_used = &mut self.idle.lock().last_used;
        if self.in_use() > 0 {
            *last_used = None;
        }
        last_used.get_or_insert_with(Instant::now).elapsed()
    }

    pub fn refusal(&self) -> String {
        format!(
            "at the limit of {} connections; raise --max-sessions, or the limit on open files",
            self.limit
        )
    }

    fn warn(&self) {
        let warned_at = &mut self.idle.lock().warned_at;
        if warned_at.is_none_or(|then| then.elapsed() > WARNING_INTERVAL) {
            *warned_at = Some(Instant::now());
            tracing::warn!("{}: idle connections are closed, and further calls refused", self.refusal());
        }
    }
}

impl Connection {
    pub fn begin_call(self: &Arc<Self>) -> CallInProgress {
        self.set_idle(false);
        self.connections.calls.fetch_add(1, Ordering::Relaxed);
        CallInProgress(self.clone())
    }

    /// Whether it has to make room for another.
    pub fn is_dismissed(&self, reader: &Waker) -> bool {
        self.dismissal.reader.register(reader);
        self.dismissal.is_due.load(Ordering::Acquire)
    }

    fn set_idle(&self, is_idle: bool) {
        let idle = &mut *self.connections.idle.lock();
        let mut turn = self.turn.lock();
        idle.last_used = Some(Instant::now());
        if let Some(turn) = turn.take() {
            idle.by_turn.remove(&turn);
        }
        if is_idle {
            idle.last_turn += 1;
            idle.by_turn.insert(*turn.insert(idle.last_turn), self.dismissal.clone());
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.set_idle(false);
    }
}

impl Drop for CallInProgress {
    fn drop(&mut self) {
        self.0.connections.calls.fetch_sub(1, Ordering::Relaxed);
        self.0.set_idle(true);
    }
}
