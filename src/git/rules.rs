//! One root's rules: a chain of ignore files for each folder, and the repositories among them.
//!
//! A folder's rules are read when a decision first needs them, which for tracked files is never.
//! So a rule file that changes matters only where something was read.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    sync::Arc,
};

use super::{
    GitHead,
    folder::{self, Facts, RULE_FILES},
    ignore_file::{BUILT_IN, IgnoreFile},
    repository::{Outdated, Repository},
};
use crate::roots::{
    RelPath, Root,
    path::{ancestors, below, split},
};

/// Why a path that is not tracked is left out.
#[derive(Clone, Debug, PartialEq)]
pub enum Exclusion {
    Pattern { file: PathBuf, line: usize, pattern: String },
    BuiltIn { pattern: String },
    Marked { folder: PathBuf, marker: &'static str },
    LinkedWorktree(PathBuf),
    GitsOwn,
}

impl fmt::Display for Exclusion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pattern { file, line, pattern } => {
                write!(out, "it is ignored by {}:{line}: {pattern}", file.display())
            }
            Self::BuiltIn { pattern } => {
                write!(out, "it is not tracked, and matches the built-in pattern {pattern}")
            }
            Self::Marked { folder, marker } => {
                write!(out, "it is not tracked, and {} holds a {marker}", folder.display())
            }
            Self::LinkedWorktree(folder) => write!(out, "{} is a linked worktree", folder.display()),
            Self::GitsOwn => write!(out, "it is one of git's own files"),
        }
    }
}

pub struct ProjectRules {
    root: Arc<Root>,
    /// With each folder, all those above it. None below one that is excluded.
    folders: BTreeMap<RelPath, Folder>,
    /// By the folder that each begins in. The root always has one, if only for the global patterns.
    repositories: BTreeMap<RelPath, Repository>,
    unsettled: BTreeSet<RelPath>,
    /// Below these, what belongs to the project may have changed.
    outdated: BTreeSet<RelPath>,
    folders_after_pruning: usize,
}

struct Folder {
    facts: Facts,
    exclusion: Option<Exclusion>,
    /// Nothing is kept of what is missing below it, since a caller can name any number of such paths.
    was_missing: bool,
}

impl ProjectRules {
    pub fn new(root: Arc<Root>) -> Self {
        let (folders, repositories, unsettled, outdated) = Default::default();
        Self { root, folders, repositories, unsettled, outdated, folders_after_pruning: 0 }
    }

    pub fn covers(&mut self, file: &[u8]) -> bool {
        self.exclusion(file).is_none()
    }

    /// Why a file is left out, if it is.
    pub fn exclusion(&mut self, file: &[u8]) -> Option<Exclusion> {
        let (folder, _) = split(file)?;
        if self.is_tracked(file, false) {
            return None;
        }
        let inherited = self.load(folder);
        // Loading may have found a repository on the way.
        inherited.or_else(|| self.by_patterns(file, false)).filter(|_| !self.is_tracked(file, false))
    }

    /// Why the untracked files of a folder are left out, if they are.
    pub fn folder_exclusion(&mut self, folder: &[u8]) -> Option<Exclusion> {
        self.load(folder)
    }

    /// Whether anything in the folder can belong to the project.
    pub fn enters(&mut self, folder: &[u8]) -> bool {
        folder.is_empty()
            || self.is_tracked(folder, true)
            || self.load(folder).is_none()
            || self.is_tracked(folder, true)
    }

    pub fn tracks(&mut self, file: &[u8]) -> bool {
        self.is_tracked(file, false)
    }

    pub fn head(&mut self) -> Option<GitHead> {
        self.top()?.head()
    }

    /// Takes note of a path that has changed.
    pub fn notice(&mut self, path: &RelPath) {
        self.recheck(path);
        if let Some((folder, _)) = split(path).filter(|(_, name)| RULE_FILES.contains(name)) {
            self.recheck(&folder.into());
        }
    }

    /// Looks at what no event tells of, and returns the paths at and below which the rules have changed.
    pub fn take_outdated(&mut self) -> Vec<RelPath> {
        for folder in &self.unsettled.clone() {
            self.recheck(folder);
        }
        for base in Vec::from_iter(self.repositories.keys().cloned()) {
            match self.repositories.get_mut(&base).and_then(Repository::update) {
                Some(Outdated::Settings) => self.forget(&base),
                Some(Outdated::Tracked(before)) => {
                    let differences =
                        self.repositories.get(&base).map(|now| now.tracked.differences(&before));
                    let paths: Vec<_> =
                        differences.into_iter().flatten().map(|path| base.join(path)).collect();
                    for path in paths {
                        self.tracking_changed(path);
                    }
                }
                None => {}
            }
        }
        self.prune();
        let outdated = std::mem::take(&mut self.outdated);
        outdated
            .iter()
            .filter(|path| !ancestors(path).skip(1).any(|above| outdated.contains(above)))
            .cloned()
            .collect()
    }

    fn top(&mut self) -> Option<&Repository> {
        if self.folders.is_empty() {
            self.load(b"");
        }
        self.repositories.get(&b""[..])
    }

    fn is_tracked(&mut self, path: &[u8], or_anything_in_it: bool) -> bool {
        self.top();
        self.repositories.iter().any(|(base, Repository { tracked, .. })| {
            below(path, base).is_some_and(|inside| {
                tracked.contains(inside) || (or_anything_in_it && tracked.has_any_in(inside))
            })
        })
    }

    /// Reads the folders down to this one, and says why it is excluded, if it is.
    fn load(&mut self, folder: &[u8]) -> Option<Exclusion> {
        let unread: Vec<_> =
            ancestors(folder).take_while(|above| !self.folders.contains_key(*above)).collect();
        let mut exclusion =
            ancestors(folder).nth(unread.len()).and_then(|known| self.folders.get(known)?.exclusion.clone());
        let mut is_in_missing = false;
        for path in unread.into_iter().rev() {
            let is_parent_missing = split(path)
                .and_then(|(parent, _)| self.folders.get(parent))
                .is_some_and(|parent| parent.was_missing);
            is_in_missing = is_in_missing || (is_parent_missing && folder::look(&self.root, path).is_none());
            if is_in_missing {
                exclusion = exclusion.or_else(|| self.by_patterns(path, true));
                continue;
            }
            // A submodule belongs to the project wherever it is.
            let is_submodule = !path.is_empty() && self.is_tracked(path, false);
            if exclusion.is_some() && !is_submodule && !self.is_tracked(path, true) {
                break;
            }
            exclusion =
                self.read(path.into(), exclusion.or_else(|| self.by_patterns(path, true)), is_submodule);
        }
        exclusion
    }

    fn read(&mut self, path: RelPath, excluded: Option<Exclusion>, is_submodule: bool) -> Option<Exclusion> {
        let look = folder::look(&self.root, &path);
        if look.as_ref().is_some_and(|look| look.is_unsettled) && (excluded.is_none() || is_submodule) {
            self.unsettled.insert(path.clone());
        }
        let was_missing = look.is_none();
        let facts = look.map(|look| look.facts).unwrap_or_default();
        let absolute = self.root.absolute(&path);
        let exclusion = match (&facts.repository, facts.marker) {
            (Some(_), _) if is_submodule || path.is_empty() => None,
            (Some(location), _) if location.is_linked_worktree() => {
                Some(Exclusion::LinkedWorktree(absolute.clone()))
            }
            (_, marker) => {
                excluded.or(marker.map(|marker| Exclusion::Marked { folder: absolute.clone(), marker }))
            }
        };
        if path.is_empty() || (facts.repository.is_some() && exclusion.is_none()) {
            let repository = Some(Repository::open(facts.repository.clone(), &absolute))
                .filter(|found| !found.disowns_folder());
            self.repositories
                .insert(path.clone(), repository.unwrap_or_else(|| Repository::open(None, &absolute)));
        }
        self.folders.insert(path, Folder { facts, exclusion: exclusion.clone(), was_missing });
        exclusion
    }

    /// The folders above the path must have been read.
    fn by_patterns(&self, path: &[u8], is_folder: bool) -> Option<Exclusion> {
        let (parent, name) = split(path)?;
        if name == b".git" {
            return Some(Exclusion::GitsOwn);
        }
        if let Some(found) = BUILT_IN.last_match(name, is_folder, false) {
            return Some(Exclusion::BuiltIn { pattern: found.pattern.to_string() });
        }
        let (base, Repository { settings, .. }) =
            ancestors(parent).find_map(|above| self.repositories.get_key_value(above))?;
        let decide = |file: &IgnoreFile, inside: &[u8]| {
            let found = file.last_match(inside, is_folder, settings.ignores_case)?;
            let exclusion = || Exclusion::Pattern {
                file: file.source.clone(),
                line: found.line,
                pattern: found.pattern.to_string(),
            };
            Some((!found.pattern.is_negative()).then(exclusion))
        };
        let mut inner = ancestors(parent).take_while(|above| above.len() >= base.len());
        let inner = inner.find_map(|above| {
            decide(self.folders.get(above)?.facts.ignore_file.as_ref()?, below(path, above)?)
        });
        let outer = || {
            settings
                .outer
                .iter()
                .find_map(|(file, way)| decide(file, &RelPath::from(&way[..]).join(below(path, base)?)))
        };
        inner.or_else(outer).flatten()
    }

    fn recheck(&mut self, path: &RelPath) {
        let Some(known) = self.folders.get(path) else { return };
        match folder::look(&self.root, path) {
            Some(now) if now.facts == known.facts && now.is_unsettled => {
                self.unsettled.insert(path.clone());
            }
            Some(now) if now.facts == known.facts => {
                self.unsettled.remove(path);
            }
            _ => self.forget(path),
        }
    }

    fn forget(&mut self, path: &RelPath) {
        let within = self.folders.range(path.descendants()).map(|(folder, _)| folder).chain([path]);
        for folder in within.cloned().collect::<Vec<_>>() {
            self.folders.remove(&folder);
            self.repositories.remove(&folder);
            self.unsettled.remove(&folder);
        }
        self.outdated.insert(path.clone());
    }

    /// It matters only for what the patterns would leave out, and for a submodule.
    fn tracking_changed(&mut self, path: RelPath) {
        let Some((folder, _)) = split(&path) else { return };
        if self.folders.contains_key(&path) {
            self.forget(&path);
        }
        if self.load(folder).is_some() {
            let is_excluded =
                |above: &&[u8]| self.folders.get(*above).is_none_or(|known| known.exclusion.is_some());
            let outermost = ancestors(folder).take_while(is_excluded).last().unwrap_or(folder);
            self.outdated.insert(outermost.into());
        } else if self.by_patterns(&path, false).is_some() {
            self.outdated.insert(path);
        }
    }

    /// Folders that came and went within one report leave no notice behind.
    fn prune(&mut self) {
        if self.folders.len() > 2 * self.folders_after_pruning + 10_000 {
            for folder in &Vec::from_iter(self.folders.keys().cloned()) {
                self.recheck(folder);
            }
            self.folders_after_pruning = self.folders.len();
        }
    }
}
