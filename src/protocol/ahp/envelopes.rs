//! A watch's changes as `resourceWatch/changed` actions.

use std::{cell::RefCell, collections::VecDeque, rc::Rc, task};

use serde::Serialize;

use super::{
    KnownClients,
    replay::{Envelope, ReplayLog},
    wire::{Action, Items},
};
use crate::{
    delivery::{Close, Outbox, Sink, Traffic},
    json::Json,
    limits::KIB,
    protocol::peer::{shared, text},
    roots::uri,
    watch::{Change, ChangeSink, FileChange, Watch},
};

/// A batch is at most 512 KiB, with its envelope.
const ITEM_BYTES_A_BATCH: usize = 511 * KIB;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WireEnvelope<'a> {
    channel: &'a str,
    server_seq: u64,
    action: Action,
}

pub struct EnvelopeSink {
    pub watch: Watch,
    pub outbox: Rc<Outbox>,
    pub log: Rc<RefCell<Option<ReplayLog>>>,
    pub clients: KnownClients,
}

impl EnvelopeSink {
    /// Numbers and logs one batch, from the front of `changes`. It must be sent before the next.
    pub fn seal(&self, changes: &mut VecDeque<Change>) -> Envelope {
        let root = &self.watch.descriptor.uri;
        // Only the root can need escaping: the rest of a URI is percent-encoded.
        let overhead = r#"{"uri":,"type":"updated"},"#.len() + Json::of_message(root).len() - root.len();
        let (mut items, mut bytes) = (Vec::new(), 0);
        while let Some(change) = changes.front() {
            let uri = uri::join(root, &change.path);
            bytes += uri.len() + overhead;
            if bytes > ITEM_BYTES_A_BATCH && !items.is_empty() {
                break;
            }
            items.push(FileChange::new(uri, change));
            changes.pop_front();
        }
        let (channel, server_seq) = (self.watch.channel.clone(), self.clients.next_server_seq());
        let action = Action::Changed { changes: Items { items } };
        let json = Json::of_message(&WireEnvelope { channel: &channel, server_seq, action });
        let envelope = Envelope { channel, server_seq, json };
        if let Some(log) = &mut *self.log.borrow_mut() {
            log.push(envelope.clone());
        }
        envelope
    }
}

impl Sink for EnvelopeSink {
    fn has_room(&mut self, task: &mut task::Context<'_>) -> bool {
        self.outbox.has_room(task)
    }

    fn fail(&mut self) {
        // Changes may have left the seat without reaching the log, so nothing can be replayed.
        self.log.take();
        self.outbox.close(Close::FAILED);
    }
}

impl ChangeSink for EnvelopeSink {
    fn overflow(&mut self) {
        self.outbox.close(Close(1013, "over the limit of 64 MiB of unsent changes in a session"));
    }

    fn deliver(&mut self, changes: &mut VecDeque<Change>) {
        let start = text(r#"{"jsonrpc":"2.0","method":"action","params":"#);
        self.outbox.text(Traffic::Update, &[start, shared(&self.seal(changes).json), text("}")]);
    }
}
