//! The `resources/*` methods.
//!
//! Requests on one subscription id take turns: the next starts once the subscription before it has
//! stopped, so nothing of the old one can follow the new one's acknowledgement.

use std::{
    cell::Cell,
    collections::{HashMap, VecDeque},
    rc::Rc,
    sync::Arc,
    task,
};

use futures_util::FutureExt;
use indexmap::IndexSet;
use serde::Deserialize;

use super::{
    Conversation, Event, Mail,
    conversation::{Handled, Stage, method_not_found},
    peer::{Peer, shared, text},
    rpc::{Id, Params, check_length},
};
use crate::{
    delivery::{Close, Ending, Listening, Sink, Traffic, ValueSink},
    failure::ActionError,
    json::Json,
    limits::SESSION_SUBSCRIPTIONS,
    resources::{Subscribed, not_subscribable},
};

#[derive(Default)]
pub struct State {
    slots: HashMap<Arc<str>, Slot>,
    /// Slots whose subscription has not been told to stop, or is about to be replaced.
    wanted: usize,
    /// Ended by the change that the next `list_changed` announces.
    ended: IndexSet<Arc<str>>,
    listening: Option<Listening<Json>>,
    pub waiting_turns: usize,
    pub waiting_bytes: usize,
}

struct Slot {
    /// `None` while it is stopping.
    subscribed: Option<Subscribed>,
    turns: VecDeque<Turn>,
}

/// Subscribes to `name`, or with none, unsubscribes.
struct Turn {
    id: Id,
    name: Option<Arc<str>>,
}

impl Slot {
    fn is_wanted(&self) -> bool {
        self.turns.back().is_none_or(|last| last.name.is_some())
    }
}

impl Turn {
    fn bytes(&self) -> usize {
        self.id.0.as_deref().map_or(0, str::len)
    }
}

#[derive(Deserialize)]
struct ReadParams {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubscribeParams {
    name: Arc<str>,
    subscription_id: Arc<str>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UnsubscribeParams {
    subscription_id: Arc<str>,
}

pub fn too_many_subscriptions() -> ActionError {
    ActionError::invalid_params(format!(
        "over the limit of {SESSION_SUBSCRIPTIONS} subscriptions in a session"
    ))
}

impl Conversation {
    pub(super) fn call_resources(&mut self, id: &Id, method: &str, params: Params<'_>) -> Handled {
        if let Stage::Ahp(_) = self.stage {
            self.listen_to_resource_list();
        }
        match method {
            "resources/read" => self.read_resource(id, &params.parse::<ReadParams>()?.name),
            "resources/list" => {
                let list = Json::of_message(&self.services.resources.catalog.descriptors());
                self.peer.reply_around(id, r#"{"resources":"#, &list, "}");
            }
            "resources/subscribe" => {
                let SubscribeParams { name, subscription_id } = params.parse()?;
                check_length("subscriptionId", &subscription_id)?;
                check_length("name", &name).map_err(|_| not_subscribable(&name))?;
                if !self.resources.slots.get(&subscription_id).is_some_and(Slot::is_wanted) {
                    self.check_room_to_subscribe()?;
                }
                self.take_turn(subscription_id, Turn { id: id.clone(), name: Some(name) });
            }
            "resources/unsubscribe" => {
                let UnsubscribeParams { subscription_id } = params.parse()?;
                self.take_turn(subscription_id, Turn { id: id.clone(), name: None });
            }
            _ => return Err(method_not_found(method)),
        }
        Ok(())
    }

    pub(super) fn listen_to_resource_list(&mut self) {
        if self.resources.listening.is_none() {
            self.resources.listening =
                Some(self.services.resources.news.list.listen(self.forward(Event::ResourceList)));
        }
    }

    /// Subscriptions to resources and to watches count together.
    pub(super) fn check_room_to_subscribe(&self) -> Handled {
        let to_watches = if let Stage::Ahp(state) = &self.stage { state.subscriptions() } else { 0 };
        if self.resources.wanted + to_watches >= SESSION_SUBSCRIPTIONS {
            return Err(too_many_subscriptions());
        }
        Ok(())
    }

    fn read_resource(&mut self, id: &Id, name: &str) {
        fn answer(peer: &Peer, id: &Id, value: Result<Json, ActionError>) {
            match value {
                Ok(value) => peer.reply_around(id, r#"{"value":"#, &value, "}"),
                Err(refusal) => peer.refuse(id, &refusal),
            }
        }
        let mut reading = Box::pin(self.services.resources.read(name));
        match reading.as_mut().now_or_never() {
            Some(value) => answer(&self.peer, id, value),
            None => {
                let id = id.clone();
                self.after(reading, move |this, value| answer(&this.peer, &id, value));
            }
        }
    }

    fn take_turn(&mut self, subscription_id: Arc<str>, turn: Turn) {
        let state = &mut self.resources;
        state.ended.shift_remove(&subscription_id);
        if let Some(slot) = state.slots.get_mut(&subscription_id) {
            state.wanted = state.wanted + usize::from(turn.name.is_some()) - usize::from(slot.is_wanted());
            state.waiting_turns += 1;
            state.waiting_bytes += turn.bytes();
            slot.subscribed = None;
            return slot.turns.push_back(turn);
        }
        let Some(name) = turn.name else { return self.peer.reply(&turn.id, &()) };
        let start = format!(
            r#"{{"jsonrpc":"2.0","method":"resources/updated","params":{{"subscriptionId":{},"value":"#,
            Json::of_message(&subscription_id).text()
        );
        let sink = UpdateSink {
            peer: self.peer.clone(),
            mail: self.mail.clone(),
            request: turn.id,
            name: name.clone(),
            subscription_id: subscription_id.clone(),
            start: start.into(),
        };
        let subscribed = Some(self.services.resources.subscribe(name, sink));
        state.slots.insert(subscription_id, Slot { subscribed, turns: VecDeque::new() });
        state.wanted += 1;
    }

    pub(super) fn subscription_finished(&mut self, subscription_id: Arc<str>, ending: Ending) {
        let state = &mut self.resources;
        let Some(slot) = state.slots.remove(&subscription_id) else { return };
        state.wanted -= usize::from(slot.is_wanted());
        state.waiting_turns -= slot.turns.len();
        state.waiting_bytes -= slot.turns.iter().map(Turn::bytes).sum::<usize>();
        if ending == Ending::Retired && state.listening.is_some() {
            state.ended.insert(subscription_id.clone());
        }
        slot.turns.into_iter().for_each(|turn| self.take_turn(subscription_id.clone(), turn));
    }

    pub(super) fn resource_list_changed(&mut self, list: &Json) {
        let ended = Vec::from_iter(std::mem::take(&mut self.resources.ended));
        let end = if ended.is_empty() {
            "}".into()
        } else {
            format!(r#","ended":{}}}"#, Json::of_message(&ended).text())
        };
        self.peer.notify_around("resources/list_changed", r#"{"resources":"#, list, &end);
    }
}

struct UpdateSink {
    peer: Rc<Peer>,
    mail: Mail,
    request: Id,
    name: Arc<str>,
    subscription_id: Arc<str>,
    /// An update, up to its value.
    start: Box<str>,
}

impl Sink for UpdateSink {
    fn has_room(&mut self, task: &mut task::Context<'_>) -> bool {
        self.peer.outbox.has_room(task)
    }

    fn fail(&mut self) {
        self.peer.outbox.close(Close::FAILED);
    }
}

impl ValueSink for UpdateSink {
    fn acknowledge(&mut self) {
        self.peer.reply(&std::mem::take(&mut self.request), &());
    }

    fn deliver(&mut self, value: &Json, skipped: u64) {
        let send = |end: &str| {
            self.peer.outbox.text(Traffic::Update, &[text(&self.start), shared(value), text(end)])
        };
        match skipped {
            0 => send("}}"),
            _ => send(&format!(r#","skipped":{skipped}}}}}"#)),
        }
    }

    fn end_burst(&mut self) {
        self.peer.outbox.end_burst();
    }

    fn lag(&self) -> &Cell<usize> {
        self.peer.outbox.lag()
    }

    fn finish(&mut self, ending: Ending) {
        if ending == Ending::Refused {
            self.peer.refuse(&self.request, &not_subscribable(&self.name));
        }
        self.mail.do_send(Event::SubscriptionFinished(self.subscription_id.clone(), ending));
    }
}
