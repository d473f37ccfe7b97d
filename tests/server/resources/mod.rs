//! Resources, and the stores of published values.

mod files;
mod following;
mod interleaving;
mod patches;
mod presence;
mod revisions;
mod storage_faults;
mod stores;
mod subscriptions;
