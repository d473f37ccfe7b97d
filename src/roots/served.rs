//! All of a host's roots.

use std::{
    io,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use super::{
    Root, RootError, path,
    root::{Secrets, bytes},
    uri,
};
use crate::access::{Place, Principal};

#[derive(Default)]
pub struct Roots {
    /// At the start, no one of these lies in another.
    pub(super) outermost: Vec<Arc<Root>>,
    /// Each root as the operator spelled it, made absolute.
    pub(super) configured_paths: Vec<PathBuf>,
    secrets: Secrets,
}

/// Absolute and without `..`, but with its links after the last of those kept.
fn configured_path(folder: &Path) -> io::Result<PathBuf> {
    std::path::absolute(folder)?.components().try_fold(PathBuf::new(), |so_far, component| match component {
        Component::ParentDir => so_far.join(component).canonicalize(),
        name => Ok(so_far.join(name)),
    })
}

impl Roots {
    pub fn new(folders: &[PathBuf]) -> Result<Self, RootError> {
        let mut given = Vec::new();
        for folder in folders {
            let unusable = |error| RootError::Unusable(folder.clone(), error);
            let real = folder.canonicalize().map_err(unusable)?;
            std::fs::read_dir(&real).map_err(unusable)?;
            if real.parent().is_none() {
                return Err(RootError::WholeMachine);
            }
            given.push((configured_path(folder).map_err(unusable)?, real));
        }
        let mut roots = Self {
            configured_paths: given.iter().map(|(configured, _)| configured.clone()).collect(),
            ..Self::default()
        };
        for (configured, real) in &given {
            let is_nested = given.iter().any(|(_, other)| other != real && real.starts_with(other));
            if is_nested || roots.outermost.iter().any(|root| *root.path() == **real) {
                continue;
            }
            // A link inside a root is not the operator's alone, and must not widen what is served.
            let is_inside = |folder: PathBuf| given.iter().any(|(_, root)| folder.starts_with(root));
            let links = configured.ancestors().filter(|step| step.is_symlink());
            let is_exposed = links.filter_map(|link| link.parent()?.canonicalize().ok()).any(is_inside);
            let is_fixed = is_exposed || given.iter().any(|(other, _)| other == real);
            let configured = if is_fixed { real } else { configured };
            roots.outermost.push(Arc::new(Root::new(
                configured.clone(),
                real,
                (!is_fixed).then(|| roots.secrets.clone()),
            )));
        }
        Ok(roots)
    }

    pub fn outermost(&self) -> &[Arc<Root>] {
        &self.outermost
    }

    pub fn first(&self) -> Option<&Path> {
        self.configured_paths.first().map(|root| &**root)
    }

    /// The URIs of what are roots to this caller, in the order given.
    pub fn uris(&self, principal: &Principal) -> Vec<String> {
        match principal.grants() {
            Some(grants) => grants
                .readable
                .iter()
                .map(|(root, path)| uri::join(&self.outermost[*root].uri(), path))
                .collect(),
            None => self
                .configured_paths
                .iter()
                .filter(|_| principal.reads_everything())
                .map(|root| uri::from_path(bytes(root)))
                .collect(),
        }
    }

    /// What a granted path covers. It goes by names alone, so that no link can widen a grant.
    pub fn places_of(&self, granted: &Path) -> Vec<Place> {
        let place = |(index, root): (usize, &Arc<Root>)| {
            let inside = |configured_path: &Path| {
                granted
                    .strip_prefix(configured_path)
                    .ok()
                    .or(configured_path.starts_with(granted).then_some("".as_ref()))
            };
            let inside =
                PathBuf::from_iter(inside(&root.configured).or_else(|| inside(&root.path()))?.components());
            Some((index, bytes(&inside).into()))
        };
        self.outermost.iter().enumerate().filter_map(place).collect()
    }

    /// Whether a root, even one that lies in another, is at or below the place. Blocks on the disk.
    pub fn has_root_within(&self, root: &Root, path: &[u8]) -> bool {
        let place = root.absolute(path);
        self.configured_paths.iter().any(|root| {
            root.starts_with(&place) || root.canonicalize().is_ok_and(|real| real.starts_with(&place))
        })
    }

    /// Makes sure that no root comes to hold `path`, which need not exist yet. The error is the root
    /// that holds it already.
    pub fn keep_out(&self, path: &Path) -> Result<(), PathBuf> {
        let mut real = PathBuf::new();
        for component in std::path::absolute(path).unwrap_or_default().components() {
            match component {
                Component::ParentDir => {
                    real.pop();
                }
                name => real.push(name),
            }
            real = real.canonicalize().unwrap_or(real);
        }
        let holder = self.containing(bytes(&real)).map(|(index, _)| self.outermost[index].absolute(b""));
        self.secrets.lock().push(real);
        holder.map_or(Ok(()), Err)
    }

    pub(super) fn containing<'a>(&self, absolute: &'a [u8]) -> Option<(usize, &'a [u8])> {
        let mut roots = self.outermost.iter().enumerate();
        roots.find_map(|(index, root)| Some((index, path::below(absolute, bytes(&root.path()))?)))
    }
}
