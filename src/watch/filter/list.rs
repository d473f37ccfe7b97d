//! One list of patterns, of which the last that matches decides.

use std::collections::HashMap;

use globset::{Candidate, GlobSet};

use super::{
    fallback,
    rewrite::{compile, rewrite},
    syntax::{GlobError, ParsedGlob},
};
use crate::{
    common::limits::{KIB, PATTERN_BYTES, WATCH_PATTERNS, WATCH_WILDCARDS},
    roots::{
        path::{ancestors, below},
        uri,
    },
};

/// A set's memory grows with the square of its size, so a long list gets several.
const GLOBS_PER_SET: usize = 128;
const GLOB_BYTES_PER_SET: usize = 8 * KIB;
/// Compiled, a glob takes some hundred times its text. Beyond this much, the rest of a list is not compiled.
const COMPILED_GLOB_BYTES: usize = 64 * KIB;
/// A tree cannot put off deciding on a folder, so the fallback is asked about one only up to this many wildcards.
const FALLBACK_WILDCARDS_PER_FOLDER: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error("includes and excludes are over the limit of {WATCH_PATTERNS} patterns in a watch")]
    ManyPatterns,
    #[error("a pattern in includes or excludes is over the limit of {PATTERN_BYTES} bytes")]
    LongPattern,
    #[error("includes and excludes are over the limit of {WATCH_WILDCARDS} wildcards in a watch")]
    ManyWildcards,
    #[error("the pattern {0:?} cannot be matched: {1}")]
    Unmatchable(String, #[source] GlobError),
    #[error("includes and excludes cannot be compiled: {0}")]
    Uncompilable(#[from] globset::Error),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Includes,
    Excludes,
}

pub struct Pattern {
    pub is_negated: bool,
    /// Every pattern is also a plain path, which covers all below it.
    plain: Box<[u8]>,
    glob: Option<ParsedGlob>,
    /// Whether a folder that the glob matches takes all below it along.
    covers_below: bool,
}

impl Pattern {
    /// `bases` are the absolute paths of what is watched, which the pattern may begin with.
    pub fn parse(written: &str, side: Side, bases: &[Vec<u8>]) -> Result<Self, FilterError> {
        let negated = written.strip_prefix('!').filter(|rest| !rest.is_empty() && !rest.starts_with('('));
        let text = negated.unwrap_or(written);
        let path = uri::to_path(text).unwrap_or_else(|| text.into());
        // Nobody excludes all that they watch, so there `/app` in the root `/app` is its subfolder.
        let is_meant = |inside: &&[u8]| side == Side::Includes || !inside.is_empty();
        let inside = bases.iter().find_map(|base| below(&path, base).filter(is_meant)).unwrap_or(&path);
        let names: Vec<_> =
            inside.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")).collect();
        let plain: Box<[u8]> = names.join(&b'/').into();
        let glob = match str::from_utf8(&plain) {
            Ok(text) if text.contains(['*', '?', '[', '{', '(', '\\']) => Some(
                ParsedGlob::parse(text).map_err(|cause| FilterError::Unmatchable(written.into(), cause))?,
            ),
            _ => None,
        };
        Ok(Self {
            is_negated: negated.is_some(),
            plain,
            glob,
            covers_below: side == Side::Excludes || negated.is_some(),
        })
    }

    pub fn wildcards(&self) -> usize {
        self.glob.as_ref().map_or(0, ParsedGlob::wildcards)
    }

    /// The path that it names, unless it has a `*` or a `?`.
    #[cfg(feature = "news")]
    pub fn named_path(&self) -> Option<&[u8]> {
        if self.plain.contains(&b'*') || self.plain.contains(&b'?') { None } else { Some(&self.plain) }
    }

    /// Whether it could match something in the folder.
    pub fn may_reach(&self, folder: &[u8]) -> bool {
        let is_on_the_way = |stem: &[u8]| below(folder, stem).is_some() || below(stem, folder).is_some();
        is_on_the_way(&self.plain) || self.glob.as_ref().is_some_and(|glob| is_on_the_way(glob.stem()))
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.is_negated == other.is_negated && self.plain == other.plain
    }
}

/// Each number is the index of a pattern.
pub struct PatternList {
    pub patterns: Vec<Pattern>,
    /// The last pattern for each plain path.
    by_plain_path: HashMap<Box<[u8]>, usize>,
    /// Each set with its globs' patterns.
    sets: Vec<(GlobSet, Vec<usize>)>,
    /// The globs that the sets do not match rightly, for a path that is ASCII and for any other.
    fallback_for_ascii: Vec<usize>,
    fallback_for_others: Vec<usize>,
}

impl PartialEq for PatternList {
    fn eq(&self, other: &Self) -> bool {
        self.patterns == other.patterns
    }
}

impl PatternList {
    pub fn new(mut patterns: Vec<Pattern>) -> Result<Self, FilterError> {
        // An exception that is written before any rule is meant for those that follow.
        let leading = patterns.iter().take_while(|pattern| pattern.is_negated).count();
        patterns.rotate_left(leading);

        let mut by_plain_path = HashMap::new();
        let mut fallback_for_ascii = Vec::new();
        let mut fallback_for_others = Vec::new();
        let mut texts = Vec::new();
        let mut compiled_bytes = 0;
        for (index, pattern) in patterns.iter().enumerate() {
            by_plain_path.insert(pattern.plain.clone(), index);
            let Some(glob) = &pattern.glob else { continue };
            match rewrite(glob, pattern.covers_below) {
                Some(rewritten) if compiled_bytes + rewritten.text.len() <= COMPILED_GLOB_BYTES => {
                    compiled_bytes += rewritten.text.len();
                    texts.push((index, rewritten.text));
                    if rewritten.needs_ascii {
                        fallback_for_others.push(index);
                    }
                }
                _ => {
                    fallback_for_ascii.push(index);
                    fallback_for_others.push(index);
                }
            }
        }
        Ok(Self {
            patterns,
            by_plain_path,
            sets: compile_sets(texts)?,
            fallback_for_ascii,
            fallback_for_others,
        })
    }

    fn fallback_for(&self, path: &[u8]) -> &[usize] {
        if path.is_ascii() { &self.fallback_for_ascii } else { &self.fallback_for_others }
    }

    pub fn is_costly_for(&self, folder: &[u8]) -> bool {
        let wildcards = self.fallback_for(folder).iter().map(|&index| self.patterns[index].wildcards());
        wildcards.sum::<usize>() > FALLBACK_WILDCARDS_PER_FOLDER
    }

    /// The index of the last pattern that matches.
    pub fn last_match(&self, path: &[u8]) -> Option<usize> {
        if self.patterns.is_empty() {
            return None;
        }
        let by_fallback = self.fallback_for(path);
        let mut last = ancestors(path).filter_map(|above| self.by_plain_path.get(above).copied()).max();
        let candidate = Candidate::from_bytes(path);
        for (set, indexes) in self.sets.iter().rev() {
            let matching = set.matches_candidate(&candidate).into_iter().map(|glob| indexes[glob]);
            if let Some(index) = matching.filter(|index| by_fallback.binary_search(index).is_err()).max() {
                last = last.max(Some(index));
                break;
            }
        }
        for &index in by_fallback.iter().rev().take_while(|&&index| Some(index) > last) {
            let pattern = &self.patterns[index];
            if pattern.glob.as_ref().is_some_and(|glob| fallback::matches(glob, path, pattern.covers_below)) {
                return Some(index);
            }
        }
        last
    }
}

fn compile_sets(texts: Vec<(usize, String)>) -> Result<Vec<(GlobSet, Vec<usize>)>, globset::Error> {
    let mut sets = Vec::new();
    let mut texts = texts.into_iter().peekable();
    while texts.peek().is_some() {
        let mut builder = GlobSet::builder();
        let mut indexes = Vec::new();
        let mut bytes = 0;
        while indexes.len() < GLOBS_PER_SET
            && bytes < GLOB_BYTES_PER_SET
            && let Some((index, text)) = texts.next()
        {
            builder.add(compile(&text)?);
            indexes.push(index);
            bytes += text.len();
        }
        sets.push((builder.build()?, indexes));
    }
    Ok(sets)
}
