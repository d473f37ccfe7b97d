//! Following the work that a stash holds, until the stash is dropped.

use std::sync::Arc;

use super::{
    Effect, Model,
    authors::{Degree, Ownership},
    call::{Call, CallKind, LossCertainty, LostFile, Taker},
    jobs::{DroppedStash, Reports, StashedWork},
};
use crate::project::history::IndexRow;

const MAX_STASHED_FILES: usize = 1000;

impl Model {
    pub(super) fn note_stashed(&mut self, work: StashedWork) {
        // Work can go a second time, after its stash was applied.
        let is_known = self.stashed.iter().any(|known| known.is_same_as(&work));
        if !is_known && self.stashed.len() < MAX_STASHED_FILES {
            self.stashed.push(work);
            self.unsaved.stashed = true;
        }
    }

    /// Marks the entries whose work went with a stash, and tells whoever may have dropped it.
    ///
    /// Any agent's hook may be the first to notice. So the calls that still run are suspects, like the ended one.
    pub(super) fn take_dropped_stashes(&mut self, dropped: Vec<DroppedStash>, ended: Option<&Arc<Call>>) {
        let running = self.calls.iter().map(|running| &running.call);
        let mut suspects =
            Vec::from_iter(running.chain(ended).filter(|call| call.kind == CallKind::Command).cloned());
        let mut certainty = LossCertainty::DuringCall;
        if suspects.iter().any(|call| call.has_word(b"stash")) {
            suspects.retain(|call| call.has_word(b"stash"));
            if suspects.len() == 1 {
                certainty = LossCertainty::Sure;
            }
        }
        let mut reports = Reports::default();
        for DroppedStash { work, gone, is_deleted } in dropped {
            let Some(position) = self.stashed.iter().position(|known| known.is_same_as(&work)) else {
                continue;
            };
            self.stashed.remove(position);
            self.unsaved.stashed = true;
            let is_free =
                |call: &Arc<Call>| gone.iter().all(|author| author.ownership(call.caller()).is_free());
            if 2 * gone.len() <= work.lines.len()
                || (certainty == LossCertainty::Sure && suspects.iter().all(is_free))
            {
                continue;
            }
            let mut probably_own = !suspects.is_empty();
            for call in &suspects {
                let mut lines =
                    Vec::from_iter(gone.iter().map(|author| (author, author.ownership(call.caller()))));
                lines.retain(|(_, ownership)| ownership.is_guarded(true));
                let Some(ownership) = lines.iter().map(|(_, ownership)| *ownership).max() else { continue };
                probably_own = false;
                let file = LostFile {
                    path: work.path.clone(),
                    is_deleted,
                    lines: Some(lines.len()),
                    entry: Ok(work.entry),
                    is_excused: false,
                    ownership,
                };
                if certainty == LossCertainty::Sure {
                    let taker = Taker { agent: call.agent.clone(), stash: None };
                    let own = LostFile { ownership: Ownership::Own(Degree::Sure), ..file.clone() };
                    reports.add_taken(lines.iter().map(|(author, _)| *author), call, &taker, &own);
                }
                reports.add_loss(&call.agent, certainty, file);
            }
            let row = IndexRow::Discarded { entry: work.entry, paths: [work.path].into(), probably_own };
            self.effects.push(Effect::Append(row));
        }
        self.effects.extend(reports.0.into_iter().map(Effect::Report));
    }
}
