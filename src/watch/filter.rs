//! Includes and excludes, over paths relative to what is watched.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use globset::{Glob, GlobBuilder, GlobSet};

use crate::{
    limits::{PATTERN_BYTES, WATCH_PATTERNS},
    roots::path::{ancestors, below},
};

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error("includes and excludes are over the limit of {WATCH_PATTERNS} patterns in a watch")]
    ManyPatterns,
    #[error("a pattern in includes or excludes is over the limit of {PATTERN_BYTES} bytes")]
    LongPattern,
    #[error("includes or excludes are too complex to compile: {}", .0.kind())]
    Uncompilable(globset::Error),
}

pub struct Filter {
    includes: Patterns,
    excludes: Patterns,
    /// For each include, the folder that all its matches lie in.
    include_stems: BTreeSet<Vec<u8>>,
}

struct Patterns {
    plain: HashSet<Vec<u8>>,
    globs: GlobSet,
}

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Match,
    MatchAndBelow,
}

impl Filter {
    pub fn new(includes: &[String], excludes: &[String]) -> Result<Self, FilterError> {
        if includes.len() + excludes.len() > WATCH_PATTERNS {
            return Err(FilterError::ManyPatterns);
        }
        if includes.iter().chain(excludes).any(|pattern| pattern.len() > PATTERN_BYTES) {
            return Err(FilterError::LongPattern);
        }
        Ok(Self {
            includes: Patterns::new(includes, Reach::Match)?,
            excludes: Patterns::new(excludes, Reach::MatchAndBelow)?,
            include_stems: tidy(includes).map(|pattern| stem(pattern).into()).collect(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.includes.plain.is_empty() && self.excludes.plain.is_empty()
    }

    pub fn passes(&self, path: &[u8]) -> bool {
        (self.includes.plain.is_empty() || self.includes.matches(path)) && !self.excludes.matches(path)
    }

    /// Whether anything in this folder could pass.
    pub fn enters(&self, folder: &[u8]) -> bool {
        let on_the_way = |stem: &Vec<u8>| below(folder, stem).or(below(stem, folder)).is_some();
        let may_include = self.include_stems.is_empty() || self.include_stems.iter().any(on_the_way);
        folder.is_empty() || (may_include && !self.excludes.matches(folder))
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.includes.plain == other.includes.plain && self.excludes.plain == other.excludes.plain
    }
}

impl Patterns {
    fn new(patterns: &[String], reach: Reach) -> Result<Self, FilterError> {
        let mut spellings = BTreeSet::new();
        for pattern in tidy(patterns).filter(|pattern| pattern.contains(WILDCARDS)) {
            // `x/**` also matches `x`, at the end of the pattern or of an alternative.
            let bare = pattern.trim_end_matches("/**").replace("/**,", ",").replace("/**}", "}");
            if reach == Reach::MatchAndBelow {
                spellings.insert(format!("{bare}/**"));
            }
            spellings.extend([bare, pattern.to_owned()]);
        }
        Ok(Self {
            plain: tidy(patterns).map(|pattern| pattern.into()).collect(),
            globs: GlobSet::new(spellings.iter().filter_map(|spelling| glob(spelling)))
                .map_err(FilterError::Uncompilable)?,
        })
    }

    fn matches(&self, path: &[u8]) -> bool {
        !self.plain.is_empty()
            && (self.globs.is_match(Path::new(OsStr::from_bytes(path)))
                || ancestors(path).any(|ancestor| self.plain.contains(ancestor)))
    }
}

const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// A pattern that is no valid glob is only a plain path.
fn glob(pattern: &str) -> Option<Glob> {
    GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build().ok()
}

/// The patterns less a leading `./` and a trailing `/`. `.` becomes the empty path.
fn tidy(patterns: &[String]) -> impl Iterator<Item = &str> {
    patterns.iter().filter(|pattern| !pattern.trim_end_matches('/').is_empty()).map(|pattern| {
        match pattern.trim_start_matches("./").trim_end_matches('/') {
            "." => "",
            tidy => tidy,
        }
    })
}

/// The leading folders of a pattern that have no wildcard in them.
fn stem(pattern: &str) -> &str {
    match pattern.find(WILDCARDS) {
        Some(wildcard) => &pattern[..pattern[..wildcard].rfind('/').unwrap_or(0)],
        None => pattern,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(includes: &[&str], excludes: &[&str]) -> Filter {
        let owned = |patterns: &[&str]| patterns.iter().map(|p| p.to_string()).collect::<Vec<_>>();
        Filter::new(&owned(includes), &owned(excludes)).unwrap()
    }

    #[test]
    fn patterns_match_as_the_manual_says() {
        let cases: &[(&str, &[&str], &[&str])] = &[
            ("*.rs", &["a.rs", ".rs"], &["d/a.rs", "a.rsx"]),
            ("**/*.rs", &["a.rs", "d/e/a.rs", "new\nline/a.rs"], &["d"]),
            ("?.[ch]", &["a.c", "b.h"], &["ab.c", "a.o"]),
            ("x{,.bak}", &["x", "x.bak"], &["x.b"]),
            ("x/**", &["x", "x/a/b"], &["xy", "a/x"]),
            ("{x/**,y/**}", &["x", "y", "y/a"], &["z"]),
            ("./src/", &["src", "src/a/b"], &["src2", "a/src"]),
            ("app/[id]", &["app/[id]", "app/[id]/page", "app/i"], &["app/x"]),
            ("app/[user-id]", &["app/[user-id]/page"], &["app/u"]),
            (".", &["a", "a/b"], &[]),
        ];
        for (pattern, matching, others) in cases {
            let (including, excluding) = (filter(&[pattern], &[]), filter(&[], &[pattern]));
            for path in matching.iter().chain(*others) {
                let matches = matching.contains(path);
                assert_eq!(including.passes(path.as_bytes()), matches, "include {pattern} {path}");
                assert_eq!(excluding.passes(path.as_bytes()), !matches, "exclude {pattern} {path}");
                if matches {
                    assert!(ancestors(path.as_bytes()).skip(1).all(|folder| including.enters(folder)));
                }
            }
        }
    }

    #[test]
    fn an_excluded_folder_takes_all_below_it_along() {
        let filter = filter(&["**/*.rs"], &["**/build", "gen-*"]);
        for path in ["p/build/x/a.rs", "build/a.rs", "gen-1/a.rs"] {
            assert!(!filter.passes(path.as_bytes()), "{path}");
        }
        assert!(!filter.enters(b"p/build") && !filter.enters(b"p/build/x"));
        assert!(filter.enters(b"p") && filter.passes(b"p/a.rs"));
    }

    #[test]
    fn folders_that_no_include_can_reach_are_not_entered() {
        let filter = filter(&["src/app/*.rs"], &[]);
        assert!(filter.enters(b"src") && filter.enters(b"src/app"));
        assert!(!filter.enters(b"target") && !filter.enters(b"src/other"));
    }

    #[test]
    fn an_empty_list_is_no_filter() {
        assert!(filter(&[], &[]).passes(b"a/b") && filter(&[""], &[""]).passes(b"a/b"));
    }
}
