//! Runs a session's actor, and writes what it sends. It outlives the actor to see the close through.
//!
//! An actor on a `WebsocketContext` runs only while its stream of frames is polled. So the writer polls
//! that in every turn, whether or not the socket takes anything.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    rc::Rc,
    task::{self, Poll, ready},
    time::{Duration, Instant},
};

use actix_http::ws::Parser;
use bytes::{Bytes, BytesMut};
use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::LocalBoxStream};
use socket2::SockRef;
use tokio::net::{TcpStream, tcp::OwnedWriteHalf};
use tokio_util::task::task_tracker::TaskTrackerToken;

use prometheus_client::metrics::counter::Counter;

use super::{
    budget::STALL_TIMEOUT_WHEN_FULL,
    close::Close,
    frames::{Chunk, Framer, Role},
    heartbeat::{Heartbeat, Liveness, Signs, TICKS},
    input::SocketFlags,
    outbox::Outbox,
    settings::{Admission, SessionSettings},
};
use crate::{
    common::{
        limits::{KIB, UNSENT_REPLY_BYTES},
        send_window::SEND_WINDOW_BYTES,
    },
    supervise::{Panicked, Timer, Wake},
};

const LINGER: Duration = Duration::from_secs(2);
/// After this much, the other sessions of the thread get their turn, however fast the peer reads.
const BYTES_PER_TURN: u64 = 2 * SEND_WINDOW_BYTES as u64;

/// A session that gathers its updates is written to at most this often. A write costs as much as all else that an update takes.
const GATHERING: Duration = Duration::from_millis(5);

const OVERLOADED: Close = Close::new(1013, "over the limit of 32 MiB of unsent replies");
const STALLED: Close = Close::new(1006, "it took nothing, or answered no ping, for --stall-timeout");
const IN_THE_WAY: Close = Close::new(1006, "it takes nothing, and others wait for --max-unsent");
const BROKEN: Close = Close::new(1006, "the connection broke");

type SessionStream = LocalBoxStream<'static, Result<actix_web::Result<Bytes>, Panicked>>;

pub struct Writer {
    /// `None` once the actor has stopped.
    session: Option<SessionStream>,
    socket: Rc<OwnedWriteHalf>,
    outbox: Rc<Outbox>,
    framer: Framer,
    /// A chunk of which the socket has not taken all.
    blocked: Option<Box<Chunk>>,
    written: u64,
    sent_bytes: Counter,
    flags: Rc<SocketFlags>,
    heartbeat: Heartbeat,
    tick_interval: Duration,
    next_tick: Instant,
    tick_timer: Timer,
    /// Whether the timer will wake the writer at `next_tick`, so that other turns need not touch it.
    is_tick_set: bool,
    budget_watch: Option<Box<BudgetWatch>>,
    gathering_until: Option<Instant>,
    gathering_timer: Timer,
    hanging_up: Option<LocalBoxFuture<'static, ()>>,
    _admission: Option<Admission>,
    _shutdown_hold: Option<TaskTrackerToken>,
}

/// The check on a peer that holds a share of the server's budget for replies.
struct BudgetWatch {
    timer: Timer,
    next_check: Instant,
    written: u64,
}

impl Writer {
    pub fn new(
        session: SessionStream,
        socket: OwnedWriteHalf,
        outbox: Rc<Outbox>,
        framer: Framer,
        flags: Rc<SocketFlags>,
        settings: &SessionSettings,
    ) -> Self {
        let stall_timeout = settings.stall_timeout;
        Self {
            session: Some(session),
            socket: Rc::new(socket),
            outbox,
            framer,
            blocked: None,
            written: 0,
            sent_bytes: settings.supervisor.metrics().sent_bytes.clone(),
            flags,
            heartbeat: Heartbeat::default(),
            tick_interval: stall_timeout / TICKS,
            next_tick: Instant::now() + stall_timeout / TICKS,
            tick_timer: Timer::default(),
            is_tick_set: false,
            budget_watch: None,
            gathering_until: None,
            gathering_timer: Timer::default(),
            hanging_up: None,
            _admission: None,
            _shutdown_hold: None,
        }
    }

    /// The session counts, and a shutdown waits for it, until its socket is closed.
    pub fn holding(self, admission: Option<Admission>, shutdown_hold: TaskTrackerToken) -> Self {
        Self { _admission: admission, _shutdown_hold: Some(shutdown_hold), ..self }
    }

    fn stream(&self) -> &TcpStream {
        (*self.socket).as_ref()
    }

    /// Gives the actor its turn, and queues the frames that its context has made.
    fn run_session(&mut self, task: &mut task::Context<'_>) {
        let Some(session) = &mut self.session else { return };
        match session.poll_next_unpin(task) {
            Poll::Pending => return,
            Poll::Ready(Some(Ok(Ok(frames)))) => {
                self.outbox.send_frames(frames);
                task.waker().wake_by_ref();
                return;
            }
            Poll::Ready(None) => {}
            Poll::Ready(Some(_)) => {
                // This comes first, because dropping the actor stops it as if all were well.
                self.outbox.close(Close::FAILED);
                self.send_close(&Close::FAILED);
            }
        }
        self.session = None;
        // This lets the close frame into the kernel even if the peer is not reading just now.
        limit_kernel_backlog(self.stream(), i32::MAX as u32);
    }

    fn send_close(&self, close: &Close) {
        let mut frame = BytesMut::new();
        Parser::write_close(&mut frame, Some(close.for_the_frame()), self.framer.role == Role::Client);
        self.outbox.send_frames(frame.freeze());
    }

    fn check_overload(&mut self, wake: &Wake<'_>) {
        if self.outbox.unsent_replies() > UNSENT_REPLY_BYTES && !self.outbox.is_closed() {
            self.outbox.release_replies(self.framer.clear());
            self.outbox.close(OVERLOADED);
            wake.again();
        }
    }

    fn check_budget(&mut self, wake: &mut Wake<'_>) -> Result<(), Close> {
        let charge = self.outbox.charge();
        if !charge.is_held() {
            self.budget_watch = None;
            return Ok(());
        }
        let next_check = Instant::now() + STALL_TIMEOUT_WHEN_FULL;
        let watch = self.budget_watch.get_or_insert_with(|| {
            Box::new(BudgetWatch { timer: Timer::default(), next_check, written: self.written })
        });
        while wake.is_due(&mut watch.timer, watch.next_check) {
            if charge.budget.is_wanted() && watch.written == self.written {
                return Err(IN_THE_WAY);
            }
            watch.next_check = Instant::now() + STALL_TIMEOUT_WHEN_FULL;
            watch.written = self.written;
        }
        Ok(())
    }

    fn check_heartbeat(&mut self, wake: &mut Wake<'_>) -> Result<(), Close> {
        if self.is_tick_set && Instant::now() < self.next_tick {
            return Ok(());
        }
        self.is_tick_set = true;
        while wake.is_due(&mut self.tick_timer, self.next_tick) {
            // It counts from now, since peers cannot have answered while the whole process was paused.
            self.next_tick = Instant::now() + self.tick_interval;
            let signs = Signs {
                was_heard: self.flags.was_heard.take(),
                is_paused: self.flags.is_paused.get(),
                written: self.written,
                has_unsent: self.blocked.is_some(),
            };
            match self.heartbeat.tick(signs) {
                Liveness::Stalled => return Err(STALLED),
                Liveness::Ping => self.flags.is_ping_due.set(true),
                Liveness::Fine => {}
            }
        }
        Ok(())
    }

    fn poll_write_chunk(&mut self, chunk: &mut Chunk, task: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        while !chunk.is_written() {
            let mut slices = [IoSlice::new(&[]); 3];
            let outcome = match chunk.unwritten(&mut slices) {
                [only] => self.socket.try_write(only),
                several => self.socket.try_write_vectored(several),
            };
            match outcome {
                Ok(bytes) => {
                    chunk.advance(bytes);
                    self.written += bytes as u64;
                    self.sent_bytes.inc_by(bytes as u64);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    ready!(self.stream().poll_write_ready(task))?
                }
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Ready once nothing is queued.
    fn poll_flush(&mut self, task: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        let end_of_turn = self.written + BYTES_PER_TURN;
        while self.written < end_of_turn {
            let next = self.blocked.take().map(|chunk| *chunk).or_else(|| self.framer.next_chunk());
            let Some(mut chunk) = next else { return Poll::Ready(Ok(())) };
            if self.poll_write_chunk(&mut chunk, task)?.is_pending() {
                chunk.shrink();
                self.blocked = Some(Box::new(chunk));
                return Poll::Pending;
            }
            if self.outbox.is_behind() {
                // The actor may have held something back.
                task.waker().wake_by_ref();
            }
            self.outbox.release_replies(chunk.reply_bytes);
            chunk.recycle();
        }
        task.waker().wake_by_ref();
        Poll::Pending
    }

    /// A reply, a ping and the close never wait.
    fn is_gathering(&mut self, wake: &mut Wake<'_>) -> bool {
        self.gathering_until.is_some_and(|deadline| {
            self.session.is_some()
                && self.outbox.unsent_replies() == 0
                && !wake.is_due(&mut self.gathering_timer, deadline)
        })
    }

    /// Ready once the last frame is written, or never can be.
    fn poll_turn(&mut self, task: &mut task::Context<'_>) -> Poll<Result<(), Close>> {
        let mut wake = Wake::new(task);
        self.check_heartbeat(&mut wake)?;
        self.run_session(task);
        self.check_overload(&wake);
        if self.is_gathering(&mut wake) {
            return Poll::Pending;
        }
        let written_before = self.written;
        let flushed = self.poll_flush(task).map_err(|_| BROKEN)?;
        let gathers =
            self.outbox.gathers_updates.get() && flushed.is_ready() && self.written > written_before;
        self.gathering_until = gathers.then(|| Instant::now() + GATHERING);
        self.check_budget(&mut wake)?;
        if flushed.is_ready() && self.session.is_none() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}

impl Future for Writer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<()> {
        if let Some(hanging_up) = &mut self.hanging_up {
            return hanging_up.poll_unpin(task);
        }
        if let Err(cause) = ready!(self.poll_turn(task)) {
            // One more turn lets the actor end in order, though nothing of it is written.
            self.outbox.close(cause);
            self.run_session(task);
            let _ = SockRef::from(self.stream()).set_linger(Some(Duration::ZERO));
            return Poll::Ready(());
        }
        let hanging_up = tokio::time::timeout(LINGER, hang_up(self.socket.clone())).map(drop).boxed_local();
        self.hanging_up.insert(hanging_up).poll_unpin(task)
    }
}

/// Closing with unread input would reset the connection, and could take the close frame along.
async fn hang_up(socket: Rc<OwnedWriteHalf>) -> io::Result<()> {
    let stream: &TcpStream = (*socket).as_ref();
    SockRef::from(stream).shutdown(std::net::Shutdown::Write)?;
    loop {
        stream.readable().await?;
        let read = stream.try_read(&mut [0; 16 * KIB]);
        match read {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => tokio::task::coop::consume_budget().await,
        }
    }
}

#[cfg(target_os = "linux")]
pub fn limit_kernel_backlog(socket: &TcpStream, bytes: u32) {
    let _ = SockRef::from(socket).set_tcp_notsent_lowat(bytes);
}

#[cfg(not(target_os = "linux"))]
pub fn limit_kernel_backlog(_: &TcpStream, _: u32) {}
