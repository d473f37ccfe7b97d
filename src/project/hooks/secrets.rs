//! Finding the ignored files with a secret's name that a call would destroy. The history has no copy of those.

use std::{sync::Arc, time::Instant};

use crate::{
    git::{ProjectRules, is_named_as_secret},
    project::work::Doubt,
    roots::{RelPath, Root, path::split},
};

/// The secrets at and below these paths. Those in an ignored folder are left out, since every `.venv` has a `.pem`.
pub fn find_within(
    root: &Arc<Root>,
    mut paths: Vec<RelPath>,
    deadline: Instant,
) -> Result<Vec<RelPath>, Doubt> {
    let mut rules = ProjectRules::new(root.clone());
    let mut secrets = Vec::new();
    while let Some(path) = paths.pop() {
        if Instant::now() > deadline {
            return Err(Doubt::Unfinished);
        }
        let Ok(found) = root.absolute(&path).symlink_metadata() else { continue };
        if found.is_dir() && rules.folder_exclusion(&path).is_none() {
            for entry in root.absolute(&path).read_dir().into_iter().flatten().flatten() {
                let inside = path.join(entry.file_name().as_encoded_bytes());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) || is_named_as_secret(&inside) {
                    paths.push(inside);
                }
            }
        } else if found.is_file() && found.len() > 0 && is_named_as_secret(&path) && !rules.covers(&path) {
            let (folder, _) = split(&path).unwrap_or_default();
            if rules.folder_exclusion(folder).is_none() {
                secrets.push(path);
            }
        }
    }
    secrets.sort();
    secrets.dedup();
    Ok(secrets)
}
