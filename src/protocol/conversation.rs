//! One session's exchange of messages: what is asked, what is in flight, and who answers it.

use std::{
    rc::Rc,
    sync::Arc,
    task::{self, Poll},
};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};

use super::{
    Event, Mail, Services, actions, ahp,
    peer::{Asked, Peer},
    resources,
    rpc::{self, Id, Message, Params},
    tesseron,
};
use crate::{
    delivery::{Close, Outbox},
    failure::{ActionError, code},
    limits::MIB,
};

/// With this much in flight a session is not read from, which pushes back on its peer.
const MOST_IN_FLIGHT: usize = 1024;
const MOST_IN_FLIGHT_BYTES: usize = 16 * MIB;

/// How a session opens.
pub enum Dialect {
    /// The server speaks first. With a key, the session can be resumed.
    Tesseron {
        agent_key: Option<Arc<str>>,
    },
    Ahp,
}

pub(super) enum Stage {
    Tesseron(tesseron::State),
    AwaitingAhp,
    Ahp(Box<ahp::State>),
}

/// The rest of a request, to run once its work is done.
type Then = Box<dyn FnOnce(&mut Conversation)>;
/// A refusal is sent as the reply; otherwise replying is up to the method.
pub(super) type Handled = Result<(), ActionError>;

pub struct Conversation {
    pub(super) services: Arc<Services>,
    pub(super) peer: Rc<Peer>,
    pub(super) mail: Mail,
    pub(super) stage: Stage,
    pub(super) resources: resources::State,
    pub(super) actions: actions::State,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, (usize, Then)>>,
    in_flight_bytes: usize,
    /// The size of the message in hand, which work that it starts may keep alive.
    message_bytes: usize,
}

impl Conversation {
    pub fn start(dialect: Dialect, services: Arc<Services>, outbox: Rc<Outbox>, mail: Mail) -> Self {
        let mut conversation = Self {
            services,
            peer: Peer::new(outbox),
            mail,
            stage: Stage::AwaitingAhp,
            resources: resources::State::default(),
            actions: actions::State::default(),
            in_flight: FuturesUnordered::new(),
            in_flight_bytes: 0,
            message_bytes: 0,
        };
        if let Dialect::Tesseron { agent_key } = dialect {
            conversation.open_tesseron(agent_key);
        }
        conversation
    }

    pub fn has_opened(&self) -> bool {
        match &self.stage {
            Stage::Tesseron(state) => state.is_welcomed,
            Stage::AwaitingAhp => false,
            Stage::Ahp(_) => true,
        }
    }

    /// Whether the next message has to wait.
    pub fn is_busy(&self) -> bool {
        self.in_flight.len() + self.resources.waiting_turns >= MOST_IN_FLIGHT
            || self.in_flight_bytes + self.resources.waiting_bytes >= MOST_IN_FLIGHT_BYTES
            || matches!(&self.stage, Stage::Ahp(state) if state.is_opening)
    }

    pub fn receive(&mut self, frame: &[u8]) {
        self.message_bytes = frame.len();
        match rpc::parse(frame) {
            Ok(Message::Call { id, method, params }) => {
                if let Err(refusal) = self.call(&id, &method, params) {
                    self.peer.refuse(&id, &refusal);
                }
            }
            Ok(Message::Response { id, outcome }) => match id.and_then(|id| self.peer.answered(id)) {
                Some(Asked::Welcome) => self.welcomed(outcome),
                Some(Asked::Confirmation(answer)) => drop(answer.send(actions::is_accepted(outcome))),
                Some(Asked::Watch(stage)) => self.client_answered(stage, outcome),
                None => {}
            },
            Err((id, refusal)) => self.peer.refuse(&id, &refusal),
        }
        self.message_bytes = 0;
    }

    fn call(&mut self, id: &Id, method: &str, params: Params<'_>) -> Handled {
        const NOTIFICATIONS: [&str; 6] = [
            "unsubscribe",
            "action",
            "dispatchAction",
            "resources/unsubscribe",
            "actions/cancel",
            "tesseron/claimed",
        ];
        if id.0.is_none() && !NOTIFICATIONS.contains(&method) {
            return Ok(());
        }
        let out_of_turn =
            |cause| Err(ActionError::coded(code::INVALID_REQUEST, format!("Invalid request: {cause}")));
        match (&self.stage, method) {
            (_, "ping") => self.acknowledge(id),
            (Stage::AwaitingAhp, "initialize") => self.initialize(id, params.parse()?),
            (Stage::AwaitingAhp, "reconnect") => self.reconnect(id, params.parse()?),
            (Stage::AwaitingAhp, _) => out_of_turn("send initialize or reconnect first"),
            (Stage::Ahp(_), "initialize" | "reconnect") => out_of_turn("this session is already initialized"),
            _ if method.starts_with("resources/") => self.call_resources(id, method, params),
            _ if method.starts_with("actions/") => self.call_actions(id, method, params),
            (Stage::Ahp(_), _) => self.call_ahp(id, method, params),
            (Stage::Tesseron(_), "tesseron/claimed") => self.claimed(id, params.parse()?),
            (Stage::Tesseron(_), _) => Err(method_not_found(method)),
        }
    }

    pub fn hear(&mut self, event: Event) {
        match event {
            Event::Close(close) => self.peer.outbox.close(close),
            Event::ResourceList(list) => self.resource_list_changed(&list),
            Event::ActionList(list) => {
                self.peer.notify_around("actions/list_changed", r#"{"actions":"#, &list, "}")
            }
            Event::SubscriptionFinished(id, ending) => self.subscription_finished(id, ending),
            Event::WatchClient(request) => self.watch_client(*request),
            Event::UnwatchClient(channel) => self.unwatch_client(&channel),
        }
    }

    /// Finishes the requests whose work is done.
    pub fn poll(&mut self, task: &mut task::Context<'_>) {
        while let Poll::Ready(Some((bytes, then))) = self.in_flight.poll_next_unpin(task) {
            self.in_flight_bytes -= bytes;
            then(self);
        }
    }

    /// The orderly end. After a panic the conversation is only dropped, and leaves nothing to resume.
    pub fn end(self) {
        self.peer.outbox.close(Close::NORMAL);
        if let Stage::Ahp(state) = self.stage {
            state.park();
        }
    }

    /// Lets `work` run beside the messages that follow. It is dropped if the session ends first.
    pub(super) fn after<T: 'static>(
        &mut self,
        work: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) {
        let bytes = self.message_bytes;
        self.in_flight_bytes += bytes;
        let then = move |done| (bytes, Box::new(move |this: &mut Self| then(this, done)) as Then);
        self.in_flight.push(work.map(then).boxed_local());
    }

    pub(super) fn acknowledge(&self, id: &Id) -> Handled {
        self.peer.reply(id, &());
        Ok(())
    }

    /// A listener that forwards a new list to this session.
    pub(super) fn forward<T: Clone + 'static>(&self, event: fn(T) -> Event) -> impl Fn(&T) + Send + use<T> {
        let mail = self.mail.clone();
        move |news| mail.do_send(event(news.clone()))
    }
}

pub(super) fn method_not_found(method: &str) -> ActionError {
    ActionError::coded(code::METHOD_NOT_FOUND, format!("Method not found: {method}"))
}
