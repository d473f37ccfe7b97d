//! Comparing a repository's checkouts, so that an agent hears of a merge conflict while that is still cheap.
//!
//! Each checkout has a server of its own. Each server keeps a *card*, which is a file in its state folder that the others
//! read, and wakes them when that has changed.
//!
//! ```text
//! keeper ─▶ uncommitted files ─▶ snapshot ─▶ own card ─▶ the other servers
//!                                   │
//! the others' cards ─▶ snapshots ─▶ merge ─▶ findings ─▶ sessions: who has yet to hear what ─▶ hook
//! ```
//!
//! # The life of one conflict
//!
//! Codex has changed line 5 of `cart.py` in the worktree `feat-a`. Now Claude Code changes that line in `feat-b`.
//!
//! 1. **The hook after the call** notes that the session has changed `cart.py`, and does not wait for more.
//! 2. **A *round* begins** on another thread. It makes a *snapshot*: a commit of the uncommitted files on top of HEAD,
//!    in a temporary repository. The card says where that is.
//! 3. **Git merges the snapshot** with that of each other live checkout. The conflict becomes a *finding*.
//! 4. **The session's next hook** finds that it has changed the file and has not been told, and tells it.
//! 5. **The server of `feat-a`** is woken, and takes steps 3 and 4 too.
//!
//! The session is not told again unless a later round has found the file free of that conflict. A round that could not
//! compare the two does not count.

mod actor;
mod card;
mod checkouts;
mod comparer;
mod conflicts;
mod finder;
mod findings;
mod report;
mod sessions;
mod snapshot;
mod storage;

use std::path::{Path, PathBuf};

pub(crate) use actor::{SessionEvent, Worktrees};
pub(crate) use findings::{Conflict, Counterpart};
pub(crate) use sessions::{Untold, UntoldBase};

/// How a project's server finds those of the repository's other checkouts. Each is named by its top folder.
pub trait ProjectServers: Send + Sync {
    /// Where that checkout's server keeps what this module stores.
    fn folder_of(&self, top: &Path) -> Option<PathBuf>;
    /// Whether that checkout's server runs.
    fn is_running(&self, top: &Path) -> bool;
    /// Has that server begin a round, if it runs. That counts as use, so it does not end. This does not wait.
    fn wake(&self, top: &Path);
    /// Starts that server. This does not wait either.
    fn start(&self, top: &Path);
}
