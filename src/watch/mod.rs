//! Watching the roots, such that a client which applies every change ends up with the disk.
//!
//! Kernel events are only hints of where to look. A change is a difference between the disk and
//! the index, so a lost event costs a rescan and nothing more.

mod account;
mod change;
mod coverage;
mod disk;
mod distribution;
mod filter;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", expect(dead_code, reason = "the tests imitate its events"))]
mod fsevents;
mod glob;
mod handles;
mod hints;
mod index;
#[cfg(target_os = "linux")]
mod inotify;
mod links;
mod listing;
mod messages;
mod request;
mod root_filter;
mod scanner;
#[cfg(test)]
mod scanner_tests;
mod scope;
mod seat;
mod service;
mod subscription;
mod tree;
mod unstamped;
mod view;
mod watcher;

#[cfg(not(target_os = "linux"))]
use fsevents::Kernel;
#[cfg(target_os = "linux")]
use inotify::Kernel;

pub use account::Account;
pub use change::{Change, ChangeKind, FileChange, Fold};
pub use coverage::{Cover, Polling};
pub use filter::{Filter, FilterError};
pub use handles::{Claim, Membership, Watch};
pub use messages::WatchError;
pub use request::{Descriptor, WatchRequest};
pub use root_filter::RootFilter;
pub use scope::Selection;
pub use seat::{Nudge, Seat};
pub use service::Watches;
pub use subscription::{ChangeSink, DEFAULT_MAX_LATENCY, Subscribed};
