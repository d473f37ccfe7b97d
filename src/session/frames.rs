//! Turns what is queued in an outbox into WebSocket frames, a chunk at a time. It does no I/O.
//!
//! The actor's context would copy each message twice, and a large value once for every session.
//! Here small messages are packed into one buffer, and a large value is written from where it is.

use std::{cell::Cell, io::IoSlice, rc::Rc};

use actix_http::ws::{OpCode, Parser};
use bytes::{Bytes, BytesMut};

use super::outbox::{Outbox, Outgoing, REPLY_OVERHEAD_BYTES};
use crate::common::{json::SplicedText, limits::KIB, send_window::Room};

/// A chunk of this size is written while it is still in the processor's cache.
const CHUNK_BYTES: usize = 64 * KIB;
/// A value this large is not copied.
const SHARE_FROM_BYTES: usize = 16 * KIB;
/// The first byte of a text frame that is a whole message.
const WHOLE_TEXT: u8 = 0x81;

thread_local! {
    /// The sessions of a thread use one buffer in turns, so that an idle one owns none.
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Which end of the connection this is. A client has to mask what it sends.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Server,
    Client,
}

/// Whole frames, on their way into the socket.
#[derive(Default)]
pub struct Chunk {
    packed: Vec<u8>,
    /// The value of the last frame, if that is large, and the text after it.
    shared: [Bytes; 2],
    written: usize,
    pub reply_bytes: usize,
    room: Option<Room>,
}

impl Chunk {
    /// What is left to write.
    pub fn unwritten<'a>(&'a self, slices: &'a mut [IoSlice<'a>; 3]) -> &'a [IoSlice<'a>] {
        *slices = [&self.packed[..], &self.shared[0], &self.shared[1]].map(IoSlice::new);
        let count = if self.shared[0].is_empty() { 1 } else { 3 };
        let mut left = &mut slices[..count];
        IoSlice::advance_slices(&mut left, self.written);
        left
    }

    pub fn advance(&mut self, bytes: usize) {
        self.written += bytes;
    }

    pub fn is_written(&self) -> bool {
        self.written == self.packed.len() + self.shared[0].len() + self.shared[1].len()
    }

    /// Gives up the spare part of the buffer, for a chunk that has to wait for the peer.
    pub fn shrink(&mut self) {
        self.packed.shrink_to_fit();
    }

    /// Leaves the buffer to the next chunk of this thread.
    pub fn recycle(mut self) {
        if self.packed.capacity() <= 4 * CHUNK_BYTES {
            self.packed.clear();
            SPARE_BUFFER.set(self.packed);
        }
    }

    fn is_full(&self) -> bool {
        self.packed.len() >= CHUNK_BYTES || !self.shared[0].is_empty()
    }

    fn hold(&mut self, room: Option<Room>) {
        match (&mut self.room, room) {
            (Some(held), Some(more)) => held.merge(more),
            (None, room) => self.room = room,
            (Some(_), None) => {}
        }
    }

    fn push_text(&mut self, role: Role, before: &[u8], value: &Bytes, after: &[u8]) {
        if role == Role::Client {
            let mut frame = BytesMut::new();
            Parser::write_message(&mut frame, [before, value, after].concat(), OpCode::Text, true, true);
            self.packed.extend_from_slice(&frame);
            return;
        }
        self.push_header(before.len() + value.len() + after.len());
        self.packed.extend_from_slice(before);
        if value.len() >= SHARE_FROM_BYTES {
            self.shared = [value.clone(), Bytes::copy_from_slice(after)];
        } else {
            self.packed.extend_from_slice(value);
            self.packed.extend_from_slice(after);
        }
    }

    /// The format is in RFC 6455, section 5.2.
    fn push_header(&mut self, length: usize) {
        match u16::try_from(length).map(u16::to_be_bytes) {
            Ok([0, short @ ..126]) => self.packed.extend_from_slice(&[WHOLE_TEXT, short]),
            Ok([high, low]) => self.packed.extend_from_slice(&[WHOLE_TEXT, 126, high, low]),
            Err(_) => {
                self.packed.extend_from_slice(&[WHOLE_TEXT, 127]);
                self.packed.extend_from_slice(&(length as u64).to_be_bytes());
            }
        }
    }
}

pub struct Framer {
    pub role: Role,
    outbox: Rc<Outbox>,
}

impl Framer {
    pub fn new(role: Role, outbox: Rc<Outbox>) -> Self {
        Self { role, outbox }
    }

    /// `None` if nothing is queued.
    pub fn next_chunk(&mut self) -> Option<Chunk> {
        let first = self.outbox.pop()?;
        let mut chunk = Chunk { packed: SPARE_BUFFER.take(), ..Chunk::default() };
        self.pack(first, &mut chunk);
        while !chunk.is_full()
            && let Some(next) = self.outbox.pop()
        {
            self.pack(next, &mut chunk);
        }
        Some(chunk)
    }

    fn pack(&mut self, outgoing: Outgoing, chunk: &mut Chunk) {
        match outgoing {
            Outgoing::Frames(frames) => {
                chunk.reply_bytes += frames.len() + REPLY_OVERHEAD_BYTES;
                chunk.packed.extend_from_slice(&frames);
            }
            Outgoing::Reply(text) => {
                chunk.reply_bytes += text.bytes() + REPLY_OVERHEAD_BYTES;
                chunk.push_text(self.role, &text.before, &text.value, &text.after);
            }
            Outgoing::Update(SplicedText { before, value, after }, room) => {
                chunk.push_text(self.role, &before, &value, &after);
                chunk.hold(room);
            }
            Outgoing::Updates { before, mut values, after, room } => {
                let mut packed = 0;
                for value in values.iter() {
                    if chunk.is_full() {
                        break;
                    }
                    chunk.push_text(self.role, &before, value.bytes(), after.as_bytes());
                    packed += 1;
                }
                values.advance(packed);
                if values.is_empty() {
                    chunk.hold(room);
                } else {
                    self.outbox.put_back(Outgoing::Updates { before, values, after, room });
                }
            }
        }
    }

    /// Drops all that is queued. Returns how many bytes of it were replies.
    pub fn clear(&mut self) -> usize {
        let mut reply_bytes = 0;
        while let Some(outgoing) = self.outbox.pop() {
            match outgoing {
                Outgoing::Reply(text) => reply_bytes += text.bytes() + REPLY_OVERHEAD_BYTES,
                Outgoing::Frames(frames) => reply_bytes += frames.len() + REPLY_OVERHEAD_BYTES,
                Outgoing::Update(..) | Outgoing::Updates { .. } => {}
            }
        }
        reply_bytes
    }
}

#[cfg(test)]
mod tests {
    use actix_codec::Decoder;
    use actix_http::ws::{Codec, Frame};

    use super::*;
    use crate::{
        common::json::{Json, JsonSlice},
        session::budget::ReplyBudget,
    };

    /// Writes every chunk in pieces of random size, as a socket would take it.
    fn write_all(framer: &mut Framer, outbox: &Outbox, random: &mut fastrand::Rng) -> BytesMut {
        let mut wire = BytesMut::new();
        while let Some(mut chunk) = framer.next_chunk() {
            while !chunk.is_written() {
                let mut slices = [IoSlice::new(&[]); 3];
                let first = chunk.unwritten(&mut slices).iter().find(|slice| !slice.is_empty()).unwrap();
                let taken = random.usize(1..=first.len());
                wire.extend_from_slice(&first[..taken]);
                chunk.advance(taken);
            }
            outbox.release_replies(chunk.reply_bytes);
            chunk.recycle();
        }
        wire
    }

    #[test]
    fn a_peer_decodes_what_was_queued_in_order_whatever_its_size() {
        const LENGTHS: [usize; 9] = [0, 121, 122, 123, 16_381, 16_382, 65_531, 65_532, 70_000];
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let role = if seed % 4 == 0 { Role::Client } else { Role::Server };
            let outbox = Rc::new(Outbox::new(&ReplyBudget::new(0)));
            let mut expected = Vec::new();
            for _ in 0..5 {
                let texts =
                    (0..random.usize(1..6)).map(|_| "x".repeat(LENGTHS[random.usize(..LENGTHS.len())]));
                let values = Vec::from_iter(texts.map(|text| Json::of(&text).unwrap()));
                expected.extend(values.iter().map(|value| format!("[{}]", value.text())));
                if random.bool() {
                    outbox.send_updates(b"[".as_slice().into(), JsonSlice::new(values), "]", None);
                } else {
                    for value in &values {
                        outbox.send(SplicedText::around("[", value, "]"));
                    }
                }
            }

            let mut wire = write_all(&mut Framer::new(role, outbox.clone()), &outbox, &mut random);
            let codec = Codec::new().max_size(1 << 20);
            let mut peer = if role == Role::Server { codec.client_mode() } else { codec };
            for text in expected {
                assert!(peer.decode(&mut wire).unwrap() == Some(Frame::Text(text.into())), "seed {seed}");
            }
            assert_eq!((wire.len(), outbox.unsent_replies()), (0, 0), "seed {seed}");
        }
    }
}
