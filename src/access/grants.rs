//! What a scoped token grants.

use std::{path::Path, sync::Arc, time::SystemTime};

use super::signed::Claims;

/// What is written there can run code.
const GUARDED_FOLDERS: [&str; 4] = [".git", ".claude", ".codex", ".gemini"];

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
}

#[derive(Debug)]
pub(super) struct Names(Vec<String>);

impl Names {
    pub fn has(&self, name: &str) -> bool {
        let matches = |pattern: &String| {
            let Some((start, rest)) = pattern.split_once('*') else { return (pattern == name).then_some("") };
            let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
            middle.split('*').try_fold(name.strip_prefix(start)?.strip_suffix(end)?, |left, part| {
                Some(left.split_once(part)?.1)
            })
        };
        self.0.iter().any(|pattern| matches(pattern).is_some())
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
    pub(super) fn new(claims: Claims, places_of: impl Fn(&Path) -> Vec<Place>) -> Self {
        let (expiry, granted) = (claims.expiry(), claims.tidings);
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
        }
    }

    pub(super) fn may_read(&self, root: usize, path: &[u8]) -> bool {
        self.readable.iter().any(|(index, base)| *index == root && names_below(path, base).is_some())
    }

    pub(super) fn may_pass(&self, root: usize, folder: &[u8]) -> bool {
        self.readable.iter().any(|(index, base)| *index == root && names_below(base, folder).is_some())
    }

    pub(super) fn may_write(&self, root: usize, path: &[u8]) -> bool {
        let is_guarded =
            |name: &[u8]| GUARDED_FOLDERS.iter().any(|guarded| name.eq_ignore_ascii_case(guarded.as_bytes()));
        let mut bases = self.writable.iter().filter(|(index, _)| *index == root);
        bases.any(|(_, base)| names_below(path, base).is_some_and(|mut names| !names.any(is_guarded)))
    }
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
        assert_eq!(Names(vec![pattern.into()]).has(name), matches, "{pattern} {name}");
    }
}
