//! A session's address as one subscription holds it, and the messages that its values become.

use std::{rc::Rc, sync::Arc};

use actix::{Message, Recipient};

use crate::{
    common::{
        json::{Json, JsonSlice},
        send_window::{Room, SendWindow},
    },
    resources::{Ending, PatternSink, ValueSink, Values},
    session::Close,
    wire::{jsonrpc, tesseron::Removed},
};

pub const TOO_MANY_MATCHES: &str = "over the limit of 20,000 names that a session's patterns match";

/// What a subscription's actor tells its session. The text is the subscription's id.
#[derive(Message)]
#[rtype("()")]
pub enum SubscriptionEvent {
    Acknowledged(Arc<str>),
    /// `start` is an update's text up to its value or its patch.
    Updates {
        start: Arc<[u8]>,
        skipped: u64,
        values: JsonSlice,
        room: Option<Room>,
    },
    Removed(Removed, Option<Room>),
    Finished(Arc<str>, Ending),
    Failed(Close),
}

/// What a subscriber asks for beside whole values.
#[derive(Clone, Copy)]
pub struct Extras {
    pub patches: bool,
    pub removals: bool,
}

pub struct SessionSink {
    session: Rc<Recipient<SubscriptionEvent>>,
    window: Arc<SendWindow>,
    subscription_id: Arc<str>,
    value_start: Arc<[u8]>,
    patching: Option<Box<Patching>>,
    /// The name, if the subscriber wants to hear of its removal.
    removals_of: Option<Arc<str>>,
}

struct Patching {
    start: Arc<[u8]>,
    /// What the subscriber has, unless its next update must be whole.
    last: Option<Json>,
}

impl SessionSink {
    /// For a subscription to one name, or to a pattern.
    pub fn new(
        session: &Rc<Recipient<SubscriptionEvent>>,
        window: &Arc<SendWindow>,
        subscription_id: &Arc<str>,
        name: &Arc<str>,
        extras: Extras,
    ) -> Self {
        Self::with_fields(session, window, subscription_id, name, extras, "")
    }

    /// `fields` is what each update has between its id and its value.
    fn with_fields(
        session: &Rc<Recipient<SubscriptionEvent>>,
        window: &Arc<SendWindow>,
        subscription_id: &Arc<str>,
        name: &Arc<str>,
        extras: Extras,
        fields: &str,
    ) -> Self {
        let start = |last_field: &str| {
            let opening = jsonrpc::notification_start("resources/updated");
            let id = Json::of_message(subscription_id);
            Arc::from(
                format!(r#"{opening}{{"subscriptionId":{},{fields}"{last_field}":"#, id.text()).as_bytes(),
            )
        };
        Self {
            session: session.clone(),
            window: window.clone(),
            subscription_id: subscription_id.clone(),
            value_start: start("value"),
            patching: extras.patches.then(|| Box::new(Patching { start: start("patch"), last: None })),
            removals_of: extras.removals.then(|| name.clone()),
        }
    }
}

impl ValueSink for SessionSink {
    fn window(&self) -> &Arc<SendWindow> {
        &self.window
    }

    fn acknowledge(&mut self) {
        self.session.do_send(SubscriptionEvent::Acknowledged(self.subscription_id.clone()));
    }

    fn deliver(&mut self, Values { mut skipped, mut values, patches, mut room }: Values) {
        let Some(patching) = &mut self.patching else {
            return self.session.do_send(SubscriptionEvent::Updates {
                start: self.value_start.clone(),
                skipped,
                values,
                room,
            });
        };
        if skipped > 0 {
            patching.last = None;
        }
        let mut as_patches = Vec::new();
        for value in values.iter() {
            let before = patching.last.replace(value.clone());
            as_patches.push(
                patches.as_ref().zip(before).and_then(|(patches, before)| patches.between(&before, value)),
            );
        }
        for alike in as_patches.chunk_by(|one, next| one.is_some() == next.is_some()) {
            let whole = values.split_to(alike.len());
            let (start, sent) = match alike[0] {
                Some(_) => (&patching.start, JsonSlice::new(Vec::from_iter(alike.iter().flatten().cloned()))),
                None => (&self.value_start, whole),
            };
            // The room goes with whichever is written last.
            let room = room.take_if(|_| values.is_empty());
            let skipped = std::mem::take(&mut skipped);
            self.session.do_send(SubscriptionEvent::Updates {
                start: start.clone(),
                skipped,
                values: sent,
                room,
            });
        }
    }

    fn tell_removal(&mut self, room: Option<Room>) {
        if let Some(patching) = &mut self.patching {
            patching.last = None;
        }
        if let Some(name) = self.removals_of.clone() {
            let removed = Removed { subscription_id: self.subscription_id.clone(), name };
            self.session.do_send(SubscriptionEvent::Removed(removed, room));
        }
    }

    fn finish(&mut self, ending: Ending) {
        self.session.do_send(SubscriptionEvent::Finished(self.subscription_id.clone(), ending));
    }

    fn fail(&mut self) {
        self.session.do_send(SubscriptionEvent::Failed(Close::FAILED));
    }
}

impl PatternSink for SessionSink {
    fn for_name(&self, name: &Arc<str>) -> Box<dyn ValueSink> {
        let extras = Extras { patches: self.patching.is_some(), removals: true };
        let fields = format!(r#""name":{},"#, Json::of_message(name).text());
        Box::new(Self::with_fields(&self.session, &self.window, &self.subscription_id, name, extras, &fields))
    }

    fn overflow(&mut self) {
        self.session.do_send(SubscriptionEvent::Failed(Close::new(1008, TOO_MANY_MATCHES)));
    }
}
