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
use futures_util::{Stream, StreamExt, future::BoxFuture};

use super::{HttpError, connections::CallInProgress};
use crate::{
    access::{Held, TokenError},
    common::limits::KIB,
    session::Charge,
};

/// The server copies what it is handed into a buffer that it never gives back.
const PIECE_BYTES: usize = 256 * KIB;

pub fn broken(cause: PayloadError) -> HttpError {
    HttpError::bad_request(format!("the body broke off: {cause}"))
}

pub async fn next_chunk(
    body: &mut (impl Stream<Item = Result<Bytes, PayloadError>> + Unpin),
    stall_timeout: Duration,
) -> Result<Option<Bytes>, HttpError> {
    let stalled =
        |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "the body stalled for longer than --stall-timeout");
    tokio::time::timeout(stall_timeout, body.next()).await.map_err(stalled)?.transpose().map_err(broken)
}

/// A body that is one message.
#[cfg(feature = "news")]
pub async fn whole(
    mut body: impl Stream<Item = Result<Bytes, PayloadError>> + Unpin,
    stall_timeout: Duration,
) -> Result<Vec<u8>, HttpError> {
    let mut whole = Vec::new();
    while let Some(chunk) = next_chunk(&mut body, stall_timeout).await? {
        if whole.len() + chunk.len() > crate::common::limits::INBOUND_MESSAGE_BYTES {
            return Err(HttpError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "over the limit of 4 MiB on an inbound message",
            ));
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(whole)
}

/// Resolves when the caller's token no longer holds.
pub type Lapse = BoxFuture<'static, TokenError>;

/// A response's body, in pieces, with what it holds in memory counted among the unsent replies.
pub struct Metered {
    body: BoxBody,
    in_hand: Bytes,
    charge: Charge,
    lapse: Option<Lapse>,
    /// With its token, a stream of events just ends. Anything else is broken off, so that it cannot pass for whole.
    is_endless: bool,
    has_begun: bool,
    _call: Option<CallInProgress>,
    _share: Held,
}

impl Metered {
    pub fn new(body: BoxBody, charge: Charge, call: Option<CallInProgress>, share: Held) -> Self {
        Self {
            body,
            in_hand: Bytes::new(),
            charge,
            lapse: None,
            is_endless: false,
            has_begun: false,
            _call: call,
            _share: share,
        }
    }

    pub fn until(self, lapse: Option<Lapse>, is_endless: bool) -> Self {
        Self { lapse, is_endless, ..self }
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
            let next = Pin::new(&mut self.body).poll_next(task)?;
            // An answer that is ready in one piece is always sent, since its request has taken effect.
            let is_streaming = match &next {
                Poll::Pending => true,
                Poll::Ready(Some(_)) => self.has_begun,
                Poll::Ready(None) => false,
            };
            if is_streaming
                && let Some(lapse) = &mut self.lapse
                && let Poll::Ready(cause) = lapse.as_mut().poll(task)
            {
                self.lapse = None;
                return Poll::Ready((!self.is_endless).then(|| Err(HttpError::refused_token(&cause).into())));
            }
            let Some(chunk) = ready!(next) else {
                return Poll::Ready(None);
            };
            self.has_begun = true;
            self.charge.set(chunk.len());
            self.in_hand = chunk;
        }
        let piece = self.in_hand.len().min(PIECE_BYTES);
        Poll::Ready(Some(Ok(self.in_hand.split_to(piece))))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use actix_web::body::{BodyStream, to_bytes};
    use futures_util::{FutureExt, future::ready, stream};

    use super::*;
    use crate::session::ReplyBudget;

    async fn sent_after_a_lapse(body: impl MessageBody + 'static) -> Option<Bytes> {
        let metered = Metered::new(body.boxed(), ReplyBudget::new(KIB).charge(), None, Held::default());
        to_bytes(metered.until(Some(ready(TokenError::Expired).boxed()), false)).await.ok()
    }

    #[tokio::test]
    async fn a_lapse_breaks_off_a_stream_but_not_an_answer_that_is_ready() {
        assert_eq!(sent_after_a_lapse("whole").await.unwrap(), "whole");
        let pieces = ["one", "two"].map(|piece| Ok::<_, Infallible>(Bytes::from(piece)));
        assert_eq!(sent_after_a_lapse(BodyStream::new(stream::iter(pieces))).await, None);
    }
}
