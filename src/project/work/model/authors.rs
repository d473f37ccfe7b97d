//! Whose each line of a file's work is. It does no I/O.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::lines::LineKey;
use crate::news::authors::SessionId;

const MAX_SHARES: usize = 16;
const MAX_LINES: usize = 50_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Author {
    Session(SessionId),
    /// A person, several authors together, or nobody knows who. It is no session's own.
    #[default]
    Other,
}

impl Author {
    pub fn is(&self, session: &SessionId) -> bool {
        matches!(self, Self::Session(own) if own == session)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Share {
    author: Author,
    lines: HashSet<LineKey>,
}

/// It remembers lines that have gone as well, so that they keep their author when they come back.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LineAuthors {
    /// Of the lines that are in no share. For a new file it is whoever made it.
    pub default: Author,
    /// The one that was added to longest ago comes first.
    shares: Vec<Share>,
}

impl LineAuthors {
    pub fn remembered(&self, line: LineKey) -> Option<&Author> {
        self.shares.iter().find(|share| share.lines.contains(&line)).map(|share| &share.author)
    }

    pub fn of(&self, line: LineKey) -> &Author {
        self.remembered(line).unwrap_or(&self.default)
    }

    /// Whether it says nothing that would not be assumed.
    pub fn is_blank(&self) -> bool {
        self.default == Author::Other && self.shares.is_empty()
    }

    /// Everyone who may have a line.
    pub fn all(&self) -> impl Iterator<Item = &Author> {
        self.shares.iter().map(|share| &share.author).chain([&self.default])
    }

    pub fn set(&mut self, line: LineKey, author: &Author) {
        if self.of(line) != author {
            self.remember(line, author);
        }
    }

    /// As `set`, and it holds even if the default changes.
    pub fn remember(&mut self, line: LineKey, author: &Author) {
        for share in &mut self.shares {
            share.lines.remove(&line);
        }
        let mut share = match self.shares.iter().position(|share| share.author == *author) {
            Some(index) => self.shares.remove(index),
            None => Share { author: author.clone(), lines: HashSet::default() },
        };
        share.lines.insert(line);
        self.shares.reserve_exact(1);
        self.shares.push(share);
    }

    /// Forgets what is beyond the limits, which errs towards lines being someone else's.
    pub fn trim(&mut self, present: &HashSet<LineKey>) {
        let count = |shares: &[Share]| shares.iter().map(|share| share.lines.len()).sum::<usize>();
        if count(&self.shares) > MAX_LINES {
            for share in &mut self.shares {
                share.lines.retain(|line| present.contains(line));
            }
        }
        self.shares.retain(|share| !share.lines.is_empty());
        while self.shares.len() > MAX_SHARES || count(&self.shares) > MAX_LINES {
            self.shares.remove(0);
            self.default = Author::Other;
        }
    }
}
