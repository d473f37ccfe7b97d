//! The session actor: frames in, whole messages to the conversation.

use std::{
    rc::Rc,
    sync::Arc,
    task::{self, Poll},
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Recipient};
use actix_http::ws::{Frame, Item, ProtocolError};
use bytes::Bytes;
use futures_util::future::join;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::{
    input::Input,
    writer::{Link, Writer},
};
use crate::{
    access::Principal,
    delivery::{Close, Listening, Outbox, ReplyBudget},
    limits::INBOUND_MESSAGE_BYTES,
    protocol::{Conversation, Dialect, Event, Services},
    report::Broadcast,
    supervise::{Alarm, Kind, Pumped, Tracked},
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

struct Startup {
    dialect: Dialect,
    principal: Principal,
    address: Arc<Recipient<Event>>,
}

struct Session {
    sessions: Arc<Sessions>,
    outbox: Rc<Outbox>,
    link: Rc<Link>,
    input: Input,
    /// Until it starts.
    startup: Option<Box<Startup>>,
    /// Until it has opened: by when it must.
    opening: Option<Box<(Instant, Alarm)>>,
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
        early: &[u8],
        Admitted { dialect, principal, tracked }: Admitted,
    ) {
        let ((reading, writing), context) = (socket.into_split(), Context::new());
        let (link, address) = (Link::new(writing), Arc::new(context.address().recipient()));
        let outbox = Outbox::new(link.clone(), &self.reply_budget);
        let writer = Writer::new(link.clone(), outbox.clone(), address.clone(), self.stall_timeout, tracked);
        let session = Session {
            sessions: self.clone(),
            outbox,
            link,
            input: Input::new(reading, early),
            startup: Some(Box::new(Startup { dialect, principal, address })),
            opening: Some(Box::new((Instant::now() + OPENING_TIMEOUT, Alarm::default()))),
            conversation: None,
            fragments: Vec::new(),
            fragments_are_text: false,
            _broadcasts: None,
        };
        let supervisor = &self.services.supervisor;
        // In this order, a reply is written in the turn in which its request is read.
        actix::spawn(join(
            supervisor.contain_in_place(Kind::Session, context.into_future(session)),
            supervisor.contain_in_place(Kind::Writer, writer),
        ));
    }
}

impl Session {
    fn close(&mut self, close: Close, ctx: &mut Context<Self>) {
        self.outbox.close(close);
        if let Some(conversation) = self.conversation.take() {
            conversation.end();
        }
        ctx.stop();
    }

    fn frame(&mut self, frame: Result<Frame, ProtocolError>, ctx: &mut Context<Self>) {
        match frame {
            _ if self.outbox.is_closed() => self.close(Close::NORMAL, ctx),
            Ok(Frame::Text(text)) if str::from_utf8(&text).is_err() => self.close(NOT_TEXT, ctx),
            Ok(Frame::Text(bytes) | Frame::Binary(bytes)) => self.message(bytes),
            Ok(Frame::Continuation(item)) => self.fragment(item, ctx),
            Ok(Frame::Ping(payload)) => self.outbox.pong(&payload),
            Ok(Frame::Pong(_)) => {}
            Ok(Frame::Close(reason)) => {
                self.close(reason.map_or(Close::NORMAL, |reason| Close(reason.code.into(), "")), ctx)
            }
            Err(ProtocolError::Overflow) => self.close(TOO_LARGE, ctx),
            Err(_) => self.close(Close(1002, "not a valid WebSocket frame"), ctx),
        }
    }

    fn fragment(&mut self, item: Item, ctx: &mut Context<Self>) {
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
        }
    }
}

impl Actor for Session {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Self::Context) {
        let Some(Startup { dialect, principal, address }) = self.startup.take().map(|startup| *startup)
        else {
            return;
        };
        let (own, services) = (address.clone(), self.sessions.services.clone());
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
    }
}

impl Pumped for Session {
    /// Takes one frame a turn, so that a peer which sends without pause holds up no other.
    fn pump(&mut self, ctx: &mut Self::Context, task: &mut task::Context<'_>) {
        if !self.link.is_paused.get()
            && let Poll::Ready(frame) = self.input.poll_frame(&self.link, task)
        {
            match frame {
                Some(frame) => self.frame(frame, ctx),
                None => self.close(Close::NORMAL, ctx),
            }
            task.waker().wake_by_ref();
        }
        let Some(conversation) = &mut self.conversation else { return };
        conversation.poll(task);
        if self.link.is_paused.replace(!conversation.has_room()) && conversation.has_room() {
            task.waker().wake_by_ref();
        }
        self.opening.take_if(|_| conversation.has_opened());
        if self.opening.as_deref_mut().is_some_and(|(deadline, alarm)| alarm.is_due(*deadline, task)) {
            self.close(Close(1008, "not opened within the limit of 10 s"), ctx);
        }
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
