//! What one watch covers.

use std::sync::Arc;

use super::{Filter, filter::EFFORT_A_FOLDER, glob::Effort};
use crate::roots::{RelPath, path::below};

#[derive(Clone, PartialEq)]
pub struct Scope {
    pub base: RelPath,
    pub recursive: bool,
    pub filter: Arc<Filter>,
    pub selection: Selection,
}

/// The folders that are entered at all, for rules that patterns cannot express.
#[derive(Clone, Default)]
pub struct Selection(pub Option<Arc<Enters>>);

type Enters = dyn Fn(&[u8]) -> bool + Send + Sync;

impl PartialEq for Selection {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_none() && other.0.is_none()
    }
}

impl Scope {
    /// Whether this watch needs the entries of a folder. The folders above its base count: they
    /// are where the base is seen to come and go.
    pub fn enters(&self, folder: &[u8]) -> bool {
        self.enters_within(folder, &mut Effort(EFFORT_A_FOLDER))
    }

    pub fn enters_within(&self, folder: &[u8], effort: &mut Effort) -> bool {
        match below(folder, &self.base) {
            Some([]) => true,
            Some(inside) => {
                self.recursive
                    && self.filter.enters_within(inside, effort)
                    && self.selection.0.as_ref().is_none_or(|enters| enters(folder))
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
