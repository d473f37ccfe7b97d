//! Globs as shells, git and JavaScript's tools write them.
//!
//! Nothing is compiled. A match tracks the set of places in the path that the pattern so far can
//! reach, so memory is the pattern's size, and time is at most the pattern's times the path's.

use std::ops::RangeInclusive;

const DEEPEST_NESTING: usize = 16;
/// `{1..1000}` is written out.
const LONGEST_SEQUENCE: i64 = 1000;
/// A group that repeats or is negated is tried from each place in a name.
const COST_OF_REPEATING: usize = 64;

pub struct Glob(Vec<Node>);

enum Node {
    Literal(Vec<u8>),
    /// `[a-z]`, or `?`, which is the empty class negated.
    Class {
        is_negated: bool,
        ranges: Vec<RangeInclusive<char>>,
    },
    Star,
    /// `**/`
    Folders,
    /// `/**` at the end, which also matches nothing.
    Below,
    /// `**` alone.
    Anything,
    Group(Repeat, Vec<Vec<Node>>),
}

#[derive(Clone, Copy, PartialEq)]
enum Repeat {
    Once,
    AtMostOnce,
    Any,
    AtLeastOnce,
    Not,
}

/// The steps that matching may still take.
pub struct Effort(pub usize);

/// Offsets in the path, in order.
type Places = Vec<usize>;

impl Glob {
    /// The error says why the pattern cannot be matched in bounded time.
    pub fn parse(pattern: &str) -> Result<Self, &'static str> {
        sequence(pattern, Context { depth: 0, starts_a_name: true, is_repeated: false }).map(Self)
    }

    /// The leading folders, which have no wildcard in them. All of it, if it has none at all.
    pub fn stem(&self) -> &[u8] {
        match &self.0[..] {
            [Node::Literal(all)] | [Node::Literal(all), Node::Below] => all,
            [Node::Literal(start), ..] => &start[..memchr::memrchr(b'/', start).unwrap_or(0)],
            _ => b"",
        }
    }

    pub fn wildcards(&self) -> usize {
        wildcards(&self.0)
    }

    /// Whether it matches the path or, with `or_above`, a folder above it. `None` if the effort ran out.
    pub fn matches(&self, path: &[u8], or_above: bool, effort: &mut Effort) -> Option<bool> {
        effort.0 = effort.0.checked_sub(1)?;
        let is_missing =
            |node: &Node| matches!(node, Node::Literal(text) if memchr::memmem::find(path, text).is_none());
        if self.0.iter().rev().take(8).any(is_missing) {
            return Some(false);
        }
        let ends = advance(&self.0, vec![0], path, effort)?;
        Some(ends.into_iter().any(|end| path.get(end).is_none_or(|&next| or_above && next == b'/')))
    }
}

fn wildcards(nodes: &[Node]) -> usize {
    let of_node = |node: &Node| match node {
        Node::Literal(_) => 0,
        Node::Group(repeat, choices) => {
            let once: usize = choices.iter().map(|choice| 1 + wildcards(choice)).sum();
            once * if repeat.is_costly() { COST_OF_REPEATING } else { 1 }
        }
        Node::Class { ranges, .. } => 1 + ranges.len() / 16,
        _ => 1,
    };
    nodes.iter().map(of_node).sum()
}

impl Repeat {
    fn is_costly(self) -> bool {
        matches!(self, Self::Any | Self::AtLeastOnce | Self::Not)
    }
}

#[derive(Clone, Copy)]
struct Context {
    depth: usize,
    starts_a_name: bool,
    is_repeated: bool,
}

/// What is not closed stands for itself.
fn sequence(mut text: &str, context: Context) -> Result<Vec<Node>, &'static str> {
    let mut nodes = Vec::new();
    while let Some(first) = text.chars().next() {
        let starts_a_name = match nodes.last() {
            None => context.starts_a_name,
            Some(Node::Literal(before)) => before.ends_with(b"/"),
            Some(other) => matches!(other, Node::Folders),
        };
        let after = &text[first.len_utf8()..];
        let (node, rest) = match (group(text, Context { starts_a_name, ..context })?, first) {
            (Some(group), _) => group,
            (_, '*') => match text.strip_prefix("**").filter(|_| starts_a_name) {
                Some(rest) if rest.starts_with('/') => (Node::Folders, &rest[1..]),
                Some("") => match nodes.last_mut() {
                    Some(Node::Literal(folder)) => (folder.pop().map_or(Node::Anything, |_| Node::Below), ""),
                    _ => (Node::Anything, ""),
                },
                _ => (Node::Star, after),
            },
            (_, '?') => (Node::Class { is_negated: true, ranges: Vec::new() }, after),
            (_, '[') => class(after).unwrap_or((Node::Literal(b"[".into()), after)),
            (_, '\\') if !after.is_empty() => {
                let (escaped, rest) = after.split_at(after.ceil_char_boundary(1));
                (Node::Literal(escaped.into()), rest)
            }
            _ => (Node::Literal(first.to_string().into()), after),
        };
        match (nodes.last_mut(), node) {
            (Some(Node::Literal(before)), Node::Literal(more)) => before.extend(more),
            (_, node) => nodes.push(node),
        }
        text = rest;
    }
    Ok(nodes)
}

/// `{a,b}` or `@(a|b)` and its kin, if the text begins with one.
fn group(text: &str, context: Context) -> Result<Option<(Node, &str)>, &'static str> {
    let (repeat, inner, marks) = match text.as_bytes() {
        [b'{', ..] => (Repeat::Once, &text[1..], *b"{,}"),
        [b'@', b'(', ..] => (Repeat::Once, &text[2..], *b"(|)"),
        [b'?', b'(', ..] => (Repeat::AtMostOnce, &text[2..], *b"(|)"),
        [b'*', b'(', ..] => (Repeat::Any, &text[2..], *b"(|)"),
        [b'+', b'(', ..] => (Repeat::AtLeastOnce, &text[2..], *b"(|)"),
        [b'!', b'(', ..] => (Repeat::Not, &text[2..], *b"(|)"),
        _ => return Ok(None),
    };
    let Some((choices, rest)) = split_choices(inner, marks) else { return Ok(None) };
    if context.depth == DEEPEST_NESTING {
        return Err("its groups are over the limit of 16 levels deep");
    }
    if context.is_repeated && repeat.is_costly() {
        return Err("one of *(), +() and !() is inside another");
    }
    if let ([only], b'{') = (&choices[..], marks[0])
        && let Some(items) = enumerate(only)?
    {
        let choices = items.into_iter().map(|item| vec![Node::Literal(item.into())]);
        return Ok(Some((Node::Group(repeat, choices.collect()), rest)));
    }
    let inside = Context {
        depth: context.depth + 1,
        is_repeated: context.is_repeated || repeat.is_costly(),
        ..context
    };
    let choices = choices.into_iter().map(|choice| sequence(choice, inside));
    Ok(Some((Node::Group(repeat, choices.collect::<Result<_, _>>()?), rest)))
}

fn split_choices(text: &str, [open, separator, close]: [u8; 3]) -> Option<(Vec<&str>, &str)> {
    let (mut choices, mut start, mut depth, mut bytes) = (Vec::new(), 0, 0, text.bytes().enumerate());
    while let Some((at, byte)) = bytes.next() {
        if byte == b'\\' {
            bytes.next();
        } else if depth == 0 && (byte == separator || byte == close) {
            choices.push(&text[std::mem::replace(&mut start, at + 1)..at]);
            if byte == close {
                return Some((choices, &text[start..]));
            }
        } else {
            depth += i32::from(byte == open) - i32::from(byte == close);
        }
    }
    None
}

/// The items of `1..9`, `01..12` or `a..f`.
fn enumerate(text: &str) -> Result<Option<Vec<String>>, &'static str> {
    let Some((from, to)) = text.split_once("..") else { return Ok(None) };
    if let (Ok(first), Ok(last)) = (from.parse::<i32>(), to.parse::<i32>()) {
        if (i64::from(first) - i64::from(last)).abs() >= LONGEST_SEQUENCE {
            return Err("a sequence is over the limit of 1,000 items");
        }
        let width = if from.starts_with('0') { from.len() } else { 0 };
        return Ok(Some(
            (first.min(last)..=first.max(last)).map(|number| format!("{number:0width$}")).collect(),
        ));
    }
    let letter = |text: &str| text.parse::<char>().ok().filter(char::is_ascii_alphabetic);
    Ok(letter(from).zip(letter(to)).map(|(a, b)| (a.min(b)..=a.max(b)).map(String::from).collect()))
}

/// What follows a `[`.
fn class(text: &str) -> Option<(Node, &str)> {
    const NAMED: [(&str, &str); 8] = [
        ("[:alnum:]", "09AZaz"),
        ("[:alpha:]", "AZaz"),
        ("[:digit:]", "09"),
        ("[:lower:]", "az"),
        ("[:punct:]", "!/:@[`{~"),
        ("[:space:]", "\t\r  "),
        ("[:upper:]", "AZ"),
        ("[:xdigit:]", "09AFaf"),
    ];
    let (is_negated, mut text) = text.strip_prefix(['!', '^']).map_or((false, text), |rest| (true, rest));
    let mut ranges = Vec::new();
    loop {
        if let Some((name, ends)) = NAMED.iter().find(|(name, _)| text.starts_with(name)) {
            ranges.extend(ends.as_bytes().chunks(2).map(|ends| char::from(ends[0])..=char::from(ends[1])));
            text = &text[name.len()..];
            continue;
        }
        let mut rest = text.chars();
        let first = rest.next()?;
        if first == ']' && !ranges.is_empty() {
            return Some((Node::Class { is_negated, ranges }, rest.as_str()));
        }
        text = rest.as_str();
        match (rest.next(), rest.next()) {
            (Some('-'), Some(last)) if last != ']' => {
                // Backwards, as in `[user-id]`, it was never meant as a class.
                ranges.push(Some(first..=last).filter(|range| !range.is_empty())?);
                text = rest.as_str();
            }
            _ => ranges.push(first..=first),
        }
    }
}

fn advance(nodes: &[Node], mut places: Places, path: &[u8], effort: &mut Effort) -> Option<Places> {
    for node in nodes {
        if places.is_empty() {
            break;
        }
        places = step(node, &places, path, effort)?;
        effort.0 = effort.0.checked_sub(1 + places.len())?;
    }
    Some(places)
}

/// The places from `start` to the end of its name that are not inside a character.
fn rest_of_name(path: &[u8], start: usize) -> impl Iterator<Item = usize> {
    let end = memchr::memchr(b'/', &path[start..]).map_or(path.len(), |slash| start + slash);
    (start..=end)
        .filter(move |&place| place == start || path.get(place).is_none_or(|byte| byte & 0xc0 != 0x80))
}

fn step(node: &Node, from: &[usize], path: &[u8], effort: &mut Effort) -> Option<Places> {
    let starts = from.iter().copied();
    let mut to: Places = match node {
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
        Node::Star => starts.fold(Vec::new(), |mut to, at| {
            if to.last().is_none_or(|&last| last < at) {
                to.extend(rest_of_name(path, at));
            }
            to
        }),
        Node::Folders => starts
            .chain(memchr::memchr_iter(b'/', &path[from[0]..]).map(|slash| from[0] + slash + 1))
            .collect(),
        Node::Below => {
            let inside = from.iter().find(|&&at| path.get(at) == Some(&b'/'));
            starts.chain(inside.into_iter().flat_map(|&at| at..=path.len())).collect()
        }
        Node::Anything => (from[0]..=path.len()).collect(),
        Node::Group(repeat, choices) => repeated(*repeat, choices, from, path, effort)?,
    };
    to.sort_unstable();
    to.dedup();
    Some(to)
}

fn repeated(
    repeat: Repeat,
    choices: &[Vec<Node>],
    from: &[usize],
    path: &[u8],
    effort: &mut Effort,
) -> Option<Places> {
    let mut once = |from: &[usize]| {
        let each: Option<Vec<_>> =
            choices.iter().map(|choice| advance(choice, from.into(), path, effort)).collect();
        Some(std::collections::BTreeSet::from_iter(each?.into_iter().flatten()))
    };
    let mut to = Vec::new();
    if repeat == Repeat::Not {
        for &start in from {
            let matched = once(&[start])?;
            to.extend(rest_of_name(path, start).filter(|end| !matched.contains(end)));
        }
        return Some(to);
    }
    let mut reached = once(from)?;
    let mut fresh = Vec::from_iter(reached.iter().copied().filter(|_| repeat.is_costly()));
    while !fresh.is_empty() {
        fresh = once(&fresh)?.into_iter().filter(|&place| reached.insert(place)).collect();
    }
    to.extend(from.iter().filter(|_| matches!(repeat, Repeat::AtMostOnce | Repeat::Any)));
    to.extend(reached);
    Some(to)
}
