//! Where the tracker meets the disk, git, the clock and other actors. Nothing is decided here.

mod actor;
mod disk;
mod handle;
mod lookup;

pub use actor::{Reported, WorkChanged};
pub use handle::Work;
