//! Attached apps.

mod attaching;
mod limits;
mod sdks;
