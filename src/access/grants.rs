//! What a scoped token grants.

use std::{path::Path, sync::Arc, time::SystemTime};

use super::claims::Claims;
use crate::common::folding::folded;

/// Git and the coding agents run code that is named in these files and folders.
const GUARDED_NAMES: &[&str] = &[
    ".git",
    ".agents",
    ".claude",
    ".codex",
    ".copilot",
    ".gemini",
    ".opencode",
    ".mcp.json",
    "opencode.json",
    "opencode.jsonc",
];
/// The same, of what is in a `.github`.
const GUARDED_IN_GITHUB: &[&str] = &["agents", "copilot", "extensions", "hooks", "lsp.json", "mcp.json"];

/// A root's index, and a path in that root.
pub type Place = (usize, Vec<u8>);

#[derive(Debug)]
pub struct Grants {
    pub subject: Arc<str>,
    pub expiry: SystemTime,
    /// With those that may be written.
    pub readable: Vec<Place>,
    writable: Vec<Place>,
    pub(super) follow: Names,
    pub(super) publish: Names,
    pub(super) invoke: Names,
    pub has_metrics: bool,
}

#[derive(Debug)]
pub(super) struct Names(Vec<String>);

/// In a pattern, `*` stands for any text.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(between) = name.strip_prefix(start).and_then(|left| left.strip_suffix(end)) else {
        return false;
    };
    middle.split('*').try_fold(between, |left, part| Some(left.split_once(part)?.1)).is_some()
}

impl Names {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| name_matches(pattern, name))
    }

    /// A star of the other's is matched only by a star here, so matching its text is enough.
    fn cover(&self, other: &Self) -> bool {
        other.0.iter().all(|pattern| self.has(pattern))
    }
}

/// The names that `path` has after those of `base`, if it begins with them.
fn names_below<'a>(path: &'a [u8], base: &[u8]) -> Option<impl Iterator<Item = &'a [u8]>> {
    let rest = path
        .strip_prefix(base)
        .filter(|rest| base.is_empty() || rest.first().is_none_or(|next| *next == b'/'))?;
    Some(rest.split(|byte| *byte == b'/').filter(|name| !name.is_empty()))
}

impl Grants {
    #[cfg(feature = "mcp")]
    pub fn may_publish_some_name(&self) -> bool {
        !self.publish.0.is_empty()
    }

    pub(super) fn new(claims: Claims, places_of: impl Fn(&Path) -> Vec<Place>) -> Self {
        let expiry = claims.expiry();
        let granted = claims.tidings;
        let writable = Vec::from_iter(granted.write.iter().flat_map(|path| places_of(path)));
        let mut readable =
            indexmap::IndexSet::<_>::from_iter(granted.read.iter().flat_map(|path| places_of(path)));
        readable.extend(writable.iter().cloned());
        Self {
            subject: claims.sub.into(),
            expiry,
            readable: readable.into_iter().collect(),
            writable,
            follow: Names(granted.follow),
            publish: Names(granted.publish),
            invoke: Names(granted.invoke),
            has_metrics: granted.metrics,
        }
    }

    /// Whether this grants all that the other does, to the same subject.
    pub(super) fn cover(&self, other: &Self) -> bool {
        self.subject == other.subject
            && other.readable.iter().all(|(root, path)| self.may_read(*root, path))
            && other.writable.iter().all(|(root, path)| self.may_write(*root, path))
            && self.follow.cover(&other.follow)
            && self.publish.cover(&other.publish)
            && self.invoke.cover(&other.invoke)
            && (self.has_metrics || !other.has_metrics)
    }

    pub(super) fn may_read(&self, root: usize, path: &[u8]) -> bool {
        self.readable.iter().any(|(index, base)| *index == root && names_below(path, base).is_some())
    }

    pub(super) fn may_pass(&self, root: usize, folder: &[u8]) -> bool {
        self.readable.iter().any(|(index, base)| *index == root && names_below(base, folder).is_some())
    }

    pub(super) fn may_write(&self, root: usize, path: &[u8]) -> bool {
        let mut bases = self.writable.iter().filter(|(index, _)| *index == root);
        bases.any(|(_, base)| names_below(path, base).is_some_and(|names| !has_guarded_name(base, names)))
    }
}

/// Any spelling counts that some disk takes for such a name, whichever disk this is.
fn is_among(name: &[u8], all: &[&str]) -> bool {
    let mut name = folded(name);
    // FAT and SMB drop these from the end of a name.
    while name.pop_if(|last| matches!(last, b'.' | b' ')).is_some() {}
    all.iter().any(|one| name == one.as_bytes())
}

fn has_guarded_name<'a>(base: &'a [u8], names: impl Iterator<Item = &'a [u8]>) -> bool {
    let mut parent = base.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    for name in names {
        if is_among(name, GUARDED_NAMES)
            || (is_among(parent, &[".github"]) && is_among(name, GUARDED_IN_GITHUB))
        {
            return true;
        }
        parent = name;
    }
    false
}

#[test]
fn a_star_stands_for_any_text_and_nothing_else_is_special() {
    for (pattern, name, matches) in [
        ("a", "a", true),
        ("a", "ab", false),
        ("a*", "a/b/c", true),
        ("*", "", true),
        ("a*a", "a", false),
        ("a*b*c", "axxbxc", true),
        ("a*b*c", "acb", false),
        ("a?", "ab", false),
        ("*b*b*", "b", false),
    ] {
        assert_eq!(name_matches(pattern, name), matches, "{pattern} {name}");
    }
}
