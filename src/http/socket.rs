//! An accepted socket, as the HTTP server reads and writes it.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
    time::{Duration, Instant},
};

use prometheus_client::metrics::counter::Counter;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use super::{HttpState, connections::Connection, local_user::LocalUser};
use crate::{
    common::limits::KIB,
    session::{ReplyBudget, STALL_TIMEOUT_WHEN_FULL, limit_kernel_backlog},
    supervise::{Timer, Wake},
};

/// The kernel would hold megabytes for a slow peer, where they neither fold nor show progress.
const KERNEL_BACKLOG_BYTES: u32 = 512 * KIB as u32;

pub struct Socket {
    pub stream: TcpStream,
    pub connection: Arc<Connection>,
    stall_timeout: Duration,
    budget: ReplyBudget,
    /// When the peer last took nothing, if it has taken nothing since, and when to look again.
    stalled: Option<(Instant, Instant)>,
    timer: Timer,
    sent_bytes: Counter,
}

impl Socket {
    pub fn accept(stream: TcpStream, state: &HttpState) -> io::Result<Self> {
        let local_user = state.access.keyring.tokens().are_optional().then(|| LocalUser::of(&stream));
        let Some(connection) = state.connections.admit(local_user) else {
            let body = format!(r#"{{"error":"{}"}}"#, state.connections.refusal());
            let head =
                "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-type: application/json";
            let _ = SockRef::from(&stream)
                .send(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes());
            return Err(io::ErrorKind::ConnectionRefused.into());
        };
        // Otherwise a push that follows a reply waits some 40 ms for the peer's delayed ACK.
        stream.set_nodelay(true)?;
        limit_kernel_backlog(&stream, KERNEL_BACKLOG_BYTES);
        let stall_timeout = state.sessions.stall_timeout;
        let budget = state.sessions.reply_budget.clone();
        let sent_bytes = state.core.supervisor.metrics().sent_bytes.clone();
        Ok(Self {
            stream,
            connection,
            stall_timeout,
            budget,
            stalled: None,
            timer: Timer::default(),
            sent_bytes,
        })
    }

    fn has_stalled(&mut self, task: &mut task::Context<'_>) -> bool {
        let interval = self.stall_timeout.min(STALL_TIMEOUT_WHEN_FULL);
        let (since, next_look) =
            self.stalled.get_or_insert_with(|| (Instant::now(), Instant::now() + interval));
        while Wake::new(task).is_due(&mut self.timer, *next_look) {
            if since.elapsed() >= self.stall_timeout || self.budget.is_wanted() {
                return true;
            }
            *next_look = (Instant::now() + interval).min(*since + self.stall_timeout);
        }
        false
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut task::Context<'_>,
        space: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.connection.is_dismissed(task.waker()) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Pin::new(&mut self.stream).poll_read(task, space)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut task::Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(task, bytes);
        if let Poll::Ready(outcome) = &written {
            self.sent_bytes.inc_by(*outcome.as_ref().unwrap_or(&0) as u64);
            self.stalled = None;
        } else if self.has_stalled(task) {
            let _ = SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
