//! One session's exchange of messages: which family gets each, and when.

use std::{collections::VecDeque, rc::Rc, sync::Arc, task};

use actix::Recipient;
use bytes::Bytes;

use super::{
    Services,
    actions::{ActionEvent, ActionMethods},
    ahp::{AhpSession, ClientEvent},
    family::{Call, Family, Handled},
    log,
    peer::Peer,
    resources::{ResourceEvent, ResourceMethods},
    rpc::{self, Answer, Message},
    tesseron::TesseronSession,
};
use crate::{
    access::Principal,
    delivery::{Close, Outbox, Post},
    failure::{ActionError, code},
    limits::{QUEUED_REQUEST_BYTES, QUEUED_REQUESTS},
    report::{self, Moment, ReportSender, Sample, SessionReport},
};

/// How a session opens.
pub enum Dialect {
    /// The server speaks first. With a key, the session can be resumed.
    Tesseron {
        agent_key: Option<Arc<str>>,
    },
    Ahp,
}

/// What a conversation hears from the rest of the server.
#[derive(actix::Message)]
#[rtype("()")]
pub enum Event {
    Close(Close),
    Resources(ResourceEvent),
    Actions(ActionEvent),
    Client(ClientEvent),
    Report(ReportSender),
}

/// Lets one address of the session serve as each family's own.
macro_rules! posts {
    ($($variant:ident($message:ty)),*) => {$(
        impl Post<$message> for Recipient<Event> {
            fn post(&self, message: $message) {
                self.do_send(Event::$variant(message));
            }
        }
    )*};
}
posts!(Close(Close), Resources(ResourceEvent), Actions(ActionEvent), Client(ClientEvent));

enum Stage {
    Tesseron(Box<TesseronSession>),
    AwaitingAhp,
    Ahp(Box<AhpSession>),
}

pub struct Conversation {
    services: Arc<Services>,
    peer: Rc<Peer>,
    address: Arc<Recipient<Event>>,
    stage: Stage,
    resources: ResourceMethods,
    actions: ActionMethods,
    /// Requests that came while the session was busy.
    queue: VecDeque<Bytes>,
    queued_bytes: usize,
    last_heard: Moment,
}

/// What a request is about, for the log.
#[derive(serde::Deserialize)]
struct Target {
    name: Option<String>,
    uri: Option<String>,
}

impl Conversation {
    pub fn start(
        dialect: Dialect,
        principal: Principal,
        services: Arc<Services>,
        outbox: Rc<Outbox>,
        address: Arc<Recipient<Event>>,
    ) -> Self {
        let peer = Peer::new(outbox, principal);
        let stage = match dialect {
            Dialect::Tesseron { agent_key } => {
                Stage::Tesseron(TesseronSession::new(&services.tesseron, &peer, agent_key))
            }
            Dialect::Ahp => Stage::AwaitingAhp,
        };
        let mut conversation = Self {
            resources: ResourceMethods::new(&services.resources, &peer, address.clone()),
            actions: ActionMethods::new(&services.actions, &peer, address.clone()),
            services,
            peer,
            address,
            stage,
            queue: VecDeque::new(),
            queued_bytes: 0,
            last_heard: Moment::now(),
        };
        if let Stage::Tesseron(session) = &mut conversation.stage {
            // Before the hello, so that no change falls between the two.
            (conversation.resources.list.is_held, conversation.actions.list.is_held) = (true, true);
            conversation.resources.follow_list();
            conversation.actions.follow_list();
            session.begin();
        }
        conversation
    }

    pub fn has_opened(&self) -> bool {
        match &self.stage {
            Stage::Tesseron(session) => session.is_welcomed(),
            Stage::AwaitingAhp => false,
            Stage::Ahp(_) => true,
        }
    }

    /// If not, the socket is left unread, which pushes back on the peer.
    pub fn has_room(&self) -> bool {
        self.queue.len() < QUEUED_REQUESTS && self.queued_bytes < QUEUED_REQUEST_BYTES
    }

    fn is_busy(&self) -> bool {
        self.peer.is_busy() || matches!(&self.stage, Stage::Ahp(session) if session.is_opening())
    }

    pub fn receive(&mut self, frame: Bytes) {
        self.last_heard = Moment::now();
        let must_wait = !self.queue.is_empty() || self.is_busy();
        if !self.take(&frame, must_wait) {
            self.queued_bytes += frame.len();
            self.queue.push_back(frame);
        }
    }

    /// False if the message was left for later. Answers and cancellations never are: they are what
    /// frees a busy session.
    fn take(&mut self, frame: &[u8], must_wait: bool) -> bool {
        match rpc::parse(frame) {
            Ok(Message::Call { id, method, params }) => {
                let peer = self.peer.clone();
                let call = Call { peer: &peer, id, method: &method, params, bytes: frame.len() };
                if must_wait && !self.actions.is_cancelled_by(&call) {
                    return false;
                }
                let target = || call.params().ok().and_then(|Target { name, uri }| name.or(uri));
                log::request(&peer.span, call.method, target);
                if let Err(refusal) = self.route(&call) {
                    peer.refuse(&call.id, &refusal);
                }
            }
            Ok(Message::Answer(answer)) => self.answered(&answer),
            Err(_) if must_wait => return false,
            Err((id, refusal)) => self.peer.refuse(&id, &refusal),
        }
        true
    }

    fn route(&mut self, call: &Call<'_>) -> Handled {
        if call.method == "ping" {
            return call.acknowledge();
        }
        let handled = match &mut self.stage {
            Stage::AwaitingAhp => {
                let opened =
                    AhpSession::open(&self.services.ahp, call, self.address.clone(), self.address.clone())?;
                opened.into_iter().for_each(|session| self.stage = Stage::Ahp(session));
                return Ok(());
            }
            Stage::Tesseron(session) => session.call(call),
            Stage::Ahp(session) => {
                // A stock AHP client would not know what to make of these lists.
                match call.method.split_once('/') {
                    Some(("resources", _)) => self.resources.follow_list(),
                    Some(("actions", _)) => self.actions.follow_list(),
                    _ => {}
                }
                session.route(call)
            }
        };
        let unknown =
            || Err(ActionError::coded(code::METHOD_NOT_FOUND, format!("Method not found: {}", call.method)));
        handled
            .or_else(|| self.resources.call(call))
            .or_else(|| self.actions.call(call))
            .unwrap_or_else(unknown)
    }

    fn answered(&mut self, answer: &Answer<'_>) {
        self.actions.answered(answer);
        match &mut self.stage {
            Stage::Tesseron(session) => {
                if session.answered(answer) {
                    (self.resources.list.is_held, self.actions.list.is_held) = (false, false);
                    self.announce_lists();
                }
            }
            Stage::Ahp(session) => session.reverse.answered(answer),
            Stage::AwaitingAhp => {}
        }
    }

    fn announce_lists(&mut self) {
        self.resources.announce();
        self.actions.announce();
    }

    pub fn hear(&mut self, event: Event) {
        match (event, &mut self.stage) {
            (Event::Close(close), _) => self.peer.outbox.close(close),
            (Event::Resources(event), _) => self.resources.hear(event),
            (Event::Actions(event), _) => self.actions.hear(event),
            (Event::Client(event), Stage::Ahp(session)) => session.reverse.hear(event),
            (Event::Client(_), _) => {}
            (Event::Report(to), _) => drop(to.send(self.report())),
        }
    }

    fn report(&self) -> SessionReport {
        let (protocol, watches) = match &self.stage {
            Stage::Tesseron(_) => ("Tesseron", Sample::EMPTY),
            Stage::AwaitingAhp => ("AHP", Sample::EMPTY),
            Stage::Ahp(session) => ("AHP", session.watched()),
        };
        SessionReport {
            client_id: self.peer.client_id.borrow().clone(),
            protocol,
            subject: report::subject(&self.peer.principal.owner()),
            last_heard: self.last_heard,
            resources: self.resources.followed(),
            watches,
            behind_bytes: self.peer.outbox.progress().1 + self.peer.outbox.lag().get(),
        }
    }

    /// Finishes the requests whose work is done, and starts those that waited.
    pub fn poll(&mut self, task: &mut task::Context<'_>) {
        self.announce_lists();
        self.resources.list.wake_when_due(&self.peer.outbox, task);
        self.actions.list.wake_when_due(&self.peer.outbox, task);
        loop {
            self.resources.poll(task);
            self.actions.poll(task);
            match &mut self.stage {
                Stage::Tesseron(session) => session.poll(task),
                Stage::Ahp(session) => session.poll_all(task),
                Stage::AwaitingAhp => {}
            }
            if self.queue.is_empty() {
                return self.queue.shrink_to_fit();
            }
            if self.is_busy() {
                return self.peer.wake_when_less_busy(task);
            }
            while !self.is_busy()
                && let Some(frame) = self.queue.pop_front()
            {
                self.queued_bytes -= frame.len();
                self.take(&frame, false);
            }
        }
    }

    /// The orderly end. After a panic the conversation is only dropped, and leaves nothing to resume.
    pub fn end(self) {
        let Close(code, cause) = self.peer.outbox.ending().unwrap_or(Close::NORMAL);
        tracing::debug!(parent: &self.peer.span, code, cause, "ended");
        self.peer.outbox.close(Close::NORMAL);
        if let Stage::Ahp(session) = self.stage {
            session.park();
        }
    }
}
