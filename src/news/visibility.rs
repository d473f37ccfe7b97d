//! What a caller may be told of.

use super::content::Key;
use crate::access::Principal;

#[derive(Clone)]
pub struct Visibility {
    pub principal: Principal,
    /// HEAD tells of a whole work tree, so it is only for a caller who may read all of that.
    pub has_head: bool,
}

impl Visibility {
    /// Whether this shows nothing that the other does not.
    pub fn lies_within(&self, other: &Self) -> bool {
        other.principal.covers(&self.principal) && (other.has_head || !self.has_head)
    }

    pub fn allows(&self, key: &Key) -> bool {
        match key {
            Key::Head => self.has_head,
            Key::Resource(name) => self.principal.may_follow(name),
            Key::File(root, path) => self.principal.may_read(*root, path),
        }
    }
}
