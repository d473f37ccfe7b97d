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

use serde::Deserialize;

use super::{
    family::{Call, Family, Handled, InFlight, Method},
    lists::ListFollower,
    peer::{Peer, Reply, shared, text},
    rpc::check_length,
};
use crate::{
    delivery::{Close, Ending, ListChange, Mail, Shortcut, Sink, Traffic, ValueSink},
    json::Json,
    report::Sample,
    resources::{Descriptor, Resources, Subscribed, not_subscribable},
};

pub enum ResourceEvent {
    ListChanged(Arc<ListChange<Descriptor>>),
    SubscriptionFinished(Arc<str>, Ending),
}

pub struct ResourceMethods {
    resources: Arc<Resources>,
    peer: Rc<Peer>,
    mail: Mail<ResourceEvent>,
    /// Boxed, because the least table has room for three.
    slots: HashMap<Arc<str>, Box<Slot>>,
    /// Subscriptions that were ended by changes yet to be announced, each with its change's number.
    ended: Vec<(Arc<str>, u64)>,
    pub list: ListFollower<Descriptor>,
    in_flight: InFlight<Self>,
}

struct Slot {
    name: Arc<str>,
    /// `None` while it is stopping.
    subscribed: Option<Subscribed>,
    turns: VecDeque<Turn>,
}

/// Subscribes to `name`, or with none, unsubscribes.
struct Turn {
    reply: Reply,
    name: Option<Arc<str>>,
    follows: bool,
}

impl Slot {
    /// Whether there will be a subscription once all turns are taken. Only those count.
    fn is_wanted(&self) -> bool {
        self.turns.back().is_none_or(|last| last.name.is_some())
    }
}

#[derive(Deserialize)]
struct Read {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subscribe {
    name: Arc<str>,
    subscription_id: Arc<str>,
    follow: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Unsubscribe {
    subscription_id: Arc<str>,
}

impl Family for ResourceMethods {
    const METHODS: &'static [Method<Self>] = &[
        Method::request("resources/read", |this, call| this.read(call, call.params()?)),
        Method::request("resources/list", |this, call| this.list(call)),
        Method::request("resources/subscribe", |this, call| this.subscribe(call, call.params()?)),
        Method::either("resources/unsubscribe", |this, call| this.unsubscribe(call, call.params()?)),
    ];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

impl ResourceMethods {
    pub fn new(resources: &Arc<Resources>, peer: &Rc<Peer>, mail: Mail<ResourceEvent>) -> Self {
        Self {
            resources: resources.clone(),
            peer: peer.clone(),
            mail,
            slots: HashMap::new(),
            ended: Vec::new(),
            list: ListFollower::default(),
            in_flight: InFlight::default(),
        }
    }

    fn read(&mut self, call: &Call<'_>, Read { name }: Read) -> Handled {
        let (resources, peer) = (self.resources.clone(), self.peer.clone());
        self.in_flight.run(call.reply().read(
            r#"{"value":"#,
            move || resources.read(&peer.principal, &name),
            "}",
        ));
        Ok(())
    }

    fn list(&mut self, call: &Call<'_>) -> Handled {
        let (resources, peer) = (self.resources.clone(), self.peer.clone());
        let list = move || std::future::ready(Ok(Json::of_message(&resources.descriptors(&peer.principal))));
        self.in_flight.run(call.reply().read(r#"{"resources":"#, list, "}"));
        Ok(())
    }

    fn subscribe(
        &mut self,
        call: &Call<'_>,
        Subscribe { name, subscription_id, follow }: Subscribe,
    ) -> Handled {
        check_length("subscriptionId", &subscription_id)?;
        check_length("name", &name).map_err(|_| not_subscribable(&name))?;
        if !self.slots.get(&subscription_id).is_some_and(|slot| slot.is_wanted()) {
            self.peer.check_room_to_subscribe()?;
        }
        self.take_turn(
            subscription_id,
            Turn { reply: call.reply(), name: Some(name), follows: follow == Some(true) },
        );
        Ok(())
    }

    fn unsubscribe(&mut self, call: &Call<'_>, Unsubscribe { subscription_id }: Unsubscribe) -> Handled {
        self.take_turn(subscription_id, Turn { reply: call.reply(), name: None, follows: false });
        Ok(())
    }

    fn take_turn(&mut self, subscription_id: Arc<str>, turn: Turn) {
        self.ended.retain(|(ended, _)| *ended != subscription_id);
        if let Some(slot) = self.slots.get_mut(&subscription_id) {
            self.peer.count_subscriptions(isize::from(turn.name.is_some()) - isize::from(slot.is_wanted()));
            slot.subscribed = None;
            return slot.turns.push_back(turn);
        }
        let Some(name) = turn.name else { return turn.reply.ok(&()) };
        let start = format!(
            r#"{{"jsonrpc":"2.0","method":"resources/updated","params":{{"subscriptionId":{},"value":"#,
            Json::of_message(&subscription_id).text()
        );
        let sink = UpdateSink {
            peer: self.peer.clone(),
            mail: self.mail.clone(),
            reply: Some(turn.reply.into()),
            name: name.clone(),
            subscription_id: subscription_id.clone(),
            start: start.into(),
        };
        let subscribed = Some(match turn.follows {
            true => self.resources.follow(&self.peer.principal, name.clone(), sink),
            false => self.resources.subscribe(&self.peer.principal, name.clone(), sink),
        });
        self.slots.insert(subscription_id, Slot { name, subscribed, turns: VecDeque::new() }.into());
        self.peer.count_subscriptions(1);
    }

    pub fn followed(&self) -> Sample<Arc<str>> {
        Sample::of(self.slots.values(), |slot| slot.name.clone())
    }

    pub fn follow_list(&mut self) {
        let mail = self.mail.clone();
        self.list.follow(&self.resources.changes.list, move |change| {
            mail.post(ResourceEvent::ListChanged(change))
        });
    }

    pub fn hear(&mut self, event: ResourceEvent) {
        match event {
            ResourceEvent::ListChanged(change) if self.peer.principal.may_follow(&change.name) => {
                self.list.hear(change);
                self.announce();
            }
            ResourceEvent::ListChanged(_) => {}
            ResourceEvent::SubscriptionFinished(id, ending) => self.subscription_finished(id, ending),
        }
    }

    fn subscription_finished(&mut self, subscription_id: Arc<str>, ending: Ending) {
        let Some(slot) = self.slots.remove(&subscription_id) else { return };
        self.peer.count_subscriptions(-isize::from(slot.is_wanted()));
        if let (Ending::Retired(change), true) = (ending, self.list.is_following()) {
            self.ended.push((subscription_id.clone(), change));
        }
        slot.turns.into_iter().for_each(|turn| self.take_turn(subscription_id.clone(), turn));
    }

    pub fn announce(&mut self) {
        let Some(change) = self.list.take_due(&self.peer.outbox) else { return };
        let (list, principal) = (&change.list, &self.peer.principal);
        let ended = self.ended.extract_if(.., |(_, change)| *change <= list.number);
        let end = match &ended.map(|(id, _)| id).collect::<Vec<_>>()[..] {
            [] => "}".into(),
            ended => format!(r#","ended":{}}}"#, Json::of_message(ended).text()),
        };
        let list = list.json(|resource| principal.may_follow(&resource.name));
        self.peer.notify_around("resources/list_changed", r#"{"resources":"#, &list, &end);
    }
}

const UPDATE_END: &str = "}}";

struct UpdateSink {
    peer: Rc<Peer>,
    mail: Mail<ResourceEvent>,
    /// Until the subscription is acknowledged or refused.
    reply: Option<Box<Reply>>,
    name: Arc<str>,
    subscription_id: Arc<str>,
    /// An update, up to its value.
    start: Rc<str>,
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
        self.reply.take().into_iter().for_each(|reply| reply.ok(&()));
    }

    fn deliver(&mut self, first: &Json, skipped: u64, next: &[Json]) -> usize {
        let (outbox, start) = (&self.peer.outbox, text(&self.start));
        let send = |end: &str| outbox.text(Traffic::Update, &[start, shared(first), text(end)]);
        match skipped {
            0 => send(UPDATE_END),
            _ => send(&format!(r#","skipped":{skipped}{UPDATE_END}"#)),
        }
        outbox.fill(next.iter().map(|value| [start, shared(value), text(UPDATE_END)]))
    }

    fn shortcut(&self) -> Option<Shortcut> {
        Some(Shortcut { outbox: self.peer.outbox.clone(), before: self.start.clone(), after: UPDATE_END })
    }

    fn end_burst(&mut self) {
        self.peer.outbox.end_burst();
    }

    fn lag(&self) -> &Cell<usize> {
        self.peer.outbox.lag()
    }

    fn finish(&mut self, ending: Ending) {
        self.reply.take().into_iter().for_each(|reply| reply.refuse(&not_subscribable(&self.name)));
        self.mail.post(ResourceEvent::SubscriptionFinished(self.subscription_id.clone(), ending));
    }
}
