//! The actor that plays one of this replica's apps to one other replica. It is a subscriber and an
//! invoker like any agent, so the app still sees one subscription.

use std::{rc::Rc, sync::Arc};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Message};
use async_nats::Subject;
use serde::Serialize;

use super::{
    channel::{Channel, Line},
    subjects::Replica,
};
use crate::{
    access::Principal,
    apps::{Apps, Offers},
    common::limits::APP_CALLS,
    protocol::{ActionMethods, MethodGroup, Peer, ResourceMethods, RpcCall, SubscriptionEvent},
    session::OutboxReader,
    supervise::{Kind, OnDrained, Wake},
    wire::{
        jsonrpc,
        tesseron::{ActionOffer, Capabilities, ResourceOffer, VERSION},
    },
};

struct ExportedApp {
    peer: Rc<Peer>,
    resources: ResourceMethods,
    actions: ActionMethods,
    /// As the other replica knows them.
    offers: Offers,
}

#[derive(Message)]
#[rtype("()")]
enum ToExport {
    Offers(Offers),
    Stop,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Hello<'a> {
    protocol_version: &'static str,
    app: AppId<'a>,
    resources: &'a [ResourceOffer],
    actions: &'a [ActionOffer],
}

#[derive(Serialize)]
struct AppId<'a> {
    id: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum NewList<'a> {
    Resources(&'a [ResourceOffer]),
    Actions(&'a [ActionOffer]),
}

/// Runs until the app goes, or the other replica does.
pub async fn export(replica: &Replica, apps: Arc<Apps>, id: String, to: Subject) {
    let client = &replica.nats.client;
    let found = apps.attached.lock().get(&id).map(|app| app.offers.clone());
    let found = found.and_then(|mut changes| {
        let offers = changes.borrow_and_update().clone()?;
        Some((changes, offers))
    });
    let Some((mut changes, offers)) = found else {
        let _ = client.publish(to, Default::default()).await;
        return;
    };
    let Ok(channel) = Channel::new(client, Some(to)).await else { return };
    let core = &apps.core;
    let reader = OutboxReader::new(&apps.sessions.reply_budget);
    // Agents' refusals are counted by the replica that they call.
    let peer = Peer::new(reader.outbox.clone(), Principal::Agent, Default::default());
    peer.capabilities.set(Capabilities { streaming: Some(true), elicitation: Some(true) });
    let hello = Hello {
        protocol_version: VERSION,
        app: AppId { id: &id },
        resources: &offers.resources,
        actions: &offers.actions,
    };
    peer.ask("tesseron/hello", &hello);

    let context = Context::<ExportedApp>::new();
    let address = context.address();
    let resources = ResourceMethods::new(&core.resources, &peer, address.clone().recipient());
    let mut actions = ActionMethods::new(&core.actions, &peer);
    actions.max_running = APP_CALLS;
    let actor = context.into_future(ExportedApp { peer, resources, actions, offers });
    let mut running = actix::spawn(core.supervisor.catch_panics_in_place(Kind::App, actor));
    let passing_on_lists = async {
        while changes.changed().await.is_ok() {
            if let Some(offers) = changes.borrow_and_update().clone() {
                address.do_send(ToExport::Offers(offers));
            }
        }
    };
    let ended = futures_util::future::select(Box::pin(passing_on_lists), &mut running);
    if let Err(cause) = channel.run(reader, address.clone().recipient(), ended).await {
        tracing::debug!(app = id, %cause, "a replica no longer serves an app of this one");
    }
    address.do_send(ToExport::Stop);
}

impl Actor for ExportedApp {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::enable_on_drained(ctx);
    }
}

impl OnDrained for ExportedApp {
    fn on_drained(&mut self, ctx: &mut Context<Self>, wake: &mut Wake<'_>) {
        self.resources.finish_calls(wake);
        self.actions.finish_calls(wake);
        if self.peer.outbox.is_closed() {
            ctx.stop();
        }
    }
}

impl Handler<Line> for ExportedApp {
    type Result = ();

    fn handle(&mut self, Line(line): Line, _: &mut Context<Self>) {
        match jsonrpc::parse(&line) {
            Ok(jsonrpc::Message::Call { id, method, params }) => {
                let peer = self.peer.clone();
                let call = RpcCall { peer: &peer, id, method: &method, params, bytes: line.len() };
                if let Some(Err(refusal)) = self.resources.call(&call).or_else(|| self.actions.call(&call)) {
                    peer.refuse(call.id.as_ref(), &refusal);
                }
            }
            Ok(jsonrpc::Message::Answer(answer)) => self.actions.answered(&answer),
            Err(malformed) => self.peer.refuse(Some(&malformed.id), &malformed.error),
        }
    }
}

impl Handler<SubscriptionEvent> for ExportedApp {
    type Result = ();

    fn handle(&mut self, event: SubscriptionEvent, _: &mut Context<Self>) {
        self.resources.handle(event);
    }
}

impl Handler<ToExport> for ExportedApp {
    type Result = ();

    fn handle(&mut self, message: ToExport, ctx: &mut Context<Self>) {
        let ToExport::Offers(offers) = message else { return ctx.stop() };
        if offers.resource_lists != self.offers.resource_lists {
            self.peer.notify("resources/list_changed", &NewList::Resources(&offers.resources));
        }
        if offers.actions != self.offers.actions {
            self.peer.notify("actions/list_changed", &NewList::Actions(&offers.actions));
        }
        self.offers = offers;
    }
}
