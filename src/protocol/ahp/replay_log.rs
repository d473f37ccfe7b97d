//! A watch's changes as numbered actions, and those last sent, in case they never reached the client.

use std::{collections::VecDeque, sync::Arc};

use crate::{
    common::{
        json::Json,
        limits::{KIB, MIB},
    },
    roots::uri,
    watch::{Change, FileChange, Watch},
    wire::ahp::{Action, ActionEnvelope, Items},
};

pub const MAX_ENVELOPE_BYTES: usize = 512 * KIB;
const MAX_ITEM_BYTES: usize = MAX_ENVELOPE_BYTES - KIB;

const KEPT_BYTES: usize = 4 * MIB;

#[derive(Clone)]
pub struct Envelope {
    pub channel: Arc<str>,
    pub server_seq: u64,
    pub json: Json,
}

impl Envelope {
    /// Takes as many changes from the front as fit in one message.
    pub fn pack(watch: &Watch, changes: &mut VecDeque<Change>, server_seq: u64) -> Self {
        let root = &watch.descriptor.uri;
        // Only the root can need escaping, since the rest of a URI is percent-encoded.
        let overhead = r#"{"uri":,"type":"updated"},"#.len() + Json::of_message(root).len() - root.len();
        let mut items = Vec::new();
        let mut bytes = 0;
        while let Some(change) = changes.front() {
            let uri = uri::join(root, &change.path);
            bytes += uri.len() + overhead;
            if bytes > MAX_ITEM_BYTES && !items.is_empty() {
                break;
            }
            items.push(FileChange::new(uri, change));
            changes.pop_front();
        }
        let channel = watch.channel.clone();
        let action = Action::Changed { changes: Items { items } };
        let json = Json::of_message(&ActionEnvelope { channel: channel.clone(), server_seq, action });
        Self { channel, server_seq, json }
    }
}

pub struct ReplayLog {
    sent: VecDeque<Envelope>,
    bytes: usize,
    /// Nothing after this `serverSeq` has been discarded.
    complete_after: u64,
}

impl ReplayLog {
    pub fn after(server_seq: u64) -> Self {
        Self { sent: VecDeque::new(), bytes: 0, complete_after: server_seq }
    }

    pub fn push(&mut self, envelope: Envelope) {
        self.bytes += envelope.json.len();
        self.sent.push_back(envelope);
        while let Some(oldest) = self.sent.pop_front_if(|_| self.bytes > KEPT_BYTES) {
            self.bytes -= oldest.json.len();
            self.complete_after = oldest.server_seq;
        }
    }

    pub fn keep_channels(&mut self, is_kept: impl Fn(&Arc<str>) -> bool) {
        self.sent.retain(|envelope| is_kept(&envelope.channel));
        self.bytes = self.sent.iter().map(|envelope| envelope.json.len()).sum();
    }

    pub fn reaches_back_to(&self, last_seen: u64) -> bool {
        last_seen >= self.complete_after
    }

    pub fn since(&self, last_seen: u64) -> impl Iterator<Item = &Envelope> {
        self.sent.iter().filter(move |envelope| envelope.server_seq > last_seen)
    }
}
