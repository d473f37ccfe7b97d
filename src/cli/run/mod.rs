//! `run` and `wait`.

mod child;
mod janitor;
mod patience;
mod recorder;
mod runner;
mod signals;
mod streams;
mod wait;

pub use janitor::janitor;
pub use runner::run;
pub use wait::wait;
