//! The served folders, and the only way to reach what is in them.
//!
//! A request is resolved to a path with no links in it, and that path is then opened name by name
//! without following any. A link swapped in between the two makes the open fail.

mod error;
mod files;
pub mod mounts;
pub mod open;
pub mod path;
#[cfg(feature = "news")]
pub mod reader;
mod resolve;
mod root;
mod served;
pub mod spelling;
mod stamp;
pub mod uri;

pub use error::{AccessError, RootError};
pub use files::open_file;
pub use path::RelPath;
pub use resolve::{Follow, Located};
pub use root::Root;
pub use served::Roots;
pub use stamp::{FileStamp, digest};
