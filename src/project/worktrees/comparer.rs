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
    conflicts::{Commits, Compared, MAX_CONFLICTS, compare},
    findings::{BaseChanges, Comparison, Findings, Presence},
    report::{self, list_paths, title_of},
    snapshot::{self, OwnSnapshot, SNAPSHOTS},
    storage::{self, CARD},
};
use crate::{
    common::report::{Timestamp, WorktreeReport},
    git::{
        changes::{changes_ahead, commits_ahead},
        dependencies::Dependencies,
        program::GitError,
        scratch::{ScratchRepository, check_git_version},
    },
    project::work::{Uncommitted, Work},
    roots::Root,
};

/// So many other live checkouts are compared.
const MAX_COMPARED: usize = 64;
/// While hooks come, another server is kept from ending this often, and one that does not run is started this often.
const KEEP_INTERVAL: Duration = Duration::from_secs(60);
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

/// What one round leaves for the next.
pub struct Comparer {
    root: Arc<Root>,
    folder: PathBuf,
    servers: Arc<dyn ProjectServers>,
    work: Work,
    /// A change to any of these calls for a round.
    pub dependencies: Dependencies,
    /// `None` until the keeper has listed the files since their last change.
    uncommitted: Option<Uncommitted>,
    /// It may be older than `uncommitted`, and is then kept only until the next has been made.
    snapshot: Option<OwnSnapshot>,
    is_snapshot_current: bool,
    is_git_new_enough: bool,
    /// The last comparison with each checkout, and the last look at the base, each with what it depended on.
    compared: HashMap<PathBuf, (Commits, Compared)>,
    base: Option<([String; 3], Arc<BaseChanges>)>,
    kept_running: HashMap<PathBuf, Instant>,
    /// As it was last written.
    card: Option<Card>,
}

impl Comparer {
    pub fn new(root: Arc<Root>, folder: PathBuf, servers: Arc<dyn ProjectServers>, work: Work) -> Self {
        // A server that was killed has left its snapshots behind.
        let _ = std::fs::remove_dir_all(folder.join(SNAPSHOTS));
        Self {
            root,
            folder,
            servers,
            work,
            dependencies: Dependencies::default(),
            uncommitted: None,
            snapshot: None,
            is_snapshot_current: false,
            is_git_new_enough: false,
            compared: HashMap::new(),
            base: None,
            kept_running: HashMap::new(),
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
        self.dependencies = Dependencies::default();
        let mut checkouts = checkouts::list(&top, &*self.servers, &mut self.dependencies);
        let Some(position) = checkouts.iter().position(|checkout| *checkout.top == *top) else {
            self.snapshot = None;
            self.card = None;
            let _ = std::fs::remove_file(self.folder.join(CARD));
            let findings = Findings { comparisons: Some(Vec::new()), base: None };
            return Outcome { findings, rows: Vec::new(), is_current: true };
        };
        // If this fails, so does writing the card, which reports the cause.
        let _ = storage::make_folder(&self.folder);
        let mut own = checkouts.remove(position);
        own.identity.sessions = sessions.clone();
        let mut card = Card { sessions, uncommitted_files: self.count_uncommitted(), ..Card::default() };
        let mut live = Vec::new();
        if own.identity.is_live(now) {
            live.extend(checkouts.iter().filter(|other| other.identity.is_live(now)));
        }
        if triggers.has_hook {
            self.keep_running(&live);
        }
        let main = checkouts.first().filter(|first| first.identity.is_main);
        let base = self.look_at_base(&own, main, &mut card.not_compared);
        let mut comparisons = HashMap::new();
        // The card has to name the new snapshot before the old one goes.
        let old_snapshot = if live.is_empty() {
            self.snapshot.take()
        } else {
            self.renew_snapshot(&own, &mut card.not_compared)
        };
        card.snapshot = self.snapshot.as_ref().map(|own| own.snapshot.clone());
        if let Some(snapshot) = card.snapshot.clone().filter(|snapshot| is_of_head(snapshot, &own)) {
            // The others need not wait for this round's merges.
            let last = self.card.clone().unwrap_or_default();
            self.write_card(&mut Card {
                conflicts: last.conflicts,
                not_compared: last.not_compared,
                ..card.clone()
            });
            let base_commit = main.and_then(|main| Some(main.head.as_ref().ok()?.commit.clone()));
            for other in live.iter().take(MAX_COMPARED) {
                let outcome =
                    self.compare_with(&snapshot, other, base_commit.clone(), &mut card.not_compared);
                comparisons.insert(&other.top, outcome);
            }
            if live.len() > MAX_COMPARED {
                card.not_compared.push(format!("live worktrees beyond the first {MAX_COMPARED}"));
            }
        }
        self.compared.retain(|other, _| comparisons.contains_key(other));
        let comparisons = Vec::from_iter(
            checkouts.iter().map(|other| comparisons.remove(&other.top).unwrap_or_else(|| unknown(other))),
        );
        card.conflicts = report::conflicts_of(&comparisons);
        self.write_card(&mut card);
        drop(old_snapshot);
        let is_current = self.snapshot.is_none() || self.is_snapshot_current;
        own.card = Some(card);
        checkouts.insert(position, own);
        Outcome {
            findings: Findings { comparisons: Some(comparisons), base },
            rows: report::rows(checkouts, now),
            is_current,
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
    fn keep_running(&mut self, live: &[&Checkout]) {
        self.kept_running.retain(|_, at| at.elapsed() < KEEP_INTERVAL);
        for other in live.iter().take(MAX_COMPARED) {
            let last = self.kept_running.get(&other.top);
            if last.is_none_or(|at| other.card.is_none() && at.elapsed() >= START_INTERVAL) {
                self.servers.keep_running(&other.top);
                self.kept_running.insert(other.top.clone(), Instant::now());
            }
        }
    }

    fn look_at_base(
        &mut self,
        own: &Checkout,
        main: Option<&Checkout>,
        not_compared: &mut Vec<String>,
    ) -> Option<Arc<BaseChanges>> {
        if own.identity.is_main || own.identity.sessions.is_empty() {
            return None;
        }
        let outcome = match main {
            Some(main) => self.changes_of_base(own, main).map_err(|cause| cause.to_string()),
            None => Err("the repository has no main checkout".into()),
        };
        outcome.inspect_err(|cause| not_compared.push(format!("the base, because {cause}"))).ok()
    }

    fn changes_of_base(&mut self, own: &Checkout, main: &Checkout) -> Result<Arc<BaseChanges>, GitError> {
        let ours = own.head.clone()?.commit;
        let head = main.head.clone()?;
        let branch = head.branch.ok_or(GitError::Failed("the main checkout is on no branch".into()))?;
        let key = [ours.clone(), head.commit.clone(), branch.clone()];
        if let Some((_, known)) = self.base.as_ref().filter(|(known, _)| *known == key) {
            return Ok(known.clone());
        }
        let commits = if ours == head.commit { 0 } else { commits_ahead(&own.top, &ours, &head.commit)? };
        let files = if commits == 0 { Vec::new() } else { changes_ahead(&own.top, &ours, &head.commit)? };
        Ok(self.base.insert((key, Arc::new(BaseChanges { branch, commits, files }))).1.clone())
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
        match self.snapshot.as_ref().filter(|made| is_of_head(&made.snapshot, own)) {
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
            check_git_version(&own.top)?;
            self.is_git_new_enough = true;
        }
        own.head.clone()?;
        let Some(uncommitted) = &self.uncommitted else { return Ok(None) };
        snapshot::make(&self.root, &self.folder.join(SNAPSHOTS), uncommitted).map(Some)
    }

    fn compare_with(
        &mut self,
        ours: &Snapshot,
        other: &Checkout,
        base: Option<String>,
        not_compared: &mut Vec<String>,
    ) -> Comparison {
        let title = title_of(&other.identity);
        let theirs = other
            .card
            .as_ref()
            .and_then(|card| card.snapshot.as_ref())
            .filter(|snapshot| is_of_head(snapshot, other));
        if theirs.is_none() {
            let why = if other.card.is_some() { "has no snapshot of its files" } else { "does not run" };
            if !other.identity.is_main {
                not_compared.push(format!("{title}, because its server {why}"));
                return unknown(other);
            }
            not_compared.push(format!("the uncommitted changes of {title}, because its server {why}"));
        }
        match self.merge(ours, other, theirs, base) {
            Ok(Compared { conflicts, undecided, is_cut }) => {
                if !undecided.is_empty() {
                    not_compared.push(format!(
                        "{} with {title}, because git would run a merge driver",
                        list_paths(&undecided)
                    ));
                }
                if is_cut {
                    not_compared.push(format!("{title}, beyond the first {MAX_CONFLICTS} conflicts"));
                }
                Comparison { with: other.identity.clone(), conflicts, is_whole: theirs.is_some() && !is_cut }
            }
            Err(cause) => {
                not_compared.push(format!("{title}, because {cause}"));
                unknown(other)
            }
        }
    }

    fn merge(
        &mut self,
        ours: &Snapshot,
        other: &Checkout,
        theirs: Option<&Snapshot>,
        base: Option<String>,
    ) -> Result<Compared, GitError> {
        let their_head = other.head.clone()?.commit;
        let commits = Commits {
            ours: ours.commit.clone(),
            theirs: theirs.map_or(&their_head, |snapshot| &snapshot.commit).clone(),
            their_head,
            is_main: other.identity.is_main,
            base,
        };
        if let Some((_, known)) = self.compared.get(&other.top).filter(|(known, _)| *known == commits) {
            return Ok(known.clone());
        }
        let mut borrowed = Vec::new();
        for (folder, snapshot) in [(&self.folder, Some(ours)), (&other.folder, theirs)] {
            let name = snapshot.and_then(|snapshot| snapshot.repository.as_ref());
            borrowed.extend(name.map(|name| folder.join(SNAPSHOTS).join(name)));
        }
        let repository = ScratchRepository::new(&self.folder.join(SNAPSHOTS), &self.root.path(), &borrowed)?;
        let compared = compare(&repository, &commits)?;
        self.compared.insert(other.top.clone(), (commits, compared.clone()));
        Ok(compared)
    }

    fn write_card(&mut self, card: &mut Card) {
        if self.card.as_ref() == Some(card) {
            return;
        }
        match storage::write(&self.folder.join(CARD), card) {
            Ok(()) => self.card = Some(card.clone()),
            Err(cause) => card
                .not_compared
                .push(format!("this checkout by the others, because its state cannot be written: {cause}")),
        }
    }
}

/// A snapshot that was made on another commit says nothing of the checkout as it is.
fn is_of_head(snapshot: &Snapshot, checkout: &Checkout) -> bool {
    checkout.head.as_ref().is_ok_and(|head| head.commit == snapshot.head)
}

fn unknown(other: &Checkout) -> Comparison {
    Comparison { with: other.identity.clone(), conflicts: Arc::default(), is_whole: false }
}
