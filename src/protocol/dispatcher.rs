//! An agent's session: which group of methods gets each message, and when.

use std::{collections::VecDeque, rc::Rc, sync::Arc};

use actix::Addr;
use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::{
    actions::ActionMethods,
    ahp::{AhpSession, ClientEvent, KnownClients},
    lists::ListChanged,
    log,
    method_group::{Handled, MethodGroup, RpcCall},
    peer::Peer,
    publishing::PublishMethods,
    resources::ResourceMethods,
    session_sink::SubscriptionEvent,
    tesseron::{TesseronSession, TesseronState},
};
use crate::{
    access::Caller,
    actions::ActionDescriptor,
    common::{
        failure::{ActionError, code},
        limits::{INBOUND_MESSAGE_BYTES, QUEUED_REQUEST_BYTES, QUEUED_REQUESTS},
        listeners::ListenerGuard,
        report::{Broadcast, Sample, SessionReport, Timestamp},
    },
    core::Core,
    resources::ResourceDescriptor,
    session::{Close, Outbox, Protocol, ProtocolHandler, Session, TokenWatch, renewal},
    supervise::{Kind, Wake},
    wire::{
        jsonrpc::{self, Answer, Message},
        tesseron::Renew,
    },
};

const RENEW: &str = "tidings/renew";

/// What all of a server's agent sessions share.
pub struct ProtocolState {
    pub core: Arc<Core>,
    pub tesseron: Arc<TesseronState>,
    pub clients: KnownClients,
    pub stopping: CancellationToken,
}

/// How a session opens.
pub enum Dialect {
    /// The server speaks first. With a key, the session can be resumed.
    Tesseron {
        agent_key: Option<Arc<str>>,
    },
    Ahp,
}

/// What the handshake settled.
pub struct RpcSetup {
    pub state: Arc<ProtocolState>,
    pub dialect: Dialect,
    pub caller: Caller,
}

enum Opening {
    Tesseron(Box<TesseronSession>),
    AwaitingAhp,
    Ahp(Box<AhpSession>),
}

pub struct RpcDispatcher {
    state: Arc<ProtocolState>,
    peer: Rc<Peer>,
    address: Addr<Session<Self>>,
    opening: Opening,
    resources: ResourceMethods,
    /// Made with the first write.
    publishing: Option<Box<PublishMethods>>,
    actions: ActionMethods,
    /// Requests that came while the session was busy.
    queue: VecDeque<Bytes>,
    queued_bytes: usize,
    last_heard: Timestamp,
    token: Option<Box<TokenWatch>>,
    _broadcasts: ListenerGuard<Broadcast>,
}

/// What a request is about, for the log.
#[derive(serde::Deserialize)]
struct LoggedParams {
    name: Option<String>,
    uri: Option<String>,
}

impl Protocol for RpcDispatcher {
    type Setup = RpcSetup;

    const KIND: Kind = Kind::Session;
    const MAX_MESSAGE_BYTES: usize = INBOUND_MESSAGE_BYTES;
    const TOO_LARGE: Close = Close::new(1009, "over the limit of 4 MiB on an inbound message");

    fn start(setup: RpcSetup, outbox: Rc<Outbox>, address: Addr<Session<Self>>) -> Self {
        let RpcSetup { state, dialect, caller } = setup;
        let peer = Peer::new(outbox, caller.principal, state.core.supervisor.metrics().refusals.clone());
        let token =
            caller.credential.map(|credential| TokenWatch::start(credential, address.clone().recipient()));
        let session = address.clone();
        let broadcasts = state.core.sessions.listen(move |broadcast| session.do_send(broadcast.clone()));
        // This comes after the listening, so that no shutdown falls between the two.
        if state.stopping.is_cancelled() {
            peer.outbox.close(Close::SHUTDOWN);
        }
        let mut dispatcher = Self {
            resources: ResourceMethods::new(&state.core.resources, &peer, address.clone().recipient()),
            publishing: None,
            actions: ActionMethods::new(&state.core.actions, &peer),
            state,
            peer,
            address,
            opening: Opening::AwaitingAhp,
            queue: VecDeque::new(),
            queued_bytes: 0,
            last_heard: Timestamp::now(),
            token,
            _broadcasts: broadcasts,
        };
        if let Dialect::Tesseron { agent_key } = dialect {
            // The lists are followed before the hello, so that no change falls between the two.
            dispatcher.hold_lists(true);
            dispatcher.follow_resource_list();
            dispatcher.follow_action_list();
            let session = TesseronSession::start(&dispatcher.state.tesseron, &dispatcher.peer, agent_key);
            dispatcher.opening = Opening::Tesseron(session);
        }
        dispatcher
    }

    fn receive(&mut self, frame: Bytes) {
        self.last_heard = Timestamp::now();
        if let Some(Err(close)) = self.token.as_ref().map(|token| token.check(self.last_heard.0)) {
            return self.peer.outbox.close(close);
        }
        let must_wait = !self.queue.is_empty() || self.is_busy();
        if must_wait && !self.may_skip_the_queue(&frame) {
            self.queued_bytes += frame.len();
            self.queue.push_back(frame);
        } else {
            self.dispatch(&frame);
        }
    }

    fn advance(&mut self, wake: &mut Wake<'_>) {
        self.announce_lists();
        loop {
            self.resources.finish_calls(wake);
            if let Some(publishing) = &mut self.publishing {
                publishing.finish_calls(wake);
            }
            self.actions.finish_calls(wake);
            match &mut self.opening {
                Opening::Tesseron(session) => session.finish_calls(wake),
                Opening::Ahp(session) => session.finish_all_calls(wake),
                Opening::AwaitingAhp => {}
            }
            if self.queue.is_empty() {
                return self.queue.shrink_to_fit();
            }
            if self.is_busy() {
                return;
            }
            while !self.is_busy()
                && let Some(frame) = self.queue.pop_front()
            {
                self.queued_bytes -= frame.len();
                self.dispatch(&frame);
            }
        }
    }

    fn has_room(&self) -> bool {
        self.queue.len() < QUEUED_REQUESTS && self.queued_bytes < QUEUED_REQUEST_BYTES
    }

    fn has_opened(&self) -> bool {
        match &self.opening {
            Opening::Tesseron(session) => session.is_welcomed(),
            Opening::AwaitingAhp => false,
            Opening::Ahp(_) => true,
        }
    }

    fn end(self, close: &Close) {
        tracing::debug!(parent: &self.peer.span, code = close.code, cause = &*close.reason, "ended");
        if let Opening::Ahp(session) = self.opening {
            session.park();
        }
    }
}

impl RpcDispatcher {
    fn is_busy(&self) -> bool {
        self.peer.is_busy() || matches!(&self.opening, Opening::Ahp(session) if session.is_opening())
    }

    /// Answers and cancellations never wait, since they are what frees a busy session. Nor can a renewal.
    fn may_skip_the_queue(&self, frame: &[u8]) -> bool {
        match jsonrpc::parse(frame) {
            Ok(Message::Answer(_)) => true,
            Ok(Message::Call { method, params, .. }) => {
                method == RENEW || self.actions.is_cancelled_by(&method, params)
            }
            Err(_) => false,
        }
    }

    fn dispatch(&mut self, frame: &[u8]) {
        match jsonrpc::parse(frame) {
            Ok(Message::Call { id, method, params }) => {
                self.state.core.supervisor.metrics().requests.inc();
                let peer = self.peer.clone();
                let call = RpcCall { peer: &peer, id, method: &method, params, bytes: frame.len() };
                let target = || call.params().ok().and_then(|LoggedParams { name, uri }| name.or(uri));
                log::request(&peer.span, call.method, target);
                if let Err(error) = self.route(&call) {
                    peer.refuse(call.id.as_ref(), &error);
                }
            }
            Ok(Message::Answer(answer)) => self.answered(&answer),
            Err(malformed) => self.peer.refuse(Some(&malformed.id), &malformed.error),
        }
    }

    fn route(&mut self, call: &RpcCall<'_>) -> Handled {
        if call.method == "ping" {
            return call.acknowledge();
        }
        if call.method == RENEW {
            return self.renew(call);
        }
        let handled = match &mut self.opening {
            Opening::AwaitingAhp => return self.open_ahp(call),
            Opening::Tesseron(session) => session.call(call),
            Opening::Ahp(session) => session.route(call),
        };
        if let Some(handled) = handled {
            return handled;
        }
        // A stock AHP client would not know what to make of the lists, so they start with their first use.
        let handled = if PublishMethods::serves(call.method) {
            let start = || PublishMethods::new(&self.state.core.publisher, &self.peer);
            self.publishing.get_or_insert_with(start).call(call)
        } else if call.method.starts_with("resources/") {
            if !self.resources.list.is_following() && ResourceMethods::asks_for_lists(call) {
                self.follow_resource_list();
            }
            self.resources.call(call)
        } else if call.method.starts_with("actions/") {
            self.follow_action_list();
            self.actions.call(call)
        } else {
            None
        };
        handled.unwrap_or_else(|| {
            Err(ActionError::coded(code::METHOD_NOT_FOUND, format!("Method not found: {}", call.method)))
        })
    }

    fn renew(&mut self, call: &RpcCall<'_>) -> Handled {
        let Renew { token } = call.params()?;
        let Caller { principal, credential } =
            renewal(&self.state.core.keyring, &self.peer.principal(), token)?;
        self.token =
            credential.map(|credential| TokenWatch::start(credential, self.address.clone().recipient()));
        self.peer.set_principal(principal);
        call.acknowledge()
    }

    fn open_ahp(&mut self, call: &RpcCall<'_>) -> Handled {
        let close = self.address.clone().recipient();
        let client_events = self.address.clone().recipient();
        if let Some(session) =
            AhpSession::open(&self.state.core, &self.state.clients, call, close, client_events)?
        {
            self.opening = Opening::Ahp(session);
        }
        Ok(())
    }

    fn answered(&mut self, answer: &Answer<'_>) {
        self.actions.answered(answer);
        match &mut self.opening {
            Opening::Tesseron(session) => {
                session.answered(answer);
                if session.is_welcomed() {
                    self.hold_lists(false);
                    self.announce_lists();
                }
            }
            Opening::Ahp(session) => session.reverse.answered(answer),
            Opening::AwaitingAhp => {}
        }
    }

    fn follow_resource_list(&mut self) {
        if !self.resources.list.is_following() {
            let changes = &self.state.core.resources.changes.list;
            self.resources.list.follow(changes, self.address.clone().recipient());
        }
    }

    fn follow_action_list(&mut self) {
        if !self.actions.list.is_following() {
            let changes = &self.state.core.actions.list_changes;
            self.actions.list.follow(changes, self.address.clone().recipient());
        }
    }

    fn hold_lists(&mut self, is_held: bool) {
        self.resources.list.is_held = is_held;
        self.actions.list.is_held = is_held;
    }

    fn announce_lists(&mut self) {
        self.resources.announce();
        self.actions.announce();
    }

    fn report(&self) -> SessionReport {
        let (protocol, watches) = match &self.opening {
            Opening::Tesseron(_) => ("Tesseron", Sample::EMPTY),
            Opening::AwaitingAhp => ("AHP", Sample::EMPTY),
            Opening::Ahp(session) => ("AHP", session.watched()),
        };
        SessionReport {
            client_id: self.peer.client_id(),
            protocol,
            subject: self.peer.principal().owner().subject(),
            last_heard: self.last_heard,
            resources: self.resources.followed(),
            watches,
            behind_bytes: self.peer.outbox.unsent_replies() + self.peer.outbox.window.unsent_bytes(),
        }
    }
}

impl ProtocolHandler<Close> for RpcDispatcher {
    fn handle(&mut self, close: Close) {
        self.peer.outbox.close(close);
    }
}

impl ProtocolHandler<Broadcast> for RpcDispatcher {
    fn handle(&mut self, broadcast: Broadcast) {
        match broadcast {
            Broadcast::Shutdown => self.peer.outbox.close(Close::SHUTDOWN),
            Broadcast::CutOff => self.resources.close_if_following_replicated(),
            Broadcast::Report(reports) => {
                let _ = reports.send(self.report());
            }
        }
    }
}

impl ProtocolHandler<SubscriptionEvent> for RpcDispatcher {
    fn handle(&mut self, event: SubscriptionEvent) {
        self.resources.handle(event);
    }
}

impl ProtocolHandler<ListChanged<ResourceDescriptor>> for RpcDispatcher {
    fn handle(&mut self, ListChanged(change): ListChanged<ResourceDescriptor>) {
        let principal = self.peer.principal();
        if change.names.iter().any(|name| principal.may_follow(name)) {
            self.resources.list.note(change);
            self.resources.announce();
        }
    }
}

impl ProtocolHandler<ListChanged<ActionDescriptor>> for RpcDispatcher {
    fn handle(&mut self, ListChanged(change): ListChanged<ActionDescriptor>) {
        let principal = self.peer.principal();
        if change.names.iter().any(|name| principal.may_invoke(name)) {
            self.actions.list.note(change);
            self.actions.announce();
        }
    }
}

impl ProtocolHandler<ClientEvent> for RpcDispatcher {
    fn handle(&mut self, event: ClientEvent) {
        if let Opening::Ahp(session) = &mut self.opening {
            session.reverse.handle(event);
        }
    }
}
