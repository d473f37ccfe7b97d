//! What a call holds of the news actor while it runs. Each is given back when it is dropped.

use actix::{Addr, AsyncContext, Context, Handler, Message, MessageResult};
use tokio::sync::oneshot;

use super::news_actor::NewsActor;
use crate::news::{error::Unavailable, ledger::Sequence, reader::ReaderId};

/// A reader's calls take turns, so that no two of them are told the same.
pub struct Turn {
    actor: Addr<NewsActor>,
    reader: ReaderId,
    /// Present until the turn has come.
    queued: Option<oneshot::Receiver<()>>,
}

impl Turn {
    /// Waits until the reader's earlier calls have ended.
    pub async fn take(actor: &Addr<NewsActor>, reader: &ReaderId) -> Result<Self, Unavailable> {
        let (grant, granted) = oneshot::channel();
        actor.do_send(FromGuard::Enqueue(reader.clone(), grant));
        let mut turn = Self { actor: actor.clone(), reader: reader.clone(), queued: Some(granted) };
        if let Some(granted) = &mut turn.queued {
            granted.await.map_err(|_| Unavailable::Interrupted)?;
        }
        turn.queued = None;
        Ok(turn)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // A call that gives up in the queue may have been granted its turn at that very moment.
        if let Some(granted) = &mut self.queued {
            granted.close();
            if granted.try_recv().is_err() {
                return;
            }
        }
        self.actor.do_send(FromGuard::EndTurn(self.reader.clone()));
    }
}

/// Keeps the ledger's versions at one sequence.
pub struct LedgerPin {
    actor: Addr<NewsActor>,
    pub sequence: Sequence,
}

impl Drop for LedgerPin {
    fn drop(&mut self) {
        self.actor.do_send(FromGuard::Unpin(self.sequence));
    }
}

impl NewsActor {
    pub(super) fn pin(&mut self, ctx: &mut Context<Self>) -> LedgerPin {
        let sequence = self.state.ledger.sequence();
        self.state.ledger.pin(sequence);
        LedgerPin { actor: ctx.address(), sequence }
    }

    fn pass_turn_on(&mut self, reader: &ReaderId) {
        let Some(queue) = self.turns.get_mut(reader) else { return };
        while let Some(next) = queue.pop_front() {
            if next.send(()).is_ok() {
                return;
            }
        }
        self.turns.remove(reader);
    }
}

/// Pins the ledger as it is now.
#[derive(Message)]
#[rtype("LedgerPin")]
pub struct PinLedger;

impl Handler<PinLedger> for NewsActor {
    type Result = MessageResult<PinLedger>;

    fn handle(&mut self, _: PinLedger, ctx: &mut Context<Self>) -> Self::Result {
        MessageResult(self.pin(ctx))
    }
}

#[derive(Message)]
#[rtype("()")]
enum FromGuard {
    Enqueue(ReaderId, oneshot::Sender<()>),
    EndTurn(ReaderId),
    Unpin(Sequence),
}

impl Handler<FromGuard> for NewsActor {
    type Result = ();

    fn handle(&mut self, message: FromGuard, _: &mut Context<Self>) {
        match message {
            FromGuard::Enqueue(reader, grant) => {
                let is_free = !self.turns.contains_key(&reader);
                let queue = self.turns.entry(reader.clone()).or_default();
                queue.retain(|waiting| !waiting.is_closed());
                queue.push_back(grant);
                if is_free {
                    self.pass_turn_on(&reader);
                }
            }
            FromGuard::EndTurn(reader) => {
                if let Some(storage) = &mut self.storage {
                    storage.release(&reader);
                }
                self.pass_turn_on(&reader);
            }
            FromGuard::Unpin(sequence) => self.state.ledger.unpin(sequence),
        }
    }
}
