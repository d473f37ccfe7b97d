//! One round of comparing this checkout with the others. It blocks on the disk and on git, so no hook waits for it.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    ProjectServers,
    card::{Card, Snapshot},
    checkouts::{self, Checkout},
    finder::Finder,
    findings::{Findings, Presence},
    report::{self, list_paths},
    snapshot::{self, OwnSnapshot, SNAPSHOTS},
    storage::{self, CARD},
};
use crate::{
    common::report::{Timestamp, WorktreeReport},
    git::{GitHead, program::GitError, scratch::check_git_version},
    project::work::{Uncommitted, Work},
    roots::Root,
};

/// So many other live checkouts are compared.
const MAX_COMPARED: usize = 64;
/// A server that does not run is started no more often than this.
const START_INTERVAL: Duration = Duration::from_secs(1);

/// What has happened since the last round.
#[derive(Default)]
pub struct Triggers {
    pub has_hook: bool,
    pub has_work_changed: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub findings: Findings,
    pub rows: Vec<WorktreeReport>,
    /// The findings cover all that had changed in this checkout when the round began.
    pub is_current: bool,
}

/// The part of a checkout's state on which the others' findings depend.
#[derive(PartialEq)]
struct Announcement {
    sessions: Vec<Presence>,
    snapshot: Option<Snapshot>,
    head: Option<GitHead>,
}

/// What one round leaves for the next.
pub struct Comparer {
    root: Arc<Root>,
    folder: PathBuf,
    servers: Arc<dyn ProjectServers>,
    work: Work,
    /// `None` until the keeper has listed the files since their last change.
    uncommitted: Option<Uncommitted>,
    /// It may be older than `uncommitted`, and is then kept only until the next has been made.
    snapshot: Option<OwnSnapshot>,
    is_snapshot_current: bool,
    is_git_new_enough: bool,
    finder: Finder,
    started: HashMap<PathBuf, Instant>,
    /// What the other servers were last woken for.
    announced: Option<Announcement>,
    /// As it was last written.
    card: Option<Card>,
}

impl Comparer {
    pub fn new(root: Arc<Root>, folder: PathBuf, servers: Arc<dyn ProjectServers>, work: Work) -> Self {
        // A server that was killed has left its snapshots behind.
        let _ = std::fs::remove_dir_all(folder.join(SNAPSHOTS));
        Self {
            finder: Finder::new(root.path().to_path_buf(), folder.clone()),
            root,
            folder,
            servers,
            work,
            uncommitted: None,
            snapshot: None,
            is_snapshot_current: false,
            is_git_new_enough: false,
            started: HashMap::new(),
            announced: None,
            card: None,
        }
    }

    pub fn round(&mut self, triggers: &Triggers, sessions: Vec<Presence>) -> Outcome {
        let now = Timestamp::now();
        let top = self.root.path();
        if triggers.has_work_changed {
            self.uncommitted = None;
            self.is_snapshot_current = false;
        }
        let mut others = checkouts::list(&top, &*self.servers);
        let Some(position) = others.iter().position(|checkout| *checkout.identity.top == *top) else {
            return self.be_alone();
        };
        let mut own = others.remove(position);
        own.identity.sessions = sessions.clone();
        // If this fails, so does writing the card, which reports the cause.
        let _ = storage::make_folder(&self.folder);
        let mut card = Card { sessions, uncommitted_files: self.count_uncommitted(), ..Card::default() };
        let mut live = Vec::from_iter(others.iter().filter(|other| other.identity.is_live(now)));
        if live.len() > MAX_COMPARED {
            live.truncate(MAX_COMPARED);
            card.not_compared.push(format!("the live checkouts beyond the first {MAX_COMPARED}"));
        }
        let compared = if own.identity.is_live(now) { &live[..] } else { &[] };
        if triggers.has_hook {
            self.start_servers(compared);
        }
        let old_snapshot = if compared.is_empty() {
            self.snapshot.take()
        } else {
            self.renew_snapshot(&own, &mut card.not_compared)
        };
        card.snapshot = self.snapshot.as_ref().map(|own| own.snapshot.clone());
        self.announce(&own, &card, &live);
        // The card has to name the new snapshot before the old one goes.
        drop(old_snapshot);
        let findings = self.finder.find(&own, &others, compared, &mut card);
        if let Err(cause) = self.write_card(&card) {
            card.not_compared
                .push(format!("this checkout by the others, because its state cannot be written: {cause}"));
        }
        own.card = Some(card);
        others.insert(position, own);
        let is_current = self.snapshot.is_none() || self.is_snapshot_current;
        Outcome { findings, rows: report::rows(others, now), is_current }
    }

    fn be_alone(&mut self) -> Outcome {
        self.snapshot = None;
        self.card = None;
        self.announced = None;
        let _ = std::fs::remove_file(self.folder.join(CARD));
        let findings = Findings { comparisons: Some(Vec::new()), base: None };
        Outcome { findings, rows: Vec::new(), is_current: true }
    }

    /// Wakes the other servers if their findings may be outdated, so that they need not wait for this round's merges.
    fn announce(&mut self, own: &Checkout, card: &Card, live: &[&Checkout]) {
        let Card { sessions, snapshot, .. } = card.clone();
        let announcement = Some(Announcement { sessions, snapshot, head: own.head.clone().ok() });
        // The others pass over the card of a server that is still starting.
        if announcement == self.announced || !self.servers.is_running(&own.identity.top) {
            return;
        }
        let Card { conflicts, not_compared, .. } = self.card.clone().unwrap_or_default();
        if self.write_card(&Card { conflicts, not_compared, ..card.clone() }).is_ok() {
            self.announced = announcement;
            for other in live {
                self.servers.wake(&other.identity.top);
            }
        }
    }

    fn count_uncommitted(&mut self) -> Option<usize> {
        if self.uncommitted.is_none() {
            self.uncommitted = self.work.wait_for_uncommitted();
            if let Some(Uncommitted { paths, index, .. }) = &mut self.uncommitted {
                paths.retain(|path| !index.is_skipped_or_sparse(path));
            }
        }
        self.uncommitted.as_ref().map(|uncommitted| uncommitted.paths.len())
    }

    /// Only a checkout's own server knows its uncommitted files, so each live one needs that.
    fn start_servers(&mut self, live: &[&Checkout]) {
        self.started.retain(|_, at| at.elapsed() < START_INTERVAL);
        for other in live.iter().filter(|other| other.card.is_none()) {
            if !self.started.contains_key(&other.identity.top) {
                self.servers.start(&other.identity.top);
                self.started.insert(other.identity.top.clone(), Instant::now());
            }
        }
    }

    /// Returns the snapshot that has been replaced.
    fn renew_snapshot(&mut self, own: &Checkout, not_compared: &mut Vec<String>) -> Option<OwnSnapshot> {
        let mut replaced = None;
        if self.snapshot.is_none() || !self.is_snapshot_current {
            match self.make_snapshot(own) {
                Ok(Some(snapshot)) => {
                    replaced = self.snapshot.replace(snapshot);
                    self.is_snapshot_current = true;
                }
                Ok(None) => {}
                Err(cause) => {
                    not_compared.push(format!("any file, because {cause}"));
                    return self.snapshot.take();
                }
            }
        }
        match self.snapshot.as_ref().filter(|made| own.is_at(&made.snapshot)) {
            Some(made) => {
                not_compared.extend(
                    made.left_out.iter().map(|(why, paths)| format!("{}, because {why}", list_paths(paths))),
                );
            }
            None => not_compared.push("any file, because the server is still reading them".into()),
        }
        replaced
    }

    /// `None` while the keeper cannot list the files.
    fn make_snapshot(&mut self, own: &Checkout) -> Result<Option<OwnSnapshot>, GitError> {
        if !self.is_git_new_enough {
            check_git_version(&own.identity.top)?;
            self.is_git_new_enough = true;
        }
        own.head.clone()?;
        let Some(uncommitted) = &self.uncommitted else { return Ok(None) };
        snapshot::make(&self.root, &self.folder.join(SNAPSHOTS), uncommitted).map(Some)
    }

    fn write_card(&mut self, card: &Card) -> std::io::Result<()> {
        if self.card.as_ref() != Some(card) {
            storage::write(&self.folder.join(CARD), card)?;
            self.card = Some(card.clone());
        }
        Ok(())
    }
}
