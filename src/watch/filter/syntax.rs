//! Parses globs as shells, git and JavaScript's tools write them.

use std::ops::RangeInclusive;

const MAX_NESTING: usize = 16;
/// `{1..1000}` is written out.
const MAX_SEQUENCE: i64 = 1000;
/// A group that repeats or is negated is tried from each place in a name.
const COST_OF_REPEATING: usize = 64;

pub struct ParsedGlob(pub Vec<Node>);

/// Why a pattern cannot be matched in bounded time.
#[derive(Debug, thiserror::Error)]
pub enum GlobError {
    #[error("its groups are over the limit of {MAX_NESTING} levels deep")]
    TooDeep,
    #[error("one of *(), +() and !() is inside another")]
    NestedRepeat,
    #[error("a sequence is over the limit of 1,000 items")]
    LongSequence,
}

pub enum Node {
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
pub enum Repeat {
    Once,
    AtMostOnce,
    Any,
    AtLeastOnce,
    Not,
}

impl ParsedGlob {
    pub fn parse(pattern: &str) -> Result<Self, GlobError> {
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
    pub fn is_costly(self) -> bool {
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
fn sequence(mut text: &str, context: Context) -> Result<Vec<Node>, GlobError> {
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
fn group(text: &str, context: Context) -> Result<Option<(Node, &str)>, GlobError> {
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
    if context.depth == MAX_NESTING {
        return Err(GlobError::TooDeep);
    }
    if context.is_repeated && repeat.is_costly() {
        return Err(GlobError::NestedRepeat);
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
    let mut choices = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    let mut bytes = text.bytes().enumerate();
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
fn enumerate(text: &str) -> Result<Option<Vec<String>>, GlobError> {
    let Some((from, to)) = text.split_once("..") else { return Ok(None) };
    if let (Ok(first), Ok(last)) = (from.parse::<i32>(), to.parse::<i32>()) {
        if (i64::from(first) - i64::from(last)).abs() >= MAX_SEQUENCE {
            return Err(GlobError::LongSequence);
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
