//! The frames that a session has yet to send, counted in bytes.
//!
//! Subscriptions write only while there is room, and otherwise hold back. So do large replies.
//! Too many of those that cannot wait close the session.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io::{self, IoSlice},
    rc::Rc,
    task::{self, Poll, Waker},
};

use bytes::Bytes;

use super::{Charge, ReplyBudget};
use crate::limits::{KIB, MIB, UNSENT_REPLY_BYTES, WAITING_REPLY_BYTES};

/// Small frames are packed into chunks of this size, and a full chunk is written at once, while
/// it is still in the processor's cache.
const CHUNK_BYTES: usize = 64 * KIB;
/// A chunk that outgrows this moves into a full-sized one.
const SMALL_CHUNK_BYTES: usize = 4 * KIB;
/// A part this large is queued by reference.
const SHARE_FROM_BYTES: usize = 16 * KIB;

/// After this much, the other sessions of the thread get their turn, however fast the peer reads.
const BYTES_A_TURN: u64 = MIB as u64;

const LONGEST_HEADER_BYTES: usize = 10;
const TEXT: u8 = 0x81;
const CLOSE: u8 = 0x88;
const PING: u8 = 0x89;
const PONG: u8 = 0x8a;

thread_local! {
    /// The last full-sized chunk that was written, so that a burst to many sessions reuses one.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The sending side of a connection.
pub trait Wire {
    /// Takes what it can without waiting.
    fn try_write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize>;

    /// Reads what a write would, and does nothing with it.
    fn prefetch(&self) {}
}

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Copied(&'a [u8]),
    Shared(&'a Bytes),
}

impl Part<'_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    /// Counts towards the limit on unsent replies.
    Reply,
    /// From a subscription, which has waited for room.
    Update,
}

/// A WebSocket close code, with its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Close(pub u16, pub &'static str);

impl Close {
    pub const NORMAL: Self = Self(1000, "");
    pub const SHUTDOWN: Self = Self(1001, "the server is shutting down");
    pub const FAILED: Self = Self(1011, "internal error");
    const OVERLOADED: Self = Self(1013, "over the limit of 32 MiB of unsent replies");
}

pub struct Outbox {
    wire: Rc<dyn Wire>,
    queue: RefCell<Queue>,
    lag: Cell<usize>,
    ending: Cell<Option<Close>>,
}

struct Queue {
    chunks: VecDeque<Chunk>,
    /// How much of the first chunk is written.
    offset: usize,
    unsent: usize,
    unsent_replies: usize,
    charge: Charge,
    written: u64,
    /// How much had been written when the writer last ran.
    turn_start: u64,
    closed: bool,
    broken: bool,
    writer: Option<Waker>,
    wanting_room: Vec<Waker>,
}

struct Chunk {
    data: Data,
    starts_a_frame: bool,
    reply_bytes: usize,
}

enum Data {
    Packed(Vec<u8>),
    Shared(Bytes),
}

impl Chunk {
    fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Packed(bytes) => bytes,
            Data::Shared(bytes) => bytes,
        }
    }
}

impl Outbox {
    pub fn new(wire: Rc<dyn Wire>, budget: &ReplyBudget) -> Rc<Self> {
        let queue = Queue {
            chunks: VecDeque::new(),
            offset: 0,
            unsent: 0,
            unsent_replies: 0,
            charge: budget.charge(),
            written: 0,
            turn_start: 0,
            closed: false,
            broken: false,
            writer: None,
            wanting_room: Vec::new(),
        };
        Rc::new(Self { wire, queue: queue.into(), lag: Cell::new(0), ending: Cell::new(None) })
    }

    /// Queues one text frame, made of `parts`. After a close, does nothing.
    pub fn text(&self, traffic: Traffic, parts: &[Part<'_>]) {
        self.frame(TEXT, traffic, parts);
    }

    pub fn ping(&self) {
        self.frame(PING, Traffic::Reply, &[]);
    }

    pub fn pong(&self, payload: &[u8]) {
        self.frame(PONG, Traffic::Reply, &[Part::Copied(payload)]);
    }

    /// Queues the last frame.
    pub fn close(&self, Close(code, reason): Close) {
        self.ending.update(|first| first.or(Some(Close(code, reason))));
        let parts = [Part::Copied(&code.to_be_bytes()), Part::Copied(reason.as_bytes())];
        self.frame(CLOSE, Traffic::Update, &parts);
        self.queue.borrow_mut().closed = true;
    }

    fn frame(&self, opcode: u8, traffic: Traffic, parts: &[Part<'_>]) {
        let mut queue = self.queue.borrow_mut();
        if queue.closed {
            return;
        }
        queue.push_frame(opcode, traffic, parts);
        if let Some(writer) = queue.writer.take() {
            writer.wake();
        }
        if queue.unsent_replies > UNSENT_REPLY_BYTES {
            queue.keep_only_begun_frames();
            drop(queue);
            self.close(Close::OVERLOADED);
        }
    }

    pub fn prefetch(&self) {
        let queue = self.queue.borrow();
        std::hint::black_box((queue.closed, queue.unsent, queue.chunks.len(), queue.writer.is_some()));
        self.wire.prefetch();
    }

    /// Takes a few small updates, unless much is waiting. With `at_once` they are written here, and
    /// the writer is woken only for what the wire does not take.
    pub fn offer<'a>(&self, updates: impl Iterator<Item = [Part<'a>; 3]>, at_once: bool) -> bool {
        let mut queue = self.queue.borrow_mut();
        if queue.closed || queue.unsent > SMALL_CHUNK_BYTES {
            return false;
        }
        let was_empty = queue.unsent == 0;
        updates.for_each(|parts| queue.push_frame(TEXT, Traffic::Update, &parts));
        if at_once && was_empty {
            queue.write_to(&*self.wire);
            queue.turn_start = queue.written;
        }
        if queue.unsent > 0 {
            queue.writer.take().into_iter().for_each(Waker::wake);
        }
        true
    }

    /// Queues updates until a chunk's worth waits. Returns how many it took.
    pub fn fill<'a>(&self, updates: impl Iterator<Item = [Part<'a>; 3]>) -> usize {
        let mut queue = self.queue.borrow_mut();
        let mut taken = 0;
        for parts in updates {
            if queue.closed || queue.unsent >= CHUNK_BYTES {
                break;
            }
            queue.push_frame(TEXT, Traffic::Update, &parts);
            taken += 1;
        }
        queue.writer.take().into_iter().for_each(Waker::wake);
        taken
    }

    /// Whether a subscription may write now. If not, the task is woken when it may.
    pub fn has_room(&self, task: &mut task::Context<'_>) -> bool {
        let mut queue = self.queue.borrow_mut();
        if queue.unsent >= CHUNK_BYTES {
            queue.write_to(&*self.wire);
        }
        let has_room =
            queue.unsent < CHUNK_BYTES && queue.written - queue.turn_start < BYTES_A_TURN && !queue.closed;
        if !has_room {
            queue.want_room(task.waker());
        }
        has_room
    }

    /// Whether more than this waits that the wire will not take now.
    pub fn is_behind_by(&self, bytes: usize) -> bool {
        let mut queue = self.queue.borrow_mut();
        if queue.unsent > bytes {
            queue.write_to(&*self.wire);
        }
        queue.unsent > bytes
    }

    pub fn wake_when_drained(&self, task: &task::Context<'_>) {
        self.queue.borrow_mut().want_room(task.waker());
    }

    pub fn has_many_replies(&self) -> bool {
        self.queue.borrow().unsent_replies >= WAITING_REPLY_BYTES
    }

    pub fn has_room_for_reply(&self, bytes: usize) -> bool {
        !self.has_many_replies() && self.queue.borrow().charge.budget.has_room(bytes)
    }

    pub async fn room_for_reply(&self, bytes: usize) {
        while !self.has_room_for_reply(bytes) {
            let drained = |task: &mut task::Context<'_>| match self.has_many_replies() {
                true => {
                    self.wake_when_drained(task);
                    Poll::Pending
                }
                false => Poll::Ready(self.queue.borrow().charge.budget.clone()),
            };
            std::future::poll_fn(drained).await.room(bytes).await;
        }
    }

    /// `None` unless it holds a share of the total of replies; then whether others wait for room.
    pub fn is_in_the_way(&self) -> Option<bool> {
        let charge = &self.queue.borrow().charge;
        charge.is_held().then(|| charge.budget.is_wanted())
    }

    /// Writes the tail of a burst now. Left to the writer's turn, each of a thousand sessions would
    /// hold a full-sized chunk at once. A few small frames do wait, to share a write with others.
    pub fn end_burst(&self) {
        let mut queue = self.queue.borrow_mut();
        if queue.unsent > SMALL_CHUNK_BYTES {
            queue.write_to(&*self.wire);
        }
    }

    /// The bytes that this session's subscriptions hold back.
    pub fn lag(&self) -> &Cell<usize> {
        &self.lag
    }

    /// Why it was closed.
    pub fn ending(&self) -> Option<Close> {
        self.ending.get()
    }

    pub fn is_closed(&self) -> bool {
        self.queue.borrow().closed
    }

    /// How many bytes the wire has taken in all, and how many wait.
    pub fn progress(&self) -> (u64, usize) {
        let queue = self.queue.borrow();
        (queue.written, queue.unsent)
    }

    /// Writes what the wire takes. Ready once nothing waits; the task is woken by the next frame.
    pub fn poll_flush(&self, task: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        let mut queue = self.queue.borrow_mut();
        queue.write_to(&*self.wire);
        queue.turn_start = queue.written;
        queue.writer = Some(task.waker().clone());
        match (queue.broken, queue.unsent) {
            (true, _) => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
            (false, 0) => Poll::Ready(Ok(())),
            (false, _) => Poll::Pending,
        }
    }
}

impl Queue {
    // In a burst's loop, the parts of a known length are then copied without a call.
    #[inline(always)]
    fn push_frame(&mut self, opcode: u8, traffic: Traffic, parts: &[Part<'_>]) {
        let payload: usize = parts.iter().map(|part| part.bytes().len()).sum();
        let unsent_before = self.unsent;
        self.begin_frame(LONGEST_HEADER_BYTES + payload);
        match u16::try_from(payload).map(u16::to_be_bytes) {
            Ok([0, short @ ..126]) => self.pack(&[opcode, short]),
            Ok([high, low]) => self.pack(&[opcode, 126, high, low]),
            Err(_) => {
                self.pack(&[opcode, 127]);
                self.pack(&(payload as u64).to_be_bytes());
            }
        }
        for part in parts {
            match part {
                Part::Shared(bytes) if bytes.len() >= SHARE_FROM_BYTES => {
                    self.add_chunk(Data::Shared(Bytes::clone(bytes)), false);
                    self.unsent += bytes.len();
                }
                _ => self.pack(part.bytes()),
            }
        }
        if let (Traffic::Reply, Some(last)) = (traffic, self.chunks.back_mut()) {
            last.reply_bytes += self.unsent - unsent_before;
            self.unsent_replies += self.unsent - unsent_before;
            self.charge.set(self.unsent_replies);
        }
    }

    /// Makes the last chunk one that a frame of this size may be packed into.
    fn begin_frame(&mut self, frame_bytes: usize) {
        match self.chunks.back_mut() {
            Some(Chunk { data: Data::Packed(bytes), starts_a_frame: true, .. })
                if bytes.len() < CHUNK_BYTES =>
            {
                let needed = bytes.len() + frame_bytes;
                if needed > bytes.capacity() && needed > SMALL_CHUNK_BYTES && bytes.capacity() < CHUNK_BYTES {
                    let mut full_sized = SPARE.take();
                    full_sized.reserve_exact(CHUNK_BYTES + SHARE_FROM_BYTES);
                    full_sized.extend_from_slice(bytes);
                    *bytes = full_sized;
                }
            }
            _ => {
                let capacity = if frame_bytes < SHARE_FROM_BYTES { frame_bytes } else { 0 };
                self.add_chunk(Data::Packed(Vec::with_capacity(capacity)), true);
            }
        }
    }

    #[inline(always)]
    fn pack(&mut self, bytes: &[u8]) {
        self.unsent += bytes.len();
        match self.chunks.back_mut() {
            Some(Chunk { data: Data::Packed(packed), .. }) => packed.extend_from_slice(bytes),
            _ => self.add_chunk(Data::Packed(bytes.to_vec()), false),
        }
    }

    fn add_chunk(&mut self, data: Data, starts_a_frame: bool) {
        self.chunks.push_back(Chunk { data, starts_a_frame, reply_bytes: 0 });
    }

    fn write_to(&mut self, wire: &dyn Wire) {
        while self.unsent > 0 && !self.broken {
            let mut slices = [IoSlice::new(&[]); 16];
            let count = self.chunks.len().min(slices.len());
            for (slice, chunk) in slices.iter_mut().zip(&self.chunks) {
                *slice = IoSlice::new(chunk.bytes());
            }
            slices[0].advance(self.offset);
            match wire.try_write(&slices[..count]) {
                Ok(written) => self.advance(written),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => (self.broken, self.closed) = (true, true),
            }
        }
        if self.unsent < CHUNK_BYTES && !self.wanting_room.is_empty() {
            // Taking turns at being first, so that a busy subscription cannot starve the others.
            self.wanting_room.rotate_left(1);
            std::mem::take(&mut self.wanting_room).into_iter().for_each(Waker::wake);
        }
    }

    fn want_room(&mut self, waker: &Waker) {
        // A subscription asks again with each new value; clear out its repeats before growing.
        if self.wanting_room.len() == self.wanting_room.capacity() {
            let mut seen = std::collections::HashSet::new();
            self.wanting_room.retain(|waker| seen.insert(waker.data()));
            self.wanting_room.reserve(self.wanting_room.len() + 8);
        }
        self.wanting_room.push(waker.clone());
    }

    fn advance(&mut self, written: usize) {
        self.unsent -= written;
        self.written += written as u64;
        self.offset += written;
        while let Some(done) = self.chunks.pop_front_if(|first| first.bytes().len() <= self.offset) {
            self.offset -= done.bytes().len();
            self.unsent_replies -= done.reply_bytes;
            self.charge.set(self.unsent_replies);
            if let Data::Packed(mut bytes) = done.data
                && bytes.capacity() == CHUNK_BYTES + SHARE_FROM_BYTES
            {
                bytes.clear();
                SPARE.set(bytes);
            }
        }
        if self.chunks.is_empty() {
            // An idle session owns no buffer.
            self.chunks = VecDeque::new();
        }
    }

    /// Drops what can be dropped without cutting a frame in two.
    fn keep_only_begun_frames(&mut self) {
        let rest = self.chunks.iter().skip(1).take_while(|chunk| !chunk.starts_a_frame).count();
        self.chunks.truncate(1 + rest);
        self.chunks.iter_mut().for_each(|chunk| chunk.reply_bytes = 0);
        self.unsent_replies = 0;
        self.charge.set(0);
        self.unsent = self.chunks.iter().map(|chunk| chunk.bytes().len()).sum::<usize>() - self.offset;
    }
}
