//! The actor of an app that is attached to another replica.

use std::{rc::Rc, sync::Arc};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler};
use tokio::sync::oneshot;

use super::{
    channel::{Channel, Line},
    subjects::{OfferedApp, Replica, ReplicaRequest},
};
use crate::{
    access::{Caller, Principal},
    apps::{Apps, Attachment, AttachmentSetup, Origin, ToApp},
    common::json::Json,
    session::{Close, Outbox, OutboxReader, Protocol, ProtocolHandler},
    supervise::{Kind, OnDrained, Wake},
};

struct ImportedApp {
    /// `None` once it has stopped.
    attachment: Option<Attachment>,
    outbox: Rc<Outbox>,
}

/// Serves the app here for as long as that replica has it.
pub async fn import(replica: &Replica, apps: Arc<Apps>, from: &str, app: OfferedApp) {
    let request = Json::of_message(&ReplicaRequest::Open(app.id)).bytes().clone();
    let Ok(channel) = Channel::ask(&replica.nats.client, replica.subject_of(from), request).await else {
        return;
    };
    let reader = OutboxReader::new(&apps.sessions.reply_budget);
    let outbox = reader.outbox.clone();
    let supervisor = apps.core.supervisor.clone();
    let (ended, has_ended) = oneshot::channel();
    let caller = Caller { principal: Principal::Publisher, credential: None };
    let setup = AttachmentSetup { apps, caller, origin: Origin::Relayed(app.subject), ended: Some(ended) };

    let context = Context::<ImportedApp>::new();
    let address = context.address();
    let attachment =
        Attachment::new(setup, outbox.clone(), address.clone().recipient(), address.clone().recipient());
    let actor = ImportedApp { attachment: Some(attachment), outbox };
    actix::spawn(supervisor.catch_panics_in_place(Kind::App, context.into_future(actor)));
    if let Err(cause) = channel.run(reader, address.clone().recipient(), has_ended).await {
        let _ = address.send(Close { code: 1006, reason: cause.to_string().into() }).await;
    }
}

impl Actor for ImportedApp {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::enable_on_drained(ctx);
    }
}

impl OnDrained for ImportedApp {
    fn on_drained(&mut self, ctx: &mut Context<Self>, wake: &mut Wake<'_>) {
        if let Some(attachment) = &mut self.attachment {
            attachment.advance(wake);
        }
        if let Some(close) = self.outbox.closing()
            && let Some(attachment) = self.attachment.take()
        {
            attachment.end(close);
            ctx.stop();
        }
    }
}

impl Handler<Line> for ImportedApp {
    type Result = ();

    fn handle(&mut self, Line(line): Line, _: &mut Context<Self>) {
        if let Some(attachment) = &mut self.attachment {
            attachment.receive(line);
        }
    }
}

impl Handler<ToApp> for ImportedApp {
    type Result = ();

    fn handle(&mut self, message: ToApp, _: &mut Context<Self>) {
        if let Some(attachment) = &mut self.attachment {
            attachment.handle(message);
        }
    }
}

impl Handler<Close> for ImportedApp {
    type Result = ();

    fn handle(&mut self, close: Close, _: &mut Context<Self>) {
        self.outbox.close(close);
    }
}
