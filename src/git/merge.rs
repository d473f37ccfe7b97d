//! The conflicts that `git merge-tree` reports. It does no I/O.

use std::collections::BTreeMap;

use super::{index::Conflict, tree::BlobId};
use crate::roots::RelPath;

/// A path at which a merge would stop.
#[derive(Default)]
pub struct MergeConflict {
    pub versions: Conflict,
    /// The path itself, and the others that git names with it, such as a renamed file's old name.
    pub paths: Vec<RelPath>,
    /// It comes from a folder that one side has renamed.
    pub is_of_renamed_folder: bool,
}

/// `output` is that of `git merge-tree --write-tree -z` for these commits.
///
/// Its fields end in a zero byte: a tree's id, a row for each version of a conflicted file, an empty field, and messages.
pub fn parse(output: &[u8], commits: [&str; 2]) -> BTreeMap<RelPath, MergeConflict> {
    let mut fields = output.split(|byte| *byte == 0).skip(1);
    let mut conflicts = BTreeMap::<RelPath, MergeConflict>::new();
    for (stage, blob, path) in fields.by_ref().map_while(parse_row) {
        let path = without_label(path, commits);
        let conflict = conflicts.entry(path.clone()).or_default();
        conflict.paths = vec![path];
        match stage {
            "1" => conflict.versions.ancestor = Some(blob),
            "2" => conflict.versions.ours = Some(blob),
            _ => conflict.versions.theirs = Some(blob),
        }
    }
    // A message is a count, so many paths, its type, and its text.
    while let Some(count) = fields.next().and_then(|count| str::from_utf8(count).ok()?.parse().ok()) {
        let paths = Vec::from_iter(fields.by_ref().take(count).map(|path| without_label(path, commits)));
        let kind = String::from_utf8_lossy(fields.next().unwrap_or_default());
        fields.next();
        if !kind.starts_with("CONFLICT") {
            continue;
        }
        // A renamed folder can stop a merge with no file being listed, as when it is split in two. Any other such
        // message is about a conflict that git has gone on to resolve.
        let is_of_renamed_folder = kind.contains("directory rename");
        let is_listed = paths.iter().any(|path| conflicts.contains_key(path));
        if let Some(first) = paths.first().filter(|_| is_of_renamed_folder && !is_listed) {
            conflicts.insert(first.clone(), MergeConflict::default());
        }
        for path in &paths {
            if let Some(conflict) = conflicts.get_mut(path) {
                conflict.paths.extend(paths.iter().cloned());
                conflict.is_of_renamed_folder |= is_of_renamed_folder;
            }
        }
    }
    conflicts
}

/// A row is `MODE ID STAGE`, a tab, and the path.
fn parse_row(row: &[u8]) -> Option<(&str, BlobId, &[u8])> {
    let (header, path) = row.split_at(memchr::memchr(b'\t', row)?);
    let mut words = str::from_utf8(header).ok()?.split(' ').skip(1);
    let blob = BlobId(words.next()?.parse().ok()?);
    Some((words.next()?, blob, &path[1..]))
}

/// Git adds `~COMMIT` to the name of a file that is in the way of a folder.
fn without_label(path: &[u8], commits: [&str; 2]) -> RelPath {
    let stripped = commits.iter().find_map(|commit| path.strip_suffix(commit.as_bytes())?.strip_suffix(b"~"));
    stripped.unwrap_or(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_with_no_listed_file_is_a_conflict_only_if_it_is_about_a_renamed_folder() {
        for (message, expected) in [
            ("2|top~A|top|CONFLICT (file/directory)", None),
            ("1|src|CONFLICT (directory rename unclear split)", Some("src")),
            ("2|new/a|old/a|Path updated due to directory rename", None),
        ] {
            let output = format!("tree||{message}|text|").replace('|', "\0");
            let conflicts = parse(output.as_bytes(), ["A", "B"]);
            assert_eq!(conflicts.into_keys().next(), expected.map(RelPath::from), "{message}");
        }
    }
}
