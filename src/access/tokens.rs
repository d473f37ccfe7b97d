//! From the tokens that a caller presents to who it is.

use subtle::ConstantTimeEq;

use super::{Grants, Place, Principal, SigningKey};

pub struct Tokens {
    pub agents: Option<String>,
    pub publishers: Option<String>,
    pub keys: Vec<SigningKey>,
}

impl Tokens {
    /// Whether anyone who can connect may read.
    pub fn are_optional(&self) -> bool {
        self.agents.is_none() && self.keys.is_empty()
    }

    /// The error says what is wrong with a token that has a good signature.
    pub fn identify(
        &self,
        presented: &[impl AsRef<[u8]>],
        places_of: impl Fn(&std::path::Path) -> Vec<Place>,
    ) -> Result<Principal, String> {
        let has = |token: &Option<String>| {
            let is_token =
                |token: &String| presented.iter().any(|one| one.as_ref().ct_eq(token.as_bytes()).into());
            token.as_ref().is_some_and(is_token)
        };
        if has(&self.publishers) || (self.are_optional() && self.publishers.is_none()) {
            Ok(Principal::Publisher)
        } else if has(&self.agents) || self.are_optional() {
            Ok(Principal::Agent)
        } else {
            let mut texts = presented.iter().filter_map(|token| str::from_utf8(token.as_ref()).ok());
            let claims =
                texts.find_map(|token| self.keys.iter().find_map(|key| key.verify(token))).transpose()?;
            Ok(claims.map_or(Principal::Stranger, |claims| {
                Principal::Scoped(Grants::new(claims, places_of).into())
            }))
        }
    }
}
