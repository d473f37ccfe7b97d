//! Matches what `globset` cannot: `*()`, `+()` and `!()`, and `?` or a class against a name that is not ASCII.
//!
//! It tracks the set of offsets in the path that the pattern so far can reach. So it compiles nothing,
//! and its time is at most the pattern's length times the path's.

use std::collections::BTreeSet;

use super::syntax::{Node, ParsedGlob, Repeat};

/// Offsets in the path, in order.
type Offsets = Vec<usize>;

/// Whether the glob matches the path or, with `or_above`, a folder above it.
pub fn matches(glob: &ParsedGlob, path: &[u8], or_above: bool) -> bool {
    let ends = advance(&glob.0, vec![0], path);
    ends.into_iter().any(|end| path.get(end).is_none_or(|&next| or_above && next == b'/'))
}

fn advance(nodes: &[Node], mut offsets: Offsets, path: &[u8]) -> Offsets {
    for node in nodes {
        if offsets.is_empty() {
            break;
        }
        offsets = step(node, &offsets, path);
        offsets.sort_unstable();
        offsets.dedup();
    }
    offsets
}

/// The offsets from `start` to the end of its name that are not inside a character.
fn rest_of_name(path: &[u8], start: usize) -> impl Iterator<Item = usize> {
    let end = memchr::memchr(b'/', &path[start..]).map_or(path.len(), |slash| start + slash);
    (start..=end).filter(move |&at| at == start || path.get(at).is_none_or(|byte| byte & 0xc0 != 0x80))
}

fn step(node: &Node, from: &[usize], path: &[u8]) -> Offsets {
    let starts = from.iter().copied();
    match node {
        Node::Literal(text) => {
            starts.filter(|&at| path[at..].starts_with(text)).map(|at| at + text.len()).collect()
        }
        Node::Class { is_negated, ranges } => {
            let pass = |at: usize| {
                // A byte that is no character counts as one.
                let next = path[at..path.len().min(at + 4)].utf8_chunks().next()?.valid().chars().next();
                let is_in = next.is_some_and(|next| ranges.iter().any(|range| range.contains(&next)));
                (next != Some('/') && is_in != *is_negated).then(|| at + next.map_or(1, char::len_utf8))
            };
            starts.filter_map(pass).collect()
        }
        Node::Star => {
            let mut reached = Vec::new();
            for start in starts {
                if reached.last().is_none_or(|&last| last < start) {
                    reached.extend(rest_of_name(path, start));
                }
            }
            reached
        }
        Node::Folders => {
            let after_slashes = memchr::memchr_iter(b'/', &path[from[0]..]).map(|slash| from[0] + slash + 1);
            starts.chain(after_slashes).collect()
        }
        Node::Below => match from.iter().find(|&&at| path.get(at) == Some(&b'/')) {
            Some(&slash) => starts.chain(slash..=path.len()).collect(),
            None => from.into(),
        },
        Node::Anything => (from[0]..=path.len()).collect(),
        Node::Group(repeat, choices) => group(*repeat, choices, from, path),
    }
}

fn group(repeat: Repeat, choices: &[Vec<Node>], from: &[usize], path: &[u8]) -> Offsets {
    let once = |from: &[usize]| -> BTreeSet<usize> {
        choices.iter().flat_map(|choice| advance(choice, from.into(), path)).collect()
    };
    if repeat == Repeat::Not {
        let mut reached = Vec::new();
        for &start in from {
            let matched = once(&[start]);
            reached.extend(rest_of_name(path, start).filter(|end| !matched.contains(end)));
        }
        return reached;
    }
    let mut reached = once(from);
    if matches!(repeat, Repeat::Any | Repeat::AtLeastOnce) {
        let mut fresh: Offsets = reached.iter().copied().collect();
        while !fresh.is_empty() {
            fresh = once(&fresh).into_iter().filter(|&at| reached.insert(at)).collect();
        }
    }
    if matches!(repeat, Repeat::AtMostOnce | Repeat::Any) {
        reached.extend(from);
    }
    reached.into_iter().collect()
}
