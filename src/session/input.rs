//! The bytes that a peer sends, as the actor's context takes them.

use std::{
    cell::Cell,
    mem::MaybeUninit,
    pin::Pin,
    rc::Rc,
    task::{self, Poll, ready},
};

use actix_web::error::PayloadError;
use bytes::Bytes;
use futures_util::Stream;
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::tcp::OwnedReadHalf,
};

use crate::common::limits::KIB;

const READ_BYTES: usize = 16 * KIB;

/// What a session's input, actor and writer tell each other. All three run in one task.
#[derive(Default)]
pub struct SocketFlags {
    /// Bytes have come since the heartbeat last looked.
    pub was_heard: Cell<bool>,
    /// The session has no room for more requests, so the socket is left unread.
    pub is_paused: Cell<bool>,
    /// The context may still hold a whole frame, so nothing more is read yet.
    pub may_hold_a_frame: Cell<bool>,
    pub is_ping_due: Cell<bool>,
}

/// The context reads all that its stream has before it decodes a frame, and would buffer a flood
/// without bound. So this gives it more only once it has run out of frames.
pub struct SocketInput {
    socket: OwnedReadHalf,
    /// What was read together with the HTTP handshake.
    early: Option<Bytes>,
    flags: Rc<SocketFlags>,
}

impl SocketInput {
    pub fn new(socket: OwnedReadHalf, early: Bytes, flags: Rc<SocketFlags>) -> Self {
        Self { socket, early: Some(early).filter(|early| !early.is_empty()), flags }
    }
}

impl Stream for SocketInput {
    type Item = Result<Bytes, PayloadError>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        if self.flags.is_paused.get() {
            // The session asks for another turn when it ends the pause.
            return Poll::Pending;
        }
        if self.flags.may_hold_a_frame.take() {
            task.waker().wake_by_ref();
            return Poll::Pending;
        }
        let bytes = match self.early.take() {
            Some(early) => early,
            None => {
                let mut space = [MaybeUninit::uninit(); READ_BYTES];
                let mut space = ReadBuf::uninit(&mut space);
                let outcome = ready!(Pin::new(&mut self.socket).poll_read(task, &mut space));
                if outcome.is_err() || space.filled().is_empty() {
                    return Poll::Ready(None);
                }
                Bytes::copy_from_slice(space.filled())
            }
        };
        self.flags.was_heard.set(true);
        self.flags.may_hold_a_frame.set(true);
        Poll::Ready(Some(Ok(bytes)))
    }
}
