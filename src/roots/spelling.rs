//! Names on a disk that ignores case or Unicode normalisation, as a Mac's does.
//!
//! There a file answers to many spellings, and its folder lists one of them. Tidings knows a file by that one.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::common::folding::{composed, decomposed, folded};

/// Finds how the disk spells paths. It remembers what it has listed, so keep it only briefly.
pub struct Speller {
    may_ignore_case: bool,
    /// How the disk spells each folder that was asked for, by its absolute path as it was asked for.
    folders: HashMap<PathBuf, Vec<u8>>,
    listings: HashMap<PathBuf, Listing>,
}

#[derive(Default)]
struct Listing {
    names: HashSet<Vec<u8>>,
    by_folded_name: HashMap<Vec<u8>, Vec<u8>>,
}

impl Default for Speller {
    fn default() -> Self {
        Self { may_ignore_case: true, folders: HashMap::new(), listings: HashMap::new() }
    }
}

impl Speller {
    /// For a disk on which case is known to count. A path of ASCII then costs nothing.
    #[cfg(feature = "news")]
    pub fn where_case_counts() -> Self {
        Self { may_ignore_case: false, ..Self::default() }
    }

    /// A path below `top`, as the disk spells it. What does not exist stays as it is.
    pub fn on_disk<'a>(&mut self, top: &Path, path: &'a [u8]) -> Cow<'a, [u8]> {
        if !self.may_ignore_case && path.is_ascii() {
            return path.into();
        }
        let (folder, name) = match memchr::memrchr(b'/', path) {
            Some(slash) => (&path[..slash], &path[slash + 1..]),
            None => return self.name_in(top, path),
        };
        let asked = top.join(OsStr::from_bytes(folder));
        if !self.folders.contains_key(&asked) {
            let mut spelled = Vec::new();
            for name in folder.split(|byte| *byte == b'/') {
                let name = self.name_in(&top.join(OsStr::from_bytes(&spelled)), name);
                spelled.extend([&*name, b"/"].concat());
            }
            self.folders.insert(asked.clone(), spelled);
        }
        let folder = self.folders[&asked].clone();
        let name = self.name_in(&top.join(OsStr::from_bytes(&folder)), name);
        [&folder[..], &name].concat().into()
    }

    fn name_in<'a>(&mut self, folder: &Path, name: &'a [u8]) -> Cow<'a, [u8]> {
        let exists = |name: &[u8]| folder.join(OsStr::from_bytes(name)).symlink_metadata().is_ok();
        if !self.listings.contains_key(folder) {
            // On most disks no other spelling leads anywhere, which spares listing the folder.
            if !self.other_spellings(name).iter().any(|other| exists(other.as_bytes())) {
                return name.into();
            }
            self.listings.insert(folder.into(), list(folder));
        }
        let listing = &self.listings[folder];
        if listing.names.contains(name) {
            return name.into();
        }
        match listing.by_folded_name.get(&folded(name)) {
            Some(listed) if exists(name) => listed.clone().into(),
            _ => name.into(),
        }
    }

    fn other_spellings(&self, name: &[u8]) -> Vec<String> {
        let Ok(name) = str::from_utf8(name) else { return Vec::new() };
        let mut others = vec![composed(name).into_owned(), decomposed(name).into_owned()];
        if self.may_ignore_case {
            let lower = name.to_lowercase();
            others.push(if lower == name { name.to_uppercase() } else { lower });
        }
        others.retain(|other| other != name);
        others
    }
}

/// A folder that cannot be listed leaves its names as they were asked for.
fn list(folder: &Path) -> Listing {
    let mut listing = Listing::default();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().into_encoded_bytes();
        listing.by_folded_name.insert(folded(&name), name.clone());
        listing.names.insert(name);
    }
    listing
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn where_case_counts_each_spelling_is_another_file() {
        let top = tempfile::tempdir().unwrap();
        std::fs::create_dir(top.path().join("d")).unwrap();
        for name in ["d/a", "d/A", "d/B"] {
            std::fs::write(top.path().join(name), "").unwrap();
        }
        let mut speller = Speller::default();
        for path in ["d/a", "d/A", "d/b", "D/a", "d/", "", "x/y/z"] {
            assert_eq!(speller.on_disk(top.path(), path.as_bytes()), path.as_bytes());
        }
    }
}
