//! What a round of comparing has found.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    common::{
        limits::LIVE_SESSION_TIME,
        report::{LineRange, Timestamp},
    },
    git::changes::FileChange,
    roots::RelPath,
};

/// A session that had not ended when it was last heard.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Presence {
    /// The program, such as `codex`.
    pub agent: Arc<str>,
    pub heard: Timestamp,
}

impl Presence {
    pub fn is_live(&self, now: Timestamp) -> bool {
        now.since(self.heard) < LIVE_SESSION_TIME
    }
}

#[derive(Default)]
pub struct Findings {
    /// One for each other checkout, whether or not it could be compared. `None` until the checkouts have been listed.
    pub comparisons: Option<Vec<Comparison>>,
    /// `None` if there is no base, if this checkout is the base's own, or if git could not say.
    pub base: Option<Arc<BaseChanges>>,
}

/// Another checkout of the repository.
#[derive(Clone)]
pub struct Counterpart {
    pub top: PathBuf,
    pub name: String,
    pub is_main: bool,
    pub branch: Option<String>,
    pub sessions: Vec<Presence>,
}

impl Counterpart {
    /// Its top as text, which is how it is stored and shown.
    pub fn path(&self) -> String {
        self.top.to_string_lossy().into_owned()
    }

    /// The program of each live session.
    pub fn live_agents(&self, now: Timestamp) -> impl Iterator<Item = &Arc<str>> {
        self.sessions.iter().filter(move |session| session.is_live(now)).map(|session| &session.agent)
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        self.is_main || self.live_agents(now).next().is_some()
    }
}

pub struct Comparison {
    pub with: Counterpart,
    pub conflicts: Arc<[Conflict]>,
    /// There are no other conflicts. Otherwise one that is not listed may still be there.
    pub is_whole: bool,
}

#[derive(Clone)]
pub struct Conflict {
    /// As git's merge names it.
    pub path: RelPath,
    /// This checkout's changed files that lead to it. They differ from `path` where a file has been renamed.
    pub causes: Vec<RelPath>,
    /// In this checkout's file. There are none if the conflict is not about lines.
    pub lines: Vec<LineRange>,
    /// There would be none without the other checkout's uncommitted changes.
    pub is_uncommitted: bool,
    /// One of the two worktrees has its side only from the base, so it is really the other's conflict with the base.
    pub is_inherited: bool,
}

impl Conflict {
    /// The file's name in this checkout.
    pub fn own_path(&self) -> &RelPath {
        if let [only] = &self.causes[..] { only } else { &self.path }
    }
}

/// The commits that the base has and this checkout lacks.
pub struct BaseChanges {
    pub branch: String,
    pub commits: usize,
    pub files: Vec<FileChange>,
}
