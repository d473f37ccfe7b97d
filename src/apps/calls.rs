//! What an app has been asked and has yet to answer, and what it is subscribed to.

use std::{
    collections::HashMap,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use serde::Serialize;

use tokio::sync::{mpsc, oneshot};

use super::link::{AppLink, AppOutcome, AppRequest, CallId, Remark, ToApp};
use crate::{
    common::{
        failure::ActionError,
        json::{Json, ValueTag},
        limits::{APP_CALLS, APP_UNSENT_BYTES},
    },
    resources::Inbox,
    session::Outbox,
    wire::{
        jsonrpc,
        tesseron::{Cancel, Invoke, ReadResource, SubscribeToResource, Unsubscribe},
    },
};

/// An update that follows a subscribe so closely is taken to be what the app gives every new subscriber.
const AT_ONCE: Duration = Duration::from_millis(250);

/// Who waits for an answer.
enum Waiter {
    Caller(oneshot::Sender<AppOutcome>),
    Reader(oneshot::Sender<AppOutcome>, Arc<str>),
    Invoker(oneshot::Sender<AppOutcome>, mpsc::Sender<Remark>),
    /// The subscription of this id has been renewed, and may have missed a value.
    Renewal(Arc<str>),
}

struct AppSubscription {
    name: Arc<str>,
    inbox: Arc<Inbox>,
    /// Present until its first update.
    began: Option<Instant>,
    is_renewed: bool,
    /// What the first read since subscribing gave. Until there is an update, that is what followers have.
    first_read: Option<ValueTag>,
}

impl AppSubscription {
    /// `None` if no agent has been given a value since the subscription began.
    fn known_value(&self) -> Option<ValueTag> {
        self.inbox.latest().map(|value| value.etag()).or(self.first_read)
    }
}

pub struct AppCalls {
    pub link: Arc<AppLink>,
    outbox: Rc<Outbox>,
    waiters: HashMap<CallId, Waiter>,
    subscriptions: HashMap<Arc<str>, AppSubscription>,
}

fn text_of(id: CallId) -> Arc<str> {
    id.0.to_string().into()
}

impl AppCalls {
    pub fn new(link: Arc<AppLink>, outbox: Rc<Outbox>) -> Self {
        Self { link, outbox, waiters: HashMap::new(), subscriptions: HashMap::new() }
    }

    pub fn handle(&mut self, message: ToApp) {
        match message {
            ToApp::Call { answer, .. } if self.is_overloaded() => {
                let cause = format!(
                    "The app is over the limit of {APP_CALLS} calls, or 16 MiB, that it has yet to take"
                );
                let _ = answer.send(Err(ActionError::new(cause)));
            }
            ToApp::Call { id, request, answer } => self.call(id, request, answer),
            ToApp::GiveUp(id) => {
                if let Some(Waiter::Invoker(..)) = self.waiters.remove(&id) {
                    let cancel = Cancel { invocation_id: text_of(id) };
                    self.outbox.send(jsonrpc::notification("actions/cancel", &cancel));
                }
            }
            ToApp::Unsubscribe(inbox) => {
                let ended =
                    self.subscriptions.extract_if(|_, known| Arc::ptr_eq(&known.inbox, &inbox)).next();
                if let Some((subscription_id, _)) = ended {
                    self.unsubscribe(subscription_id);
                }
                inbox.forget_latest();
            }
            ToApp::Answer(id, choice) => self.outbox.send(jsonrpc::result(&id, &choice)),
            ToApp::Close(close) => self.outbox.close(close),
            // The session takes this one itself.
            ToApp::Probe(_) => {}
        }
    }

    fn is_overloaded(&self) -> bool {
        self.waiters.len() >= APP_CALLS || self.outbox.unsent_replies() > APP_UNSENT_BYTES
    }

    fn request(&self, id: CallId, method: &str, params: &impl Serialize) {
        self.outbox.send(jsonrpc::request(id.0, method, params));
    }

    fn call(&mut self, id: CallId, request: AppRequest, answer: oneshot::Sender<AppOutcome>) {
        let waiter = match request {
            AppRequest::Read { name } => {
                self.request(id, "resources/read", &ReadResource::plain(name.clone()));
                Waiter::Reader(answer, name)
            }
            AppRequest::Subscribe { name, inbox } => {
                self.subscribe(id, name.clone(), text_of(id));
                let began = Some(Instant::now());
                let subscription =
                    AppSubscription { name, inbox, began, is_renewed: false, first_read: None };
                self.subscriptions.insert(text_of(id), subscription);
                Waiter::Caller(answer)
            }
            AppRequest::Invoke { name, input, remarks } => {
                self.request(
                    id,
                    "actions/invoke",
                    &Invoke { name, invocation_id: text_of(id), input: Some(input) },
                );
                Waiter::Invoker(answer, remarks)
            }
        };
        self.waiters.insert(id, waiter);
    }

    fn subscribe(&self, id: CallId, name: Arc<str>, subscription_id: Arc<str>) {
        self.request(
            id,
            "resources/subscribe",
            &SubscribeToResource { name: Some(name), subscription_id, ..Default::default() },
        );
    }

    fn unsubscribe(&self, subscription_id: Arc<str>) {
        self.request(self.link.next_id(), "resources/unsubscribe", &Unsubscribe { subscription_id });
    }

    /// Subscribes again where the app may have ended a subscription, and reads what was missed.
    pub fn renew(&mut self, may_have_ended: impl Fn(&str) -> bool) {
        let mut renewed = Vec::new();
        for (subscription_id, subscription) in &mut self.subscriptions {
            if may_have_ended(subscription_id) {
                subscription.is_renewed = true;
                subscription.began = Some(Instant::now());
                renewed.push((subscription_id.clone(), subscription.name.clone()));
            }
        }
        for (subscription_id, name) in renewed {
            self.unsubscribe(subscription_id.clone());
            self.subscribe(self.link.next_id(), name.clone(), subscription_id.clone());
            if !self.is_overloaded() {
                let id = self.link.next_id();
                self.request(id, "resources/read", &ReadResource::plain(name));
                self.waiters.insert(id, Waiter::Renewal(subscription_id));
            }
        }
    }

    /// Passes an update on. Returns the inbox that has it, unless its subscription has ended.
    pub fn push(&mut self, subscription_id: &str, value: Json) -> Option<&Arc<Inbox>> {
        let subscription = self.subscriptions.get_mut(subscription_id)?;
        let is_at_once = subscription.began.take().is_some_and(|began| began.elapsed() < AT_ONCE);
        if is_at_once && !subscription.is_renewed {
            subscription.inbox.note_initial_value();
        }
        // An app that greets each subscriber with its value does so after a renewal too.
        let is_greeting = is_at_once && subscription.is_renewed && subscription.inbox.has_initial_value();
        if !is_greeting || subscription.known_value() != Some(value.etag()) {
            subscription.inbox.push([value]);
        }
        Some(&subscription.inbox)
    }

    /// False if nobody takes it, because the invocation is over or its agent is far behind.
    pub fn remark(&self, invocation_id: &str, remark: Remark) -> bool {
        let Ok(id) = invocation_id.parse() else { return false };
        match self.waiters.get(&CallId(id)) {
            Some(Waiter::Invoker(_, remarks)) => remarks.try_send(remark).is_ok(),
            _ => false,
        }
    }

    pub fn answered(&mut self, id: CallId, outcome: AppOutcome) {
        match self.waiters.remove(&id) {
            Some(Waiter::Caller(caller) | Waiter::Invoker(caller, _)) => {
                let _ = caller.send(outcome);
            }
            Some(Waiter::Reader(caller, name)) => {
                let subscription = self.subscriptions.values_mut().find(|known| known.name == name);
                if let (Some(subscription), Ok(value)) = (subscription, &outcome) {
                    subscription.first_read.get_or_insert_with(|| value.etag());
                }
                let _ = caller.send(outcome);
            }
            Some(Waiter::Renewal(subscription_id)) => {
                let (Some(subscription), Ok(value)) = (self.subscriptions.get_mut(&subscription_id), outcome)
                else {
                    return;
                };
                match subscription.known_value() {
                    Some(known) if known != value.etag() => subscription.inbox.push([value]),
                    Some(_) => {}
                    None => subscription.first_read = Some(value.etag()),
                }
            }
            None => {}
        }
    }
}
