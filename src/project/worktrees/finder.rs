//! Making a round's findings: it compares with the base and each other checkout, unless nothing has changed since the last.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use super::{
    card::{Card, Snapshot},
    checkouts::Checkout,
    conflicts::{Commits, Compared, MAX_CONFLICTS, compare},
    findings::{BaseChanges, Comparison, Findings},
    report::{self, list_paths, title_of},
    snapshot::SNAPSHOTS,
};
use crate::git::{
    changes::{changes_ahead, commits_ahead},
    program::GitError,
    scratch::ScratchRepository,
};

pub struct Finder {
    /// This checkout's top, and the folder of its card.
    top: PathBuf,
    folder: PathBuf,
    /// The last comparison with each checkout, by its top.
    compared: HashMap<PathBuf, (Commits, Compared)>,
    /// The last look at the base, with the two commits and the branch that it was for.
    base: Option<([String; 3], Arc<BaseChanges>)>,
}

impl Finder {
    pub fn new(top: PathBuf, folder: PathBuf) -> Self {
        Self { top, folder, compared: HashMap::new(), base: None }
    }

    /// Compares with the base and with `compared`, which are some of `others`, and adds the result to the card.
    pub fn find(
        &mut self,
        own: &Checkout,
        others: &[Checkout],
        compared: &[&Checkout],
        card: &mut Card,
    ) -> Findings {
        let main = others.first().filter(|first| first.identity.is_main);
        let base = self.look_at_base(own, main, &mut card.not_compared);
        let base_commit = main.and_then(|main| Some(main.head.as_ref().ok()?.commit.clone()));
        let ours = card.snapshot.clone().filter(|snapshot| own.is_at(snapshot));
        let is_compared = |top: &PathBuf| compared.iter().any(|other| other.identity.top == *top);
        self.compared.retain(|top, _| is_compared(top));
        let mut comparisons = Vec::new();
        for other in others {
            comparisons.push(match ours.as_ref().filter(|_| is_compared(&other.identity.top)) {
                Some(ours) => self.compare_with(ours, other, base_commit.clone(), &mut card.not_compared),
                None => unknown(other),
            });
        }
        card.conflicts = report::conflicts_of(&comparisons);
        Findings { comparisons: Some(comparisons), base }
    }

    fn look_at_base(
        &mut self,
        own: &Checkout,
        main: Option<&Checkout>,
        not_compared: &mut Vec<String>,
    ) -> Option<Arc<BaseChanges>> {
        if own.identity.is_main {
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
        let commits =
            if ours == head.commit { 0 } else { commits_ahead(&own.identity.top, &ours, &head.commit)? };
        let files =
            if commits == 0 { Vec::new() } else { changes_ahead(&own.identity.top, &ours, &head.commit)? };
        Ok(self.base.insert((key, Arc::new(BaseChanges { branch, commits, files }))).1.clone())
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
            .filter(|snapshot| other.is_at(snapshot));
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
        if let Some((_, known)) =
            self.compared.get(&other.identity.top).filter(|(known, _)| *known == commits)
        {
            return Ok(known.clone());
        }
        let mut borrowed = Vec::new();
        for (folder, snapshot) in [(&self.folder, Some(ours)), (&other.folder, theirs)] {
            let name = snapshot.and_then(|snapshot| snapshot.repository.as_ref());
            borrowed.extend(name.map(|name| folder.join(SNAPSHOTS).join(name)));
        }
        let repository = ScratchRepository::new(&self.folder.join(SNAPSHOTS), &self.top, &borrowed)?;
        let compared = compare(&repository, &commits)?;
        self.compared.insert(other.identity.top.clone(), (commits, compared.clone()));
        Ok(compared)
    }
}

fn unknown(other: &Checkout) -> Comparison {
    Comparison { with: other.identity.clone(), conflicts: Arc::default(), is_whole: false }
}
