//! Watching the roots, such that a client which applies every change ends up with the disk.
//!
//! Kernel events are only hints of where to look. A change is a difference between the disk and
//! the index, so a lost event costs a rescan and nothing more.
//!
//! A root's tree finds the changes, and sends each watcher its view of them. A watcher passes them
//! on to its subscriptions, where they fold until the subscriber takes them.

mod change;
mod distribution;
mod filter;
mod handles;
mod links;
mod messages;
mod pending;
mod quota;
mod request;
mod scan;
mod scope;
mod service;
mod subscription;
mod tree;
mod view;
mod watcher;

pub use change::{Change, ChangeKind, FileChange, Fold};
pub use filter::{Filter, FilterError, RootFilter};
pub use handles::{Claim, Watch};
#[cfg(feature = "news")]
pub use messages::FolderChoice;
pub use messages::{WatchError, WatchFailure};
pub use quota::WatchQuota;
pub use request::{Descriptor, WatchRequest};
pub use scan::{Detection, Polling};
pub use scope::Folders;
pub use service::Watches;
pub use subscription::{ChangeBatch, DEFAULT_MAX_LATENCY, WatchSubscription};
