//! A project's uncommitted work: keeping it, knowing whose each line is, and noticing when it is lost.
//!
//! ```text
//! tree ─▶ notice ─▶ keeper ─▶ copies, and the timeline
//!                     │ changes
//!                     ▼
//! hook ─▶ question ─▶ model ─▶ entries, reports and answers
//!                     │ ▲
//!                     ▼ │
//!                     jobs, on other threads: they read versions and ask git
//! ```
//!
//! Only `io` touches the disk, git or the clock. All else is given the time as an argument, and the world as
//! the traits in `world`. So `simulation` can play a thousand days in seconds.
//!
//! # The life of one change
//!
//! You add two lines to `cart.py`, and an agent then runs a script that reverts the file.
//!
//! 1. **The tree hears your save**, and the keeper puts the file in its queue.
//! 2. **The keeper looks at the file** once it has been quiet for a moment, or when a hook comes. Git does
//!    not have these bytes, so the keeper copies them, and logs a *change* in the timeline. From here on
//!    `tidings restore --at` can bring them back, whatever else fails.
//! 3. **The model makes a *step* of the change**: the version before, the version after, and when it was
//!    written. The kernel does not say who wrote a file, so that time is all the evidence there is.
//! 4. **The step is put down to someone.** No call was running, so by the *rule* `NoCall` it is nobody's.
//!    A *job* compares the file with its *base*, which is HEAD's version. The file's *record* now says that
//!    two lines of *work* are no session's own, and the history gets an *entry*.
//! 5. **The agent's hook announces the script.** Its words name no file, so the guard has nothing to assess.
//! 6. **The script reverts the file.** That is another change, and another step, which waits while the call runs.
//! 7. **The hook after the call comes.** The call took under two seconds, so by the rule `ShortCall` the step
//!    is probably the call's. A job finds that your two lines are gone, that they are in no other file, and that no new
//!    commit or stash has them. The entry is marked as discarding work, and the agent gets a *report*.
//!
//! Had the two lines come during an earlier call of that agent, their *author* would be the agent, with a *degree*
//! of evidence, or unknown. `model/evidence.rs` has the rules for that, and `model/jobs/losses.rs` says what the
//! loss of each kind of line costs.
//!
//! If git fails in step 7, the report says that the loss could not be checked. It is never left out.

mod io;
mod keeper;
mod model;
mod repositories;
#[cfg(test)]
mod simulation;
mod tracker;
mod world;

pub use io::{Reported, Work, WorkChanged};
pub use keeper::Uncommitted;
#[cfg(feature = "cli")]
pub use model::git_command::{self, GitAction};
pub use model::{
    Clear, Prompt,
    authors::Ownership,
    call::{
        Call, CallEnd, CallKind, Finding, LossCertainty, LostFile, OwnChange, Provenance, Report, Taker,
        ToolWrite, WriteKind,
    },
    edits,
    git_command::GitCommand,
    jobs::{Assessment, AtRisk, Discard, Doubt, ShownLines, Target, Threat, Threats},
    lines,
};
pub use tracker::Question;
