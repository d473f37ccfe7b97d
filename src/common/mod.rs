//! Values, errors, ids, limits and metrics that every part uses. Nothing here knows a service.

pub mod conditions;
pub mod durable;
pub mod failure;
pub mod folding;
pub mod ids;
pub mod json;
pub mod limits;
pub mod list;
pub mod listeners;
pub mod log_limit;
pub mod metrics;
pub mod report;
#[cfg(feature = "news")]
pub mod run_result;
pub mod send_window;
