//! `resources/publish` and `resources/remove`.
//!
//! A session's writes take effect in the order in which they were sent, so each waits for its turn to enter
//! the store's queue. Many can then share one commit, unless the store may reorder them.

use std::{rc::Rc, sync::Arc, time::Duration};

use tokio::sync::oneshot;

use super::{
    method_group::{Handled, InFlight, Method, MethodGroup, RpcCall},
    peer::{Peer, Reply},
};
use crate::{
    common::{
        failure::{ActionError, code},
        json::Json,
        limits::TTLS,
    },
    resources::store::{Change, Publisher, Terms, Write, Written},
    wire::tesseron::{Publish, Published, RemoveResource},
};

pub struct PublishMethods {
    publisher: Arc<Publisher>,
    peer: Rc<Peer>,
    /// Resolves when the newest write's turn is over.
    last_turn: Option<oneshot::Receiver<()>>,
    in_flight: InFlight<Self>,
}

impl MethodGroup for PublishMethods {
    const METHODS: &'static [Method<Self>] = &[
        Method::either("resources/publish", Self::publish),
        Method::either("resources/remove", Self::remove),
    ];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

impl PublishMethods {
    pub fn serves(method: &str) -> bool {
        Self::METHODS.iter().any(|own| own.name == method)
    }

    pub fn new(publisher: &Arc<Publisher>, peer: &Rc<Peer>) -> Box<Self> {
        Box::new(Self {
            publisher: publisher.clone(),
            peer: peer.clone(),
            last_turn: None,
            in_flight: InFlight::default(),
        })
    }

    fn publish(&mut self, call: &RpcCall<'_>) -> Handled {
        let Publish { name, value, description, ttl_ms, if_revision } = call.params()?;
        let ttl = ttl_ms.map(Duration::from_millis);
        if ttl.is_some_and(|ttl| !TTLS.contains(&ttl)) {
            return Err(ActionError::invalid_params(
                "ttlMs must be from 1 to 31536000000, which is 365 days",
            ));
        }
        let value =
            Json::of(value).map_err(|cause| ActionError::invalid_params(format!("value is {cause}")))?;
        let change =
            Change::Put { description, values: vec![value], terms: Terms::new(&self.peer.principal(), ttl) };
        self.write(Write { if_revision, ..Write::new(name, change) }, call.reply());
        Ok(())
    }

    fn remove(&mut self, call: &RpcCall<'_>) -> Handled {
        let RemoveResource { name, if_revision } = call.params()?;
        self.write(Write { if_revision, ..Write::new(name, Change::Delete) }, call.reply());
        Ok(())
    }

    fn write(&mut self, write: Write, reply: Reply) {
        let publisher = self.publisher.clone();
        let principal = self.peer.principal();
        let name = write.name.clone();
        let (turn, end_of_turn) = oneshot::channel();
        let turn_before = self.last_turn.replace(end_of_turn);
        self.in_flight.run(async move {
            if let Some(turn_before) = turn_before {
                let _ = turn_before.await;
            }
            let submitted = match publisher.submit(&principal, write, None).await {
                Ok(submitted) => submitted,
                Err(refusal) => return reply.refuse(&refusal.into()),
            };
            if publisher.keeps_order() {
                drop(turn);
            }
            match submitted.written().await {
                Ok(Written::Created(revision) | Written::Replaced(revision)) => {
                    reply.ok(&Published { revision })
                }
                Ok(Written::Removed) => reply.ok(&()),
                Ok(Written::NotFound) => reply
                    .refuse(&ActionError::coded(code::UNKNOWN_NAME, format!("Resource not found: {name}"))),
                Err(refusal) => reply.refuse(&refusal.into()),
            }
        });
    }
}
