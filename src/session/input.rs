//! The socket's bytes, let through only when the frame decoder has run out.
//!
//! The decoder reads for as long as it is given bytes and then decodes one frame, so a peer that
//! sends without pause would otherwise be buffered without bound.

use std::{
    cell::Cell,
    mem::MaybeUninit,
    pin::Pin,
    rc::Rc,
    task::{self, Poll, ready},
};

use actix_http::error::PayloadError;
use bytes::Bytes;
use futures_util::Stream;
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::tcp::OwnedReadHalf,
};

use crate::limits::KIB;

/// What the reading side, the session and the writing side know of each other.
#[derive(Default)]
pub struct Flow {
    /// A frame came out of the decoder, so there may be another in it.
    pub decoded: Cell<bool>,
    pub paused: Cell<bool>,
    pub heard: Cell<bool>,
}

pub struct Input {
    socket: OwnedReadHalf,
    early: Bytes,
    pub flow: Rc<Flow>,
}

impl Input {
    pub fn new(socket: OwnedReadHalf, early: Bytes, flow: Rc<Flow>) -> Self {
        Self { socket, early, flow }
    }
}

impl Stream for Input {
    type Item = Result<Bytes, PayloadError>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        if self.flow.decoded.take() {
            task.waker().wake_by_ref();
            return Poll::Pending;
        }
        // The session shares this task, and wakes it when the pause is over.
        if self.flow.paused.get() {
            return Poll::Pending;
        }
        let mut bytes = std::mem::take(&mut self.early);
        if bytes.is_empty() {
            let mut space = [MaybeUninit::uninit(); 16 * KIB];
            let mut space = ReadBuf::uninit(&mut space);
            if ready!(Pin::new(&mut self.socket).poll_read(task, &mut space)).is_err()
                || space.filled().is_empty()
            {
                return Poll::Ready(None);
            }
            bytes = Bytes::copy_from_slice(space.filled());
        }
        self.flow.heard.set(true);
        self.flow.decoded.set(true);
        Poll::Ready(Some(Ok(bytes)))
    }
}
