//! Reading and changing files.

mod reading;
mod writing;
