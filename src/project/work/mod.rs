//! A project's uncommitted work: keeping it, knowing whose each line is, and noticing when it is lost.
//!
//! The kernel does not say who wrote a file, so the time of the write is all the evidence there is. Each
//! new version of a file is a *step*. A step waits until the calls that ran at its time have ended, and is
//! then put down to one of them or to nobody, and becomes part of an entry in the history.
//!
//! One actor owns all of this, on a thread of its own, where it may block on the disk and on git.

mod actor;
mod analysis;
mod authors;
mod call;
mod checkouts;
pub mod edits;
mod evidence;
mod keeping;
pub mod lines;
mod losses;
mod queue;
mod record;
mod risk;
mod settling;
mod survival;
#[cfg(test)]
mod tests;
mod tool_writes;
mod tracker;

pub use actor::{AskNotKept, AskReport, Assess, DropCalls, EndCall, Flush, NoteRead, OpenCall, WorkActor};
pub use call::{
    Call, CallEnd, CallKind, Finding, LostFile, OwnChange, Provenance, Report, ToolWrite, WriteKind,
};
pub use risk::{Assessment, AtRisk, Discard, ShownLines, Target, Threat};
