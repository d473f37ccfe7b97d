//! The Agent Host Protocol's resource watch channel, and what a stock client needs around it.

mod actions;
mod clients;
mod files;
mod opening;
mod replay;
pub mod reverse;
mod watches;

use std::{cell::RefCell, collections::HashMap, rc::Rc, sync::Arc};

pub use clients::Clients;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use self::{
    clients::{Estate, Ticket},
    replay::ReplayLog,
    watches::Slot,
};
use super::{
    Conversation,
    conversation::{Handled, Stage, method_not_found},
    rpc::{Id, Params},
};
use crate::watch::Claim;

const ROOT_CHANNEL: &str = "ahp-root://";
const UNSUPPORTED_VERSION: i32 = -32005;
const NOT_FOUND: i32 = -32008;
const PERMISSION_DENIED: i32 = -32009;
/// So that one session cannot keep all the blocking threads to itself.
const DISK_REQUESTS_AT_ONCE: usize = 2;

/// The wrapper that the protocol puts around its lists.
#[derive(Serialize, Deserialize)]
struct Items<T> {
    items: T,
}

pub struct State {
    /// The reply to `initialize` or `reconnect` is still to come.
    pub is_opening: bool,
    ticket: Ticket,
    /// Present only with a reconnect grace.
    log: Rc<RefCell<Option<ReplayLog>>>,
    /// The watches that this session made. `None` while one is being armed.
    claims: HashMap<Arc<str>, (Option<Claim>, usize)>,
    slots: HashMap<Arc<str>, Slot>,
    disk_turns: Arc<Semaphore>,
    reverse: reverse::State,
}

impl State {
    fn new(ticket: Ticket) -> Box<Self> {
        Box::new(Self {
            is_opening: true,
            ticket,
            log: Rc::default(),
            claims: HashMap::new(),
            slots: HashMap::new(),
            disk_turns: Arc::new(Semaphore::new(DISK_REQUESTS_AT_ONCE)),
            reverse: reverse::State::default(),
        })
    }

    pub fn subscriptions(&self) -> usize {
        self.slots.len()
    }

    /// Leaves the watches, and what was sent on them, for the client's next connection.
    pub fn park(self) {
        let seats = self.slots.into_values().filter_map(Slot::vacate).collect();
        self.ticket.leave(Estate { log: self.log.take(), seats });
    }
}

impl Conversation {
    pub(super) fn call_ahp(&mut self, id: &Id, method: &str, params: Params<'_>) -> Handled {
        match method {
            "subscribe" => self.subscribe(id, params.parse()?),
            "unsubscribe" => self.unsubscribe(id, params.parse()?),
            "createResourceWatch" => self.create_watch(id, params.parse()?),
            "listSessions" => {
                self.peer.reply(id, &Items { items: [(); 0] });
                Ok(())
            }
            "resourceRead" => self.on_disk(id, params.parse()?, files::read),
            "resourceList" => self.on_disk(id, params.parse()?, files::list),
            "resourceResolve" => self.on_disk(id, params.parse()?, files::resolve),
            "resourceRequest" => match params.parse()? {
                files::Request { write: Some(true), .. } => Err(files::read_only()),
                to_read => self.on_disk(id, to_read, files::request),
            },
            "resourceWrite" | "resourceCopy" | "resourceMove" | "resourceDelete" | "resourceMkdir" => {
                Err(files::read_only())
            }
            "action" | "dispatchAction" if id.0.is_none() => self.client_acted(params.parse()?),
            _ => Err(method_not_found(method)),
        }
    }

    fn ahp(&mut self) -> &mut State {
        match &mut self.stage {
            Stage::Ahp(state) => state,
            _ => unreachable!("only an AHP session gets to the AHP methods"),
        }
    }
}
