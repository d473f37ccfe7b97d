//! What a shell command plainly does to files.
//!
//! The words only decide what is stopped beforehand. What cannot be read from them passes, and is
//! caught afterwards, from the disk.

mod git;
mod git_actions;
mod options;
mod parser;
mod programs;
#[cfg(test)]
mod tests;
mod words;

pub use parser::{Arguments, CommandEffects, read_command};
