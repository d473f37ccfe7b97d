//! Finding what has changed in one root: the kernel's hints, the disk, and the index between them.
//!
//! It knows no watcher and no subscriber. Only a root's tree calls it, and everything here may block.

mod backend;
mod disk;
mod hints;
mod index;
mod listing;
mod recent;
mod scanner;
#[cfg(test)]
mod tests;
mod watched_dirs;

pub use hints::Hints;
pub use index::Stamp;
pub use scanner::{Extension, Progress, Scanner};
pub use watched_dirs::{Detection, Polling, WatchedDirs};
