//! Resources and actions whose work an app does.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    link::{Link, Outcome, Remark},
    wire::{self, ActionOffer, Choice, Empty, Params, ResourceOffer},
};
use crate::{
    Action, ActionContext, Resource,
    resources::{Demand, Inbox, Supplier},
};

/// An agent's subscribe is acknowledged after this long, even if the app has not done so.
const TIME_TO_SUBSCRIBE: Duration = Duration::from_secs(2);
/// Further progress is dropped while an agent is this far behind.
const WAITING_REMARKS: usize = 128;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

struct Subscription {
    link: Arc<Link>,
    name: Arc<str>,
    inbox: Arc<Inbox>,
    id: Mutex<String>,
}

impl Supplier for Subscription {
    fn start(&self) -> BoxFuture<'static, bool> {
        let call;
        (*self.id.lock(), call) = self.link.subscribe(&self.name, &self.inbox);
        async move {
            let Some(mut call) = call else { return false };
            !matches!(tokio::time::timeout(TIME_TO_SUBSCRIBE, call.outcome()).await, Ok(Err(_)))
        }
        .boxed()
    }

    fn stop(&self) {
        self.link.unsubscribe(&self.id.lock());
        self.inbox.forget_latest();
    }
}

pub fn resource(link: &Arc<Link>, full_name: String, offer: &ResourceOffer) -> Resource {
    let (name, for_reads) = (Arc::<str>::from(&*offer.name), link.clone());
    let read_name = name.clone();
    let mut resource = Resource::of_json(full_name, move || {
        let call =
            for_reads.call("resources/read", Params { name: Some(&read_name), ..Params::default() }, None);
        async move { Ok(call?.outcome().await?) }.boxed()
    });
    if offer.subscribable == Some(true) {
        resource.demand = Some(Demand::new(Subscription {
            link: link.clone(),
            name,
            inbox: resource.inbox.clone(),
            id: Mutex::default(),
        }));
        resource = resource.subscribable();
    }
    resource.description(offer.description.clone().unwrap_or_default())
}

pub fn action(link: &Arc<Link>, full_name: String, offer: &ActionOffer) -> Action {
    let (link, name) = (link.clone(), Arc::<str>::from(&*offer.name));
    let action = Action::of_json(full_name, move |input, context| {
        invoke(link.clone(), name.clone(), input, context).map(|outcome| Ok(outcome?)).boxed()
    });
    let action = action
        .description(offer.description.clone().unwrap_or_default())
        .input_schema(offer.input_schema.clone().unwrap_or(true.into()));
    offer
        .timeout_ms
        .into_iter()
        .fold(action, |action, timeout| action.timeout(Duration::from_millis(timeout).min(LONGEST_TIMEOUT)))
}

/// Dropping it cancels the invocation in the app.
async fn invoke(
    link: Arc<Link>,
    name: Arc<str>,
    input: serde_json::Value,
    context: ActionContext,
) -> Outcome {
    let (remarks, mut made) = mpsc::channel(WAITING_REMARKS);
    let mut call = link.call(
        "actions/invoke",
        Params { name: Some(&name), input: Some(&input), ..Params::default() },
        Some(remarks),
    )?;
    let mut percent = 0;
    // The channel closes with the answer.
    while let Some(remark) = made.recv().await {
        match remark {
            Remark::Progress(progress) => {
                percent = progress.percent.map_or(percent, |given| given as u8);
                context.progress(percent, progress.message.as_deref()).await;
            }
            Remark::Question { id, question } => tokio::select! {
                outcome = call.outcome() => return outcome,
                is_yes = context.confirm(question) => link.send(wire::reply(&id, Ok(if is_yes { Choice::Accept { value: Empty {} } } else { Choice::Decline }))),
            },
        }
    }
    call.outcome().await
}
