//! One file of ignore patterns.

use std::{path::PathBuf, sync::LazyLock};

use gix_ignore::glob::{Pattern, pattern::Case, wildmatch::Mode};

use crate::common::limits::MIB;

/// Git itself passes over one of more than 100 MiB.
pub const MAX_BYTES: usize = 16 * MIB;

/// Swap, lock and backup files of vim, Emacs, JetBrains' editors, Kate, gedit and office programs, and the
/// own folders of Jujutsu, Mercurial, Sapling and Subversion.
const NEVER_NEWS: &str = ".*.sw[a-px]\n*.swp\n*.swo\n4913\n*~\n\\#*#\n.#*\n*___jb_tmp___\n*___jb_old___\n.*.kate-swp\n\
    .goutputstream-*\n.~lock.*#\n~$*\n.DS_Store\nnode_modules\n__pycache__\n.jj/\n.hg/\n.sl/\n.svn/\n";

pub static BUILT_IN: LazyLock<IgnoreFile> =
    LazyLock::new(|| IgnoreFile::parse(PathBuf::new(), NEVER_NEWS.as_bytes()));

#[derive(PartialEq)]
pub struct IgnoreFile {
    pub source: PathBuf,
    /// Each with its line.
    patterns: Vec<(Pattern, usize)>,
}

pub struct Match<'a> {
    pub pattern: &'a Pattern,
    pub line: usize,
}

impl IgnoreFile {
    pub fn parse(source: PathBuf, text: &[u8]) -> Self {
        Self {
            source,
            patterns: gix_ignore::parse(text, false).map(|(pattern, line, _)| (pattern, line)).collect(),
        }
    }

    /// The last pattern that matches. `path` is relative to the folder that the patterns are for.
    pub fn last_match(&self, path: &[u8], is_folder: bool, ignores_case: bool) -> Option<Match<'_>> {
        let name_start = memchr::memrchr(b'/', path).map(|slash| slash + 1);
        let case = if ignores_case { Case::Fold } else { Case::Sensitive };
        let matches = |pattern: &Pattern| {
            pattern.matches_repo_relative_path(
                path.into(),
                name_start,
                Some(is_folder),
                case,
                Mode::NO_MATCH_SLASH_LITERAL,
            )
        };
        self.patterns
            .iter()
            .rev()
            .find(|(pattern, _)| matches(pattern))
            .map(|(pattern, line)| Match { pattern, line: *line })
    }
}
