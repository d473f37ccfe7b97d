//! Reading a request's body, and handing out a response's, within bounds.

use std::{
    pin::Pin,
    task::{self, Poll, ready},
    time::Duration,
};

use actix_web::{
    body::{BodySize, BoxBody, MessageBody},
    error::PayloadError,
    http::StatusCode,
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};

use super::{Refusal, connections::CallInProgress};
use crate::{delivery::Charge, limits::KIB};

/// The server copies what it is handed into a buffer that it never gives back.
const PIECE_BYTES: usize = 256 * KIB;

pub fn broken(cause: PayloadError) -> Refusal {
    Refusal::bad_request(format!("the body broke off: {cause}"))
}

pub async fn next_chunk(
    body: &mut (impl Stream<Item = Result<Bytes, PayloadError>> + Unpin),
    stall_timeout: Duration,
) -> Result<Option<Bytes>, Refusal> {
    let stalled =
        |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body stalled for longer than --stall-timeout");
    tokio::time::timeout(stall_timeout, body.next()).await.map_err(stalled)?.transpose().map_err(broken)
}

/// A body that is one message.
#[cfg(feature = "news")]
pub async fn whole(
    mut body: impl Stream<Item = Result<Bytes, PayloadError>> + Unpin,
    stall_timeout: Duration,
) -> Result<Vec<u8>, Refusal> {
    let mut whole = Vec::new();
    while let Some(chunk) = next_chunk(&mut body, stall_timeout).await? {
        if whole.len() + chunk.len() > crate::limits::INBOUND_MESSAGE_BYTES {
            return Err(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "over the limit of 4 MiB on an inbound message",
            ));
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(whole)
}

/// When the caller's token runs out.
pub struct Expiry {
    pub at: Pin<Box<tokio::time::Sleep>>,
    /// A stream of events just ends. Anything else is broken off, so that it cannot pass for whole.
    pub is_endless: bool,
}

/// A response's body, in pieces, with what it holds in memory counted among the unsent replies.
pub struct Metered {
    body: BoxBody,
    in_hand: Bytes,
    charge: Charge,
    expiry: Option<Expiry>,
    _call: Option<CallInProgress>,
}

impl Metered {
    pub fn new(body: BoxBody, charge: Charge, call: Option<CallInProgress>, expiry: Option<Expiry>) -> Self {
        Self { body, in_hand: Bytes::new(), charge, expiry, _call: call }
    }
}

impl MessageBody for Metered {
    type Error = Box<dyn std::error::Error>;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        task: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        if self.in_hand.is_empty() {
            self.in_hand = Bytes::new();
            self.charge.set(0);
            if let Some(Expiry { at, is_endless }) = &mut self.expiry
                && at.as_mut().poll(task).is_ready()
            {
                return Poll::Ready((!*is_endless).then(|| Err(Refusal::expired().into())));
            }
            let Some(chunk) = ready!(Pin::new(&mut self.body).poll_next(task)?) else {
                return Poll::Ready(None);
            };
            self.charge.set(chunk.len());
            self.in_hand = chunk;
        }
        let piece = self.in_hand.len().min(PIECE_BYTES);
        Poll::Ready(Some(Ok(self.in_hand.split_to(piece))))
    }
}
