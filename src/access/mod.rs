//! Who is calling, and what that caller may do. It knows no route and no wire format.

mod claims;
mod error;
mod grants;
mod keyring;
mod keys;
mod principal;
mod shares;
mod tokens;

pub use claims::ScopedToken;
pub use error::TokenError;
pub use grants::{Grants, Place, name_matches};
pub use keyring::{Caller, Credential, Keyring};
pub use keys::{SigningKey, read_jwks, verify};
pub use principal::{Owner, Principal};
#[cfg(feature = "news")]
pub use shares::Share;
pub use shares::{Held, OverShare, Shares};
pub use tokens::Tokens;
