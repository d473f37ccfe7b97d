//! The checkouts as the status shows them. It does no I/O.

use std::collections::HashSet;

use super::{
    checkouts::Checkout,
    findings::{Comparison, Counterpart},
};
use crate::{
    common::report::{ConflictReport, Timestamp, WorktreeReport},
    roots::RelPath,
};

const MAX_PATHS_NAMED: usize = 5;

pub fn title_of(checkout: &Counterpart) -> String {
    if checkout.is_main { "the main checkout".into() } else { format!("worktree {}", checkout.name) }
}

pub fn list_paths(paths: &[RelPath]) -> String {
    let named = Vec::from_iter(paths.iter().take(MAX_PATHS_NAMED).map(|path| String::from_utf8_lossy(path)));
    match paths.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

pub fn conflicts_of(comparisons: &[Comparison]) -> Vec<ConflictReport> {
    let mut reports = Vec::new();
    for Comparison { with, conflicts, .. } in comparisons {
        for conflict in conflicts.iter() {
            reports.push(ConflictReport {
                with: with.name.clone(),
                path: String::from_utf8_lossy(&conflict.path).into_owned(),
                lines: conflict.lines.clone(),
                is_uncommitted: conflict.is_uncommitted,
            });
        }
    }
    reports
}

pub fn rows(checkouts: Vec<Checkout>, now: Timestamp) -> Vec<WorktreeReport> {
    let live = checkouts.iter().filter(|checkout| checkout.identity.is_live(now));
    let live_names = HashSet::<_>::from_iter(live.map(|checkout| checkout.identity.name.clone()));
    let mut rows = Vec::new();
    for Checkout { identity, card, .. } in checkouts {
        let is_live = identity.is_live(now);
        let has_card = card.is_some();
        let mut card = card.unwrap_or_default();
        // A card is not rewritten just because a session's hour has run out.
        card.conflicts.retain(|conflict| is_live && live_names.contains(&conflict.with));
        if !is_live {
            card.not_compared = vec!["any file, because no session is live there".into()];
        } else if !has_card && live_names.len() > 1 {
            card.not_compared.push("any file, because its server does not run".into());
        }
        rows.push(WorktreeReport {
            agents: identity.live_agents(now).cloned().collect(),
            path: identity.path(),
            name: identity.name,
            is_main: identity.is_main,
            is_live,
            branch: identity.branch,
            uncommitted_files: card.uncommitted_files,
            conflicts: card.conflicts,
            not_compared: card.not_compared,
        });
    }
    rows
}
