//! The session actor: frames in, whole messages to the conversation.
//!
//! This is the only file that uses `actix-web-actors`, which is deprecated upstream. It decodes
//! frames and runs the actor; nothing is sent through it.

use std::{rc::Rc, sync::Arc, task, time::Duration};

use actix::{Actor, ActorContext, AsyncContext, Handler, StreamHandler};
use actix_http::ws::{Codec, Item};
use actix_web_actors::ws::{Message, ProtocolError, WebsocketContext};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::{
    input::{Flow, Input},
    writer::Writer,
};
use crate::{
    access::Principal,
    delivery::{Close, Listening, Outbox, ReplyBudget},
    limits::INBOUND_MESSAGE_BYTES,
    protocol::{Conversation, Dialect, Event, Services},
    report::Broadcast,
    supervise::{Kind, Pumped, Tracked},
};

const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
const TOO_LARGE: Close = Close(1009, "over the limit of 4 MiB on an inbound message");
const NOT_TEXT: Close = Close(1007, "a text message is not UTF-8");

pub struct Sessions {
    pub services: Arc<Services>,
    pub stall_timeout: Duration,
    pub reply_budget: ReplyBudget,
    pub stopping: CancellationToken,
}

/// What the handshake settled.
pub struct Admitted {
    pub dialect: Dialect,
    pub principal: Principal,
    pub tracked: Tracked,
}

struct Session {
    sessions: Arc<Sessions>,
    outbox: Rc<Outbox>,
    flow: Rc<Flow>,
    /// Until it starts.
    startup: Option<Box<(Dialect, Principal, Writer)>>,
    /// From its start to its orderly end.
    conversation: Option<Conversation>,
    fragments: Vec<u8>,
    fragments_are_text: bool,
    _broadcasts: Option<Listening<Broadcast>>,
}

impl Sessions {
    /// Starts a session on this arbiter. `early` is what was read past the HTTP request.
    pub fn start(
        self: &Arc<Self>,
        socket: TcpStream,
        early: Bytes,
        Admitted { dialect, principal, tracked }: Admitted,
    ) {
        let ((reading, writing), flow) = (socket.into_split(), Rc::<Flow>::default());
        let writer = Writer::new(writing, flow.clone(), self.stall_timeout, &self.reply_budget, tracked);
        let session = Session {
            sessions: self.clone(),
            outbox: writer.outbox.clone(),
            flow: flow.clone(),
            startup: Some(Box::new((dialect, principal, writer))),
            conversation: None,
            fragments: Vec::new(),
            fragments_are_text: false,
            _broadcasts: None,
        };
        let (input, codec) = (Input::new(reading, early, flow), Codec::new().max_size(INBOUND_MESSAGE_BYTES));
        let mut running = Box::pin(WebsocketContext::with_codec(session, input, codec));
        let running = std::future::poll_fn(move |task| running.poll_next_unpin(task).map(drop));
        self.services.supervisor.spawn(Kind::Session, running);
    }
}

impl Session {
    fn close(&mut self, close: Close, ctx: &mut WebsocketContext<Self>) {
        self.outbox.close(close);
        if let Some(conversation) = self.conversation.take() {
            conversation.end();
        }
        ctx.stop();
    }

    fn fragment(&mut self, item: Item, ctx: &mut WebsocketContext<Self>) {
        let (Item::FirstText(bytes) | Item::FirstBinary(bytes) | Item::Continue(bytes) | Item::Last(bytes)) =
            &item;
        if self.fragments.len() + bytes.len() > INBOUND_MESSAGE_BYTES {
            return self.close(TOO_LARGE, ctx);
        }
        self.fragments.extend_from_slice(bytes);
        match item {
            Item::FirstText(_) | Item::FirstBinary(_) => {
                self.fragments_are_text = matches!(item, Item::FirstText(_))
            }
            Item::Continue(_) => {}
            Item::Last(_) if self.fragments_are_text && str::from_utf8(&self.fragments).is_err() => {
                self.close(NOT_TEXT, ctx)
            }
            Item::Last(_) => {
                let message = std::mem::take(&mut self.fragments);
                self.message(message.into());
            }
        }
    }

    fn message(&mut self, message: Bytes) {
        self.sessions.services.supervisor.fault_point(Kind::Session);
        if let Some(conversation) = &mut self.conversation {
            conversation.receive(message);
            self.flow.paused.set(!conversation.has_room());
        }
    }
}

impl Actor for Session {
    type Context = WebsocketContext<Self>;

    fn started(&mut self, ctx: &mut Self::Context) {
        let Some((dialect, principal, writer)) = self.startup.take().map(|startup| *startup) else { return };
        let (address, services) = (Arc::new(ctx.address().recipient()), self.sessions.services.clone());
        services.supervisor.spawn(Kind::Writer, writer.run(address.clone()));
        let own = address.clone();
        self._broadcasts = Some(services.sessions.listen(move |broadcast| match broadcast {
            Broadcast::Shutdown => own.do_send(Event::Close(Close::SHUTDOWN)),
            Broadcast::Report(to) => own.do_send(Event::Report(to.clone())),
        }));
        if self.sessions.stopping.is_cancelled() {
            return self.close(Close::SHUTDOWN, ctx);
        }
        if let Some(left) = principal.time_left() {
            ctx.run_later(left, |session, ctx| session.close(Close(1008, "the token has expired"), ctx));
        }
        self.conversation =
            Some(Conversation::start(dialect, principal, services, self.outbox.clone(), address));
        Self::start_pump(ctx);
        ctx.run_later(OPENING_TIMEOUT, |session, ctx| {
            if !session.conversation.as_ref().is_some_and(Conversation::has_opened) {
                session.close(Close(1008, "not opened within the limit of 10 s"), ctx);
            }
        });
    }
}

impl Pumped for Session {
    fn pump(&mut self, _: &mut Self::Context, task: &mut task::Context<'_>) {
        let Some(conversation) = &mut self.conversation else { return };
        conversation.poll(task);
        if conversation.has_room() && self.flow.paused.take() {
            task.waker().wake_by_ref();
        }
    }
}

impl StreamHandler<Result<Message, ProtocolError>> for Session {
    fn handle(&mut self, frame: Result<Message, ProtocolError>, ctx: &mut Self::Context) {
        self.flow.decoded.set(true);
        match frame {
            _ if self.outbox.is_closed() => self.close(Close::NORMAL, ctx),
            Ok(Message::Text(text)) if self.fragments.is_empty() => self.message(text.into_bytes()),
            Ok(Message::Binary(bytes)) => self.message(bytes),
            Ok(Message::Continuation(item)) => self.fragment(item, ctx),
            Ok(Message::Ping(payload)) => self.outbox.pong(&payload),
            Ok(Message::Pong(_) | Message::Nop) => {}
            Ok(Message::Close(reason)) => {
                self.close(reason.map_or(Close::NORMAL, |reason| Close(reason.code.into(), "")), ctx)
            }
            Err(ProtocolError::Overflow) => self.close(TOO_LARGE, ctx),
            Err(ProtocolError::Io(error)) if error.kind() == std::io::ErrorKind::Other => {
                self.close(NOT_TEXT, ctx);
            }
            Ok(Message::Text(_)) | Err(_) => self.close(Close(1002, "not a valid WebSocket frame"), ctx),
        }
    }

    fn finished(&mut self, ctx: &mut Self::Context) {
        self.close(Close::NORMAL, ctx);
    }
}

impl Handler<Event> for Session {
    type Result = ();

    fn handle(&mut self, event: Event, ctx: &mut Self::Context) {
        match (event, &mut self.conversation) {
            (Event::Close(close), _) => self.close(close, ctx),
            (event, Some(conversation)) => conversation.hear(event),
            (_, None) => {}
        }
    }
}

impl Drop for Session {
    /// After an orderly end the outbox is closed already, so this is the close after a panic.
    fn drop(&mut self) {
        self.outbox.close(Close::FAILED);
    }
}
