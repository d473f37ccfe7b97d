//! The clients that the server knows, across their connections.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::{replay::ReplayLog, reverse::Client};
use crate::{
    delivery::Close,
    protocol::{Event, Mail},
    watch::Membership,
};

const REMEMBERED_CLIENTS: usize = 10_000;

/// What a connection leaves to the client's next one.
#[derive(Default)]
pub struct Estate {
    pub log: Option<ReplayLog>,
    /// Each with its `maxLatencyMs`.
    pub seats: Vec<(Membership, Duration)>,
}

#[derive(Clone)]
pub struct Clients(Arc<Shared>);

struct Shared {
    grace: Duration,
    server_seq: AtomicU64,
    known: Mutex<Known>,
    connected: watch::Sender<BTreeMap<u64, Client>>,
}

#[derive(Default)]
struct Known {
    latest: HashMap<Arc<str>, Connection>,
    /// Clients without a connection, the one that left first at the front.
    departed: BTreeMap<u64, Arc<str>>,
    counter: u64,
}

struct Connection {
    number: u64,
    presence: Presence,
    /// Dropping it releases the watches.
    estate: Option<oneshot::Receiver<Estate>>,
}

enum Presence {
    Live(Mail),
    /// Its key in `departed`.
    Departed(u64),
}

/// A connection's place among the clients, given up when dropped.
pub struct Ticket {
    clients: Clients,
    client: Client,
    number: u64,
    /// Its key among the connected clients, once it has opened.
    introduced: Option<u64>,
    estate: Option<oneshot::Sender<Estate>>,
}

impl Clients {
    pub fn new(grace: Duration) -> Self {
        // From the clock, so that it does not fall at a restart: clients never lower their cursor.
        let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        let connected = watch::Sender::default();
        Self(Arc::new(Shared { grace, server_seq: micros.into(), known: Mutex::default(), connected }))
    }

    pub fn server_seq(&self) -> u64 {
        self.0.server_seq.load(Ordering::Relaxed)
    }

    pub fn next_server_seq(&self) -> u64 {
        self.0.server_seq.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// A log that starts after `server_seq`, if there can be replays at all.
    pub(super) fn new_log(&self, server_seq: u64) -> Option<ReplayLog> {
        (!self.0.grace.is_zero()).then(|| ReplayLog::after(server_seq))
    }

    pub fn connected(&self) -> watch::Receiver<BTreeMap<u64, Client>> {
        self.0.connected.subscribe()
    }

    /// A fresh start. Another connection that uses the same id goes on, but cannot be resumed.
    pub(super) fn initialize(&self, id: Arc<str>, mail: &Mail) -> Ticket {
        self.enter(&mut self.0.known.lock(), id, mail).0
    }

    /// Closes a known client's old connection, and gives what that leaves behind.
    pub(super) fn reconnect(
        &self,
        id: Arc<str>,
        mail: &Mail,
    ) -> Option<(Ticket, impl Future<Output = Estate> + use<>)> {
        let mut known = self.0.known.lock();
        known.latest.get(&id)?;
        let (ticket, old) = self.enter(&mut known, id, mail);
        if let Some(Connection { presence: Presence::Live(old), .. }) = &old {
            old.do_send(Event::Close(Close(1000, "replaced by the client's new connection")));
        }
        let estate = futures_util::future::OptionFuture::from(old.and_then(|old| old.estate));
        Some((ticket, async { estate.await.and_then(Result::ok).unwrap_or_default() }))
    }

    fn enter(&self, known: &mut Known, id: Arc<str>, mail: &Mail) -> (Ticket, Option<Connection>) {
        known.counter += 1;
        let (number, (leave, estate)) = (known.counter, oneshot::channel());
        let connection = Connection { number, presence: Presence::Live(mail.clone()), estate: Some(estate) };
        let old = known.latest.insert(id.clone(), connection);
        if let Some(Connection { presence: Presence::Departed(key), .. }) = &old {
            known.departed.remove(key);
        }
        let client = Client { id, mail: mail.clone() };
        (Ticket { clients: self.clone(), client, number, introduced: None, estate: Some(leave) }, old)
    }

    fn depart(&self, id: &Arc<str>, number: u64) {
        let known = &mut *self.0.known.lock();
        let Some(connection) = known.latest.get_mut(id).filter(|latest| latest.number == number) else {
            return;
        };
        known.counter += 1;
        connection.presence = Presence::Departed(known.counter);
        connection.estate.take_if(|estate| self.0.grace.is_zero() || estate.is_empty());
        known.departed.insert(known.counter, id.clone());
        if known.departed.len() > REMEMBERED_CLIENTS
            && let Some((_, oldest)) = known.departed.pop_first()
        {
            known.latest.remove(&oldest);
        }
    }

    async fn expire(self, id: Arc<str>, number: u64) {
        tokio::time::sleep(self.0.grace).await;
        if let Some(connection) =
            self.0.known.lock().latest.get_mut(&id).filter(|latest| latest.number == number)
        {
            connection.estate = None;
        }
    }
}

impl Ticket {
    /// Makes the client known to the application.
    pub fn introduce(&mut self) {
        self.clients.0.connected.send_modify(|connected| {
            let mut known = self.clients.0.known.lock();
            known.counter += 1;
            connected.insert(*self.introduced.insert(known.counter), self.client.clone());
        });
    }

    pub fn leave(mut self, estate: Estate) {
        let was_taken = self.estate.take().is_some_and(|heir| heir.send(estate).is_ok());
        if was_taken && !self.clients.0.grace.is_zero() {
            actix::spawn(self.clients.clone().expire(self.client.id.clone(), self.number));
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(key) = self.introduced {
            self.clients.0.connected.send_modify(|connected| drop(connected.remove(&key)));
        }
        self.clients.depart(&self.client.id, self.number);
    }
}
