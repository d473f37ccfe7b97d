//! The task that drains a session's outbox into its socket, and outlives it to see the close through.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    rc::Rc,
    task::{self, Poll, ready},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    net::{TcpStream, tcp::OwnedWriteHalf},
    time::{Instant, MissedTickBehavior, interval_at, timeout},
};

use super::{
    heartbeat::{Heartbeat, Signs, TICKS, Verdict},
    input::Flow,
};
use crate::{
    delivery::{Close, Mail, Outbox, PATIENCE_WHEN_FULL, ReplyBudget, Wire},
    limits::KIB,
    supervise::{Alarm, Tracked},
};

const LINGER: Duration = Duration::from_secs(2);

impl Wire for OwnedWriteHalf {
    fn try_write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match slices {
            // `send` skips the file layer that `writev` goes through.
            [only] => OwnedWriteHalf::try_write(self, only),
            _ => self.try_write_vectored(slices),
        }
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
    pub outbox: Rc<Outbox>,
    socket: Rc<OwnedWriteHalf>,
    flow: Rc<Flow>,
    stall_timeout: Duration,
    _tracked: Tracked,
}

impl Writer {
    pub fn new(
        socket: OwnedWriteHalf,
        flow: Rc<Flow>,
        stall_timeout: Duration,
        budget: &ReplyBudget,
        tracked: Tracked,
    ) -> Self {
        let socket = Rc::new(socket);
        Self { outbox: Outbox::new(socket.clone(), budget), socket, flow, stall_timeout, _tracked: tracked }
    }

    fn stream(&self) -> &TcpStream {
        (*self.socket).as_ref()
    }

    pub async fn run(self, session: Mail<Close>) {
        let period = self.stall_timeout / TICKS;
        let (mut ticks, mut heartbeat) = (interval_at(Instant::now() + period, period), Heartbeat::default());
        // After the whole process was paused, the peers have had no chance to answer.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut session = Some(EndsSession(session));
        let mut holding: Option<Box<(Alarm, std::time::Instant, u64)>> = None;
        let written = poll_fn(|task| {
            holding.take_if(|_| self.outbox.is_in_the_way().is_none());
            while let Some(others_wait) = self.outbox.is_in_the_way() {
                let (written, next_look) =
                    (self.outbox.progress().0, std::time::Instant::now() + PATIENCE_WHEN_FULL);
                let (alarm, look_at, written_then) =
                    &mut **holding.get_or_insert_with(|| Box::new((Alarm::default(), next_look, written)));
                if !alarm.is_due(*look_at, task) {
                    break;
                }
                if others_wait && written == *written_then {
                    return Poll::Ready(Err(io::ErrorKind::Other.into()));
                }
                (*look_at, *written_then) = (next_look, written);
            }
            while ticks.poll_tick(task).is_ready() {
                let (written, unsent) = self.outbox.progress();
                let (was_heard, is_paused) = (self.flow.heard.take(), self.flow.paused.get());
                match heartbeat.tick(Signs { was_heard, is_paused, written, has_unsent: unsent > 0 }) {
                    Verdict::Stalled => return Poll::Ready(Err(io::ErrorKind::TimedOut.into())),
                    Verdict::Ping => self.outbox.ping(),
                    Verdict::Fine => {}
                }
            }
            if session.take_if(|_| self.outbox.is_closed()).is_some() {
                // Lets the close frame into the kernel even if the peer is not reading just now.
                limit_kernel_backlog(self.stream(), i32::MAX as u32);
            }
            self.poll_write(task)
        });
        let written = written.await;
        if let Err(cause) = &written {
            self.outbox.close(match cause.kind() {
                io::ErrorKind::TimedOut => {
                    Close(1006, "it took nothing, or answered no ping, for --stall-timeout")
                }
                io::ErrorKind::Other => Close(1006, "it takes nothing, and others wait for --max-unsent"),
                _ => Close(1006, "the connection broke"),
            });
        }
        drop(session);
        match written {
            Ok(()) => drop(timeout(LINGER, self.hang_up()).await),
            Err(_) => {
                let _ = SockRef::from(self.stream()).set_linger(Some(Duration::ZERO));
            }
        }
    }

    /// Ready once the last frame is written.
    fn poll_write(&self, task: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        while self.outbox.poll_flush(task)?.is_pending() {
            ready!(self.stream().poll_write_ready(task))?;
        }
        if self.outbox.is_closed() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Closing with unread input would reset the connection, and could take the close frame along.
    async fn hang_up(&self) -> io::Result<()> {
        SockRef::from(self.stream()).shutdown(std::net::Shutdown::Write)?;
        loop {
            self.stream().readable().await?;
            // On the heap and only now: in the future itself it would cost every idle session.
            let read = self.stream().try_read(&mut vec![0; 16 * KIB]);
            match read {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => tokio::task::coop::consume_budget().await,
            }
        }
    }
}

#[cfg(target_os = "linux")]
pub fn limit_kernel_backlog(socket: &TcpStream, bytes: u32) {
    let _ = SockRef::from(socket).set_tcp_notsent_lowat(bytes);
}

#[cfg(not(target_os = "linux"))]
pub fn limit_kernel_backlog(_: &TcpStream, _: u32) {}
