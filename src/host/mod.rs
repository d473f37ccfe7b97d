//! The library's face: an [`App`] that is set up, and the [`Host`] that it becomes.

mod announce;
mod app;
mod checks;
mod error;
mod handle;
mod minting;
mod options;
mod runtime;
mod secrets;
mod watch;

pub use app::App;
pub use error::{Error, ErrorKind};
pub use handle::Host;
pub use watch::HostWatch;
