//! Who is calling, and what that caller may do. It knows no route and no wire format.

mod principal;
mod tokens;

pub use principal::{Owner, Principal};
pub use tokens::Tokens;
