//! Drains a session's outbox into its socket, and outlives the session to see the close through.

use std::{
    cell::Cell,
    io::{self, IoSlice},
    os::fd::AsRawFd,
    pin::Pin,
    rc::Rc,
    task::{self, Poll, ready},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::LocalBoxFuture};
use socket2::SockRef;
use tokio::{
    net::{TcpStream, tcp::OwnedWriteHalf},
    time::timeout,
};

use super::heartbeat::{Heartbeat, Signs, TICKS, Verdict};
use crate::{
    delivery::{Close, Mail, Outbox, PATIENCE_WHEN_FULL, Wire},
    limits::KIB,
    supervise::{Alarm, Tracked},
};

const LINGER: Duration = Duration::from_secs(2);
const STALLED: Close = Close(1006, "it took nothing, or answered no ping, for --stall-timeout");
const IN_THE_WAY: Close = Close(1006, "it takes nothing, and others wait for --max-unsent");
const BROKEN: Close = Close(1006, "the connection broke");

/// The sending half of a socket, and what the heartbeat needs to know of the other.
pub struct Link {
    socket: OwnedWriteHalf,
    pub was_heard: Cell<bool>,
    /// The session has no room for more requests, so the socket is left unread.
    pub is_paused: Cell<bool>,
}

impl Link {
    pub fn new(socket: OwnedWriteHalf) -> Rc<Self> {
        Rc::new(Self { socket, was_heard: false.into(), is_paused: false.into() })
    }

    fn stream(&self) -> &TcpStream {
        self.socket.as_ref()
    }

    /// Closing with unread input would reset the connection, and could take the close frame along.
    async fn hang_up(self: Rc<Self>) -> io::Result<()> {
        SockRef::from(self.stream()).shutdown(std::net::Shutdown::Write)?;
        loop {
            self.stream().readable().await?;
            let read = self.stream().try_read(&mut [0; 16 * KIB]);
            match read {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => tokio::task::coop::consume_budget().await,
            }
        }
    }
}

impl Wire for Link {
    fn try_write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match slices {
            // `send` skips the file layer that `writev` goes through. Tokio's record of the socket is
            // a cache miss, and is needed only to note that the socket is full.
            [only] => match SockRef::from(self.stream()).send(only) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.socket.try_write(only),
                sent => sent,
            },
            _ => self.socket.try_write_vectored(slices),
        }
    }

    fn prefetch(&self) {
        std::hint::black_box(self.stream().as_raw_fd());
    }
}

/// However the writer ends, a panic included, the session must not go on without it.
struct EndsSession(Mail<Close>);

impl Drop for EndsSession {
    fn drop(&mut self) {
        self.0.post(Close::NORMAL);
    }
}

pub struct Writer {
    link: Rc<Link>,
    outbox: Rc<Outbox>,
    session: Option<EndsSession>,
    heartbeat: Heartbeat,
    period: Duration,
    next_tick: Instant,
    tick: Alarm,
    holding: Option<Box<Holding>>,
    hanging_up: Option<LocalBoxFuture<'static, ()>>,
    _tracked: Tracked,
}

/// The watch on a peer that holds a share of the total of replies.
struct Holding {
    alarm: Alarm,
    next_look: Instant,
    written: u64,
}

impl Writer {
    pub fn new(
        link: Rc<Link>,
        outbox: Rc<Outbox>,
        session: Mail<Close>,
        stall_timeout: Duration,
        tracked: Tracked,
    ) -> Self {
        Self {
            link,
            outbox,
            session: Some(EndsSession(session)),
            heartbeat: Heartbeat::default(),
            period: stall_timeout / TICKS,
            next_tick: Instant::now() + stall_timeout / TICKS,
            tick: Alarm::default(),
            holding: None,
            hanging_up: None,
            _tracked: tracked,
        }
    }

    fn check_holding(&mut self, task: &mut task::Context<'_>) -> Result<(), Close> {
        self.holding.take_if(|_| self.outbox.is_in_the_way().is_none());
        while let Some(others_wait) = self.outbox.is_in_the_way() {
            let (written, next_look) = (self.outbox.progress().0, Instant::now() + PATIENCE_WHEN_FULL);
            let holding = self
                .holding
                .get_or_insert_with(|| Holding { alarm: Alarm::default(), next_look, written }.into());
            if !holding.alarm.is_due(holding.next_look, task) {
                break;
            }
            if others_wait && written == holding.written {
                return Err(IN_THE_WAY);
            }
            (holding.next_look, holding.written) = (next_look, written);
        }
        Ok(())
    }

    fn check_heartbeat(&mut self, task: &mut task::Context<'_>) -> Result<(), Close> {
        while self.tick.is_due(self.next_tick, task) {
            // From now: after the whole process was paused, the peers have had no chance to answer.
            self.next_tick = Instant::now() + self.period;
            let (written, unsent) = self.outbox.progress();
            let (was_heard, is_paused) = (self.link.was_heard.take(), self.link.is_paused.get());
            match self.heartbeat.tick(Signs { was_heard, is_paused, written, has_unsent: unsent > 0 }) {
                Verdict::Stalled => return Err(STALLED),
                Verdict::Ping => self.outbox.ping(),
                Verdict::Fine => {}
            }
        }
        Ok(())
    }

    /// Ready once the last frame is written, or never can be.
    fn poll_write(&mut self, task: &mut task::Context<'_>) -> Poll<Result<(), Close>> {
        self.check_holding(task)?;
        self.check_heartbeat(task)?;
        if self.session.take_if(|_| self.outbox.is_closed()).is_some() {
            // Lets the close frame into the kernel even if the peer is not reading just now.
            limit_kernel_backlog(self.link.stream(), i32::MAX as u32);
        }
        while self.outbox.poll_flush(task).map_err(|_| BROKEN)?.is_pending() {
            ready!(self.link.stream().poll_write_ready(task)).map_err(|_| BROKEN)?;
        }
        if self.outbox.is_closed() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}

impl Future for Writer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<()> {
        if let Some(hanging_up) = &mut self.hanging_up {
            return hanging_up.poll_unpin(task);
        }
        if let Err(cause) = ready!(self.poll_write(task)) {
            self.outbox.close(cause);
            let _ = SockRef::from(self.link.stream()).set_linger(Some(Duration::ZERO));
            return Poll::Ready(());
        }
        let hanging_up = timeout(LINGER, self.link.clone().hang_up()).map(drop).boxed_local();
        self.hanging_up.insert(hanging_up).poll_unpin(task)
    }
}

#[cfg(target_os = "linux")]
pub fn limit_kernel_backlog(socket: &TcpStream, bytes: u32) {
    let _ = SockRef::from(socket).set_tcp_notsent_lowat(bytes);
}

#[cfg(not(target_os = "linux"))]
pub fn limit_kernel_backlog(_: &TcpStream, _: u32) {}
