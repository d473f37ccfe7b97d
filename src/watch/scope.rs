//! What one watch covers.

use std::sync::Arc;

use super::filter::Filter;
use crate::roots::{RelPath, path::below};

#[derive(Clone, PartialEq)]
pub struct Scope {
    /// `None` while the links in the watched path lead out of the root.
    pub base: Option<RelPath>,
    pub folders: Folders,
    pub filter: Arc<Filter>,
}

/// Which folders below its base a watch enters.
#[derive(Clone, Copy, PartialEq)]
pub enum Folders {
    /// It covers only the base and its direct children.
    OnlyTheBase,
    /// It enters those that the filter lets through.
    All,
    /// It enters those that its owner [names](super::Watch::choose_folders), by rules that the tree does not know.
    Chosen,
}

impl Scope {
    /// Whether this watch needs the entries of a folder. The folders above its base count, since they
    /// are where the base is seen to come and go.
    pub fn enters(&self, folder: &[u8]) -> bool {
        let Some(base) = &self.base else { return false };
        match below(folder, base) {
            Some([]) => true,
            Some(inside) => self.folders == Folders::All && self.filter.enters(inside),
            None => below(base, folder).is_some(),
        }
    }

    /// Whether this watch reports a path, which is relative to its base. No filter hides the base itself.
    pub fn reports(&self, inside: &[u8]) -> bool {
        let is_in_reach = self.folders != Folders::OnlyTheBase || !inside.contains(&b'/');
        inside.is_empty() || (is_in_reach && self.filter.passes(inside))
    }

    pub fn reports_everything(&self) -> bool {
        self.folders != Folders::OnlyTheBase && self.filter.is_empty()
    }
}
