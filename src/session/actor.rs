//! The session actor: frames in, whole messages to its protocol.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, Addr, AsyncContext, Handler, StreamHandler};
use actix_http::ws::{Codec, Item};
use actix_web_actors::ws::{Message, ProtocolError, WebsocketContext};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::net::TcpStream;

pub use super::frames::Role;
use super::{
    close::Close,
    frames::Framer,
    input::{SocketFlags, SocketInput},
    outbox::Outbox,
    settings::{Admission, SessionSettings},
    writer::Writer,
};
use crate::supervise::{Kind, OnDrained, Supervisor, Timer, Wake};

const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
const NOT_OPENED: Close = Close::new(1008, "not opened within the limit of 10 s");

const NOT_TEXT: Close = Close::new(1007, "a text message is not UTF-8");
const NOT_A_FRAME: Close = Close::new(1002, "not a valid WebSocket frame");

/// What a session's messages mean. It is the session actor's state, and ends it by closing the outbox.
pub trait Protocol: Sized + Unpin + 'static {
    type Setup: Unpin;

    const KIND: Kind;
    const MAX_MESSAGE_BYTES: usize;
    const TOO_LARGE: Close;

    fn start(setup: Self::Setup, outbox: Rc<Outbox>, address: Addr<Session<Self>>) -> Self;

    /// Takes one whole message from the peer.
    fn receive(&mut self, message: Bytes);

    /// Goes on with the work in flight. It runs at the end of each of the session's turns.
    fn advance(&mut self, wake: &mut Wake<'_>);

    /// If not, the socket is left unread, which pushes back on the peer.
    fn has_room(&self) -> bool;

    fn has_opened(&self) -> bool;

    fn receive_pong(&mut self) {}

    /// The orderly end. After a panic the protocol is only dropped.
    fn end(self, close: &Close);
}

/// A protocol that also takes messages of this type from other actors.
pub trait ProtocolHandler<M> {
    fn handle(&mut self, message: M);
}

/// A connection whose handshake is over.
pub struct WebSocket {
    pub stream: TcpStream,
    /// What was read past the handshake.
    pub early: Bytes,
    pub role: Role,
    /// Only a session that the peer has dialled has one.
    pub admission: Option<Admission>,
}

pub struct Session<P: Protocol> {
    stage: SessionStage<P>,
    outbox: Rc<Outbox>,
    flags: Rc<SocketFlags>,
    /// Present until the protocol has opened, with the time by which it must.
    opening: Option<Box<(Instant, Timer)>>,
    fragments: Vec<u8>,
    fragments_are_text: bool,
    supervisor: Supervisor,
}

enum SessionStage<P: Protocol> {
    Starting(Box<P::Setup>),
    Running(P),
    Ended,
}

impl<P: Protocol> Session<P> {
    /// Starts a session on this arbiter.
    pub fn start(socket: WebSocket, setup: P::Setup, settings: &SessionSettings) {
        let (reading, writing) = socket.stream.into_split();
        let outbox = Rc::new(Outbox::new(&settings.reply_budget));
        let flags = Rc::<SocketFlags>::default();
        let session = Self {
            stage: SessionStage::Starting(Box::new(setup)),
            outbox: outbox.clone(),
            flags: flags.clone(),
            opening: Some(Box::new((Instant::now() + OPENING_TIMEOUT, Timer::default()))),
            fragments: Vec::new(),
            fragments_are_text: false,
            supervisor: settings.supervisor.clone(),
        };
        let codec = match socket.role {
            Role::Server => Codec::new(),
            Role::Client => Codec::new().client_mode(),
        };
        let input = SocketInput::new(reading, socket.early, flags.clone());
        let running = WebsocketContext::with_codec(session, input, codec.max_size(P::MAX_MESSAGE_BYTES));
        let running = settings.supervisor.catch_stream_panics(P::KIND, running);
        let framer = Framer::new(socket.role, outbox.clone());
        let writer = Writer::new(running.boxed_local(), writing, outbox, framer, flags, settings)
            .holding(socket.admission, settings.supervisor.hold_shutdown());
        actix::spawn(settings.supervisor.catch_panics_in_place(Kind::Writer, writer));
    }

    fn receive(&mut self, message: Bytes) {
        self.supervisor.fault_point(P::KIND);
        if let SessionStage::Running(protocol) = &mut self.stage {
            protocol.receive(message);
        }
    }

    fn receive_fragment(&mut self, item: Item) {
        let (Item::FirstText(bytes) | Item::FirstBinary(bytes) | Item::Continue(bytes) | Item::Last(bytes)) =
            &item;
        if self.fragments.len() + bytes.len() > P::MAX_MESSAGE_BYTES {
            return self.outbox.close(P::TOO_LARGE);
        }
        self.fragments.extend_from_slice(bytes);
        match item {
            Item::FirstText(_) => self.fragments_are_text = true,
            Item::FirstBinary(_) => self.fragments_are_text = false,
            Item::Continue(_) => {}
            Item::Last(_) => {
                let message = std::mem::take(&mut self.fragments);
                if self.fragments_are_text && str::from_utf8(&message).is_err() {
                    self.outbox.close(NOT_TEXT);
                } else {
                    self.receive(message.into());
                }
            }
        }
    }

    fn advance(&mut self, wake: &mut Wake<'_>) {
        let SessionStage::Running(protocol) = &mut self.stage else { return };
        protocol.advance(wake);
        let was_paused = self.flags.is_paused.replace(!protocol.has_room());
        if was_paused && protocol.has_room() {
            wake.again();
        }
        if let Some((deadline, timer)) = self.opening.as_deref_mut() {
            if protocol.has_opened() {
                self.opening = None;
            } else if wake.is_due(timer, *deadline) {
                self.outbox.close(NOT_OPENED);
            }
        }
    }
}

impl<P: Protocol> Actor for Session<P> {
    type Context = WebsocketContext<Self>;

    fn started(&mut self, ctx: &mut Self::Context) {
        let SessionStage::Starting(setup) = std::mem::replace(&mut self.stage, SessionStage::Ended) else {
            return;
        };
        self.stage = SessionStage::Running(P::start(*setup, self.outbox.clone(), ctx.address()));
        Self::enable_on_drained(ctx);
    }

    fn stopped(&mut self, ctx: &mut Self::Context) {
        // With no other reason, the peer has hung up.
        self.outbox.close(Close::NORMAL);
        let Some(close) = self.outbox.closing() else { return };
        if let SessionStage::Running(protocol) = std::mem::replace(&mut self.stage, SessionStage::Ended) {
            protocol.end(close);
        }
        ctx.close(Some(close.for_the_frame()));
    }
}

impl<P: Protocol> OnDrained for Session<P> {
    fn on_drained(&mut self, ctx: &mut Self::Context, wake: &mut Wake<'_>) {
        if !self.outbox.is_closed() {
            self.advance(wake);
        }
        if self.outbox.is_closed() {
            ctx.stop();
        } else if self.flags.is_ping_due.take() || self.outbox.is_ping_wanted.take() {
            ctx.ping(b"");
        }
    }
}

impl<P: Protocol> StreamHandler<Result<Message, ProtocolError>> for Session<P> {
    fn handle(&mut self, frame: Result<Message, ProtocolError>, ctx: &mut Self::Context) {
        self.flags.may_hold_a_frame.set(true);
        match frame {
            _ if self.outbox.is_closed() => {}
            Ok(Message::Text(text)) => self.receive(text.into_bytes()),
            Ok(Message::Binary(bytes)) => self.receive(bytes),
            Ok(Message::Continuation(item)) => self.receive_fragment(item),
            Ok(Message::Ping(payload)) => ctx.pong(&payload),
            Ok(Message::Pong(_)) => {
                if let SessionStage::Running(protocol) = &mut self.stage {
                    protocol.receive_pong();
                }
            }
            Ok(Message::Nop) => {}
            Ok(Message::Close(None)) => self.outbox.close(Close::NORMAL),
            Ok(Message::Close(Some(reason))) => self.outbox.close(Close::new(reason.code.into(), "")),
            Err(ProtocolError::Overflow) => self.outbox.close(P::TOO_LARGE),
            // The input never fails, so this is how the context reports text that is not UTF-8. The codec
            // reports a reserved bit as an I/O error of another kind.
            Err(ProtocolError::Io(cause)) if cause.kind() == std::io::ErrorKind::Other => {
                self.outbox.close(NOT_TEXT)
            }
            Err(_) => self.outbox.close(NOT_A_FRAME),
        }
        if self.outbox.is_closed() {
            ctx.stop();
        }
    }
}

impl<P, M> Handler<M> for Session<P>
where
    P: Protocol + ProtocolHandler<M>,
    M: actix::Message<Result = ()>,
{
    type Result = ();

    fn handle(&mut self, message: M, _: &mut Self::Context) {
        if let SessionStage::Running(protocol) = &mut self.stage {
            protocol.handle(message);
        }
    }
}
