//! A caller's includes and excludes, over all roots at once.

use super::{list::FilterError, patterns::Filter};
use crate::roots::Roots;

/// A filter for each root, since a pattern may begin with a root's own path.
pub struct RootFilter(Vec<Filter>);

impl RootFilter {
    pub fn new(roots: &Roots, includes: &[String], excludes: &[String]) -> Result<Self, FilterError> {
        let roots = roots.outermost().iter().filter(|_| !includes.is_empty() || !excludes.is_empty());
        roots
            .map(|root| Filter::at(&root.absolute_paths(b""), includes, excludes))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// The paths that an include names without a wildcard, each after the index of its root.
    #[cfg(feature = "news")]
    pub fn named_paths(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.0
            .iter()
            .enumerate()
            .flat_map(|(root, filter)| filter.named_paths().map(move |path| (root, path)))
    }

    pub fn passes(&self, root: usize, path: &[u8]) -> bool {
        path.is_empty() || self.0.get(root).is_none_or(|filter| filter.passes(path))
    }
}
