//! What to do about a file, decided from its stamp and from what git's files say, before any byte is read.

use crate::{
    common::limits::HISTORY_FILE_BYTES,
    git::{index::StampMatch, tree::Blob},
    project::{
        history::{Source, Version},
        work::repositories::InHead,
    },
};

pub struct Facts<'a> {
    pub size: u64,
    /// The file's last version, if the file has the stamp that it had then and no write was heard of.
    pub untouched: Option<&'a Version>,
    pub was_written: bool,
    pub in_head: InHead,
    pub in_index: Option<StampMatch>,
}

#[derive(Debug, PartialEq)]
pub enum Plan {
    /// The last version still holds.
    Unchanged,
    /// Git has the content, so no copy is needed.
    InGit(Blob),
    TooLarge,
    /// The file is read, and is copied unless its bytes are this blob's.
    Read {
        unless: Option<Blob>,
    },
}

pub fn plan(facts: &Facts<'_>) -> Plan {
    let safe_blob = match (facts.in_head, facts.untouched) {
        (InHead::Yes(blob), _) => Some(blob),
        // Nobody can copy a whole repository while git lists HEAD, so the index stands in for it. The files
        // that turn out to be only staged are copied once git has answered.
        (InHead::Unknown, None) if !facts.was_written => facts.in_index.map(|found| found.blob),
        _ => None,
    };
    let index_says_safe = facts.in_index.filter(|found| Some(found.blob.id) == safe_blob.map(|blob| blob.id));
    let is_too_large = facts.size > HISTORY_FILE_BYTES;
    if let Some(blob) = safe_blob {
        let is_sure = index_says_safe.is_some_and(|found| !found.is_racy || is_too_large);
        if is_sure || facts.untouched.and_then(Version::blob) == Some(blob.id) {
            return Plan::InGit(blob);
        }
    }
    match facts.untouched.map(|version| &version.source) {
        Some(Source::Git { .. }) if facts.in_head == InHead::Unknown => Plan::Unchanged,
        // Only the bytes can show whether a file that was untracked, or that git converts, is committed now.
        Some(Source::History { blob, .. })
            if safe_blob.is_none() || (blob.is_some() && index_says_safe.is_none()) =>
        {
            Plan::Unchanged
        }
        _ if is_too_large => Plan::TooLarge,
        _ => Plan::Read { unless: safe_blob },
    }
}

#[cfg(test)]
mod tests {
    use super::{InHead::*, Plan::*, *};
    use crate::{git::tree::BlobId, project::history::ObjectId};

    fn blob(digit: &str) -> Blob {
        Blob { id: BlobId(digit.repeat(40).parse().unwrap()), mode: 0o100644 }
    }

    #[test]
    fn a_file_is_copied_unless_git_surely_has_it() {
        let [old, new] = [blob("1"), blob("2")];
        let sure = |blob| Some(StampMatch { blob, is_racy: false });
        let racy = |blob| Some(StampMatch { blob, is_racy: true });
        let copy = |blob: Option<Blob>| {
            let source = Source::History { hash: ObjectId::of(b""), size: 1, blob: blob.map(|blob| blob.id) };
            Some(Version::new(0o100644, source))
        };
        let in_git = Some(Version::in_git(&"".into(), old));
        let huge = HISTORY_FILE_BYTES + 1;
        for (case, size, untouched, was_written, in_head, in_index, expected) in [
            ("clean", 1, None, false, Yes(old), sure(old), InGit(old)),
            ("checked out", 1, None, true, Yes(old), sure(old), InGit(old)),
            ("checked out a moment ago", 1, None, true, Yes(old), racy(old), Read { unless: Some(old) }),
            ("edited", 1, None, true, Yes(old), None, Read { unless: Some(old) }),
            ("staged", 1, None, false, Yes(old), sure(new), Read { unless: Some(old) }),
            ("new", 1, None, true, No, None, Read { unless: None }),
            ("new and huge", huge, None, true, No, None, TooLarge),
            ("clean and huge", huge, None, false, Yes(old), racy(old), InGit(old)),
            ("found while git is slow", 1, None, false, Unknown, sure(new), InGit(new)),
            ("staged while git is slow", 1, None, true, Unknown, sure(new), Read { unless: None }),
            ("a copy stays while git fails", 1, copy(Some(new)), false, Unknown, sure(new), Unchanged),
            ("clean while git fails", 1, in_git.clone(), false, Unknown, None, Unchanged),
            ("committed", 1, copy(Some(new)), false, Yes(new), None, InGit(new)),
            (
                "committed for the first time",
                1,
                copy(None),
                false,
                Yes(new),
                None,
                Read { unless: Some(new) },
            ),
            ("left out of a commit", 1, copy(Some(new)), false, Yes(old), None, Unchanged),
            ("after a soft reset", 1, in_git.clone(), false, Yes(new), sure(old), Read { unless: Some(new) }),
            ("its repository is gone", 1, in_git, false, No, None, Read { unless: None }),
        ] {
            let facts = Facts { size, untouched: untouched.as_ref(), was_written, in_head, in_index };
            assert_eq!(plan(&facts), expected, "{case}");
        }
    }
}
