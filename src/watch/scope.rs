//! What one watch covers.

use std::sync::Arc;

use super::{Filter, filter::EFFORT_A_FOLDER, glob::Effort};
use crate::roots::{RelPath, path::below};

#[derive(PartialEq)]
pub struct Scope {
    pub base: RelPath,
    pub recursive: bool,
    pub filter: Arc<Filter>,
}

impl Scope {
    /// Whether this watch needs the entries of a folder. The folders above its base count: they
    /// are where the base is seen to come and go.
    pub fn enters(&self, folder: &[u8]) -> bool {
        self.enters_within(folder, &mut Effort(EFFORT_A_FOLDER))
    }

    pub fn enters_within(&self, folder: &[u8], effort: &mut Effort) -> bool {
        match below(folder, &self.base) {
            Some(inside) => {
                inside.is_empty() || (self.recursive && self.filter.enters_within(inside, effort))
            }
            None => below(&self.base, folder).is_some(),
        }
    }

    /// Whether this watch reports a path, which is relative to its base. No filter hides the base itself.
    pub fn reports(&self, inside: &[u8]) -> bool {
        inside.is_empty() || ((self.recursive || !inside.contains(&b'/')) && self.filter.passes(inside))
    }

    pub fn reports_everything(&self) -> bool {
        self.recursive && self.filter.is_empty()
    }
}
