//! The `resources/*` methods that read and follow.
//!
//! Requests on one subscription id take turns: the next starts once the subscription before it has
//! stopped, so nothing of the old one can follow the new one's acknowledgement.

use std::{
    collections::{HashMap, VecDeque},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use actix::Recipient;

use super::{
    lists::ListFollower,
    method_group::{Handled, InFlight, Method, MethodGroup, RpcCall, check_length},
    peer::{Peer, ReadResult, Reply},
    session_sink::{Extras, SessionSink, SubscriptionEvent, TOO_MANY_MATCHES},
};
use crate::{
    common::{
        failure::ActionError,
        json::{Json, JsonSlice, SplicedText},
        limits::{SESSION_MATCHED_NAMES, SESSION_PATTERNS},
        metrics::{Slots, TakenSlot},
        report::Sample,
        send_window::Room,
    },
    resources::{
        Consistency, Ending, Pattern, Reading, ResourceDescriptor, ResourceSubscription, Resources,
        not_subscribable,
    },
    session::Close,
    wire::{
        jsonrpc,
        tesseron::{ListResources, ReadResource, ResourceList, SubscribeToResource, Unsubscribe},
    },
};

/// What follows the value in an update.
const UPDATE_END: &str = "}}";
const CUT_OFF: Close = Close::new(1013, "this replica cannot reach NATS; connect again");
const CATCH_UP_RETRY: Duration = Duration::from_millis(250);

pub struct ResourceMethods {
    resources: Arc<Resources>,
    peer: Rc<Peer>,
    session: Rc<Recipient<SubscriptionEvent>>,
    /// By subscription id. They are boxed, because even the smallest table has room for three.
    slots: HashMap<Arc<str>, Box<ResourceSlot>>,
    /// Subscriptions that were ended by changes yet to be announced, each with its change's number.
    ended: Vec<(Arc<str>, u64)>,
    /// Made with the first pattern.
    patterns: Option<Box<PatternCounts>>,
    pub list: ListFollower<ResourceDescriptor>,
    in_flight: InFlight<Self>,
}

#[derive(Default)]
struct PatternCounts {
    patterns: Slots,
    matched_names: Slots,
}

struct ResourceSlot {
    name: Arc<str>,
    /// `None` while a replica catches up for it, and while it is stopping.
    subscription: Option<ResourceSubscription>,
    /// Present until the subscription is acknowledged or refused.
    reply: Option<Reply>,
    waiting: VecDeque<(SlotRequest, Reply)>,
    /// Present if the name is a pattern.
    pattern: Option<TakenSlot>,
}

enum SlotRequest {
    Subscribe(Arc<str>, Extras),
    Follow(Arc<str>, Extras),
    /// The slot counts it while it waits for its turn.
    FollowPattern(Pattern, Extras, #[expect(dead_code, reason = "it is only held")] TakenSlot),
    Unsubscribe,
}

impl ResourceSlot {
    /// Whether there will be a subscription once all requests have had their turn. Only those count.
    fn is_wanted(&self) -> bool {
        self.waiting.back().is_none_or(|(last, _)| !matches!(last, SlotRequest::Unsubscribe))
    }
}

impl MethodGroup for ResourceMethods {
    const METHODS: &'static [Method<Self>] = &[
        Method::request("resources/read", Self::read),
        Method::request("resources/list", Self::list),
        Method::request("resources/subscribe", Self::subscribe),
        Method::either("resources/unsubscribe", Self::unsubscribe),
    ];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

impl ResourceMethods {
    pub fn new(resources: &Arc<Resources>, peer: &Rc<Peer>, session: Recipient<SubscriptionEvent>) -> Self {
        Self {
            resources: resources.clone(),
            peer: peer.clone(),
            session: Rc::new(session),
            slots: HashMap::new(),
            ended: Vec::new(),
            patterns: None,
            list: ListFollower::default(),
            in_flight: InFlight::default(),
        }
    }

    fn read(&mut self, call: &RpcCall<'_>) -> Handled {
        let ReadResource { name, revision: wants_revision, stale } = call.params()?;
        let resources = self.resources.clone();
        let peer = self.peer.clone();
        let reply = call.reply();
        self.in_flight.run(async move {
            let read = async || {
                let Reading { value, revision } =
                    resources.read(&peer.principal(), &name, Consistency::stale_if(stale)).await?;
                let after = match wants_revision {
                    Some(true) => format!(r#","revision":{}}}"#, Json::of_message(&revision).text()),
                    _ => "}".into(),
                };
                Ok(ReadResult { before: r#"{"value":"#, value, after })
            };
            reply.read(read).await;
        });
        Ok(())
    }

    fn list(&mut self, call: &RpcCall<'_>) -> Handled {
        let ListResources { stale, .. } = call.params()?;
        let resources = self.resources.clone();
        let peer = self.peer.clone();
        let reply = call.reply();
        self.in_flight.run(async move {
            let list = async || {
                let resources = resources.list(&peer.principal(), Consistency::stale_if(stale)).await?;
                Ok(ReadResult::whole(Json::of_message(&ResourceList { resources })))
            };
            reply.read(list).await;
        });
        Ok(())
    }

    fn subscribe(&mut self, call: &RpcCall<'_>) -> Handled {
        let SubscribeToResource { name, pattern, subscription_id, follow, removals, patches } =
            call.params()?;
        check_length("subscriptionId", &subscription_id)?;
        let extras = Extras { patches: patches == Some(true), removals: removals == Some(true) };
        let request = match (name, pattern) {
            (Some(name), None) if check_length("name", &name).is_err() => {
                return Err(not_subscribable(&name));
            }
            (Some(name), None) if follow == Some(true) => SlotRequest::Follow(name, extras),
            (Some(_), None) if extras.removals => {
                return Err(ActionError::invalid_params("removals needs follow: true"));
            }
            (Some(name), None) => SlotRequest::Subscribe(name, extras),
            (None, Some(pattern)) => self.admit_pattern(pattern, extras)?,
            _ => return Err(ActionError::invalid_params("give either name or pattern")),
        };
        if !self.slots.get(&subscription_id).is_some_and(|slot| slot.is_wanted()) {
            self.peer.check_room_to_subscribe()?;
        }
        self.take_turn(subscription_id, request, call.reply());
        Ok(())
    }

    fn admit_pattern(&mut self, text: Arc<str>, extras: Extras) -> Result<SlotRequest, ActionError> {
        check_length("pattern", &text)?;
        let counts = self.patterns.get_or_insert_default();
        let too_many = || {
            ActionError::invalid_params(format!("over the limit of {SESSION_PATTERNS} patterns in a session"))
        };
        let slot = counts.patterns.take_below(SESSION_PATTERNS).ok_or_else(too_many)?;
        let pattern = Pattern { text, principal: self.peer.principal() };
        let all = self.resources.descriptors(&pattern.principal);
        let matches = all.iter().filter(|resource| pattern.matches(&resource.name)).count();
        if counts.matched_names.in_use() + matches > SESSION_MATCHED_NAMES {
            return Err(ActionError::invalid_params(TOO_MANY_MATCHES));
        }
        // Each name's updates come by themselves, and a fleet has thousands a second.
        self.peer.outbox.gather_updates();
        Ok(SlotRequest::FollowPattern(pattern, extras, slot))
    }

    /// Whether a call shows that its session wants `list_changed`. One that asks to hear of removals has
    /// no use for the whole list whenever a name comes or goes.
    pub fn asks_for_lists(call: &RpcCall<'_>) -> bool {
        match call.method {
            "resources/subscribe" => !call
                .params::<SubscribeToResource>()
                .is_ok_and(|asked| asked.pattern.is_some() || asked.removals == Some(true)),
            "resources/list" => !call.params::<ListResources>().is_ok_and(|asked| asked.once == Some(true)),
            method => method != "resources/unsubscribe",
        }
    }

    fn unsubscribe(&mut self, call: &RpcCall<'_>) -> Handled {
        let Unsubscribe { subscription_id } = call.params()?;
        self.take_turn(subscription_id, SlotRequest::Unsubscribe, call.reply());
        Ok(())
    }

    fn take_turn(&mut self, subscription_id: Arc<str>, request: SlotRequest, reply: Reply) {
        self.ended.retain(|(ended, _)| *ended != subscription_id);
        if let Some(slot) = self.slots.get_mut(&subscription_id) {
            let was_wanted = slot.is_wanted();
            slot.subscription = None;
            slot.waiting.push_back((request, reply));
            self.peer.count_subscriptions(isize::from(slot.is_wanted()) - isize::from(was_wanted));
            return;
        }
        let (name, pattern) = match &request {
            SlotRequest::Subscribe(name, _) | SlotRequest::Follow(name, _) => (name.clone(), None),
            SlotRequest::FollowPattern(pattern, ..) => {
                (pattern.text.clone(), Some(self.patterns.get_or_insert_default().patterns.take()))
            }
            SlotRequest::Unsubscribe => return reply.ok(&()),
        };
        let slot =
            ResourceSlot { name, subscription: None, reply: Some(reply), waiting: VecDeque::new(), pattern };
        let must_catch_up = self.is_replicated(&slot);
        self.slots.insert(subscription_id.clone(), Box::new(slot));
        self.peer.count_subscriptions(1);
        if !must_catch_up {
            return self.start(subscription_id, request);
        }
        // A client would give up on a refusal. If the replica stays cut off, the session is closed instead.
        let resources = self.resources.clone();
        let catching_up = async move {
            while resources.catch_up().await.is_err() {
                tokio::time::sleep(CATCH_UP_RETRY).await;
            }
        };
        self.in_flight.after(catching_up, |methods, ()| methods.start(subscription_id, request));
    }

    fn start(&mut self, subscription_id: Arc<str>, request: SlotRequest) {
        let principal = self.peer.principal();
        let sink = |name, extras| {
            SessionSink::new(&self.session, &self.peer.outbox.window, &subscription_id, name, extras)
        };
        let subscription = match &request {
            SlotRequest::Subscribe(name, extras) => {
                self.resources.subscribe(&principal, name.clone(), sink(name, *extras))
            }
            SlotRequest::Follow(name, extras) => {
                self.resources.follow(&principal, name.clone(), sink(name, *extras))
            }
            SlotRequest::FollowPattern(pattern, extras, _) => {
                let matched_names = self.patterns.get_or_insert_default().matched_names.clone();
                self.resources.follow_pattern(pattern.clone(), sink(&pattern.text, *extras), matched_names)
            }
            SlotRequest::Unsubscribe => return,
        };
        // If further requests on this id have come meanwhile, the subscription is dropped, which stops it.
        if let Some(slot) = self.slots.get_mut(&subscription_id)
            && slot.waiting.is_empty()
        {
            slot.subscription = Some(subscription);
        }
    }

    /// Whether the slot's values can come from another replica.
    fn is_replicated(&self, slot: &ResourceSlot) -> bool {
        match slot.pattern {
            Some(_) => self.resources.is_replica(),
            None => self.resources.is_replicated(&self.peer.principal(), &slot.name),
        }
    }

    /// Lets a subscriber to published values move to another replica.
    pub fn close_if_following_replicated(&mut self) {
        if !self.slots.values().any(|slot| self.is_replicated(slot)) {
            return;
        }
        for slot in self.slots.values_mut() {
            if let Some(reply) = slot.reply.take() {
                reply.ok(&());
            }
        }
        self.peer.outbox.close(CUT_OFF);
    }

    pub fn followed(&self) -> Sample<Arc<str>> {
        Sample::of(self.slots.values(), |slot| slot.name.clone())
    }

    pub fn handle(&mut self, event: SubscriptionEvent) {
        match event {
            SubscriptionEvent::Acknowledged(subscription_id) => {
                if let Some(reply) = self.slots.get_mut(&subscription_id).and_then(|slot| slot.reply.take()) {
                    reply.ok(&());
                }
            }
            SubscriptionEvent::Updates { start, skipped, values, room } => {
                self.send_updates(start, skipped, values, room)
            }
            SubscriptionEvent::Removed(removed, room) => {
                self.peer
                    .outbox
                    .send_update(jsonrpc::notification("resources/removed", &removed).into(), room);
            }
            SubscriptionEvent::Finished(subscription_id, ending) => self.finish(subscription_id, ending),
            SubscriptionEvent::Failed(close) => self.peer.outbox.close(close),
        }
    }

    fn send_updates(&self, start: Arc<[u8]>, skipped: u64, mut values: JsonSlice, mut room: Option<Room>) {
        if skipped > 0
            && let Some(first) = values.first()
        {
            let text =
                SplicedText::around(start.to_vec(), first, format!(r#","skipped":{skipped}{UPDATE_END}"#));
            values.advance(1);
            // The room goes with whichever is written last.
            self.peer.outbox.send_update(text, room.take_if(|_| values.is_empty()));
        }
        self.peer.outbox.send_updates(start, values, UPDATE_END, room);
    }

    fn finish(&mut self, subscription_id: Arc<str>, ending: Ending) {
        let Some(slot) = self.slots.remove(&subscription_id) else { return };
        self.peer.count_subscriptions(-isize::from(slot.is_wanted()));
        if let Some(reply) = slot.reply {
            reply.refuse(&not_subscribable(&slot.name));
        }
        if let Ending::Retired(change) = ending
            && self.list.is_following()
        {
            self.ended.push((subscription_id.clone(), change));
        }
        for (request, reply) in slot.waiting {
            self.take_turn(subscription_id.clone(), request, reply);
        }
    }

    pub fn announce(&mut self) {
        let Some(change) = self.list.take_due(&self.peer.outbox) else { return };
        let ended = self.ended.extract_if(.., |(_, number)| *number <= change.list.number);
        let ended: Vec<_> = ended.map(|(subscription_id, _)| subscription_id).collect();
        let principal = self.peer.principal();
        let list = change.list.json(|resource| principal.may_follow(&resource.name));
        self.peer.notify_list_changed("resources", &list, &ended);
    }
}
