//! MCP on stdin and stdout.

use std::{
    io,
    pin::Pin,
    task::{self, Poll, ready},
};

use rmcp::service::{ServerInitializeError, serve_server_with_ct};
use tokio::io::{AsyncRead, ReadBuf, Stdin};
use tokio_util::sync::CancellationToken;

use super::Mcp;
use crate::{access::Principal, common::failure::BoxError};

const LISTING_TIME: std::time::Duration = std::time::Duration::from_secs(2);

impl Mcp {
    /// Returns when stdin closes, or the host stops.
    pub async fn serve_stdio(&self) -> Result<(), BoxError> {
        let closed = self.stopping.child_token();
        let mut own = self.clone();
        own.stopping = closed.clone();
        let mut handler = own.handler(Principal::Agent, usize::MAX).ok_or("too many sessions")?;
        let reader = handler.own_reader.insert(format!("stdio-{}", uuid::Uuid::new_v4().simple()));
        // It goes on by itself if a large root takes longer, and a failure shows in the first call.
        let _ = tokio::time::timeout(LISTING_TIME, self.core.news.begin(&Principal::Agent, reader)).await;
        let transport = (Input { stdin: tokio::io::stdin(), closed }, tokio::io::stdout());
        match serve_server_with_ct(handler, transport, self.stopping.child_token()).await {
            Ok(running) => Ok(running.waiting().await.map(drop)?),
            Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
            Err(other) => Err(other.into()),
        }
    }
}

/// `rmcp` waits for calls in flight when its input ends. This tells those that only wait to give up.
struct Input {
    stdin: Stdin,
    closed: CancellationToken,
}

impl AsyncRead for Input {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut task::Context<'_>,
        space: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = space.remaining();
        ready!(Pin::new(&mut self.stdin).poll_read(task, space))?;
        if space.remaining() == before && before > 0 {
            self.closed.cancel();
        }
        Poll::Ready(Ok(()))
    }
}
