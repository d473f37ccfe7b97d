//! Resources and actions whose work an app does.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::mpsc;

use super::link::{AppLink, AppOutcome, AppRequest, Remark, ToApp};
use crate::{
    actions::{Action, ActionContext},
    resources::{Demand, Inbox, Resource, Supplier},
    wire::tesseron::{ActionOffer, Choice, Empty, ResourceOffer},
};

/// An agent's subscribe is acknowledged after this long, even if the app has not done so.
const TIME_TO_SUBSCRIBE: Duration = Duration::from_secs(2);
/// Further progress is dropped while an agent is this far behind.
const WAITING_REMARKS: usize = 128;
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// Subscribes to the app for as long as anybody follows the resource.
struct AppSupplier {
    link: Arc<AppLink>,
    name: Arc<str>,
    inbox: Arc<Inbox>,
}

impl Supplier for AppSupplier {
    fn start(&self) -> BoxFuture<'static, bool> {
        let mut call =
            self.link.call(AppRequest::Subscribe { name: self.name.clone(), inbox: self.inbox.clone() });
        Box::pin(async move {
            let answer = tokio::time::timeout(TIME_TO_SUBSCRIBE, call.outcome()).await;
            !matches!(answer, Ok(Err(_)))
        })
    }

    fn stop(&self) {
        self.link.send(ToApp::Unsubscribe(self.inbox.clone()));
        self.inbox.forget_latest();
    }
}

/// `name` is what it is called over the link.
pub fn resource(link: &Arc<AppLink>, full_name: &str, name: Arc<str>, offer: &ResourceOffer) -> Resource {
    let read_link = link.clone();
    let read_name = name.clone();
    let mut resource = Resource::of_json(full_name.into(), move || {
        let mut call = read_link.call(AppRequest::Read { name: read_name.clone() });
        async move { Ok(call.outcome().await?) }.boxed()
    });
    if offer.subscribable == Some(true) {
        let supplier = AppSupplier { link: link.clone(), name, inbox: resource.inbox.clone() };
        resource.demand = Some(Demand::new(supplier));
        resource = resource.subscribable();
    }
    resource.description(offer.description.clone().unwrap_or_default())
}

pub fn action(link: &Arc<AppLink>, full_name: &str, name: Arc<str>, offer: &ActionOffer) -> Action {
    let link = link.clone();
    let action = Action::of_json(full_name.into(), move |input, context| {
        invoke(link.clone(), name.clone(), input, context).map(|outcome| Ok(outcome?)).boxed()
    });
    let action = action
        .description(offer.description.clone().unwrap_or_default())
        .input_schema(offer.input_schema.clone().unwrap_or(true.into()));
    match offer.timeout_ms {
        Some(timeout) => action.timeout(Duration::from_millis(timeout).min(MAX_TIMEOUT)),
        None => action,
    }
}

/// Dropping it cancels the invocation in the app.
async fn invoke(
    link: Arc<AppLink>,
    name: Arc<str>,
    input: serde_json::Value,
    context: ActionContext,
) -> AppOutcome {
    let (remarks, mut made) = mpsc::channel(WAITING_REMARKS);
    let mut call = link.call(AppRequest::Invoke { name, input, remarks });
    let mut last_percent = 0;
    // The channel closes with the answer.
    while let Some(remark) = made.recv().await {
        match remark {
            Remark::Progress { percent, message } => {
                last_percent = percent.map_or(last_percent, |given| given as u8);
                context.progress(last_percent, message.as_deref()).await;
            }
            Remark::Question { id, question } => {
                let is_yes = tokio::select! {
                    outcome = call.outcome() => return outcome,
                    is_yes = context.confirm(question) => is_yes,
                };
                let choice = if is_yes { Choice::Accept { value: Empty {} } } else { Choice::Decline };
                link.send(ToApp::Answer(id, choice));
            }
        }
    }
    call.outcome().await
}
