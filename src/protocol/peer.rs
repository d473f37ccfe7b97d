//! Writing JSON-RPC messages to the other end of a session.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use serde::Serialize;
use tokio::sync::oneshot;

use super::{ahp::reverse, rpc::Id};
use crate::{
    delivery::{Outbox, Part, Traffic},
    failure::ActionError,
    json::Json,
    limits::OUTBOUND_MESSAGE_BYTES,
};

/// What a request of the server's was for.
pub enum Asked {
    Welcome,
    Confirmation(oneshot::Sender<bool>),
    Watch(reverse::Stage),
}

pub struct Peer {
    pub outbox: Rc<Outbox>,
    last_id: Cell<u64>,
    asked: RefCell<HashMap<u64, Asked>>,
}

/// The parts of a message: literal text, and shared values.
pub fn text(text: &str) -> Part<'_> {
    Part::Copied(text.as_bytes())
}

pub fn shared(json: &Json) -> Part<'_> {
    Part::Shared(json.bytes())
}

impl Peer {
    pub fn new(outbox: Rc<Outbox>) -> Rc<Self> {
        Rc::new(Self { outbox, last_id: Cell::new(0), asked: RefCell::default() })
    }

    pub fn reply(&self, id: &Id, result: &impl Serialize) {
        self.reply_around(id, "", &Json::of_message(result), "");
    }

    /// Replies with a result that has an already serialised value in it.
    pub fn reply_around(&self, id: &Id, before: &str, value: &Json, after: &str) {
        let Some(raw_id) = &id.0 else { return };
        let start = text(r#"{"jsonrpc":"2.0","id":"#);
        let parts =
            [start, text(raw_id), text(r#","result":"#), text(before), shared(value), text(after), text("}")];
        if parts.iter().map(|part| part.bytes().len()).sum::<usize>() > OUTBOUND_MESSAGE_BYTES {
            return self.refuse(id, &ActionError::too_large());
        }
        self.outbox.text(Traffic::Reply, &parts);
    }

    pub fn refuse(&self, id: &Id, error: &ActionError) {
        let Some(raw_id) = &id.0 else { return };
        let error = Json::of_message(error);
        if raw_id.len() + error.len() > OUTBOUND_MESSAGE_BYTES - 64 {
            return self.refuse(id, &ActionError::too_large());
        }
        let parts = [
            text(r#"{"jsonrpc":"2.0","id":"#),
            text(raw_id),
            text(r#","error":"#),
            shared(&error),
            text("}"),
        ];
        self.outbox.text(Traffic::Reply, &parts);
    }

    pub fn notify(&self, method: &str, params: &impl Serialize) {
        self.notify_around(method, "", &Json::of_message(params), "");
    }

    pub fn notify_around(&self, method: &str, before: &str, value: &Json, after: &str) {
        let start = text(r#"{"jsonrpc":"2.0","method":""#);
        let parts = [
            start,
            text(method),
            text(r#"","params":"#),
            text(before),
            shared(value),
            text(after),
            text("}"),
        ];
        self.outbox.text(Traffic::Reply, &parts);
    }

    pub fn ask(&self, method: &str, params: &impl Serialize, purpose: Asked) {
        #[derive(Serialize)]
        struct Request<'a, P> {
            jsonrpc: &'a str,
            id: u64,
            method: &'a str,
            params: P,
        }
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        let mut asked = self.asked.borrow_mut();
        // Questions whose invocation is over would pile up for a peer that never answers.
        asked.retain(|_, asked| !matches!(asked, Asked::Confirmation(answer) if answer.is_closed()));
        asked.insert(id, purpose);
        self.outbox.text(
            Traffic::Reply,
            &[shared(&Json::of_message(&Request { jsonrpc: "2.0", id, method, params }))],
        );
    }

    pub fn answered(&self, id: u64) -> Option<Asked> {
        self.asked.borrow_mut().remove(&id)
    }
}
