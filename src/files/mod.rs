//! Listing whole folders, and changing files. It knows no wire format, and everything here blocks.

mod error;
mod rearranging;
mod staged;
mod walk;
mod writing;

pub use error::FileError;
pub use walk::Walk;
pub use writing::{Files, Splice};
