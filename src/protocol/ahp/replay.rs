//! The actions last sent to a client, in case they never reached it.

use std::{collections::VecDeque, sync::Arc};

use crate::{json::Json, limits::MIB};

const KEPT_BYTES: usize = 4 * MIB;

#[derive(Clone)]
pub struct Envelope {
    pub channel: Arc<str>,
    pub server_seq: u64,
    pub json: Json,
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
