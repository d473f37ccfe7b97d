//! Who is calling, and what that caller may do. It knows no route and no wire format.

mod grants;
mod principal;
mod signed;
mod tokens;

pub use grants::{Grants, Place};
pub use principal::{Owner, Principal};
pub use signed::{ScopedToken, SigningKey};
pub use tokens::Tokens;
