//! What a list of includes and one of excludes come to together.

use super::list::{FilterError, Pattern, PatternList, Side};
use crate::common::limits::{PATTERN_BYTES, WATCH_PATTERNS, WATCH_WILDCARDS};

#[derive(PartialEq)]
pub struct Filter {
    includes: PatternList,
    excludes: PatternList,
}

fn parse_all(
    texts: &[String],
    side: Side,
    bases: &[Vec<u8>],
    wildcards: &mut usize,
) -> Result<Vec<Pattern>, FilterError> {
    let mut patterns = Vec::new();
    for text in texts.iter().filter(|text| !text.trim_end_matches('/').is_empty()) {
        let pattern = Pattern::parse(text, side, bases)?;
        *wildcards += pattern.wildcards();
        if *wildcards > WATCH_WILDCARDS {
            return Err(FilterError::ManyWildcards);
        }
        patterns.push(pattern);
    }
    Ok(patterns)
}

/// Whether a pattern of this sign decides on the folder, and no later one can reach into it.
fn shuts(list: &PatternList, folder: &[u8], is_negated: bool) -> bool {
    // In doubt a folder is entered, which costs a kernel watch and changes no answer.
    if !list.patterns.iter().any(|pattern| pattern.is_negated == is_negated) || list.is_costly_for(folder) {
        return false;
    }
    let Some(index) = list.last_match(folder) else { return false };
    let reopens = |later: &Pattern| later.is_negated != is_negated && later.may_reach(folder);
    list.patterns[index].is_negated == is_negated && !list.patterns[index + 1..].iter().any(reopens)
}

impl Filter {
    pub fn new(includes: &[String], excludes: &[String]) -> Result<Self, FilterError> {
        Self::at(&[], includes, excludes)
    }

    /// `bases` are the absolute paths of what is watched, which a pattern may begin with.
    pub fn at(bases: &[Vec<u8>], includes: &[String], excludes: &[String]) -> Result<Self, FilterError> {
        if includes.len() + excludes.len() > WATCH_PATTERNS {
            return Err(FilterError::ManyPatterns);
        }
        if includes.iter().chain(excludes).any(|pattern| pattern.len() > PATTERN_BYTES) {
            return Err(FilterError::LongPattern);
        }
        let mut wildcards = 0;
        let includes = parse_all(includes, Side::Includes, bases, &mut wildcards)?;
        let excludes = parse_all(excludes, Side::Excludes, bases, &mut wildcards)?;
        Ok(Self { includes: PatternList::new(includes)?, excludes: PatternList::new(excludes)? })
    }

    pub fn is_empty(&self) -> bool {
        self.includes.patterns.is_empty() && self.excludes.patterns.is_empty()
    }

    /// The includes that are not exceptions. Without any, everything is included.
    fn plain_includes(&self) -> impl Iterator<Item = &Pattern> {
        self.includes.patterns.iter().filter(|pattern| !pattern.is_negated)
    }

    /// The paths that pass, and that an include names without a wildcard.
    #[cfg(feature = "news")]
    pub fn named_paths(&self) -> impl Iterator<Item = &[u8]> {
        self.plain_includes().filter_map(Pattern::named_path).filter(|path| self.passes(path))
    }

    pub fn passes(&self, path: &[u8]) -> bool {
        let is_included = match self.includes.last_match(path) {
            Some(index) => !self.includes.patterns[index].is_negated,
            None => self.plain_includes().next().is_none(),
        };
        is_included
            && self.excludes.last_match(path).is_none_or(|index| self.excludes.patterns[index].is_negated)
    }

    /// Whether anything in this folder could pass.
    pub fn enters(&self, folder: &[u8]) -> bool {
        if folder.is_empty() {
            return true;
        }
        let may_include = self.plain_includes().next().is_none()
            || self.plain_includes().any(|include| include.may_reach(folder));
        may_include && !shuts(&self.excludes, folder, false) && !shuts(&self.includes, folder, true)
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
            let including = filter(&[pattern], &[]);
            let excluding = filter(&[], &[pattern]);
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
        for _ in 0..4000 {
            let mut text = |pieces: &[&str]| {
                String::from_iter((0..random.usize(1..7)).map(|_| pieces[random.usize(..pieces.len())]))
            };
            let patterns = [text(&PIECES), text(&PIECES), text(&PIECES)];
            let path = text(&["a", "ä", "a/a"]);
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
