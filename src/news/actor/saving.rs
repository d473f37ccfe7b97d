//! The saver's messages.

use actix::{Context, Handler, Message};

use super::news_actor::NewsActor;
use crate::{common::failure::BoxError, news::stored::Unsaved};

/// Takes what has changed since the last commit, with the last file of the log that it makes needless.
#[derive(Message)]
#[rtype("Option<(Unsaved, u64)>")]
pub struct TakeUnsaved;

impl Handler<TakeUnsaved> for NewsActor {
    type Result = Option<(Unsaved, u64)>;

    fn handle(&mut self, _: TakeUnsaved, _: &mut Context<Self>) -> Self::Result {
        let storage = self.storage.as_mut()?;
        let unsaved = self.state.take_unsaved(&storage.numbers)?;
        Some((unsaved, storage.rotate_log()))
    }
}

#[derive(Message)]
#[rtype("()")]
pub struct Committed {
    pub unsaved: Unsaved,
    pub log: u64,
    pub outcome: Result<(), BoxError>,
}

impl Handler<Committed> for NewsActor {
    type Result = ();

    fn handle(&mut self, Committed { unsaved, log, outcome }: Committed, _: &mut Context<Self>) {
        let Some(storage) = &mut self.storage else { return };
        match outcome {
            Ok(()) => storage.note_commit(log),
            Err(cause) => {
                self.state.put_back(unsaved, &storage.numbers);
                storage.note_failure(&cause);
            }
        }
    }
}
