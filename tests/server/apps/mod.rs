//! Attached apps.

mod attaching;
mod sdks;
