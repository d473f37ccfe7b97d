//! Who may do what.

mod confinement;
#[cfg(target_os = "linux")]
mod local_users;
mod scopes;
mod tenants;
mod tokens;
mod ways_in;
