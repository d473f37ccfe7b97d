//! Includes and excludes, over paths relative to what is watched.

use super::glob::{Effort, Glob};
use crate::{
    limits::{PATTERN_BYTES, WATCH_PATTERNS, WATCH_WILDCARDS},
    roots::{path::below, uri},
};

/// What deciding on one folder may cost. A tree cannot put that off, as it can the filtering of changes.
pub const EFFORT_A_FOLDER: usize = 20_000;

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error("includes and excludes are over the limit of {WATCH_PATTERNS} patterns in a watch")]
    ManyPatterns,
    #[error("a pattern in includes or excludes is over the limit of {PATTERN_BYTES} bytes")]
    LongPattern,
    #[error("includes and excludes are over the limit of {WATCH_WILDCARDS} wildcards in a watch")]
    ManyWildcards,
    #[error("the pattern {0:?} cannot be matched: {1}")]
    Unmatchable(String, &'static str),
}

#[derive(PartialEq)]
pub struct Filter {
    includes: Patterns,
    excludes: Patterns,
}

/// The last one that matches decides.
#[derive(PartialEq)]
struct Patterns(Vec<Pattern>);

struct Pattern {
    is_negated: bool,
    /// Every pattern is also a plain path, which covers all below it.
    plain: Box<[u8]>,
    glob: Option<Glob>,
    /// Whether a folder that the glob matches takes all below it along.
    covers_below: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Includes,
    Excludes,
}

impl Filter {
    pub fn new(includes: &[String], excludes: &[String]) -> Result<Self, FilterError> {
        Self::at(&[], includes, excludes)
    }

    /// `bases` are the absolute spellings of what is watched, which a pattern may begin with.
    pub fn at(bases: &[Vec<u8>], includes: &[String], excludes: &[String]) -> Result<Self, FilterError> {
        if includes.len() + excludes.len() > WATCH_PATTERNS {
            return Err(FilterError::ManyPatterns);
        }
        if includes.iter().chain(excludes).any(|pattern| pattern.len() > PATTERN_BYTES) {
            return Err(FilterError::LongPattern);
        }
        let mut wildcards_left = WATCH_WILDCARDS;
        Ok(Self {
            includes: Patterns::new(includes, Side::Includes, bases, &mut wildcards_left)?,
            excludes: Patterns::new(excludes, Side::Excludes, bases, &mut wildcards_left)?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.includes.0.is_empty() && self.excludes.0.is_empty()
    }

    pub fn passes(&self, path: &[u8]) -> bool {
        let decider = |patterns: &Patterns| patterns.decider(path, &mut Effort(usize::MAX)).flatten();
        let is_included = match decider(&self.includes) {
            Some(index) => !self.includes.0[index].is_negated,
            None => self.includes.positive().next().is_none(),
        };
        is_included && decider(&self.excludes).is_none_or(|index| self.excludes.0[index].is_negated)
    }

    /// Whether anything in this folder could pass.
    pub fn enters(&self, folder: &[u8]) -> bool {
        self.enters_within(folder, &mut Effort(EFFORT_A_FOLDER))
    }

    /// In doubt a folder is entered, which costs a kernel watch and changes no answer.
    pub fn enters_within(&self, folder: &[u8], effort: &mut Effort) -> bool {
        let mut includes = self.includes.positive().peekable();
        let may_include = includes.peek().is_none() || includes.any(|include| include.may_reach(folder));
        folder.is_empty()
            || (may_include
                && !self.excludes.shut(folder, false, effort)
                && !self.includes.shut(folder, true, effort))
    }
}

impl Patterns {
    fn new(
        texts: &[String],
        side: Side,
        bases: &[Vec<u8>],
        wildcards_left: &mut usize,
    ) -> Result<Self, FilterError> {
        let mut patterns = Vec::new();
        for text in texts.iter().filter(|text| !text.trim_end_matches('/').is_empty()) {
            let pattern = Pattern::new(text, side, bases)?;
            let wildcards = pattern.glob.as_ref().map_or(0, Glob::wildcards);
            *wildcards_left = wildcards_left.checked_sub(wildcards).ok_or(FilterError::ManyWildcards)?;
            patterns.push(pattern);
        }
        // An exception that is written before any rule is meant for those that follow.
        let leading = patterns.iter().take_while(|pattern| pattern.is_negated).count();
        patterns.rotate_left(leading);
        Ok(Self(patterns))
    }

    fn positive(&self) -> impl Iterator<Item = &Pattern> {
        self.0.iter().filter(|pattern| !pattern.is_negated)
    }

    /// The index of the last pattern that matches. The outer `None` is for an effort that ran out.
    fn decider(&self, path: &[u8], effort: &mut Effort) -> Option<Option<usize>> {
        for (index, pattern) in self.0.iter().enumerate().rev() {
            if pattern.matches(path, effort)? {
                return Some(Some(index));
            }
        }
        Some(None)
    }

    /// Whether a pattern of this sign decides on the folder, and no later one can reach into it.
    fn shut(&self, folder: &[u8], is_negated: bool, effort: &mut Effort) -> bool {
        if !self.0.iter().any(|pattern| pattern.is_negated == is_negated) {
            return false;
        }
        let Some(Some(index)) = self.decider(folder, effort) else { return false };
        let reopens = |later: &Pattern| later.is_negated != is_negated && later.may_reach(folder);
        self.0[index].is_negated == is_negated && !self.0[index + 1..].iter().any(reopens)
    }
}

impl Pattern {
    fn new(written: &str, side: Side, bases: &[Vec<u8>]) -> Result<Self, FilterError> {
        let negated = written.strip_prefix('!').filter(|rest| !rest.is_empty() && !rest.starts_with('('));
        let text = negated.unwrap_or(written);
        let path = uri::to_path(text).unwrap_or_else(|| text.into());
        // Nobody excludes all that they watch, so there `/app` in the root `/app` is its subfolder.
        let is_meant = |inside: &&[u8]| side == Side::Includes || !inside.is_empty();
        let inside = bases.iter().find_map(|base| below(&path, base).filter(is_meant)).unwrap_or(&path);
        let names: Vec<_> =
            inside.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")).collect();
        let plain: Box<[u8]> = names.join(&b'/').into();
        let glob = str::from_utf8(&plain).ok().filter(|text| text.contains(['*', '?', '[', '{', '(', '\\']));
        let glob =
            glob.map(Glob::parse).transpose().map_err(|why| FilterError::Unmatchable(written.into(), why))?;
        Ok(Self {
            is_negated: negated.is_some(),
            plain,
            glob,
            covers_below: side == Side::Excludes || negated.is_some(),
        })
    }

    fn matches(&self, path: &[u8], effort: &mut Effort) -> Option<bool> {
        match &self.glob {
            _ if below(path, &self.plain).is_some() => Some(true),
            Some(glob) => glob.matches(path, self.covers_below, effort),
            None => Some(false),
        }
    }

    fn may_reach(&self, folder: &[u8]) -> bool {
        let is_on_the_way = |stem: &[u8]| below(folder, stem).or(below(stem, folder)).is_some();
        is_on_the_way(&self.plain) || self.glob.as_ref().is_some_and(|glob| is_on_the_way(glob.stem()))
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.is_negated == other.is_negated && self.plain == other.plain
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::roots::path::ancestors;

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
            ("/dist", &["dist", "dist/f"], &["src/dist"]),
            ("*.@(js|ts)", &["a.js", "a.ts"], &["a.md", "a.jsts"]),
            ("a?(b)+(c|d)*(e)", &["ac", "abcdcee"], &["ab", "abbc"]),
            ("!(*.min).js", &["a.js", "min.js"], &["a.min.js", "d/a.js"]),
            ("[äö].txt", &["ä.txt"], &["a.txt", "é.txt"]),
            ("?[!а-я]", &["😀z"], &["zя", "ä", "a/"]),
            ("v[[:digit:]_]", &["v1", "v_"], &["vd"]),
            ("f{08..11}{a..c}", &["f09a", "f11c"], &["f9a", "f12a"]),
            ("{src,test/{a,b}}/**/*.c", &["src/x.c", "test/b/d/x.c"], &["test/x.c"]),
            ("**/(group)/\\*", &["app/(group)/*"], &["app/(group)/x"]),
            ("*[{(", &["a[{("], &["a"]),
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
    fn a_negated_pattern_is_an_exception_wherever_it_stands() {
        let orders: [&[&str]; 2] = [&["**/*.js", "!**/*.min.js"], &["!**/*.min.js", "**/*.js"]];
        for patterns in orders {
            let passing =
                |filter: Filter| ["a.js", "a.min.js", "a.md"].map(|path| filter.passes(path.as_bytes()));
            assert_eq!(passing(filter(patterns, &[])), [true, false, false]);
            assert_eq!(passing(filter(&[], patterns)), [false, true, true]);
        }
        let all_but = filter(&["!**/dist"], &[]);
        assert!(all_but.passes(b"a") && !all_but.passes(b"p/dist/f") && !all_but.enters(b"p/dist"));
        let keeping = filter(&[], &["dist", "!dist/keep"]);
        assert!(keeping.passes(b"dist/keep/f") && !keeping.passes(b"dist/f"));
        assert!(keeping.enters(b"dist") && !keeping.enters(b"dist/other"));
    }

    #[test]
    fn a_pattern_may_begin_with_what_is_watched() {
        for pattern in ["/w[1]/dist", "/w[1]/d*/**", "file:///w%5B1%5D/dist"] {
            let filter = Filter::at(&[b"/w[1]".into()], &[], &[pattern.into()]).unwrap();
            assert!(!filter.passes(b"dist/f") && filter.passes(b"f"), "{pattern}");
        }
    }

    #[test]
    fn no_text_breaks_the_parser_or_shuts_a_folder_with_something_in_it_that_passes() {
        const PIECES: [&str; 20] = [
            "a", "ä", "/", "*", "**", "?", "[", "]", "{", "}", ",", "@(", "!(", "+(", "|", ")", "\\", "!",
            "-", "..",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut text = |pieces: &[&str]| {
                String::from_iter((0..random.usize(1..7)).map(|_| pieces[random.usize(..pieces.len())]))
            };
            let (patterns, path) = ([text(&PIECES), text(&PIECES), text(&PIECES)], text(&["a", "ä", "a/a"]));
            for split in 0..=3 {
                let Ok(filter) = Filter::new(&patterns[..split], &patterns[split..]) else { continue };
                let is_reached = ancestors(path.as_bytes()).skip(1).all(|folder| filter.enters(folder));
                assert!(is_reached || !filter.passes(path.as_bytes()), "{patterns:?} {split} {path}");
            }
        }
    }

    #[test]
    fn an_empty_list_is_no_filter() {
        assert!(filter(&[], &[]).passes(b"a/b") && filter(&[""], &[""]).passes(b"a/b"));
    }
}
