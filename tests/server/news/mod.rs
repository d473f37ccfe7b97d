//! News for readers.

mod git;
mod readers;
