//! The frames that a peer sends. Between frames no buffer is kept.

use std::{
    mem::MaybeUninit,
    pin::Pin,
    task::{self, Poll, ready},
};

use actix_codec::Decoder;
use actix_http::ws::{Codec, Frame, ProtocolError};
use bytes::BytesMut;
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::tcp::OwnedReadHalf,
};

use super::writer::Link;
use crate::limits::{INBOUND_MESSAGE_BYTES, KIB};

pub struct Input {
    socket: OwnedReadHalf,
    codec: Codec,
    undecoded: BytesMut,
}

impl Input {
    pub fn new(socket: OwnedReadHalf, early: &[u8]) -> Self {
        Self { socket, codec: Codec::new().max_size(INBOUND_MESSAGE_BYTES), undecoded: early.into() }
    }

    /// Reads only when no whole frame is at hand, so that a peer cannot be buffered without bound.
    /// `None` once the peer has gone.
    pub fn poll_frame(
        &mut self,
        link: &Link,
        task: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Frame, ProtocolError>>> {
        loop {
            if let Some(frame) = self.codec.decode(&mut self.undecoded).transpose() {
                if self.undecoded.is_empty() {
                    self.undecoded = BytesMut::new();
                }
                return Poll::Ready(Some(frame));
            }
            let mut space = [MaybeUninit::uninit(); 16 * KIB];
            let mut space = ReadBuf::uninit(&mut space);
            if ready!(Pin::new(&mut self.socket).poll_read(task, &mut space)).is_err()
                || space.filled().is_empty()
            {
                return Poll::Ready(None);
            }
            link.was_heard.set(true);
            self.undecoded.extend_from_slice(space.filled());
        }
    }
}
