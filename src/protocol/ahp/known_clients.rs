//! The clients that the server knows, across their connections.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use actix::Recipient;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::{
    client::{Client, ClientEvent},
    replay_log::ReplayLog,
};
use crate::{
    access::Owner,
    session::Close,
    supervise::{Kind, Supervisor},
    watch::WatchSubscription,
};

const REMEMBERED_CLIENTS: usize = 10_000;

type ClientKey = (Owner, Arc<str>);

/// What a connection leaves to the client's next one.
#[derive(Default)]
pub struct Parked {
    pub log: Option<ReplayLog>,
    /// Each with its `maxLatencyMs`.
    pub subscriptions: Vec<(WatchSubscription, Duration)>,
}

#[derive(Clone)]
pub struct KnownClients(Arc<SharedClients>);

struct SharedClients {
    grace: Duration,
    supervisor: Supervisor,
    server_seq: AtomicU64,
    known: Mutex<ClientTable>,
    connected: watch::Sender<BTreeMap<u64, Client>>,
}

#[derive(Default)]
struct ClientTable {
    latest: HashMap<ClientKey, ClientConnection>,
    /// Clients without a connection, the one that left first at the front.
    departed: BTreeMap<u64, ClientKey>,
    counter: u64,
}

struct ClientConnection {
    number: u64,
    presence: ClientPresence,
    /// Dropping it releases the watches.
    parked: Option<oneshot::Receiver<Box<Parked>>>,
}

enum ClientPresence {
    Live(Recipient<Close>),
    /// Its key in `departed`.
    Departed(u64),
}

/// A connection's place among the clients, given up when dropped.
pub struct Ticket {
    clients: KnownClients,
    key: ClientKey,
    number: u64,
    /// Its key among the connected clients, once it has opened.
    introduced: Option<u64>,
    parked: Option<oneshot::Sender<Box<Parked>>>,
}

impl KnownClients {
    pub fn new(grace: Duration, supervisor: Supervisor) -> Self {
        // From the clock, so that it does not fall at a restart: clients never lower their cursor.
        let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        let connected = watch::Sender::default();
        Self(Arc::new(SharedClients {
            grace,
            supervisor,
            server_seq: micros.into(),
            known: Mutex::default(),
            connected,
        }))
    }

    pub fn server_seq(&self) -> u64 {
        self.0.server_seq.load(Ordering::Relaxed)
    }

    pub fn next_server_seq(&self) -> u64 {
        self.0.server_seq.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(super) fn has_grace(&self) -> bool {
        !self.0.grace.is_zero()
    }

    pub fn connected(&self) -> watch::Receiver<BTreeMap<u64, Client>> {
        self.0.connected.subscribe()
    }

    /// A fresh start. Another connection that uses the same id goes on, but cannot be resumed.
    pub(super) fn initialize(&self, key: ClientKey, close: Recipient<Close>) -> Ticket {
        self.enter(&mut self.0.known.lock(), key, close).0
    }

    /// Closes a known client's old connection, and gives what that leaves behind.
    pub(super) fn reconnect(
        &self,
        key: ClientKey,
        close: Recipient<Close>,
    ) -> Option<(Ticket, impl Future<Output = Parked> + use<>)> {
        let mut known = self.0.known.lock();
        known.latest.get(&key)?;
        let (ticket, old) = self.enter(&mut known, key, close);
        if let Some(ClientConnection { presence: ClientPresence::Live(old), .. }) = &old {
            old.do_send(Close::new(1000, "replaced by the client's new connection"));
        }
        let parked = futures_util::future::OptionFuture::from(old.and_then(|old| old.parked));
        Some((ticket, async { *parked.await.and_then(Result::ok).unwrap_or_default() }))
    }

    fn enter(
        &self,
        known: &mut ClientTable,
        key: ClientKey,
        close: Recipient<Close>,
    ) -> (Ticket, Option<ClientConnection>) {
        known.counter += 1;
        let number = known.counter;
        let (leave, parked) = oneshot::channel();
        let connection =
            ClientConnection { number, presence: ClientPresence::Live(close), parked: Some(parked) };
        let old = known.latest.insert(key.clone(), connection);
        if let Some(ClientConnection { presence: ClientPresence::Departed(departure), .. }) = &old {
            known.departed.remove(departure);
        }
        (Ticket { clients: self.clone(), key, number, introduced: None, parked: Some(leave) }, old)
    }

    fn depart(&self, key: &ClientKey, number: u64) {
        let known = &mut *self.0.known.lock();
        let Some(connection) = known.latest.get_mut(key).filter(|latest| latest.number == number) else {
            return;
        };
        known.counter += 1;
        connection.presence = ClientPresence::Departed(known.counter);
        connection.parked.take_if(|parked| self.0.grace.is_zero() || parked.is_empty());
        known.departed.insert(known.counter, key.clone());
        if known.departed.len() > REMEMBERED_CLIENTS
            && let Some((_, oldest)) = known.departed.pop_first()
        {
            known.latest.remove(&oldest);
        }
    }

    async fn expire(self, key: ClientKey, number: u64) {
        tokio::time::sleep(self.0.grace).await;
        if let Some(connection) =
            self.0.known.lock().latest.get_mut(&key).filter(|latest| latest.number == number)
        {
            connection.parked = None;
        }
    }
}

impl Ticket {
    /// Makes the client known to the application.
    pub fn introduce(&mut self, session: Recipient<ClientEvent>) {
        self.clients.0.connected.send_modify(|connected| {
            let mut known = self.clients.0.known.lock();
            known.counter += 1;
            connected
                .insert(*self.introduced.insert(known.counter), Client { id: self.key.1.clone(), session });
        });
    }

    pub fn is_introduced(&self) -> bool {
        self.introduced.is_some()
    }

    pub fn leave(mut self, parked: Parked) {
        let was_taken = self.parked.take().is_some_and(|successor| successor.send(parked.into()).is_ok());
        if was_taken && !self.clients.0.grace.is_zero() {
            self.clients
                .0
                .supervisor
                .spawn(Kind::Task, self.clients.clone().expire(self.key.clone(), self.number));
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(key) = self.introduced {
            self.clients.0.connected.send_modify(|connected| drop(connected.remove(&key)));
        }
        self.clients.depart(&self.key, self.number);
    }
}
